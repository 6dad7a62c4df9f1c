"""Writes text, lists and mappings as YAML, a line at a time, so that comments can go between them."""

import json
import re
from typing import Any

_NOT_TEXT_IN_YAML = {"true", "false", "yes", "no", "on", "off", "y", "n", "null", ".nan", ".inf"}


def block(mapping: dict[str, Any], depth: int) -> list[str]:
    """A mapping as YAML, with a line for each key. One that holds no further mapping stays on its line."""
    lines = []
    for key, value in mapping.items():
        start = f"{'  ' * depth}{quoted(key)}:"
        if isinstance(value, dict) and any(isinstance(item, dict) for item in value.values()):
            lines += [start, *block(value, depth + 1)]
        else:
            lines.append(f"{start} {inline(value)}")
    return lines


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quoted(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    return "null" if value is None else quoted(value)


def quoted(text: str) -> str:
    """As YAML, which any other reader would also take for text."""
    is_simple = re.fullmatch(r"(?!\.\d)[A-Za-z_.][\w./-]*( [\w./-]+)*", text)
    if is_simple and text.lower() not in _NOT_TEXT_IN_YAML:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
