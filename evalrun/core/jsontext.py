"""JSON helpers: strict parsing, serializing, comparing and hashing."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

MAX_DEPTH = 64
_FLOAT_DIGITS = 15  # a float holds at least this many
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


class RepeatedKey(ValueError):
    """A JSON object has the same key twice. The message quotes the key, which may be private text."""


def _reject_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        uses = Counter(key for key, _ in pairs)
        repeated = next(key for key in uses if uses[key] > 1)
        raise RepeatedKey(f"the key '{repeated}' is written twice")
    return mapping


def _parse_finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number


# The standard parser keeps the last of two equal keys and accepts NaN, and either could change a score.
DECODER = json.JSONDecoder(
    object_pairs_hook=_reject_repeated_keys, parse_constant=_parse_finite, parse_float=_parse_finite
)
dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class LongDecimal(float):
    """A JSON number with more digits than a float holds. `text` has them all."""

    text: str


def _parse_exactly(text: str) -> float:
    number = _parse_finite(text)
    if len(text) <= _FLOAT_DIGITS or text == repr(number):
        return number
    exact = LongDecimal(number)
    exact.text = text
    return exact


EXACT_DECODER = json.JSONDecoder(parse_float=_parse_exactly)


def dumps_exactly(value: Any) -> str:
    """Serialize a value as `dumps` does, but with every digit of the numbers that `EXACT_DECODER` read."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(key)}: {dumps_exactly(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dumps_exactly, value)) + "]"
    return value.text if isinstance(value, LongDecimal) else dumps(value)


def loads(text: str) -> Any:
    """Parse JSON strictly. Raises `ValueError` for a repeated key, NaN, infinity or too deep a nesting."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    check_depth(value)
    return value


def check_depth(value: Any, levels: int = MAX_DEPTH) -> None:
    """Raise `ValueError` if lists and objects are nested more than `levels` deep."""
    items: Iterable[Any]
    if isinstance(value, dict):
        items = value.values()
    elif isinstance(value, list):
        items = value
    else:
        return
    if levels == 0:
        raise ValueError(_TOO_DEEP)
    for item in items:
        if not isinstance(item, str):  # Most cells are text, and this saves a call for each.
            check_depth(item, levels - 1)


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON text."""
    return value if isinstance(value, str) else dumps(value)


def digest(value: Any) -> str:
    """Hash a JSON value to 16 hex digits. The order of an object's keys does not matter."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:16]


def order_independent_key(value: Any) -> str:
    """Return a key for comparing JSON values regardless of the order of list items and object keys.

    A null field equals a missing one, and 1.0 equals 1.
    """
    if isinstance(value, dict):
        return digest(
            sorted((name, order_independent_key(item)) for name, item in value.items() if item is not None)
        )
    if isinstance(value, list):
        return digest(sorted(map(order_independent_key, value)))
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)


def is_number(value: Any) -> bool:
    """Whether a value is an int or a float. A bool does not count."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def json_equal(a: Any, b: Any) -> bool:
    """Whether two values are equal as JSON: 1 equals 1.0, but not `true`."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
