"""How the settings of two runs differ, in a line for each key."""

from typing import Any

from evalrun.core.errors import clip
from evalrun.core.jsontext import dumps

WIDTH = 70  # characters of each value
CONTEXT = 20  # characters shown before the first difference in a long value
ELLIPSIS = "..."


def settings_changed(before: Any, after: Any, path: str = "") -> list[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        lines = []
        for key in {**before, **after}:
            lines += settings_changed(before.get(key), after.get(key), f"{path}.{key}" if path else key)
        return lines
    if before == after:
        return []
    old, new = _from_first_difference(_shown(before), _shown(after))
    return [f"{path}: {clip(old, WIDTH)} -> {clip(new, WIDTH)}"]


def _shown(value: Any) -> str:
    return "(unset)" if value is None else dumps(value)


def _from_first_difference(old: str, new: str) -> tuple[str, str]:
    """A long prompt is shown from just before it changes."""
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    start = next(differing, 0) - CONTEXT
    if start > len(ELLIPSIS) and max(len(old), len(new)) > WIDTH:
        return ELLIPSIS + old[start:], ELLIPSIS + new[start:]
    return old, new
