"""YAML that keeps line numbers and spelling.

An unquoted scalar stays text until something knows its type, so `no`, `010` and `1.10` survive as labels.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from evalrun.core.errors import UsageError
from evalrun.core.jsontext import MAX_DEPTH

MAX_ALIAS_GROWTH = 20_000_000  # characters that aliases may add to a document
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMBER = re.compile(r"[-+]?(\d{1,100}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")


class Plain(str):
    """An unquoted scalar."""


class YamlMap(dict[str, Any]):
    """A mapping that knows the line of each key."""

    lines: dict[Any, int]


class YamlList(list[Any]):
    """A sequence that knows the line of each item."""

    lines: dict[Any, int]


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Plain) and value in ("", "~", "null", "Null", "NULL"))


def typed(value: Any) -> Any:
    """Plain Python data, with unquoted scalars read as YAML 1.2 reads them."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, Plain):
        return value
    if is_null(value):
        return None
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return str(value)


def parse(text: str, name: str) -> Any:
    try:
        return _Builder(yaml.parse(text, _LOADER), name).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise UsageError(
            f"{name}:{line}: not valid YAML: {error.problem}{start}. "
            "Indent with spaces, and quote text that holds ': ' or starts with '{'."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise UsageError(f"{name}: not valid YAML: it holds a control character. Remove it.") from None


class _Builder:
    """Builds from events, because PyYAML's own composer has no limits and keeps the last duplicate key."""

    def __init__(self, events: Iterator[Any], name: str) -> None:
        self.events, self.name = events, name
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.size = self.growth = self.deepest = 0

    def fail(self, event: Any, message: str) -> UsageError:
        return UsageError(f"{self.name}:{event.start_mark.line + 1}: {message}")

    def document(self) -> Any:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self.node(event, 0)
                if not is_null(root) and not is_null(value):
                    raise self.fail(event, "a second YAML document starts here. Remove the '---' line.")
                root = root if is_null(value) else value
        return root

    def node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fail(event, "this alias has no anchor. Quote text that starts with '*'.")
            value, size, height = self.anchors[event.anchor]
            self.size += size
            self.growth += size
            if self.growth > MAX_ALIAS_GROWTH:
                raise self.fail(event, f"aliases expand past the limit of {MAX_ALIAS_GROWTH:,} characters.")
            self.reach(event, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.fail(event, "YAML tags are not supported. Quote text that starts with '!'.")
        start, outer, self.deepest = self.size, self.deepest, 0
        self.reach(event, depth)
        self.size += 10
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = event.value if event.style or event.tag else Plain(event.value)
        else:
            value = self.items(depth) if isinstance(event, yaml.SequenceStartEvent) else self.block(depth)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - start, self.deepest - depth)
        self.deepest = max(outer, self.deepest)
        return value

    def reach(self, event: Any, depth: int) -> None:
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self.fail(event, f"nested deeper than the limit of {MAX_DEPTH} levels.")

    def items(self, depth: int) -> YamlList:
        items = YamlList()
        items.lines = {}
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.lines[len(items)] = event.start_mark.line + 1
            items.append(self.node(event, depth + 1))
        return items

    def block(self, depth: int) -> YamlMap:
        block = YamlMap()
        block.lines = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key, value = self.node(event, depth + 1), self.node(next(self.events), depth + 1)
            if not isinstance(key, str):
                raise self.fail(event, "a key must be text. Quote a value that starts with '{{'.")
            if key in block.lines:
                raise self.fail(
                    event, f"'{key}' is written twice (first on line {block.lines[key]}). Merge the two."
                )
            block.lines[str(key)] = event.start_mark.line + 1
            if key != "<<":
                block[str(key)] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self.fail(event, "'<<' merges mappings only.")
                block.update({name: item for name, item in source.items() if name not in block})
        return block
