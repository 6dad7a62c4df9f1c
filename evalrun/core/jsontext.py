"""JSON in and out: strict parsing, display and digests."""

import hashlib
import json
import math
from typing import Any

MAX_DEPTH = 64


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key '{next(key for key in keys if keys.count(key) > 1)}' is written twice")
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


# The standard parser keeps the last of two equal keys and accepts NaN, and either could change a score.
DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def loads(text: str) -> Any:
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
    check_depth(value)
    return value


def check_depth(value: Any, room: int = MAX_DEPTH) -> None:
    if isinstance(value, dict | list):
        if room == 0:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str):
                check_depth(item, room - 1)


def as_text(value: Any) -> str:
    """A string as it is; anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:16]


def unordered(value: Any) -> str:
    """Equal for values that differ only in the order of lists and keys, or in nulls."""
    if isinstance(value, dict):
        return digest(sorted((name, unordered(item)) for name, item in value.items() if item is not None))
    if isinstance(value, list):
        return digest(sorted(map(unordered, value)))
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def same(a: Any, b: Any) -> bool:
    """Equality as JSON sees it: 1 is 1.0, but not true."""
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
