"""Estimates one classifier's measures in production from a labelled sample, and checks thresholds on them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean
from typing import NamedTuple, Protocol

from evalrun.commands.audit import row_values
from evalrun.commands.audit.evidence import (
    HIGH,
    LOW,
    AuditedRow,
    AuditEvidence,
    End,
    Range,
    RowMeasure,
    check_both,
)
from evalrun.commands.audit.row_values import HIT, MISS
from evalrun.measures.values import MeasureBounds
from evalrun.records import MeasureKey, Task
from evalrun.records.keys import SHARES
from evalrun.records.setup import Threshold
from evalrun.stats.basic import Interval, Z, ratio, wilson
from evalrun.stats.sample_intervals import rescaled_wilson_lower_bound
from evalrun.stats.stratified import score_lower_bound, score_upper_bound
from evalrun.verdict.bounds import holds_throughout
from evalrun.verdict.gate import SAMPLE_ALPHA


class Estimate(NamedTuple):
    """A measure's value in production, with a 95% confidence interval.

    The value comes from the labelled rows alone, and is None if they do not define it. The interval also
    allows for any labels in the blank rows, and any answers to the failed calls.
    """

    value: float | None
    low: float
    high: float
    rows: int  # how many rows it was measured on


class AuditMeasure(Protocol):
    """A measure that a labelled sample can estimate."""

    def value(self, evidence: AuditEvidence) -> float | None:
        """Return the estimate from the rows that are not unknown, or None if they do not define it."""

    def measured_on(self, evidence: AuditEvidence) -> int:
        """Return the number of rows that the estimate comes from."""

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        """Return the one-sided confidence bound at this end, with the unknown rows at the same end."""


class MeanMeasure(NamedTuple):
    """A measure that is the mean of a value over all the rows, such as accuracy."""

    rows: RowMeasure
    lowest: float = 0.0
    step: float = 0.0  # for a continuity correction, as in `score_lower_bound`

    def value(self, evidence: AuditEvidence) -> float | None:
        totals = evidence.known_totals(self.rows)
        return ratio(math.fsum(value * rows for value, rows in totals.items()), math.fsum(totals.values()))

    def measured_on(self, evidence: AuditEvidence) -> int:
        return evidence.labelled_values(self.rows).total()

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        strata, effects = evidence.observe(self.rows, end)
        if not strata:
            return (self.lowest, 1.0)[end]
        if end == LOW:
            return score_lower_bound(strata, z, self.lowest, effects, self.step)
        return score_upper_bound(strata, z, 1.0, effects, self.step)


class _TrueShare(NamedTuple):
    """The share of the rows whose gold label is this one."""

    label: str

    def value(self, evidence: AuditEvidence) -> float | None:
        return self._mean.value(evidence.post_stratified)

    def measured_on(self, evidence: AuditEvidence) -> int:
        return self._mean.measured_on(evidence)

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        return self._mean.bound(evidence.post_stratified, end, z)

    @property
    def _mean(self) -> MeanMeasure:
        # The variance comes from the few wrong answers, so it always needs the continuity correction.
        return MeanMeasure(RowMeasure.of_label(row_values.share, self.label), step=1)


class PoolRate(NamedTuple):
    """A share of all the rows that needs no gold label, and so is counted on the whole pool."""

    values: Callable[[AuditedRow], Range]

    def value(self, evidence: AuditEvidence) -> float | None:
        return ratio(self._count(evidence, (1, 1)), self.measured_on(evidence))

    def measured_on(self, evidence: AuditEvidence) -> int:
        return round(evidence.rows - self._count(evidence, (0, 1)))

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        if not evidence.rows:
            return end
        hits = self._count(evidence, (1, 1)) + (self._count(evidence, (0, 1)) if end == HIGH else 0)
        return wilson(hits / evidence.rows, evidence.rows / evidence.sample.group_size, z)[end]

    def _count(self, evidence: AuditEvidence, values: Range) -> float:
        counts = (one for part in evidence.parts for one in part.pool.counts.items())
        return sum(rows for row, rows in counts if self.values(row) == values)


class _Proportion(NamedTuple):
    """A measure that is the hits' share of the hits and the misses, such as a label's recall."""

    rows: RowMeasure
    hits_count_twice: bool = False  # as they do in F1

    def value(self, evidence: AuditEvidence) -> float | None:
        totals = evidence.known_totals(self.rows)
        hits = totals.get(HIT, 0.0)
        share = ratio(hits, hits + totals.get(MISS, 0.0))
        return None if share is None else self._scaled(share)

    def measured_on(self, evidence: AuditEvidence) -> int:
        counts = evidence.labelled_values(self.rows)
        return counts[HIT] + counts[MISS]

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        """The lower bound allows for one unseen miss, as heavy as the heaviest row that could be one.

        The upper bound is the same with the hits and the misses exchanged.
        """
        strata, effects = evidence.observe(self.rows, end)
        hits: dict[float, float] = defaultdict(float)
        misses: dict[float, float] = defaultdict(float)
        unseen_miss = 1.0
        for one in strata:
            stratum, counts = one if end == LOW else one.negated()
            hits[stratum.weight] += counts.get(HIT, 0)
            misses[stratum.weight] += counts.get(MISS, 0)
            if stratum.lowest == MISS:
                unseen_miss = max(unseen_miss, stratum.weight)
        bound = rescaled_wilson_lower_bound(hits, misses, unseen_miss, effects.draws, z)
        return self._scaled(bound if end == LOW else 1 - bound)

    def _scaled(self, share: float) -> float:
        return 2 * share / (1 + share) if self.hits_count_twice else share


class _MacroAverage(NamedTuple):
    """The mean of a measure over the labels.

    Its bounds are the means of the labels' bounds. That holds however the labels' errors are correlated, and
    leaves room for a label that the sample has no rows for.
    """

    members: dict[str, AuditMeasure]  # by label

    def value(self, evidence: AuditEvidence) -> float | None:
        """It is undefined if the measure is undefined for a label that has rows, as precision can be."""
        values = {label: one.value(evidence) for label, one in self.members.items()}
        undefined = (label for label, value in values.items() if value is None)
        defined = [value for value in values.values() if value is not None]
        if not defined or any(_BY_LABEL["recall"](label).measured_on(evidence) for label in undefined):
            return None
        return fmean(defined)

    def measured_on(self, evidence: AuditEvidence) -> int:
        return evidence.labelled_values(RowMeasure(row_values.accuracy)).total()

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        return fmean(one.bound(evidence, end, z) for one in self.members.values())


def estimate(evidence: AuditEvidence, name: str) -> Estimate | None:
    """Estimate a measure by its name, or return None if a sample of a pool cannot estimate it."""
    measure = _measure(evidence.sample.task, name)
    return None if measure is None else estimate_of(evidence, measure)


def estimate_of(evidence: AuditEvidence, measure: AuditMeasure) -> Estimate:
    """Return a measure's value with its 95% confidence interval."""
    value = measure.value(evidence)
    low, high = _interval(evidence, measure, Z)
    if value is not None:
        low, high = min(low, value), max(high, value)
    return Estimate(value, low, high, measure.measured_on(evidence))


def estimate_all(evidence: AuditEvidence, labels: Iterable[str]) -> dict[str, Estimate]:
    """Estimate the accuracy, and the precision, recall, F1 and true share of each label, by name."""
    names = ["accuracy", *(MeasureKey(family, label).name for label in labels for family in _BY_LABEL)]
    return {name: found for name in names if (found := estimate(evidence, name))}


def check_threshold(evidence: AuditEvidence, threshold: Threshold, threshold_count: int = 1) -> bool | None:
    """Return whether a threshold holds in production, or None if the confidence interval does not settle it.

    Any one of the `threshold_count` thresholds can fail an audit, so failing takes a Bonferroni correction.
    """
    measure = _measure(evidence.sample.task, threshold.metric)
    if measure is None:
        return None

    def check(variant: AuditEvidence) -> bool | None:
        def holds_at(alpha: float) -> bool | None:
            return holds_throughout(threshold, MeasureBounds(*_interval(variant, measure, variant.z(alpha))))

        holds = holds_at(SAMPLE_ALPHA)
        if holds is False and threshold_count > 1:
            return None if holds_at(SAMPLE_ALPHA / threshold_count) is None else False
        return None if holds and measure.value(variant) is None else holds

    return check_both(evidence, check)


def _interval(evidence: AuditEvidence, measure: AuditMeasure, z: float) -> Interval:
    return measure.bound(evidence, LOW, z), measure.bound(evidence, HIGH, z)


_BY_LABEL: dict[str, Callable[[str], AuditMeasure]] = {
    "precision": lambda label: _Proportion(RowMeasure.of_label(row_values.precision, label)),
    "recall": lambda label: _Proportion(RowMeasure.of_label(row_values.recall, label)),
    "f1": lambda label: _Proportion(RowMeasure.of_label(row_values.jaccard, label), hits_count_twice=True),
    SHARES.family: _TrueShare,
}
_MACRO_AVERAGES = {"macro_precision": "precision", "macro_recall": "recall", "macro_f1": "f1"}


def _measure(task: Task, name: str) -> AuditMeasure | None:
    family, label = MeasureKey.parse(name)
    if family in task.metrics:
        return None  # A user's own metric may be called `share`.
    if label is not None:
        return _BY_LABEL[family](label) if family in _BY_LABEL else None
    if name in _MACRO_AVERAGES:
        return _MacroAverage({label: _BY_LABEL[_MACRO_AVERAGES[name]](label) for label in task.labels})
    return _overall_measures(task).get(name)


def _overall_measures(task: Task) -> dict[str, AuditMeasure]:
    measures: dict[str, AuditMeasure] = {
        "accuracy": MeanMeasure(RowMeasure(row_values.accuracy)),
        "error_rate": PoolRate(row_values.error),
    }
    if not task.beyond_label:
        measures["score"] = measures["pass_rate"] = measures["accuracy"]
    # In a cascade these two describe the first model's answers, and the sample has only the final ones.
    if task.min_confidence is not None and not task.cascade:
        measures["coverage"] = PoolRate(row_values.coverage)
        measures["covered_accuracy"] = _Proportion(RowMeasure(row_values.covered_accuracy))
    if (reject := task.reject_label) is not None:
        measures["accuracy"] = _Proportion(RowMeasure(partial(row_values.accuracy_in_scope, reject)))
        measures["rejection_recall"] = _BY_LABEL["recall"](reject)
        measures["false_rejection_rate"] = _Proportion(
            RowMeasure.of_label(row_values.false_rejection, reject)
        )
    return measures
