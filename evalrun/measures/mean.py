"""Estimators for a measure that is the mean of one value for each example.

The report, the paired tests and the early verdict all read these same values.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import cast

from evalrun.measures.evidence import Evidence, Pairs
from evalrun.measures.spec import POOLED, MeasureSpec
from evalrun.measures.values import UNDEFINED, Change, Measure
from evalrun.records import Attempt, Example, Failure, MeasureKey, Prediction, Result, Score, Task
from evalrun.stats import paired
from evalrun.stats.basic import mean, wilson
from evalrun.stats.means import t_interval

Member = str | None  # of a family, or None for a measure that stands alone
# An example's value on each member that it counts toward. The value is None if an error left it undefined.
Observation = tuple[tuple[Member, float | None], ...]
Moves = Counter[tuple[float, float]]  # how many rows went from one value to another
Interval = tuple[float, float]

_NO_ANSWER = Attempt(Prediction(error=Failure("", "")), Score(0.0, False))


def rate(value: float | None, n: float) -> Measure:
    """A share of `n` rows, with its Wilson interval."""
    if value is None:
        return UNDEFINED
    return Measure(value, *wilson(value, n), round(n))


def steps_of(moves: Moves) -> Counter[float]:
    """How many rows changed by each amount."""
    steps: Counter[float] = Counter()
    for (old, new), rows in moves.items():
        steps[round(new - old, 12)] += rows
    return steps


class MeanEstimator(ABC):
    """All that follows from each example's value. A subclass says how that value is observed.

    `yes_or_no` says that an example's value is 0 or 1, so that `--early` can settle the measure.
    """

    yes_or_no = False

    @abstractmethod
    def observe(self, spec: MeasureSpec, task: Task, result: Result) -> Observation: ...

    def known_members(self, spec: MeasureSpec, task: Task) -> Iterable[Member]:
        """The members to report even when no row counts toward them."""
        return [spec.key.member]

    def check(self, spec: MeasureSpec) -> None:
        if spec.on_error == POOLED:
            raise ValueError(f"{spec.name}: on_error must be a number or None for a mean")
        if self.yes_or_no and spec.on_error is None:
            raise ValueError(f"{spec.name}: an early verdict could not foresee an error that undefines it")

    def estimate(self, spec: MeasureSpec, evidence: Evidence) -> dict[MeasureKey, Measure]:
        observations = Counter(map(partial(self.observe, spec, evidence.task), evidence.results))
        samples: dict[Member, Counter[float | None]] = defaultdict(Counter)
        for observation, rows in observations.items():
            for member, value in observation:
                samples[member][value] += rows
        found = dict.fromkeys(self.known_members(spec, evidence.task), UNDEFINED)
        for member, sample in samples.items():
            found[member] = self._measure(spec, sample)
        return {spec.key.of(member): measure for member, measure in found.items()}

    def _measure(self, spec: MeasureSpec, values: Counter[float | None]) -> Measure:
        n = values.total()
        if None in values:
            return Measure(None, n=n)
        sample = cast(Counter[float], values)
        low, high = self.interval(spec, sample) or (None, None)
        return Measure(mean(sample), low, high, n)

    def interval(self, spec: MeasureSpec, sample: Counter[float]) -> Interval | None:
        if spec.is_rate:
            return wilson(mean(sample), sample.total())
        return _within(t_interval(sample), *spec.bounds)

    def changes(self, spec: MeasureSpec, pairs: Pairs) -> dict[MeasureKey, Change]:
        moves = self.moves(spec, pairs)
        found = {}
        for member in self.known_members(spec, pairs.after.task):
            if member != spec.key.member:  # a family lists its members, paired or not
                found[member] = Change(None, None, n=len(pairs.rows))
        for member, moved in moves.items():
            found[member] = Change(None, None) if moved is None else self.change(spec, moved)
        return {spec.key.of(member): change for member, change in found.items()}

    def moves(self, spec: MeasureSpec, pairs: Pairs) -> dict[Member, Moves | None]:
        """How the rows that count in both runs moved, or None where an error left a value undefined."""
        return pairs.once(spec, lambda: self._count_moves(spec, pairs))

    def _count_moves(self, spec: MeasureSpec, pairs: Pairs) -> dict[Member, Moves | None]:
        if not spec.needs.met(pairs.before.facts):
            return {}
        observations = Counter(
            (self.observe(spec, pairs.before.task, was), self.observe(spec, pairs.after.task, now))
            for was, now in pairs.rows
        )
        moves: dict[Member, Moves] = defaultdict(Counter)
        undefined = set()
        for (earlier, later), rows in observations.items():
            old_values = dict(earlier)
            for member, new in later:
                if member not in old_values:
                    continue
                old = old_values[member]
                if old is None or new is None:
                    undefined.add(member)
                else:
                    moves[member][old, new] += rows
        found: dict[Member, Moves | None] = dict(moves)
        for member in undefined:
            found[member] = None
        return found

    def change(self, spec: MeasureSpec, moves: Moves) -> Change:
        n = moves.total()
        before = math.fsum(old * rows for (old, _), rows in moves.items()) / n
        after = math.fsum(new * rows for (_, new), rows in moves.items()) / n
        steps = steps_of(moves)
        low, high = self.change_interval(spec, steps) or (None, None)
        return Change(before, after, mean(steps), low, high, n, self.p_drop(steps))

    def change_interval(self, spec: MeasureSpec, steps: Counter[float]) -> Interval | None:
        lowest, highest = spec.bounds
        interval = paired.interval(steps) if spec.is_rate else t_interval(steps)
        return _within(interval, lowest - highest, highest - lowest)

    def p_drop(self, steps: Counter[float]) -> float | None:
        return paired.p_drop(steps)

    def population(self, spec: MeasureSpec, task: Task, examples: list[Example]) -> dict[MeasureKey, int]:
        """How many of these examples will count toward each member, whatever their answers are."""
        sizes = dict.fromkeys(self.known_members(spec, task), 0)
        for example in examples:
            # An error stays in every denominator, so a row with no answer shows where the row belongs.
            for member, _ in self.observe(spec, task, Result(example, (_NO_ANSWER,))):
                sizes[member] += 1
        return {spec.key.of(member): size for member, size in sizes.items()}


def _within(interval: Interval | None, lowest: float, highest: float) -> Interval | None:
    if interval is None:
        return None
    low, high = interval
    return max(lowest, low), min(highest, high)


def _on_error(spec: MeasureSpec) -> float | None:
    assert not isinstance(spec.on_error, str)  # `check` has refused that
    return spec.on_error


def _over_repeats(observations: Iterable[Observation]) -> Observation:
    """An example's value on each member is the mean of the repeats that have one."""
    repeats: dict[Member, list[float | None]] = defaultdict(list)
    for observation in observations:
        for member, value in observation:
            repeats[member].append(value)
    return tuple((member, _average(values)) for member, values in repeats.items())


def _average(values: list[float | None]) -> float | None:
    if None in values:
        return None
    return math.fsum(cast(list[float], values)) / len(values)


class _OverAttempts(MeanEstimator):
    @abstractmethod
    def observe_attempt(
        self, spec: MeasureSpec, task: Task, example: Example, attempt: Attempt
    ) -> Observation: ...

    def observe(self, spec: MeasureSpec, task: Task, result: Result) -> Observation:
        example = result.example
        if len(result.attempts) == 1:
            return self.observe_attempt(spec, task, example, result.attempts[0])
        return _over_repeats(self.observe_attempt(spec, task, example, one) for one in result.attempts)


class Mean(_OverAttempts):
    """The usual estimator: `value` gives a number for an attempt, or None to leave the attempt out.

    `value` never sees an error, which counts as the spec's `on_error`. `over` picks the examples that count.
    """

    def __init__(
        self,
        value: Callable[[Task, Example, Attempt], float | None],
        *,
        over: Callable[[Task, Example], bool] | None = None,
        yes_or_no: bool = False,
    ) -> None:
        self.value = value
        self.over = over
        self.yes_or_no = yes_or_no

    def observe_attempt(
        self, spec: MeasureSpec, task: Task, example: Example, attempt: Attempt
    ) -> Observation:
        if self.over and not self.over(task, example):
            return ()
        if attempt.error:
            return ((spec.key.member, _on_error(spec)),)
        value = self.value(task, example, attempt)
        if value is None:
            return ()
        return ((spec.key.member, float(value)),)


class MeanByMember(_OverAttempts):
    """For a family: `values` gives an attempt's number for each member that it counts toward.

    `values` sees an error too, to say which members it counts toward. It then counts as `on_error` in each.
    """

    def __init__(
        self,
        values: Callable[[Task, Example, Attempt], Mapping[str, float]],
        *,
        members: Callable[[Task], Iterable[str]] = lambda task: (),
        yes_or_no: bool = False,
    ) -> None:
        self.values = values
        self.members = members
        self.yes_or_no = yes_or_no

    def known_members(self, spec: MeasureSpec, task: Task) -> Iterable[Member]:
        return self.members(task)

    def observe_attempt(
        self, spec: MeasureSpec, task: Task, example: Example, attempt: Attempt
    ) -> Observation:
        values = self.values(task, example, attempt)
        if attempt.error:
            return tuple((member, _on_error(spec)) for member in values)
        return tuple(values.items())


class MeanOfExamples(MeanEstimator):
    """For a value that looks at all of an example's repeats at once. An error in any counts as `on_error`."""

    def __init__(self, value: Callable[[Task, Result], float], *, yes_or_no: bool = False) -> None:
        self.value = value
        self.yes_or_no = yes_or_no

    def observe(self, spec: MeasureSpec, task: Task, result: Result) -> Observation:
        if result.error:
            return ((spec.key.member, _on_error(spec)),)
        return ((spec.key.member, float(self.value(task, result))),)
