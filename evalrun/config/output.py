"""The contract on the classifier's answer: its schema, its label and its confidence."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evalrun.config.settings import ClassifierSettings
from evalrun.config.source import Source
from evalrun.core import schemas
from evalrun.core.errors import Problems, Unusable, suggest
from evalrun.core.jsontext import as_text, is_number, same
from evalrun.core.schemas import Schema, Shape
from evalrun.records import Json, Prediction


def match(value: Any, options: list[Any], *, loose: bool) -> Any:
    """The one option that `value` spells, letter case aside, or None.

    `loose` also allows for what spreadsheets do: stray spaces, and `010` or `true` stored as 10 or TRUE.
    """
    if isinstance(value, str) and value in options:
        return options[options.index(value)]
    if isinstance(value, dict | list) or value is None:
        return None
    if not loose:
        found = [option for option in options if same(option, value)]
        if isinstance(value, str):
            found = [
                option
                for option in options
                if isinstance(option, str) and option.casefold() == value.casefold()
            ]
        return found[0] if len(found) == 1 else None
    # A stored 1.1 could have been typed as 1.1 or as 1.10, so a number has one way to match.
    for spelling in (_as_number,) if is_number(value) else (str.strip, fold, _as_number):
        wanted = spelling(as_text(value))
        found = [option for option in options if spelling(as_text(option)) == wanted]
        if wanted and len(found) == 1:
            return found[0]
    return None


def fold(text: str) -> str:
    """A name without the differences that nobody sees or means."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split()).casefold()


def _as_number(text: str) -> str:
    try:
        return repr(float(text.replace(",", ".")))
    except ValueError:
        return ""


def normalise(value: Any, shape: Shape | None, *, loose: bool) -> Any:
    """Undoes what vendors do to a valid answer: another letter case, and null for an absent property."""
    if shape is None:
        return value
    if isinstance(value, dict):
        kept = {}
        for name, item in value.items():
            child = shape.child(name)
            if item is not None or child is None or child.nullable or name in shape.required:
                kept[name] = normalise(item, child, loose=loose)
        return kept
    if isinstance(value, list):
        return [normalise(item, shape.item, loose=loose) for item in value]
    found = match(value, shape.enum, loose=loose) if shape.enum else None
    return value if found is None else found


@dataclass(frozen=True)
class Output:
    schema: Schema
    label_field: str | None = None
    confidence_field: str | None = None
    reject_label: str | None = None
    meanings: dict[str, str] = field(default_factory=dict)

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.schema)

    @cached_property
    def options(self) -> list[Any]:
        """The values that the label may take, the reject label among them."""
        options = _options(self.shape.child(self.label_field) if self.label_field else None)
        missing = self.reject_label is not None and self.reject_label not in map(as_text, options)
        return [*options, self.reject_label] if missing else options

    @cached_property
    def labels(self) -> list[str]:
        return [name for name in map(as_text, self.options) if name != self.reject_label]

    @cached_property
    def _fault(self) -> Callable[[Any], str | None]:
        return schemas.validator(self.schema)

    @cached_property
    def confidence_scale(self) -> float:
        shape = self.shape.child(self.confidence_field or "")
        return float(max([1, *(part.get("maximum", 1) for part in (shape.parts if shape else ()))]))

    def wrap(self, value: Any) -> Any:
        """A bare value is the label, or else the schema's one field."""
        name = self.label_field or (self.shape.names[0] if len(self.shape.names) == 1 else None)
        return value if isinstance(value, dict) or name is None else {name: value}

    def _is_listed(self, output: Any) -> bool:
        """All that the schema of a plain `labels:` asks, without the cost of loading a validator."""
        label = output.get("label") if isinstance(output, dict) else None
        return isinstance(label, str) and label in self.meanings

    def accept(self, value: Any, *, loose: bool = False) -> Prediction:
        """The answer as a prediction, if it fits the user's whole schema."""
        output: Json = normalise(value, self.shape, loose=loose)
        rejected = False
        if isinstance(output, dict) and self.label_field and self.reject_label is not None:
            label = match(output.get(self.label_field), self.options, loose=loose)
            if rejected := label is not None and as_text(label) == self.reject_label:
                output[self.label_field] = label
        # A refusal need not fill in the rest of an answer.
        if not rejected and not self._is_listed(output) and (fault := self._fault(output)):
            raise Unusable("off_schema", f"the answer does not fit the schema: {fault}")
        confidence = output.get(self.confidence_field) if self.confidence_field else None
        if confidence is not None:
            if not is_number(confidence) or not 0 <= confidence <= self.confidence_scale:
                raise Unusable(
                    "off_schema",
                    f"the confidence {as_text(confidence)} is not from 0 to {self.confidence_scale:g}",
                )
            confidence /= self.confidence_scale
        return Prediction(output, rejected=rejected, confidence=confidence)


def _options(shape: Shape | None) -> list[Any]:
    if shape is None:
        return []
    return shape.enum or ([True, False] if shape.types - {"null"} == {"boolean"} else [])


def _label_schema(labels: dict[str, str]) -> Schema:
    label: Schema = {"type": "string", "enum": list(labels)}
    if any(labels.values()):
        label["description"] = "\n".join(f"{name}: {text}" for name, text in labels.items() if text)
    return {"type": "object", "properties": {"label": label}, "required": ["label"]}


def resolve(
    settings: ClassifierSettings, schema: Schema | None, source: Source, problems: Problems
) -> Output:
    def problem(key: str, message: str) -> None:
        problems.append(f"{source.where('classifier', key)}: {message}")

    labels, reject = dict(settings.labels or {}), settings.reject_label
    if schema is None:
        if reject is not None and match(reject, list(labels), loose=True) is None:
            labels[reject] = "none of the other labels applies"
        schema = _label_schema(labels)
    schema = {"type": "object", **schema}
    shape = Shape(schema)
    if shape.types != {"object"}:
        problem("schema", "the answer must be an object. Put the value in a property of `type: object`.")

    enums = [name for name in shape.names if len(getattr(shape.child(name), "enum", ())) > 0]
    label_field = settings.label_field or (enums[0] if len(enums) == 1 else None)
    options = _options(shape.child(label_field)) if label_field else []
    if label_field and not options:
        problem("label_field", f"'{label_field}' is not an enum in the schema. {suggest(label_field, enums)}")
    if reject is not None:
        found = match(reject, options, loose=True)
        reject = reject if found is None else as_text(found)
        if not label_field:
            problem("reject_label", "rejection needs a label. Give the schema an enum, or set label_field.")
        elif all(as_text(option) == reject for option in options):
            problem("reject_label", "is the only label. Add the labels to choose among.")

    confidence: str | None = settings.confidence_field or "confidence"
    declared = shape.child(confidence) if confidence in shape.names and confidence else None
    if settings.confidence_field and not (declared.is_number if declared else settings.labels):
        problem("confidence_field", f"'{confidence}' is not a number in the schema. Check its name and type.")
    if declared and not declared.is_number:
        confidence = None
    return Output(schema, label_field, confidence, reject, labels)
