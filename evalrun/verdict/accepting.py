"""The config's `accept` entries, by which a change takes a loss in the open."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from evalrun.core.errors import clip
from evalrun.core.yamlwriting import quoted
from evalrun.measures import catalog
from evalrun.records import MeasureKey, Setup, Threshold
from evalrun.records.setup import ACCEPT_REFERENCE, ACCEPT_TEST

Entries = Mapping[str, float | str]
DIGITS = 3  # of a value that a verdict offers to accept


class Accepted(NamedTuple):
    """The entries that count for one comparison."""

    measures: dict[str, float]  # the value as far as which each may get worse
    test: str | None  # why today's test alone decides
    reference: str | None  # the earlier classifier that need not be compared with

    @classmethod
    def since(cls, earlier: Entries, setup: Setup) -> "Accepted":
        """An entry counts only while the earlier config lacks it, so that it excuses one change."""
        entries = {
            key: value for key, value in (setup.config.accept or {}).items() if earlier.get(key) != value
        }
        texts = {key: value for key, value in entries.items() if isinstance(value, str)}
        measures = {key: value for key, value in entries.items() if not isinstance(value, str)}
        return cls(measures, texts.get(ACCEPT_TEST), texts.get(ACCEPT_REFERENCE))


def entry(key: str, value: float | str) -> str:
    """One line under `accept`, as it is written in a config."""
    return f"{quoted(key)}: {quoted(value) if isinstance(value, str) else f'{value:.12g}'}"


def in_words(key: str, value: float | str) -> str:
    return f"{key} ({clip(value, 80)})" if isinstance(value, str) else f"{key} as far as {value:.12g}"


def just_past(name: str, value: float, earlier: Entries) -> float:
    """A short number that lets the measure keep this value. It differs from the earlier entry, to count."""
    direction = 1 if catalog.spec_of(name).better == "lower" else -1
    scale: int = 10**DIGITS
    steps = math.ceil(round(direction * value * scale, 6))
    if earlier.get(name) == direction * steps / scale:
        steps += 1
    return direction * steps / scale


def reason_for(edits: str, earlier: Entries) -> str:
    """A first draft of `accept.test`. It differs from the earlier entry, to count."""
    reason = f"Edited on purpose: {edits}"
    return f"{reason}, again" if earlier.get(ACCEPT_TEST) == reason else reason


def with_old_names(measures: Mapping[str, float], renamed: Mapping[str, str]) -> dict[str, float]:
    """The entries, with one more for each renamed label under the name that the earlier test has for it."""
    found = dict(measures)
    for name, value in measures.items():
        key = MeasureKey.parse(name)
        for old in (old for old, new in renamed.items() if new == key.member):
            found.setdefault(MeasureKey(key.family, old).name, value)
    return found


def weakened_thresholds(before: Setup, after: Setup, renamed: Mapping[str, str]) -> list[str]:
    """A line for each of the earlier thresholds that was lowered or removed."""
    today = {threshold.metric: threshold for threshold in after.thresholds}
    lines_today = {threshold.line for threshold in after.thresholds}
    found = []
    for old in before.thresholds:
        key = MeasureKey.parse(old.metric)
        renamed_key = MeasureKey(key.family, renamed.get(key.member or "", key.member))
        new = today.get(old.metric) or today.get(renamed_key.name)
        line = old.line or old.metric
        if new is None and line not in lines_today:  # or else only this member of a group has gone
            found.append(f"{line} {old.requirement} was removed")
        elif new is not None and _is_weaker(new, old):
            found.append(f"{new.line or new.metric} {old.requirement} is now {new.requirement}")
    return list(dict.fromkeys(found))


def _is_weaker(new: Threshold, old: Threshold) -> bool:
    lower_floor = old.min is not None and (new.min is None or new.min < old.min)
    return lower_floor or (old.max is not None and (new.max is None or new.max > old.max))
