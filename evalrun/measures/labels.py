"""Measures of the label: accuracy, the baseline, and recall, precision and F1 for each label.

Rows that expect rejection stay out of all of them; see `rejection.py`.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Literal

from evalrun.data.survey import Survey
from evalrun.measures.evidence import Evidence
from evalrun.measures.mean import Mean, MeanByMember, rate
from evalrun.measures.pooled import Pool, Pooled, Values
from evalrun.measures.spec import POOLED, RATE, SIGNED, MeasureSpec, Need, Offer
from evalrun.measures.values import Measure
from evalrun.records import Attempt, Example, MeasureKey, Task
from evalrun.stats import classification
from evalrun.stats.basic import ratio
from evalrun.stats.classification import Tally

A_LABEL = Need(
    "a label: one enum in the schema (or classifier.label_field), with expected values",
    lambda facts: bool(facts.task.label_field),
)


def is_right(task: Task, example: Example, attempt: Attempt) -> bool:
    return task.credited(example, attempt) == task.gold(example)


def expects_an_answer(task: Task, example: Example) -> bool:
    return task.reject_label is None or task.gold(example) != task.reject_label


ACCURACY = MeasureSpec(
    MeasureKey("accuracy"),
    better="higher",
    bounds=RATE,
    on_error=0.0,
    estimator=Mean(is_right, over=expects_an_answer, yes_or_no=True),
    needs=A_LABEL,
    reads_text=False,
)


def _right_by_label(task: Task, example: Example, attempt: Attempt) -> dict[str, float]:
    gold = task.gold(example)
    if gold is None or gold == task.reject_label:
        return {}
    return {gold: float(task.credited(example, attempt) == gold)}


def _offer_each_label(family: MeasureKey, survey: Survey) -> Offer:
    """The bare family stands for the labels that the file has, since any other would be undefined."""
    task = survey.task
    in_use = survey.gold.get(task.label_field or "", set())
    keys = [family.of(label) for label in task.labels]
    return Offer(keys, {family: [key for key in keys if key.member in in_use]})


RECALL = MeasureSpec(
    MeasureKey("recall"),
    better="higher",
    bounds=RATE,
    on_error=0.0,
    estimator=MeanByMember(_right_by_label, members=lambda task: task.labels, yes_or_no=True),
    needs=A_LABEL,
    offer=_offer_each_label,
    guard="label",
    reads_text=False,
)


def _outcome(task: Task, example: Example, attempt: Attempt) -> Hashable:
    """The expected label, the credited one, and the others that were acceptable. An error predicts none."""
    return task.gold(example), task.credited(example, attempt), example.also_accept


def confusion(pool: Pool) -> dict[tuple[str, str | None], float]:
    cells: dict[tuple[str, str | None], float] = defaultdict(float)
    for (gold, answer, _), weight in pool.items():
        cells[gold, answer] += weight
    return cells


def _tallies(task: Task, pool: Pool) -> dict[str, Tally]:
    cells = {(gold, answer): w for (gold, answer), w in confusion(pool).items() if gold != task.reject_label}
    return classification.tallies(cells, task.labels)


def best_constant(task: Task, pool: Pool) -> tuple[str, float]:
    """The label that would be right most often, and the weight of the rows where it would."""
    right = dict.fromkeys(task.labels, 0.0)
    for (gold, _, also), weight in pool.items():
        if gold == task.reject_label:
            continue
        for label in {gold, *also} & right.keys():
            right[label] += weight
    label = max(right, key=lambda label: right[label])
    return label, right[label]


def average_values(tallies: Mapping[str, Tally]) -> Values:
    averages = classification.averages(tallies.values())
    return {
        MACRO_RECALL.key: averages.macro_recall,
        MACRO_PRECISION.key: averages.macro_precision,
        MACRO_F1.key: averages.macro_f1,
        WEIGHTED_F1.key: averages.weighted_f1,
    }


def per_label_values(tallies: Mapping[str, Tally]) -> Values:
    values: Values = {}
    for label, tally in tallies.items():
        values[PRECISION.key.of(label)] = tally.precision
        values[F1.key.of(label)] = tally.f1
    return values


def per_label_measures(tallies: Mapping[str, Tally]) -> dict[MeasureKey, Measure]:
    """Precision rests on the rows where the label was predicted, and F1 on those where it was expected."""
    measures = {}
    for label, tally in tallies.items():
        measures[PRECISION.key.of(label)] = rate(tally.precision, tally.predicted)
        measures[F1.key.of(label)] = Measure(tally.f1, n=round(tally.support))
    return measures


def _values(task: Task, pool: Pool) -> Values:
    tallies = _tallies(task, pool)
    total = classification.total_support(tallies.values())
    hits = math.fsum(tally.hits for tally in tallies.values())
    _, constant_hits = best_constant(task, pool)
    agreement = classification.agreement(tallies.values())
    return {
        BASELINE.key: ratio(constant_hits, total),
        LIFT.key: ratio(hits - constant_hits, total),
        MCC.key: agreement.mcc,
        KAPPA.key: agreement.kappa,
        **average_values(tallies),
        **per_label_values(tallies),
    }


def _measures(task: Task, pool: Pool) -> dict[MeasureKey, Measure]:
    tallies = _tallies(task, pool)
    n = round(classification.total_support(tallies.values()))
    measures = {key: Measure(value, n=n) for key, value in _values(task, pool).items()}
    return measures | per_label_measures(tallies)


OUTCOMES = Pooled(_outcome, _values, _measures)


def _overall(
    name: str, bounds: tuple[float, float], better: Literal["higher"] | None = "higher"
) -> MeasureSpec:
    return MeasureSpec(MeasureKey(name), better, bounds, POOLED, OUTCOMES, A_LABEL, reads_text=False)


def _per_label(name: str) -> MeasureSpec:
    return MeasureSpec(
        MeasureKey(name), "higher", RATE, POOLED, OUTCOMES, A_LABEL, _offer_each_label, reads_text=False
    )


BASELINE = _overall("baseline", RATE, better=None)  # it describes the dataset, not the classifier
LIFT = _overall("lift", SIGNED)
MACRO_RECALL = _overall("macro_recall", RATE)
MACRO_PRECISION = _overall("macro_precision", RATE)
MACRO_F1 = _overall("macro_f1", RATE)
WEIGHTED_F1 = _overall("weighted_f1", RATE)
MCC = _overall("mcc", SIGNED)
KAPPA = _overall("kappa", SIGNED)
PRECISION = _per_label("precision")
F1 = _per_label("f1")

AVERAGES = [MACRO_RECALL, MACRO_PRECISION, MACRO_F1, WEIGHTED_F1]
SPECS = [ACCURACY, BASELINE, LIFT, *AVERAGES, MCC, KAPPA, RECALL, PRECISION, F1]


def disputed(evidence: Evidence) -> dict[str, Measure] | None:
    """The share right among the rows that accept other labels too, and among the rest."""
    if not any(also for _, _, also in OUTCOMES.pool(evidence)):
        return None
    task = evidence.task
    undisputed = []
    any_accepted = []
    first_only = []
    for result in evidence.results:
        gold = task.gold(result.example)
        others = set(result.example.also_accept) - {gold}
        answers = [task.answer(attempt) for attempt in result.attempts]
        exact = answers.count(gold) / len(answers)
        if others:
            any_accepted.append(exact + sum(answer in others for answer in answers) / len(answers))
            first_only.append(exact)
        else:
            undisputed.append(exact)
    groups = {"undisputed": undisputed, "disputed": any_accepted, "disputed, first label only": first_only}
    return {
        name: rate(math.fsum(shares) / len(shares), len(shares)) for name, shares in groups.items() if shares
    }
