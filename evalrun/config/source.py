"""The config as written: where each key is, and what the command line and variants change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from evalrun.core import yamltext
from evalrun.core.errors import UsageError, suggest
from evalrun.core.files import read_text, shown
from evalrun.core.yamltext import Plain, YamlList, YamlMap, is_null

Key = str | int
Assignment = str | tuple[str, Any]  # "key.path=value", or the two apart
Override = tuple[list[str], Any]
COMMAND_LINE = 0  # the line number of a key that was set there

# What an override stops inheriting when it changes a key: credentials must not follow the config to another
# server, nor a price to another model.
_DEPENDS_ON = {
    "provider": ("api_key_env", "headers", "price", "confidence", "min_similarity"),
    "base_url": ("api_key_env", "headers"),
    "model": ("price",),
    "system": ("system_file",),
    "system_file": ("system",),
    "prompt": ("prompt_file",),
    "prompt_file": ("prompt",),
    "labels": ("schema",),
    "schema": ("labels",),
}


@dataclass(frozen=True)
class Source:
    tree: YamlMap
    path: Path | None

    @classmethod
    def read(cls, config: str | Path | Mapping[str, Any]) -> "Source":
        if isinstance(config, Mapping):
            return cls(_copy(config), None)
        return cls.parse(read_text(Path(config)), Path(config))

    @classmethod
    def parse(cls, text: str, path: Path) -> "Source":
        tree = yamltext.parse(text, shown(path))
        if not isinstance(tree, YamlMap):
            raise UsageError(
                f"{shown(path)}:1: not a config. It needs `dataset:` and `classifier:`; see `evalrun init`."
            )
        return cls(_copy(tree), path)

    @property
    def name(self) -> str:
        return shown(self.path) if self.path else "config"

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    def where(self, *keys: Key) -> str:
        """`file:line: key.path`, with the line of the deepest key that is written."""
        node: Any = self.tree
        line = None
        for key in keys:
            line = getattr(node, "lines", {}).get(key, line)
            try:
                node = node[key]
            except (LookupError, TypeError):
                break
        place = {None: "", COMMAND_LINE: " (override)"}.get(line, f":{line}")
        return f"{self.name}{place}: {'.'.join(map(str, keys))}"

    def override(self, assignments: Sequence[Assignment], variant: str | None) -> None:
        overrides = [_parse(text) for text in assignments]
        for keys, value in overrides:
            if keys[0] != "classifier" or len(keys) == 1:
                _assign(self.tree, keys, value, COMMAND_LINE)
        if not isinstance(classifier := self.tree.get("classifier"), YamlMap):
            return
        if variant is not None:
            variants = self.tree.get("variants")
            if not isinstance(variants, YamlMap) or variant not in variants:
                names = variants if isinstance(variants, YamlMap) else ()
                raise UsageError(
                    f"{self.where('variants')}: no variant '{variant}'. {suggest(variant, names)}"
                )
            if isinstance(changes := variants[variant], YamlMap):
                _change(classifier, [([key], value) for key, value in changes.items()], changes.lines)
        own = [(keys[1:], value) for keys, value in overrides if keys[0] == "classifier" and len(keys) > 1]
        _change(classifier, own, {keys[0]: COMMAND_LINE for keys, _ in own})


def _copy(value: Any) -> Any:
    """A copy that can be edited: an alias shares no nodes with its anchor, nor a config with its caller."""
    copy: YamlMap | YamlList
    if isinstance(value, Mapping):
        copy = YamlMap({str(key): _copy(item) for key, item in value.items()})
    elif isinstance(value, list | tuple):
        copy = YamlList(_copy(item) for item in value)
    else:
        return str(value) if isinstance(value, PurePath) else value
    copy.lines = dict(getattr(value, "lines", {}))
    return copy


def _parse(assignment: Assignment) -> Override:
    path, equals, text = (
        assignment.partition("=") if isinstance(assignment, str) else (assignment[0], "=", "")
    )
    keys = path.strip().split(".")
    if not equals or not all(keys):
        raise UsageError("--set: write it as key.path=value, such as run.concurrency=4.")
    # The names of measures and fields hold dots of their own.
    if keys[0] == "thresholds" and len(keys) > 2:
        end = -1 if keys[-1] in ("min", "max") else len(keys)
        keys = ["thresholds", ".".join(keys[1:end]), *keys[end:]]
    if keys[:2] == ["evaluators", "field_overrides"] and len(keys) > 3:
        options = ("type", "class", "config", "weight", "pass_at", "ordered")
        end = max((at for at in range(3, len(keys)) if keys[at] in options), default=len(keys))
        keys = [*keys[:2], ".".join(keys[2:end]), *keys[end:]]
    if not isinstance(assignment, str):
        return keys, _copy(assignment[1])
    structured = text.startswith(("[", "{", '"', "'")) and not text.startswith(("{{", "{%"))
    return keys, yamltext.parse(text, f"--set {path}") if structured else Plain(text)


def _assign(block: YamlMap, keys: list[str], value: Any, line: int | None) -> None:
    for key in keys[:-1]:
        if not isinstance(block.get(key), YamlMap):
            block[key] = _copy({})
        block = block[key]
    block[keys[-1]] = value
    if line is not None:
        block.lines[keys[-1]] = line


def _change(classifier: YamlMap, overrides: list[Override], lines: dict[Any, int]) -> None:
    before = classifier.get("provider", "local")
    for keys, value in overrides:
        if (
            len(keys) > 1
            or value == classifier.get(keys[0])
            or (is_null(value) and keys[0] not in classifier)
        ):
            continue
        stale = list(_DEPENDS_ON.get(keys[0], ()))
        if keys[0] == "provider":
            stale += ["model"] if "local" in (before, value) else []
            stale += ["examples"] if value in ("recorded", "python") else []
        for key in stale:
            classifier.pop(key, None)
    for keys, value in overrides:
        _assign(classifier, keys, value, lines.get(keys[0]))
