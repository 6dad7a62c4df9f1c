"""How two runs differ: in their configs, and on each measure over the rows that they share."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from evalrun.analysis import pooled, rates
from evalrun.config.thresholds import is_rate
from evalrun.core.errors import clip
from evalrun.core.jsontext import digest, dumps
from evalrun.records import Change, Result, Run
from evalrun.stats import paired
from evalrun.stats.basic import Z, mean
from evalrun.stats.classification import Values

Pair = tuple[Result, Result]
Moves = Counter[tuple[float, float]]  # how many rows went from one value to another
BOOTSTRAP_ROWS = 2000


def settings_changed(before: Any, after: Any, path: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from settings_changed(before.get(key), after.get(key), f"{path}.{key}" if path else key)
    elif before != after:
        old, new = ("(unset)" if value is None else dumps(value) for value in (before, after))
        # A long prompt is shown from just before it changes.
        start = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0) - 20
        if start > 3 and max(len(old), len(new)) > 70:
            old, new = f"...{old[start:]}", f"...{new[start:]}"
        yield f"{path}: {clip(old, 70)} -> {clip(new, 70)}"


def moves(before: Run, after: Run, pairs: list[Pair]) -> dict[str, Moves]:
    old, new = rates.observer(before), rates.observer(after)
    found: dict[str, Moves] = defaultdict(Counter)
    for was, now in pairs:
        earlier = old(was)
        for name, value in new(now).items():
            if name in earlier:
                found[name][earlier[name], value] += 1
    return found


def differences(moved: Moves) -> Counter[float]:
    found: Counter[float] = Counter()
    for (old, new), rows in moved.items():
        found[round(new - old, 12)] += rows
    return found


def rate_change(name: str, moved: Moves) -> Change:
    n, steps = moved.total(), differences(moved)
    old, new = (math.fsum(pair[side] * rows for pair, rows in moved.items()) / n for side in (0, 1))
    value = mean(steps)
    if not is_rate(name):
        half = Z * math.sqrt(math.fsum((step - value) ** 2 * rows for step, rows in steps.items())) / n
        return Change(old, new, value, value - half, value + half, n)
    low, high = paired.interval(steps)
    return Change(old, new, value, max(-1.0, low), min(1.0, high), n, paired.p_drop(steps))


def pooled_changes(before: Run, after: Run, pairs: list[Pair]) -> dict[str, Change]:
    changes: dict[str, Change] = {}
    for family in pooled.families(after):
        changes |= _family_changes(family, before, after, pairs)
    return changes


def _family_changes(family: pooled.Family, before: Run, after: Run, pairs: list[Pair]) -> dict[str, Change]:
    def units(chosen: list[Pair]) -> Counter[Any]:
        return Counter((family.items(before, was), family.items(after, now)) for was, now in chosen)

    def sides(weights: Mapping[Any, float], scale: float = 1) -> list[Values]:
        return [
            family.values(
                run.task, pooled.spread((unit[side], scale * weight) for unit, weight in weights.items())
            )
            for side, run in enumerate((before, after))
        ]

    def steps(weights: Mapping[Any, float]) -> dict[str, float]:
        old, new = sides(weights, len(pairs) / sum(weights.values()))
        return {name: b - a for name, b in new.items() if b is not None and (a := old.get(name)) is not None}

    drawn = everything = units(pairs)
    if len(everything) > BOOTSTRAP_ROWS:
        # Too many distinct rows to resample quickly: resample some, and scale the spread to the full size.
        drawn = units(heapq.nsmallest(BOOTSTRAP_ROWS, pairs, key=lambda pair: digest(pair[0].id)))
    (old, new), values, centres = sides(everything), steps(everything), steps(drawn)
    intervals = paired.bootstrap(drawn, steps) if centres else {}
    shrink, changes = math.sqrt(drawn.total() / len(pairs)), {}
    for name in new:
        edges: list[float | None] = [None, None]
        if name in values and name in centres:
            edges = [values[name] + (edge - centres[name]) * shrink for edge in intervals[name]]
        changes[name] = Change(old.get(name), new[name], values.get(name), edges[0], edges[1], len(pairs))
    return changes
