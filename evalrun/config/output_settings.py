"""Reads the `classifier` keys that describe the answer and the input, such as `schema` and `tools`."""

from collections.abc import Callable
from typing import Any

from evalrun.config.models import UserModel, load_model
from evalrun.config.output import OutputSpec, label_schema, match_option, options_of
from evalrun.config.settings import ClassifierSettings
from evalrun.config.source import ConfigSource, Key
from evalrun.config.tools import Tool, answer_schema, make_tool
from evalrun.core import jsontext, schemas, yamltext
from evalrun.core.errors import Problems, UsageError, suggest
from evalrun.core.files import display_path, read_text
from evalrun.core.jsontext import as_text
from evalrun.core.schemas import Schema, Shape

_ReportProblem = Callable[[str, str], None]  # takes a key under `classifier`, and a message
SchemaAndModel = tuple[Schema | None, UserModel | None]  # a JSON Schema, and the model that it comes from


def read_output_schema(
    classifier: ClassifierSettings, source: ConfigSource, problems: Problems, timeout: float
) -> SchemaAndModel:
    """Return the schema in `classifier.schema`, or None if it is absent or invalid.

    This also checks that exactly one of `labels`, `schema` and `tools` is set.
    """
    ways = (classifier.labels, classifier.output_schema, classifier.tools)
    if sum(way is not None for way in ways) != 1:
        problems.append(
            f"{source.where('classifier')}: needs exactly one of `labels: [a, b]`, `schema:` and `tools:`."
        )
    return read_schema(classifier.output_schema, ["schema"], source, problems, timeout)


def read_tools(
    classifier: ClassifierSettings, source: ConfigSource, problems: Problems, timeout: float
) -> list[Tool]:
    """Return the tools in `classifier.tools`, and add their mistakes to `problems`."""
    tools: list[Tool] = []
    for index, written in enumerate(classifier.tools or ()):
        schema, model = read_schema(written.parameters, ["tools", index, "schema"], source, problems, timeout)
        with problems.collect(source.where("classifier", "tools", index)):
            tools.append(make_tool(written.name, written.description, schema, model, tools))
    return tools


def read_schema(
    written: Any, keys: list[Key], source: ConfigSource, problems: Problems, timeout: float
) -> SchemaAndModel:
    """Return a validated JSON Schema that is given inline, as a path or as a Pydantic model.

    `keys` is its place beneath `classifier`, for messages, and `timeout` limits a model's validators. The
    schema is None if there is none, or if it is invalid, which is added to `problems`.
    """
    if written is None:
        return None, None
    with problems.collect(source.where("classifier", *keys)):
        if model := load_model(written, source.folder, timeout):
            return model.schema, model
        schema = _schema_file(written, source) if isinstance(written, str) else written
        schemas.check(schema)
        return dict(schema), None
    return None, None


def _schema_file(name: str, source: ConfigSource) -> Schema:
    """Read a JSON Schema from a JSON or YAML file whose path is relative to the config."""
    path = source.folder / name
    text = read_text(path)
    try:
        if path.suffix.lower() == ".json":
            schema = jsontext.loads(text)
        else:
            schema = schemas.from_yaml(yamltext.parse(text, display_path(path)))
    except ValueError as error:
        raise UsageError(f"{display_path(path)}: not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise UsageError(f"{display_path(path)}: must hold one JSON Schema object.")
    return schema


def resolve_output(
    settings: ClassifierSettings,
    schema: Schema | None,
    model: UserModel | None,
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
        schema = label_schema(meanings)
    schema = {"type": "object", **schema}
    shape = Shape({"type": "object", **model.value_schema} if model else schema)
    if shape.types != {"object"}:
        place = "a field of a BaseModel" if model else "a property of `type: object`"
        report("schema", f"the answer must be an object. Put the value in {place}.")

    label_field = _resolve_label_field(settings, shape, report)
    reject_label = _resolve_reject_label(settings, shape, label_field, report)
    confidence_field = _resolve_confidence_field(settings, shape, report)
    return OutputSpec(schema, label_field, confidence_field, reject_label, meanings, tuple(tools), model)


def _with_reject_label(meanings: dict[str, str], reject_label: str | None) -> dict[str, str]:
    """Add the reject label to the labels if it is not listed, so that the model can choose it."""
    if reject_label is None or match_option(reject_label, list(meanings), loose=True) is not None:
        return meanings
    return {**meanings, reject_label: "none of the other labels applies"}


def _resolve_label_field(settings: ClassifierSettings, shape: Shape, report: _ReportProblem) -> str | None:
    """Return the label field: the one that the config names, or else the schema's only top-level enum."""
    enums = [name for name in shape.names if _is_enum(shape.child(name))]
    name = settings.label_field
    if not name:
        return enums[0] if len(enums) == 1 else None
    if not options_of(shape, name):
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

    options = options_of(shape, label_field)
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
