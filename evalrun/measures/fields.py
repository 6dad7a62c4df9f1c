"""Measures of the evaluators' scores: for the whole example, and for each field."""

from evalrun.data.survey import Survey
from evalrun.measures.mean import Mean, MeanByMember
from evalrun.measures.spec import RATE, MeasureSpec, Offer
from evalrun.records import Attempt, Example, MeasureKey, Task

SCORE = MeasureSpec(
    MeasureKey("score"),
    better="higher",
    bounds=RATE,
    on_error=0.0,
    estimator=Mean(lambda task, example, attempt: attempt.score.value),
    reads_text=False,
)

PASS_RATE = MeasureSpec(
    MeasureKey("pass_rate"),
    better="higher",
    bounds=RATE,
    on_error=0.0,
    estimator=Mean(lambda task, example, attempt: attempt.score.passed, yes_or_no=True),
    reads_text=False,
)


def _score_by_path(task: Task, example: Example, attempt: Attempt) -> dict[str, float]:
    return {field.path: field.score for field in attempt.score.fields}


def _offer_each_field(family: MeasureKey, survey: Survey) -> Offer:
    """The bare family stands for every field, and a path for all the fields beneath it."""
    offer = Offer([], {})
    for leaf in sorted(survey.leaves):
        key = family.of(leaf)
        offer.keys.append(key)
        steps = leaf.split(".")
        parents = [family.of(".".join(steps[:depth])) for depth in range(1, len(steps))]
        for group in (family, *parents):
            offer.groups.setdefault(group, []).append(key)
    return offer


FIELD = MeasureSpec(
    MeasureKey("field"),
    better="higher",
    bounds=RATE,
    on_error=0.0,
    estimator=MeanByMember(_score_by_path),
    offer=_offer_each_field,
    reads_text=False,
)

SPECS = [SCORE, PASS_RATE, FIELD]
