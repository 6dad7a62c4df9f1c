"""The estimator for measures that need all the examples at once, such as F1 or a percentile.

Each attempt becomes a small item, and a weighted pool of items gives the values. A comparison reweights the
same pool for its bootstrap.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from evalrun.core.jsontext import digest
from evalrun.measures.evidence import Evidence, Pairs
from evalrun.measures.spec import POOLED, MeasureSpec
from evalrun.measures.values import Change, Measure
from evalrun.records import Attempt, Example, MeasureKey, Result, Task
from evalrun.stats import paired

Pool = Mapping[Any, float]  # the weight of each distinct item
Values = dict[MeasureKey, float | None]
Items = tuple[Hashable, ...]  # of one example: an item for each repeat
Units = Mapping[tuple[Items, Items], float]  # the weight of each distinct row, as its items before and after

UNKNOWN = "unknown"  # an item that leaves its pool's measures undefined
BOOTSTRAP_ROWS = 2000  # more distinct rows than this are too slow to resample


class Pooled:
    """Several specs can share one of these, and so one pool. Each takes its own family from the values.

    `item` gives None for an attempt that does not count. `measures` is for values that do not simply rest
    on the whole pool with no interval.
    """

    def __init__(
        self,
        item: Callable[[Task, Example, Attempt], Hashable],
        values: Callable[[Task, Pool], Values],
        measures: Callable[[Task, Pool], dict[MeasureKey, Measure]] | None = None,
    ) -> None:
        self.item = item
        self.values = values
        self.measures = measures or self._over_whole_pool

    def check(self, spec: MeasureSpec) -> None:
        if spec.on_error not in (POOLED, None):
            raise ValueError(f"{spec.name}: on_error must be POOLED or None for a pooled measure")
        if spec.guard:
            raise ValueError(f"{spec.name}: a pooled measure has no paired test, so it cannot be a guard")

    def pool(self, evidence: Evidence) -> Pool:
        def gather() -> Pool:
            examples = Counter(map(partial(self._items, evidence.task), evidence.results))
            return _share_among_repeats(examples.items())

        return evidence.once((self, "pool"), gather)

    def estimate(self, spec: MeasureSpec, evidence: Evidence) -> dict[MeasureKey, Measure]:
        measures = evidence.once(self, lambda: self.measures(evidence.task, self.pool(evidence)))
        own = {key: measure for key, measure in measures.items() if key.family == spec.key.family}
        if spec.on_error is None and evidence.has_errors:
            return {key: Measure(None, n=measure.n) for key, measure in own.items()}
        return own

    def changes(self, spec: MeasureSpec, pairs: Pairs) -> dict[MeasureKey, Change]:
        if spec.on_error is None and (pairs.before.has_errors or pairs.after.has_errors):
            return dict.fromkeys(self.estimate(spec, pairs.after), Change(None, None))
        if not spec.needs.met(pairs.before.facts):
            later = self.estimate(spec, pairs.after)
            return {key: Change(None, measure.value, n=len(pairs.rows)) for key, measure in later.items()}
        changes = pairs.once(self, lambda: self._bootstrap(pairs))
        return {key: change for key, change in changes.items() if key.family == spec.key.family}

    def _over_whole_pool(self, task: Task, pool: Pool) -> dict[MeasureKey, Measure]:
        n = round(math.fsum(pool.values()))
        return {key: Measure(value, n=n) for key, value in self.values(task, pool).items()}

    def _items(self, task: Task, result: Result) -> Items:
        if len(result.attempts) == 1:
            return (self.item(task, result.example, result.attempts[0]),)
        return tuple(self.item(task, result.example, attempt) for attempt in result.attempts)

    def _units(self, pairs: Pairs, rows: list[tuple[Result, Result]]) -> Counter[tuple[Items, Items]]:
        return Counter(
            (self._items(pairs.before.task, was), self._items(pairs.after.task, now)) for was, now in rows
        )

    def _sides(self, pairs: Pairs, units: Units) -> tuple[Values, Values]:
        """The values before and after, with the units scaled to stand for all the rows."""
        scale = len(pairs.rows) / sum(units.values())
        before = _share_among_repeats((was, scale * weight) for (was, _), weight in units.items())
        after = _share_among_repeats((now, scale * weight) for (_, now), weight in units.items())
        return self.values(pairs.before.task, before), self.values(pairs.after.task, after)

    def _bootstrap(self, pairs: Pairs) -> dict[MeasureKey, Change]:
        def steps(units: Units) -> dict[MeasureKey, float]:
            return _differences(*self._sides(pairs, units))

        everything = self._units(pairs, pairs.rows)
        drawn = everything
        if len(everything) > BOOTSTRAP_ROWS:
            some = heapq.nsmallest(BOOTSTRAP_ROWS, pairs.rows, key=lambda row: digest(row[0].id))
            drawn = self._units(pairs, some)
        before, after = self._sides(pairs, everything)
        observed = _differences(before, after)
        centres = steps(drawn)
        intervals = paired.bootstrap(drawn, steps) if centres else {}
        # Fewer rows spread more widely, so the spread of those drawn is scaled to the full size.
        shrink = math.sqrt(drawn.total() / len(pairs.rows))

        changes = {}
        for key, value in after.items():
            low = high = None
            if key in observed and key in centres:
                low, high = (observed[key] + (edge - centres[key]) * shrink for edge in intervals[key])
            changes[key] = Change(before.get(key), value, observed.get(key), low, high, len(pairs.rows))
        return changes


def _differences(before: Values, after: Values) -> dict[MeasureKey, float]:
    differences = {}
    for key, new in after.items():
        old = before.get(key)
        if old is not None and new is not None:
            differences[key] = new - old
    return differences


def _share_among_repeats(examples: Iterable[tuple[Items, float]]) -> Pool:
    pool: dict[Hashable, float] = defaultdict(float)
    for items, weight in examples:
        for item in items:
            if item is not None:
                pool[item] += weight / len(items)
    return pool
