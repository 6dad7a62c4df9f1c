"""Measures of `min_confidence`: how many answers reach it, how good those are, and how many are escalated.

In a cascade they are about the first model's answers. An error never helps: it is not covered, and yet it
counts as a wrong answer among those that are.
"""

from collections.abc import Callable
from dataclasses import replace

from evalrun.measures import confidence
from evalrun.measures.pool_intervals import Intervals
from evalrun.measures.pooled import Open, Pool, Pooled, Values, spanning_all
from evalrun.measures.spec import POOLED, RATE, Extents, MeasureSpec, Need
from evalrun.measures.values import UNDEFINED, Measure
from evalrun.records import Attempt, Example, MeasureKey, Task
from evalrun.stats.basic import ratio

A_CUT_OFF = Need("classifier.min_confidence", lambda facts: facts.task.min_confidence is not None)
A_FALLBACK = Need("classifier.fallback", lambda facts: facts.task.cascade)


def _is_covered(task: Task, example: Example, attempt: Attempt) -> bool:
    prediction = attempt.prediction
    return not attempt.error and not prediction.first and prediction.is_sure(task.min_confidence or 0)


def right_if_covered(task: Task, example: Example, attempt: Attempt) -> bool | None:
    """None for an answer that is left to a person or to the fallback."""
    if _is_covered(task, example, attempt):
        return confidence.is_right(task, example, attempt)
    return False if attempt.error and not attempt.prediction.first else None


def _is_escalated(task: Task, example: Example, attempt: Attempt) -> bool:
    return attempt.prediction.first is not None


def _share(name: str, holds: Callable[[Task, Example, Attempt], bool | None]) -> MeasureSpec:
    """The share of the attempts for which `holds` is true, among those for which it is not None."""
    key = MeasureKey(name)

    def values(task: Task, pool: Pool) -> Values:
        return {key: ratio(pool.get(True, 0), sum(pool.values()))}

    def measures(task: Task, pool: Pool, intervals: Intervals) -> dict[MeasureKey, Measure]:
        return {key: intervals.shares(lambda item: [(key, item, 1)]).get(key, UNDEFINED)}

    def extents(task: Task, known: Pool, unknown: Open) -> Extents:
        cases = []
        for guess in (False, True):
            # Where only the fallback gave no reply, all that these measures need is known.
            items = (holds(task, *one) if one[1].prediction.first else guess for one in unknown.attempts)
            cases.append(values(task, unknown.added_to(known, items)))
        return spanning_all(cases)

    estimator = Pooled(holds, values, measures, extents)
    return MeasureSpec(key, "higher", RATE, POOLED, estimator, A_CUT_OFF, reads_text=False)


COVERAGE = _share("coverage", _is_covered)
COVERED_ACCURACY = _share("covered_accuracy", right_if_covered)
ESCALATION_RATE = replace(
    _share("escalation_rate", _is_escalated), better="lower", needs=A_FALLBACK, quality=False
)

SPECS = [COVERAGE, COVERED_ACCURACY, ESCALATION_RATE]
