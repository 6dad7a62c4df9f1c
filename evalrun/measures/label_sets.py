"""The per-label measures of `labels.py`, for fields that hold an array of labels."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from evalrun.core.jsontext import as_text
from evalrun.data.survey import Survey
from evalrun.measures import labels
from evalrun.measures.mean import MeanByMember
from evalrun.measures.pooled import Pool, Pooled, Values
from evalrun.measures.spec import Need, Offer
from evalrun.measures.values import Measure
from evalrun.records import Attempt, Example, MeasureKey, Task
from evalrun.stats.classification import Tally

Labels = tuple[str, ...]


def _is_only_labelled_field(task: Task) -> bool:
    return not task.label_field and len(task.multi_labels) == 1


SOME_SET = Need(labels.A_LABEL.words, lambda facts: bool(facts.task.multi_labels))
ONE_SET_ALONE = Need(labels.A_LABEL.words, lambda facts: _is_only_labelled_field(facts.task))


def _member(task: Task, path: str, label: str) -> str:
    """A label carries its field's path only where it would be ambiguous without."""
    return label if _is_only_labelled_field(task) else f"{path}.{label}"


def _members(task: Task) -> Iterator[str]:
    for path, names in task.multi_labels.items():
        for label in names:
            yield _member(task, path, label)


def _labels_at(value: Any, path: str) -> Labels:
    has_dotted_key = isinstance(value, dict) and path in value
    steps = [path] if has_dotted_key else path.split(".")
    for name in steps:
        value = value.get(name) if isinstance(value, dict) else None
    if not isinstance(value, list):
        return ()
    return tuple(sorted({as_text(item) for item in value}))


def _expected_and_predicted(example: Example, attempt: Attempt, path: str) -> tuple[Labels, Labels]:
    expected = _labels_at(example.expected, path)
    if attempt.error or attempt.prediction.rejected:
        return expected, ()
    return expected, _labels_at(attempt.prediction.output, path)


def _found_by_label(task: Task, example: Example, attempt: Attempt) -> dict[str, float]:
    if task.expects_rejection(example):
        return {}
    found = {}
    for path in task.multi_labels:
        expected, predicted = _expected_and_predicted(example, attempt, path)
        for label in expected:
            found[_member(task, path, label)] = float(label in predicted)
    return found


def _sets(task: Task, example: Example, attempt: Attempt) -> Hashable:
    """The expected and the predicted labels of each array."""
    if task.expects_rejection(example):
        return None
    return tuple(_expected_and_predicted(example, attempt, path) for path in task.multi_labels)


def _tallies(task: Task, pool: Pool) -> dict[str, Tally]:
    tallies = {}
    for index, (path, names) in enumerate(task.multi_labels.items()):
        hits: dict[str, float] = defaultdict(float)
        support: dict[str, float] = defaultdict(float)
        chosen: dict[str, float] = defaultdict(float)
        for sets, weight in pool.items():
            expected, predicted = sets[index]
            for label in expected:
                support[label] += weight
                if label in predicted:
                    hits[label] += weight
            for label in predicted:
                chosen[label] += weight
        for label in names:
            tallies[_member(task, path, label)] = Tally(hits[label], support[label], chosen[label])
    return tallies


def _values(task: Task, pool: Pool) -> Values:
    tallies = _tallies(task, pool)
    return labels.average_values(tallies) | labels.per_label_values(tallies)


def _measures(task: Task, pool: Pool) -> dict[MeasureKey, Measure]:
    tallies = _tallies(task, pool)
    n = round(math.fsum(pool.values()))
    averages = {key: Measure(value, n=n) for key, value in labels.average_values(tallies).items()}
    return averages | labels.per_label_measures(tallies)


def _offer_each_label(family: MeasureKey, survey: Survey) -> Offer:
    """Beside the bare family, `recall.PATH` stands for the labels of one array."""
    task = survey.task
    offer = Offer([], {family: []})
    for path, names in task.multi_labels.items():
        keys = {label: family.of(_member(task, path, label)) for label in names}
        in_use = [key for label, key in keys.items() if label in survey.gold.get(path, ())]
        offer.keys.extend(keys.values())
        offer.groups[family].extend(in_use)
        if not _is_only_labelled_field(task):
            offer.groups[family.of(path)] = in_use
    return offer


SETS = Pooled(_sets, _values, _measures)
_RECALLS = MeanByMember(_found_by_label, members=_members)

SPECS = [
    *(replace(spec, estimator=SETS, needs=ONE_SET_ALONE) for spec in labels.AVERAGES),
    replace(labels.RECALL, estimator=_RECALLS, needs=SOME_SET, offer=_offer_each_label),
    replace(labels.PRECISION, estimator=SETS, needs=SOME_SET, offer=_offer_each_label),
    replace(labels.F1, estimator=SETS, needs=SOME_SET, offer=_offer_each_label),
]
