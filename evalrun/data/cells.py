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

_PYTHON_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")  # such as 1,250 or 1.250
_LABEL_SEPARATOR = re.compile(r"[;|\n]")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Matches a number with these marks. An apostrophe or a space may group its thousands too."""
    grouped = rf"[1-9]\d{{0,2}}([{thousands}' \xa0\u202f]\d{{3}})+"
    return re.compile(rf"[-+]?(\d*|{grouped})([{decimal}]\d+)?([eE][-+]?\d+)?")


_NUMBER_BY_MARK = {
    ".": _number_pattern(decimal=".", thousands=","),
    ",": _number_pattern(decimal=",", thousands="."),
}


class BadCell(Exception):
    """A cell that cannot be used.

    `message` holds `{}` where the value goes, so that a holdout row's value can be left out.
    """

    def __init__(self, message: str, value: Any = "") -> None:
        super().__init__(message)
        self.message = message
        self.value = clip(as_text(typed(value)), 60)


def is_blank(value: Any) -> bool:
    return is_null(value) or (isinstance(value, str) and not value.strip())


def spelt(value: Any) -> Any:
    """A value as it was written: an unquoted YAML scalar is text, or None if nothing was written."""
    if not isinstance(value, Plain):
        return typed(value)
    return None if value == "" else str(value)


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this number shows beyond doubt."""
    text = text.strip()
    marks = [mark for mark, pattern in _NUMBER_BY_MARK.items() if pattern.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None


def number(text: str, marks: set[str]) -> float | int:
    """Reads a number as people write it. `marks` are the decimal marks that others in the file show."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if _is_ambiguous(text, marks):
        raise BadCell(
            "{} could be a decimal or a thousands mark. Write it without grouping, or add a zero.", text
        )
    usual_mark = "," if marks == {","} else "."
    mark = decimal_mark(text) or usual_mark
    if _NUMBER_BY_MARK[mark].fullmatch(text):
        ungrouped = re.sub(rf"[^-+\deE{mark}]", "", text)
        text = ungrouped.replace(",", ".")
    if not _PYTHON_NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise BadCell("{} is not a number. Write digits only, such as 12.5.", text)
    if text.lstrip("+-").isdigit() and len(text) < 100:
        return int(text)
    return float(text)


def _is_ambiguous(text: str, marks: set[str]) -> bool:
    """Whether this is a number such as 1,250, whose mark the file's other numbers do not explain."""
    found = _AMBIGUOUS_NUMBER.fullmatch(text)
    if found is None:
        return False
    if not marks:
        return found["mark"] == ","  # With nothing to go by, a point is taken as a decimal point.
    return len(marks) > 1


def unwrapped(value: Any) -> Any:
    """The item of a list of one, which is how labelling tools export a single label."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def label(value: Any, options: list[Any]) -> Any:
    """The option that a cell spells."""
    value = unwrapped(value)
    found = match(spelt(value), options, loose=True)
    if found is not None:
        return found
    names = [as_text(option) for option in options]
    guess = nearest(as_text(typed(value)), names)
    fix = f"Did you mean '{guess}'?" if guess else f"Fix the row, or add it to the labels: {listing(names)}."
    raise BadCell("{} is not one of the labels. " + fix, value)


def label_list(value: Any, options: list[Any]) -> list[Any]:
    """The distinct labels in a cell: a list, JSON text, or labels separated by `;`, `|` or `,`."""
    if is_blank(value):
        return []
    # A label may itself hold a separator, so text is split only if it is not one whole label.
    if isinstance(value, str) and match(spelt(value), options, loose=True) is None:
        value = _split_labels(value)
    items = value if isinstance(value, list) else [value]
    labels = [label(item, options) for item in items if item is not None and str(item).strip()]
    return list(dict.fromkeys(labels))


def _split_labels(text: str) -> Any:
    if text.lstrip().startswith("["):
        return parse_json(text)
    if _LABEL_SEPARATOR.search(text):
        return _LABEL_SEPARATOR.split(text)
    return text.split(",")  # A comma is the last resort, being the likeliest to be part of a label.


def parse_json(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError:
        raise BadCell("{} is not valid JSON. Write a list or an object with double quotes.", text) from None


def conform(value: Any, shape: Shape, marks: set[str], path: str) -> Any:
    """An expected value in the schema's types. A value or a key that does not fit is a BadCell.

    `marks` are as for `number`. `path` names the field in messages, and ends in a dot unless it is empty.
    """
    types = shape.types - {"null"}
    if _means_null(value, shape, types):
        return None
    if shape.enum and not isinstance(value, dict | list):
        return label(value, shape.enum)
    if "array" in types and shape.item.enum:
        return label_list(value, shape.item.enum)
    if isinstance(value, str) and types & {"array", "object"} and "string" not in types:
        value = parse_json(value)
    if not isinstance(value, dict | list):
        return _conform_scalar(value, shape, types, marks, path)
    found_type = "object" if isinstance(value, dict) else "array"
    if shape.enum or (types and found_type not in types):
        raise _wrong_type(value, types, path)
    if isinstance(value, dict):
        return _conform_object(value, shape, marks, path)
    return [conform(item, shape.item, marks, path) for item in value]


def _means_null(value: Any, shape: Shape, types: set[str]) -> bool:
    """Whether a cell stands for no value. `null` may be a label, and a blank may be real text."""
    if not is_blank(value):
        return False
    if is_null(value) and match(spelt(value), shape.enum, loose=False) is None:
        return True
    allows_free_text = "string" in types and not shape.enum
    return bool(types) and not allows_free_text


def _conform_object(value: dict[str, Any], shape: Shape, marks: set[str], path: str) -> dict[str, Any]:
    fields = {}
    for key, item in value.items():
        spellings = find(key, shape.names)
        name = spellings[0] if spellings else key
        child = shape.child(name)
        if child is None:
            raise BadCell(f"the schema has no field '{path}{key}'. {suggest(key, shape.names)}")
        fields[name] = conform(item, child, marks, f"{path}{name}.")
    return fields


def _conform_scalar(value: Any, shape: Shape, types: set[str], marks: set[str], path: str) -> Any:
    if types == {"string"}:
        return str(value) if isinstance(value, str) else as_text(value)
    if not types or "string" in types:
        return typed(value)
    if shape.is_number:
        if isinstance(value, str):
            return number(value, marks)
        if is_number(value):
            return value
    if "boolean" in types:
        word = as_text(value).strip().lower()
        if word in _BOOLEANS:
            return _BOOLEANS[word]
    raise _wrong_type(value, types, path)


def _wrong_type(value: Any, types: set[str], path: str) -> BadCell:
    wanted = " or ".join(sorted(types)) or "enum"
    field = path.removesuffix(".")
    return BadCell(f"{{}} is not of type {wanted}, as '{field}' is in the schema. Fix one.", value)
