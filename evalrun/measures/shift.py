"""A mean's interval, and how a mean moved between two runs."""

import math
from collections.abc import Sequence

from evalrun.measures.spec import MeasureSpec
from evalrun.measures.values import Change
from evalrun.stats import paired
from evalrun.stats.basic import Interval, wilson
from evalrun.stats.clusters import Clustered
from evalrun.stats.means import t_interval


def interval_of(spec: MeasureSpec, sample: Clustered) -> Interval | None:
    if spec.is_rate:
        return wilson(sample.mean, sample.n / sample.effect)
    return within(t_interval(sample.rows, sample.effect), *spec.bounds)


def within(interval: Interval | None, lowest: float, highest: float) -> Interval | None:
    if interval is None:
        return None
    low, high = interval
    return max(lowest, low), min(highest, high)


class Shift:
    """One measure on the paired rows. `steps` holds each row's change."""

    def __init__(self, spec: MeasureSpec) -> None:
        self.spec = spec
        self.steps = Clustered()
        self._old: list[float] = []
        self._new: list[float] = []

    def add(self, moves: Sequence[tuple[float, float]], times: int = 1) -> None:
        """Adds `times` clusters, in each of which the rows went from one value to another like this."""
        self.steps.add([round(new - old, 12) for old, new in moves], times)
        for old, new in moves:
            self._old.append(old * times)
            self._new.append(new * times)

    @property
    def before(self) -> float:
        return math.fsum(self._old) / self.steps.n

    @property
    def after(self) -> float:
        return math.fsum(self._new) / self.steps.n

    @property
    def gains(self) -> Clustered:
        """The steps, signed so that an improvement is positive."""
        return self.steps.negated() if self.spec.better == "lower" else self.steps

    def interval(self) -> Interval | None:
        steps = self.steps
        lowest, highest = self.spec.bounds
        method = paired.interval if self.spec.is_rate else t_interval
        return within(method(steps.rows, steps.effect), lowest - highest, highest - lowest)

    def rows_needed(self, margin: float) -> int | None:
        """To show a loss to be under the margin. None if no number would."""
        return paired.rows_needed(self.steps.rows, self.steps.effect, margin)

    def change(self) -> Change:
        steps = self.steps
        low, high = self.interval() or (None, None)
        return Change(self.before, self.after, steps.mean, low, high, steps.n, paired.p_drop(steps.totals()))
