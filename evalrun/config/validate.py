"""Checks a part of the config against its section, and words each mistake with its place and fix."""

import typing
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evalrun.config.source import Key, Source
from evalrun.core.errors import Problems, UsageError, clip, nearest, suggest

S = TypeVar("S", bound=BaseModel)
_EXPECTED = {
    "string": "text. Quote it if it starts with '{' or '['",
    "int": "a whole number",
    "float": "a number, with a point for decimals",
    "finite": "a finite number",
    "bool": "true or false",
    "list": "a list, such as [a, b]",
    "dict": "a mapping of key: value lines",
    "model": "a mapping of key: value lines",
}


def validate(section: type[S], data: Any, source: Source, at: Sequence[Key], problems: Problems) -> S:
    """Adds each mistake to `problems`. Goes on past those it can set aside, and else raises them all."""
    while True:
        try:
            return section.model_validate(data)
        except ValidationError as error:
            errors = error.errors()
        # A misspelt key is also a missing one; mend it first and look again.
        unknown = [error for error in errors if error["type"] == "extra_forbidden"]
        for fault in unknown or errors:
            problems.append(f"{source.where(*at, *fault['loc'])}: {_explain(section, fault)}")
        if not all([_set_aside(section, data, fault) for fault in unknown or errors]):  # noqa: C419
            raise UsageError(*dict.fromkeys(problems))


def _keys(section: Any, path: Sequence[Key]) -> list[str]:
    for key in path:
        fields = {field.alias or name: field for name, field in section.model_fields.items()}
        if key in fields:  # otherwise an index or a free name, inside a list or mapping of sections
            section = _section_in(fields[key].annotation) or section
    return [field.alias or name for name, field in section.model_fields.items()]


def _section_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)


def _explain(section: type[BaseModel], fault: Any) -> str:
    kind, value = fault["type"], fault["input"]
    if kind == "extra_forbidden":
        return f"unknown key. {suggest(str(fault['loc'][-1]), _keys(section, fault['loc'][:-1]))}"
    if kind == "missing":
        return "is missing. Add it."
    if kind == "value_error":
        return f"{fault['ctx']['error']}."
    if kind == "literal_error":
        options = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"'{clip(str(value), 40)}' is not known. {suggest(str(value), options)}"
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"must be {expected}."
    return f"{fault['msg'].replace('Input should', 'must')}."


def _set_aside(section: type[BaseModel], data: Any, fault: Any) -> bool:
    """Edits a mistake out of `data`, where that leads to no false complaints later."""
    if not fault["loc"] or fault["type"] == "missing":
        return False
    *path, key = fault["loc"]
    if fault["type"] != "extra_forbidden" and (fault["loc"][0] != "run" and key != "max_tokens"):
        return False
    try:
        for step in path:
            data = data[step]
        value = data.pop(key)
    except (LookupError, TypeError, AttributeError):
        return False
    meant = nearest(key, _keys(section, path)) if fault["type"] == "extra_forbidden" else None
    if meant and meant not in data:
        data[meant] = value
        if key in getattr(data, "lines", ()):
            data.lines[meant] = data.lines[key]
    return True
