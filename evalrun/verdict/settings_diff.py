"""How the configs of two runs differ, in a line for each edit, under the key that the user wrote."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from evalrun.config.output import meanings_in
from evalrun.core.errors import clip
from evalrun.core.jsontext import dumps
from evalrun.records import Json, Setup

WIDTH = 70  # characters, up to which both values are shown whole
EDIT_WIDTH = 160  # characters of one edit in a longer value
CONTEXT = 3  # words on either side of an edit
ELLIPSIS = "..."
_WORD = re.compile(r".+?(?: |\\n|$)")  # in JSON text, with the space or line break that ends it
# A run records a digest for each of these, under another name than the key that it comes from.
_DIGESTS = {
    "classifier.answers": "classifier.output: the recorded answers differ",
    "classifier.address": "classifier.url: a variable in it has another value",
}


class _Words(str):
    """A value that is shown without quotes."""


_UNSET = _Words("(unset)")


def config_changes(before: Setup, after: Setup) -> list[str]:
    """Every change that the two runs record."""
    lines = classifier_changes(before, after)
    lines += _changes(_scoring(before), _scoring(after), "")
    lines += _changes(_thresholds(before), _thresholds(after), "thresholds")
    if before.config.other is not None and after.config.other is not None:
        lines += _changes(before.config.other, after.config.other, "")
    return lines


def classifier_changes(before: Setup, after: Setup) -> list[str]:
    """The changes to what decides the answers.

    A run records the text of a file that the config names, and the schema that `labels` is short for.
    """
    keys = after.config.classifier_keys
    renamed = {key.removesuffix("_file"): key for key in keys}
    old, new = (
        {renamed.get(key, key): value for key, value in setup.config.settings.classifier.items()}
        for setup in (before, after)
    )
    lines = []
    old_labels = meanings_in(old.get("schema"))
    new_labels = meanings_in(new.get("schema"))
    if old_labels and new_labels and "schema" not in keys:
        del old["schema"], new["schema"]
        lines = _label_changes(old_labels, new_labels)
    repeats = _changes(before.config.settings.repeats, after.config.settings.repeats, "run.repeats")
    return [*_changes(old, new, "classifier"), *lines, *repeats]


def _label_changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    lines = _changes(before, after, "classifier.labels")
    if [label for label in before if label in after] != [label for label in after if label in before]:
        lines.append("classifier.labels: the order differs")
    return lines


def _scoring(setup: Setup) -> Json:
    settings = setup.config.settings
    overrides = dict(settings.evaluators)
    evaluators = {"default": overrides.pop("default", _UNSET), "field_overrides": overrides}
    return {"dataset": settings.dataset, "evaluators": evaluators, "metrics": settings.metrics}


def _thresholds(setup: Setup) -> Json:
    return {one.line or one.metric: _Words(one.requirement) for one in setup.thresholds}


def _changes(before: Any, after: Any, path: str) -> list[str]:
    if before == after:
        return []
    if path in _DIGESTS:
        return [_DIGESTS[path]] if _UNSET not in (before, after) else []  # or another key has changed
    if _is_code(before) and _is_code(after):
        return _changes(before["name"], after["name"], path) or [f"{path}: {after['name']} was edited"]
    if isinstance(before, dict) and isinstance(after, dict):
        lines = []
        for key in {**before, **after}:
            inner = f"{path}.{key}" if path else key
            lines += _changes(before.get(key, _UNSET), after.get(key, _UNSET), inner)
        return lines
    return [f"{path}: {old} -> {new}" for old, new in _edits(_shown(before), _shown(after))]


def _is_code(value: Any) -> bool:
    """Whether it is what `usercode.describe` makes of the user's function or class."""
    if not isinstance(value, dict) or value.keys() != {"name", "source"}:
        return False
    return re.fullmatch("[0-9a-f]{12}", str(value["source"])) is not None


def _shown(value: Any) -> str:
    return value if isinstance(value, _Words) else dumps(value)


def _edits(old: str, new: str) -> Iterator[tuple[str, str]]:
    """A long value, such as a prompt, is shown only around each place where it differs."""
    if max(len(old), len(new)) <= WIDTH:
        yield old, new
        return
    old_words = _WORD.findall(old)
    new_words = _WORD.findall(new)
    for group in SequenceMatcher(None, old_words, new_words).get_grouped_opcodes(CONTEXT):
        _, old_start, _, new_start, _ = group[0]
        _, _, old_end, _, new_end = group[-1]
        yield _excerpt(old_words, old_start, old_end), _excerpt(new_words, new_start, new_end)


def _excerpt(words: list[str], start: int, end: int) -> str:
    opening = ELLIPSIS if start else ""
    closing = ELLIPSIS if end < len(words) else ""
    return clip(opening + "".join(words[start:end]).rstrip() + closing, EDIT_WIDTH)
