"""What a classifier's answer must look like, and how a value is matched to one of the allowed labels."""

import json
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from evalrun.config.settings import ClassifierSettings
from evalrun.config.source import ConfigSource
from evalrun.config.tools import ARGUMENTS, NO_TOOL, TOOL, Tool, answer_schema
from evalrun.core import schemas
from evalrun.core.errors import ExampleError, Problems, suggest
from evalrun.core.jsontext import as_text, is_number, json_equal
from evalrun.core.schemas import Schema, Shape
from evalrun.records import Json, Prediction

_ReportProblem = Callable[[str, str], None]  # takes a key under `classifier`, and a message
_ZERO_WIDTH_SPACE = "\u200b"


def match_option(value: Any, options: list[Any], *, loose: bool) -> Any:
    """Return the option that `value` matches, ignoring letter case and Unicode form.

    Returns None if no option matches, or if several do. `loose` also tolerates what spreadsheets do to a
    cell: stray spaces, `010` stored as 10, and `true` stored as TRUE.
    """
    if isinstance(value, str) and value in options:
        return options[options.index(value)]
    if value is None or isinstance(value, dict | list):
        return None
    if loose:
        return _match_loosely(value, options)
    if isinstance(value, str):
        wanted = _caseless(value)
        found = [option for option in options if isinstance(option, str) and _caseless(option) == wanted]
    else:
        found = [option for option in options if json_equal(option, value)]
    return found[0] if len(found) == 1 else None


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFD", text).casefold()


def _match_loosely(value: Any, options: list[Any]) -> Any:
    """Match `value` under increasingly lenient normalisations, until exactly one option matches."""
    normalisers: tuple[Callable[[str], str], ...] = (str.strip, fold_text, _as_number)
    if is_number(value):
        # A stored 1.1 could have been typed as 1.1 or as 1.10, so it is matched by numeric value only.
        normalisers = (_as_number,)
    for normaliser in normalisers:
        wanted = normaliser(as_text(value))
        found = [option for option in options if normaliser(as_text(option)) == wanted]
        if wanted and len(found) == 1:
            return found[0]
    return None


def fold_text(text: str) -> str:
    """Normalise text for comparison, so that letter case, spacing and Unicode form make no difference."""
    visible = unicodedata.normalize("NFC", text).replace(_ZERO_WIDTH_SPACE, "")
    return " ".join(visible.split()).casefold()


def _as_number(text: str) -> str:
    """Return a canonical form of a number, so that `1,50` equals `1.5`. Returns "" for any other text."""
    try:
        return repr(float(text.replace(",", ".")))
    except ValueError:
        return ""


def normalise(value: Any, shape: Shape | None, *, loose: bool) -> Any:
    """Repair two harmless deviations from the schema that model APIs produce.

    An enum value in another letter case gets the schema's spelling. A null in an optional property that may
    not be null is removed. `loose` is as for `match_option`.
    """
    if shape is None:
        return value
    if isinstance(value, dict):
        kept = {}
        for name, item in value.items():
            child = shape.child(name)
            is_forbidden_null = item is None and child is not None and not child.nullable
            if is_forbidden_null and name not in shape.required:
                continue
            kept[name] = normalise(item, child, loose=loose)
        return kept
    if isinstance(value, list):
        return [normalise(item, shape.item_at(index), loose=loose) for index, item in enumerate(value)]
    if not shape.enum:
        return value
    option = match_option(value, shape.enum, loose=loose)
    return value if option is None else option


@dataclass(frozen=True)
class OutputSpec:
    """The JSON Schema of the classifier's answer, and which fields hold the label and the confidence."""

    schema: Schema
    label_field: str | None = None
    confidence_field: str | None = None
    reject_label: str | None = None
    meanings: dict[str, str] = field(default_factory=dict)  # each label's description, from `labels:`
    tools: tuple[Tool, ...] = ()  # set only if the answer is a choice of tool

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.schema)

    @cached_property
    def options(self) -> list[Any]:
        """The values that the label field may take, including the reject label."""
        options = _options_of(self.shape, self.label_field)
        if self.reject_label is None or self.reject_label in map(as_text, options):
            return options
        return [*options, self.reject_label]

    @cached_property
    def labels(self) -> list[str]:
        """The labels as text, excluding the reject label."""
        return [name for name in map(as_text, self.options) if name != self.reject_label]

    @cached_property
    def confidence_scale(self) -> float:
        """The confidence that means certainty: 1, unless the schema gives a higher `maximum`, such as 100."""
        shape = self.shape.child(self.confidence_field or "")
        if shape is None:
            return 1.0
        maximums = [part["maximum"] for part in shape.parts if "maximum" in part]
        return float(max([1, *maximums]))

    @property
    def requires_confidence(self) -> bool:
        """Whether the schema requires every answer, other than a rejection, to state a confidence."""
        name = self.confidence_field or ""
        shape = self.shape.child(name)
        return name in self.shape.required and shape is not None and not shape.nullable

    @cached_property
    def _schema_error(self) -> Callable[[Any], str | None]:
        """A function that returns why a value does not fit the schema, or None if it fits."""
        return schemas.validator(self.schema)

    @cached_property
    def _specs_by_tool(self) -> "dict[str, OutputSpec]":
        tools = list(self.tools)
        names = [*(tool.name for tool in tools), NO_TOOL]
        return {name: replace(self, schema=answer_schema(tools, name), tools=()) for name in names}

    def for_label(self, label: Any) -> "OutputSpec":
        """Return the `OutputSpec` against which to check an answer that has this label.

        In a tool-calling task the label names a tool, and the result allows only that tool's arguments. In
        any other task, or for a label that names no tool, the result is `self`.
        """
        if not self.tools:
            return self
        return self._specs_by_tool.get(match_option(label, self.options, loose=True), self)

    def wrap(self, value: Any) -> Any:
        """Turn a bare value into an answer object: `"spam"` becomes `{"label": "spam"}`.

        The key is the label field, or else the schema's only field. If the schema has neither, or if the
        value is already a dict, it is returned unchanged.
        """
        if isinstance(value, dict):
            return value
        if self.label_field:
            return {self.label_field: value}
        if len(self.shape.names) == 1:
            return {self.shape.names[0]: value}
        return value

    def accept(self, value: Any, *, loose: bool = False) -> Prediction:
        """Validate an answer and return it as a `Prediction`.

        Raises ExampleError if the answer does not fit the schema. `loose` is as for `match_option`.
        """
        if self.tools and isinstance(value, dict):
            narrower = self.for_label(value.get(TOOL))
            # Null means a call with no arguments. An answer that omits the key only names the tool.
            if value.get(ARGUMENTS, {}) is None:
                value = {**value, ARGUMENTS: {}}
            if narrower is not self:
                return narrower.accept(value, loose=loose)
        output: Json = normalise(value, self.shape, loose=loose)
        rejected = self.reject_label is not None and self._recognise_rejection(output, loose)

        # A rejection is exempt from the schema, since it need not fill in the other fields.
        if not rejected and not self._has_listed_label(output):
            fault = self._schema_error(output)
            if fault:
                message = f"the answer does not fit the schema: {fault}"
                # The message already quotes a lone value, such as a label that is not in the list.
                is_whole = isinstance(value, dict) and len(value) == len(self.shape.names) == 1
                said = json.dumps(value, ensure_ascii=False, default=str)
                raise ExampleError("off_schema", message, answer=None if is_whole else said)

        confidence = output.get(self.confidence_field) if self.confidence_field else None
        if confidence is not None:
            confidence = self._as_probability(confidence)
        return Prediction(output, rejected=rejected, confidence=confidence)

    def typed_output(self, prediction: Prediction) -> Any:
        """Return a prediction's answer as an application gets it, in `Answer.output`."""
        return prediction.output

    def _recognise_rejection(self, output: Any, loose: bool) -> bool:
        """Return whether the answer's label is the reject label, and if so correct its spelling in place."""
        if not self.label_field or not isinstance(output, dict):
            return False
        label = match_option(output.get(self.label_field), self.options, loose=loose)
        if label is None or as_text(label) != self.reject_label:
            return False
        output[self.label_field] = label
        return True

    def _has_listed_label(self, output: Any) -> bool:
        """Return whether an answer's `label` is one of those that the config lists under `labels`.

        For such a config, this is a quick way to accept an answer without loading a JSON Schema validator.
        """
        if not isinstance(output, dict):
            return False
        label = output.get("label")
        return isinstance(label, str) and label in self.meanings

    def _as_probability(self, confidence: Any) -> float:
        """Scale a confidence to the range 0 to 1.

        Raises ExampleError unless it is a number within the scale.
        """
        scale = self.confidence_scale
        if not is_number(confidence) or not 0 <= confidence <= scale:
            raise ExampleError(
                "off_schema", f"the confidence {as_text(confidence)} is not from 0 to {scale:g}"
            )
        probability: float = confidence / scale
        return probability


def _options_of(answer: Shape, name: str | None) -> list[Any]:
    """Return the values that a field of the answer may take, or [] unless it is an enum or a boolean."""
    shape = answer.child(name) if name else None
    if shape is None:
        return []
    if shape.enum:
        return shape.enum
    if shape.types - {"null"} == {"boolean"}:
        return [True, False]
    return []


def resolve_output(
    settings: ClassifierSettings,
    schema: Schema | None,
    tools: list[Tool],
    source: ConfigSource,
    problems: Problems,
) -> OutputSpec:
    """Build the `OutputSpec` from the classifier's settings, and add any mistakes to `problems`.

    `schema` is None if the config gives `labels` or `tools` instead.
    """

    def report(key: str, message: str) -> None:
        problems.append(f"{source.where('classifier', key)}: {message}")

    meanings = dict(settings.labels or {})
    if tools:
        schema = answer_schema(tools)
    elif schema is None:
        meanings = _with_reject_label(meanings, settings.reject_label)
        schema = _label_schema(meanings)
    schema = {"type": "object", **schema}
    shape = Shape(schema)
    if shape.types != {"object"}:
        report("schema", "the answer must be an object. Put the value in a property of `type: object`.")

    label_field = _resolve_label_field(settings, shape, report)
    reject_label = _resolve_reject_label(settings, shape, label_field, report)
    confidence_field = _resolve_confidence_field(settings, shape, report)
    return OutputSpec(schema, label_field, confidence_field, reject_label, meanings, tuple(tools))


def _with_reject_label(meanings: dict[str, str], reject_label: str | None) -> dict[str, str]:
    """Add the reject label to the labels if it is not listed, so that the model can choose it."""
    if reject_label is None or match_option(reject_label, list(meanings), loose=True) is not None:
        return meanings
    return {**meanings, reject_label: "none of the other labels applies"}


def _label_schema(meanings: dict[str, str]) -> Schema:
    """Build the JSON Schema for which `labels:` is shorthand."""
    label: Schema = {"type": "string", "enum": list(meanings)}
    explained = [f"{name}: {meaning}" for name, meaning in meanings.items() if meaning]
    if explained:
        label["description"] = "\n".join(explained)
    return {"type": "object", "properties": {"label": label}, "required": ["label"]}


def labels_from_schema(schema: Any) -> dict[str, str] | None:
    """Recover the labels and their descriptions from a schema that was built from `labels:`.

    Returns None for any other schema.
    """
    try:
        label = schema["properties"]["label"]
        meanings = dict.fromkeys(map(as_text, label["enum"]), "")
        lines = label.get("description", "").split("\n")
    except (TypeError, KeyError, AttributeError):
        return None
    name = None
    for line in lines:
        starting_here = [known for known in meanings if not meanings[known] and line.startswith(f"{known}: ")]
        if starting_here:
            name = max(starting_here, key=len)
            meanings[name] = line.removeprefix(f"{name}: ")
        elif name is not None:
            meanings[name] += f"\n{line}"
    return meanings if _label_schema(meanings) == schema else None


def _resolve_label_field(settings: ClassifierSettings, shape: Shape, report: _ReportProblem) -> str | None:
    """Return the label field: the one that the config names, or else the schema's only top-level enum."""
    enums = [name for name in shape.names if _is_enum(shape.child(name))]
    name = settings.label_field
    if not name:
        return enums[0] if len(enums) == 1 else None
    if not _options_of(shape, name):
        report("label_field", f"'{name}' is not an enum in the schema. {suggest(name, enums)}")
    return name


def _is_enum(shape: Shape | None) -> bool:
    return shape is not None and bool(shape.enum)


def _resolve_reject_label(
    settings: ClassifierSettings, shape: Shape, label_field: str | None, report: _ReportProblem
) -> str | None:
    """Return the reject label, in the schema's spelling if the schema lists it."""
    reject_label: str | None = settings.reject_label
    if reject_label is None:
        return None
    if not label_field:
        report("reject_label", "rejection needs a label. Give the schema an enum, or set label_field.")
        return reject_label

    options = _options_of(shape, label_field)
    listed = match_option(reject_label, options, loose=True)
    if listed is not None:
        reject_label = as_text(listed)
    if all(as_text(option) == reject_label for option in options):
        report("reject_label", "is the only label. Add the labels to choose among.")
    return reject_label


def _resolve_confidence_field(
    settings: ClassifierSettings, shape: Shape, report: _ReportProblem
) -> str | None:
    """Return the confidence field: the one that the config names, or else `confidence`.

    Returns None if the schema declares that field with a type other than a number.
    """
    name = settings.confidence_field or "confidence"
    declared = shape.child(name) if name in shape.names else None
    if declared is not None and declared.is_number:
        return name

    # A plain `labels:` has nowhere to declare a confidence, yet an answer may still carry one.
    may_be_undeclared = declared is None and bool(settings.labels)
    if settings.confidence_field and not may_be_undeclared:
        report("confidence_field", f"'{name}' is not a number in the schema. Check its name and type.")
    return name if declared is None else None
