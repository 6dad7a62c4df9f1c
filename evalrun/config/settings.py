"""Every config key, with the description that the editor schema and the reference page show."""

import codecs
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from evalrun.core.jsontext import as_text, dumps
from evalrun.core.schemas import from_yaml
from evalrun.core.yamltext import is_null, typed

HTTP_PROVIDERS = ("anthropic", "openai")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _labels(value: Any) -> dict[str, str]:
    if not isinstance(value, list | dict) or not value:
        raise ValueError("write the labels as [a, b], or as {a: what it means, b: ...}")
    names = [as_text(name).strip() for name in value]
    meanings = list(value.values()) if isinstance(value, dict) else [None] * len(names)
    if not all(names) or any(isinstance(item, list | dict) for item in (*value, *meanings)):
        raise ValueError("each label is plain text. To describe them, write {a: what it means, b: ...}")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"the label '{twice}' is listed twice")
    return {name: "" if is_null(text) else as_text(text) for name, text in zip(names, meanings, strict=True)}


def _columns(value: Any) -> Any:
    if not value or not all(
        isinstance(name, str) for name in (value.values() if isinstance(value, dict) else [value])
    ):
        raise ValueError("write one column, or {output field: column}")
    return value


def _json(value: Any) -> Any:
    try:
        dumps(value)
    except TypeError:
        raise ValueError("holds something that is not JSON data") from None
    return value


def _schema(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError("write a JSON Schema, or the path of a file that holds one")
    return str(value) if isinstance(value, str) else _json(from_yaml(value))


def _code(value: Any) -> Any:
    if not isinstance(value, str) and not callable(value):
        raise ValueError("write it as file.py:name or package.module:name")
    return value


def _rows(value: Any) -> Any:
    if not isinstance(value, str) and not (
        isinstance(value, list) and all(isinstance(row, dict) for row in value)
    ):
        raise ValueError("write a list of rows with the dataset's columns, or the path of a file")
    return value


def _seconds(value: Any) -> Any:
    match = re.fullmatch(r"\s*([\d.]+)\s*([smhd])\s*", value) if isinstance(value, str) else None
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]] if match else value


def _encoding(name: str) -> str:
    try:
        b"    ".decode(name, "ignore")
    except LookupError:
        raise ValueError("not a known encoding. Use a name such as utf-8 or cp1252") from None
    return codecs.lookup(name).name


def _headers(headers: dict[str, str]) -> dict[str, str]:
    # Not quoted back: with a space missing after the colon, the value is part of the name.
    if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in headers):
        raise ValueError("write each header as `Name: value`, with a space after the colon")
    return headers


def _either(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


Names = Annotated[list[str], BeforeValidator(_listed), _either("string", "array")]
Columns = Annotated[Any, AfterValidator(_columns), _either("string", "object")]
Labels = Annotated[dict[str, str], BeforeValidator(_labels), _either("array", "object")]
Label = Annotated[str, BeforeValidator(as_text), _either("string", "number", "boolean")]
SchemaOrPath = Annotated[Any, AfterValidator(_schema), _either("object", "string")]
Code = Annotated[Any, AfterValidator(_code), _either("string")]
Rows = Annotated[Any, AfterValidator(_rows), _either("array", "string")]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_seconds), _either("number", "string")]
Headers = Annotated[dict[str, str], AfterValidator(_headers)]
Data = Annotated[dict[str, Any], BeforeValidator(typed)]


def key(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {name: value for name, value in data.items() if not is_null(value) or name not in known}


class DatasetSettings(Section):
    path: str | None = key(None, "A CSV, TSV, JSON Lines, JSON, YAML or Excel file, relative to the config.")
    url: str | None = key(None, "Fetch the dataset from here, in place of `path`. May hold `${NAME}`.")
    headers: Headers = key({}, "HTTP headers for `url`. Values may hold `${NAME}`.")
    records: str | None = key(None, "Where the rows sit in a JSON or YAML document, such as `data`.")
    sheet: str | None = key(None, "The workbook's sheet. Default: the one that has the columns.")
    encoding: Annotated[str, AfterValidator(_encoding)] | None = key(None, "Overrides the detected encoding.")
    input: Names = key(["text"], "The only columns that the classifier can see.", min_length=1)
    expected: Columns = key("label", "The column of labels or objects, or `{output field: column}`.")
    id: str | None = key(None, "The column of unique ids. Default: derived from the input.")
    also_accept: str | None = key(None, "A column of other labels that count as right.")
    slices: Names = key([], "Columns to break the headline measure down by.")
    holdout: float | None = key(None, "The share of rows to keep back, by a hash of their input.", gt=0, lt=1)
    split_column: str | None = key(None, "A column of `dev` and `holdout`, in place of `holdout`.")


class PriceSettings(Section):
    input: float = key(..., "USD per million input tokens.", ge=0)
    output: float = key(..., "USD per million output tokens.", ge=0)


class ModelSettings(Section):
    """What the classifier and a judge share."""

    provider: Literal["anthropic", "openai", "local", "recorded", "python"] = key("local", "Who answers.")
    model: str | None = key(None, "The model's id. For `local`, a Hugging Face repository or a folder.")
    base_url: str | None = key(None, "Another server: without `/v1` for anthropic, with it for openai.")
    api_key_env: str | None = key(None, "The name of the environment variable that holds the key.")
    max_tokens: int = key(8192, "The cap on a reply, thinking included.", gt=0)
    headers: Headers = key({}, "Extra HTTP headers. Values may hold `${NAME}`.")
    params: Annotated[Data, AfterValidator(_json)] = key(
        {}, "Merged into the request body; null removes a key."
    )
    price: PriceSettings | None = key(None, "Overrides the built-in price list.")


class ClassifierSettings(ModelSettings):
    system: str | None = key(None, "The system prompt, sent as written.")
    system_file: str | None = key(None, "A file that holds the system prompt.")
    prompt: str | None = key(None, "A Jinja template over the input columns. Default: the one column, as is.")
    prompt_file: str | None = key(None, "A file that holds the prompt.")
    examples: Rows = key(None, "Few-shot rows with the dataset's columns, inline or in a file.")
    labels: Labels | None = key(
        None, "`[a, b]` or `{a: what it means}`: short for a schema with one `label`."
    )
    output_schema: SchemaOrPath = key(None, "The answer's JSON Schema, inline or a path.", alias="schema")
    label_field: str | None = key(None, "The field that holds the label. Default: the one top-level enum.")
    confidence_field: str | None = key(None, "The field that holds the confidence. Default: `confidence`.")
    confidence: Literal["logprobs"] | None = key(
        None, "Take the confidence from the label's tokens (openai)."
    )
    reject_label: Label | None = key(None, "The label that means 'refused'. Turns rejection on.")
    input_schema: SchemaOrPath = key(None, "An input that fails this JSON Schema is rejected with no call.")
    min_similarity: float | None = key(None, "`local` rejects below this cosine similarity.", ge=-1, le=1)
    function: Code = key(None, "For `python`: `file.py:name` or `package.module:name`.")
    output: Columns = key(None, "For `recorded`: the answers' columns, shaped like `dataset.expected`.")


class EvaluatorSettings(Section):
    type: (
        Literal["exact", "contains", "regex", "levenshtein", "numeric", "text_similarity", "judge"] | None
    ) = key(None, "A built-in evaluator. Default: inherited, and at the top `exact`.")
    custom: Code = key(None, "Your own evaluator class, as `file.py:Name`.", alias="class")
    config: Data = key({}, "The evaluator's options.")
    weight: float | None = key(None, "Each field's weight in the example's score. Default: 1.", ge=0)
    pass_at: float | None = key(None, "The score at which a value passes. Default: 1.", ge=0, le=1)
    ordered: bool | None = key(None, "Pair list items by position. Default: in any order.")


class EvaluatorsSettings(Section):
    default: EvaluatorSettings | None = key(None, "For every field without an override.")
    field_overrides: dict[str, EvaluatorSettings] = key({}, "By dotted path; covers everything beneath it.")


class MetricSettings(Section):
    name: str = key(..., "A measure to show, or the name of your own metric.")
    function: Code = key(None, "Your metric, as `file.py:name`, called with `(example, prediction)`.")


class Bounds(Section):
    min: float | None = key(None, "The lowest value that passes.")
    max: float | None = key(None, "The highest value that passes.")


class RunSettings(Section):
    concurrency: int = key(16, "Calls in flight.", ge=1, le=4096)
    max_errors: int | None = key(None, "Errors tolerated. Default: 5, or 1% of the examples if more.", ge=0)
    timeout: Seconds = key(120, "The deadline on one whole request, in seconds.", gt=0)
    retries: int = key(5, "Further tries after a failure that waiting can fix.", ge=0)
    requests_per_minute: float | None = key(None, "A cap on the rate of calls to each server.", gt=0)
    cache_ttl: Seconds = key(86400, "How long a cached reply is fresh: seconds, or such as `12h` or `7d`.")
    repeats: int = key(1, "Times to ask each example.", ge=1, le=1000)


Metric = Annotated[
    MetricSettings,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=str | MetricSettings,
    ),
]
# A bare number is a floor or a ceiling according to its measure, which `thresholds.py` knows.
Limit = Annotated[Any, BeforeValidator(typed, json_schema_input_type=float | Bounds)]


class Settings(Section):
    """An evalrun config."""

    name: str | None = key(None, "Shown in reports. Default: the file's stem.")
    dataset: DatasetSettings = key(..., "The labelled rows.")
    classifier: ClassifierSettings = key(..., "What is being tested.")
    evaluators: EvaluatorsSettings | None = key(None, "How each output field is scored.")
    metrics: Annotated[list[Metric], BeforeValidator(_listed)] = key([], "Measures to show, and your own.")
    thresholds: dict[str, Limit] = key({}, "The gate: a measure's name, and a number or `{min:, max:}`.")
    run: RunSettings | None = key(None, "How calls are made.")
    variants: dict[str, dict[str, Any]] = key({}, "Named overrides of `classifier`, for `sweep`.")
