"""Turns a cell into the type that the schema gives it. Anything else stays as it was written."""

import math
import re
from typing import Any

from evalrun.config.output import match
from evalrun.core import jsontext
from evalrun.core.errors import clip, listing, nearest, suggest
from evalrun.core.jsontext import as_text, is_number
from evalrun.core.schemas import Shape
from evalrun.core.yamltext import Plain, is_null, typed
from evalrun.data.table import find

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_BY_MARK = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}' \xa0\u202f]\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


class BadCell(Exception):
    """`message` holds `{}` where the value goes, so that a holdout row's value can be left out."""

    def __init__(self, message: str, value: Any = "") -> None:
        super().__init__(message)
        self.message, self.value = message, clip(as_text(typed(value)), 60)


def is_blank(value: Any) -> bool:
    return is_null(value) or (isinstance(value, str) and not value.strip())


def spelt(value: Any) -> Any:
    """An input as written: an unquoted YAML scalar is text."""
    return (None if value == "" else str(value)) if isinstance(value, Plain) else typed(value)


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this number shows beyond doubt."""
    text = text.strip()
    marks = [mark for mark, pattern in _BY_MARK.items() if pattern.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None


def number(text: str, marks: set[str]) -> float | int:
    """`marks` are the decimal marks that the other numbers in the file show."""
    text = text.strip().replace("\u2212", "-")
    mark = decimal_mark(text) or ("," if marks == {","} else ".")
    if (found := _AMBIGUOUS.fullmatch(text)) and (len(marks) > 1 or (not marks and found[1] == ",")):
        raise BadCell(
            "{} could be a decimal or a thousands mark. Write it without grouping, or add a zero.", text
        )
    if _BY_MARK[mark].fullmatch(text):
        text = re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")
    if not _PLAIN.fullmatch(text) or not math.isfinite(float(text)):
        raise BadCell("{} is not a number. Write digits only, such as 12.5.", text)
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 100 else float(text)


def unwrapped(value: Any) -> Any:
    """Labelling tools export a single label as a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def label(value: Any, options: list[Any]) -> Any:
    value = unwrapped(value)
    if (found := match(spelt(value), options, loose=True)) is None:
        names = [as_text(option) for option in options]
        guess = nearest(as_text(typed(value)), names)
        fix = (
            f"Did you mean '{guess}'?"
            if guess
            else f"Fix the row, or add it to the labels: {listing(names)}."
        )
        raise BadCell("{} is not one of the labels. " + fix, value)
    return found


def label_list(value: Any, options: list[Any]) -> list[Any]:
    """Labels as a list, as JSON text, or separated by `;`, `|` or `,`."""
    if is_blank(value):
        return []
    if isinstance(value, str) and match(spelt(value), options, loose=True) is None:
        value = (
            parse_json(value)
            if value.lstrip().startswith("[")
            else re.split(r"[;|\n]" if re.search(r"[;|\n]", value) else ",", value)
        )
    items = value if isinstance(value, list) else [value]
    return list(
        dict.fromkeys(label(item, options) for item in items if item is not None and str(item).strip())
    )


def parse_json(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError:
        raise BadCell("{} is not valid JSON. Write a list or an object with double quotes.", text) from None


def conform(value: Any, shape: Shape, marks: set[str], path: str) -> Any:
    """An expected value in the schema's types, with no key that the schema lacks."""
    types = shape.types - {"null"}
    if is_null(value) and not (shape.enum and match(spelt(value), shape.enum, loose=False) is not None):
        return None
    if is_blank(value) and types and ("string" not in types or shape.enum):
        return None
    if shape.enum and not isinstance(value, dict | list):
        return label(value, shape.enum)
    if "array" in types and shape.item.enum:
        return label_list(value, shape.item.enum)
    if isinstance(value, str) and types & {"array", "object"} and "string" not in types:
        value = parse_json(value)
    if isinstance(value, dict) and (not types or "object" in types) and not shape.enum:
        fields = {}
        for key, item in value.items():
            name = next(iter(find(key, shape.names)), key)
            if (child := shape.child(name)) is None:
                raise BadCell(f"the schema has no field '{path}{key}'. {suggest(key, shape.names)}")
            fields[name] = conform(item, child, marks, f"{path}{name}.")
        return fields
    if isinstance(value, list) and (not types or "array" in types) and not shape.enum:
        return [conform(item, shape.item, marks, path) for item in value]
    if not isinstance(value, dict | list):
        if types == {"string"}:
            return str(value) if isinstance(value, str) else as_text(value)
        if not types or "string" in types:
            return typed(value)
        if shape.is_number and (is_number(value) or isinstance(value, str)):
            return number(value, marks) if isinstance(value, str) else value
        if "boolean" in types and (word := as_text(value).strip().lower()) in (
            "true",
            "yes",
            "1",
            "false",
            "no",
            "0",
        ):
            return word in ("true", "yes", "1")
    raise BadCell(
        f"{{}} is not of type {' or '.join(sorted(types)) or 'enum'}, "
        f"as '{path[:-1]}' is in the schema. Fix one.",
        value,
    )
