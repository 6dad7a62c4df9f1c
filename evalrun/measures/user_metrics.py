"""The measures from the user's own metrics: `NAME`, `NAME.pass_rate` and any further `NAME.KEY`."""

import math
from collections import Counter

from evalrun.measures.evidence import Facts
from evalrun.measures.mean import Interval, Mean
from evalrun.measures.rejection import is_false_rejection
from evalrun.measures.spec import RATE, UNBOUNDED, MeasureSpec, Need
from evalrun.records import Attempt, Example, MeasureKey, Task
from evalrun.records.keys import PASSES
from evalrun.stats.basic import Z, mean
from evalrun.stats.means import squared_deviations


class _FurtherNumber(Mean):
    """Nothing is known of what such a number means, so it gets only a rough interval on its change."""

    def interval(self, spec: MeasureSpec, sample: Counter[float]) -> Interval | None:
        return None

    def change_interval(self, spec: MeasureSpec, steps: Counter[float]) -> Interval | None:
        half = Z * math.sqrt(squared_deviations(steps)) / steps.total()
        return mean(steps) - half, mean(steps) + half

    def p_drop(self, steps: Counter[float]) -> float | None:
        return None


def spec_of(key: MeasureKey) -> MeasureSpec:
    name = key.name

    def value(task: Task, example: Example, attempt: Attempt) -> float | None:
        given = (attempt.score.metrics or {}).get(name)
        # A metric is not called for a false rejection, which still stays in its denominator.
        if given is None and is_false_rejection(task, example, attempt):
            return 0.0
        return given

    if key.member in (None, PASSES):
        declared = Need("", lambda facts: key.family in facts.task.metrics)
        return MeasureSpec(
            key, "higher", RATE, on_error=0.0, estimator=Mean(value), needs=declared, reads_text=False
        )
    reported = Need("", lambda facts: name in facts.reported)
    return MeasureSpec(
        key, None, UNBOUNDED, on_error=0.0, estimator=_FurtherNumber(value), needs=reported, reads_text=False
    )


def specs(facts: Facts) -> list[MeasureSpec]:
    keys = {MeasureKey.parse(name) for name in facts.reported}
    for metric in facts.task.metrics:
        keys |= {MeasureKey(metric), MeasureKey(metric, PASSES)}
    return [spec_of(key) for key in sorted(keys, key=lambda key: key.name)]
