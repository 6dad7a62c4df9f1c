"""Selective prediction at `min_confidence`: `coverage`, `covered_accuracy` and `escalation_rate`.

In a cascade these describe the first model's answers. An error does not count as covered in `coverage`, yet
it counts as a wrong answer in `covered_accuracy`, so that it can raise neither.
"""

from collections.abc import Callable
from dataclasses import replace

from evalrun.measures.estimators.pool_intervals import PoolIntervals
from evalrun.measures.estimators.pooled import Pool, UnknownAnswers, Values, bounds_by_measure
from evalrun.measures.estimators.pooled_proportion import PooledProportion
from evalrun.measures.families import confidence
from evalrun.measures.missing import NO_USABLE_ANSWER, Gap
from evalrun.measures.spec import POOLED, RATE, BoundsByMeasure, MeasureSpec, Prerequisite
from evalrun.measures.values import UNDEFINED, Measure
from evalrun.records import Attempt, Example, MeasureKey, Task
from evalrun.stats.basic import ratio

PossibleOutcomes = list[bool | None]  # what an attempt could add to a proportion, from lowest to highest

NEEDS_CUT_OFF = Prerequisite("classifier.min_confidence", lambda facts: facts.task.min_confidence is not None)
NEEDS_FALLBACK = Prerequisite("classifier.fallback", lambda facts: facts.task.cascade)


def _is_covered(task: Task, example: Example, attempt: Attempt) -> bool:
    """Return whether the first model's answer is usable and reaches the cut-off."""
    return not attempt.error and attempt.prediction.is_covered(task.min_confidence or 0)


def right_if_covered(task: Task, example: Example, attempt: Attempt) -> bool | None:
    """Return whether an answer whose confidence reaches the cut-off is right, for `covered_accuracy`.

    Returns None for an answer below the cut-off, which is left to a person or to a cascade's fallback. An
    error counts as wrong, unless it is the fallback's.
    """
    if _is_covered(task, example, attempt):
        return confidence.is_right(task, example, attempt)
    return False if attempt.error and not attempt.prediction.first else None


def _is_escalated(task: Task, example: Example, attempt: Attempt) -> bool:
    return attempt.prediction.first is not None


def _first_has_no_confidence(task: Task, attempt: Attempt) -> bool:
    first = attempt.prediction.stages[0]
    return first.confidence is None and not first.error and not first.unasked


NO_CONFIDENCE = Gap(_first_has_no_confidence, confidence.NO_CONFIDENCE_ADVICE)


def _yes_or_no(task: Task, example: Example, attempt: Attempt) -> PossibleOutcomes:
    return [False, True]


def _right_wrong_or_uncovered(task: Task, example: Example, attempt: Attempt) -> PossibleOutcomes:
    """List how an attempt whose answer or confidence is missing could have counted in `covered_accuracy`.

    From worst to best, it could be wrong (False), below the cut-off and so left out (None), or right (True).
    """
    if attempt.error or attempt.prediction.first:  # an answer that was escalated is not scored
        return [False, None, True]
    return [None, True] if confidence.is_right(task, example, attempt) else [False, None]


def _proportion_spec(
    name: str,
    holds: Callable[[Task, Example, Attempt], bool | None],
    could_be: Callable[[Task, Example, Attempt], PossibleOutcomes] = _yes_or_no,
) -> MeasureSpec:
    """Build the spec of a measure such as `coverage`: the share of attempts for which `holds` is true.

    An attempt for which `holds` returns None is left out. `could_be` lists what `holds` might have returned,
    from worst to best, if the answer or its confidence is missing (in a cascade, the first model's).
    """
    key = MeasureKey(name)

    def values(task: Task, pool: Pool) -> Values:
        return {key: ratio(pool.get(True, 0), sum(pool.values()))}

    def measures(task: Task, pool: Pool, intervals: PoolIntervals) -> dict[MeasureKey, Measure]:
        return {key: intervals.proportions(lambda item: [(key, item, 1)]).get(key, UNDEFINED)}

    def possible(task: Task, example: Example, attempt: Attempt) -> PossibleOutcomes:
        first = attempt.prediction.first
        if first and first.confidence is not None:  # only the fallback failed, which these measures ignore
            return [holds(task, example, attempt)]
        return could_be(task, example, attempt)

    def bounds(task: Task, known: Pool, unknown: UnknownAnswers) -> BoundsByMeasure:
        options = [possible(task, *one) for one in unknown.attempts]
        lowest = [items[0] for items in options]
        highest = [items[-1] for items in options]
        fewest = [None if None in items else items[0] for items in options]  # may empty the denominator
        return bounds_by_measure(
            [values(task, unknown.added_to(known, one)) for one in (lowest, highest, fewest)]
        )

    estimator = PooledProportion(holds, values, measures, bounds, possible)
    gaps = (NO_CONFIDENCE, NO_USABLE_ANSWER)
    return MeasureSpec(key, "higher", RATE, POOLED, estimator, NEEDS_CUT_OFF, reads_text=False, gaps=gaps)


COVERAGE = _proportion_spec("coverage", _is_covered)
COVERED_ACCURACY = replace(
    _proportion_spec("covered_accuracy", right_if_covered, _right_wrong_or_uncovered), guard="part"
)
ESCALATION_RATE = replace(
    _proportion_spec("escalation_rate", _is_escalated), better="lower", needs=NEEDS_FALLBACK, quality=False
)

SPECS = [COVERAGE, COVERED_ACCURACY, ESCALATION_RATE]
