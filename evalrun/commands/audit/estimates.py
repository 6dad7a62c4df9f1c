"""Estimates one classifier's measures in production from a labelled sample, and checks thresholds on them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from evalrun.commands.audit.evidence import (
    HIGH,
    LOW,
    AuditedRow,
    AuditEvidence,
    End,
    RowMeasure,
    check_both,
)
from evalrun.measures.values import MeasureBounds
from evalrun.records import MeasureKey
from evalrun.records.setup import Threshold
from evalrun.stats.basic import Interval, Z, ratio
from evalrun.stats.sample_intervals import rescaled_wilson_lower_bound
from evalrun.stats.stratified import score_lower_bound, score_upper_bound
from evalrun.verdict.bounds import holds_throughout
from evalrun.verdict.gate import SAMPLE_ALPHA

# In a proportion, a row is a hit or a miss, or else 0 if it does not count.
_HIT = 1
_MISS = -1


class Estimate(NamedTuple):
    """A measure's value in production, with a 95% confidence interval.

    The value comes from the labelled rows alone, and is None if they do not define it. The interval also
    allows for any labels in the blank rows, and any answers to the failed calls.
    """

    value: float | None
    low: float
    high: float
    rows: int  # how many labelled rows count toward it


class MeanMeasure(NamedTuple):
    """A measure that is the mean of a value over all the rows."""

    rows: RowMeasure
    lowest: float = 0.0

    def value(self, evidence: AuditEvidence) -> float | None:
        totals = evidence.known_totals(self.rows)
        return ratio(math.fsum(value * rows for value, rows in totals.items()), math.fsum(totals.values()))

    def labelled(self, evidence: AuditEvidence) -> int:
        return evidence.labelled_values(self.rows).total()

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        """Return the one-sided confidence bound at this end, with the unknown rows at the same end."""
        strata, design_effect = evidence.observe(self.rows, end)
        if not strata:
            return (self.lowest, 1.0)[end]
        if end == LOW:
            return score_lower_bound(strata, z, self.lowest, design_effect)
        return score_upper_bound(strata, z, 1.0, design_effect)


class _Proportion(NamedTuple):
    """A measure that is the hits' share of the hits and the misses, such as a label's recall."""

    rows: RowMeasure
    hits_count_twice: bool = False  # as they do in F1

    def value(self, evidence: AuditEvidence) -> float | None:
        totals = evidence.known_totals(self.rows)
        hits = totals.get(_HIT, 0.0)
        share = ratio(hits, hits + totals.get(_MISS, 0.0))
        return None if share is None else self._scaled(share)

    def labelled(self, evidence: AuditEvidence) -> int:
        counts = evidence.labelled_values(self.rows)
        return counts[_HIT] + counts[_MISS]

    def bound(self, evidence: AuditEvidence, end: End, z: float) -> float:
        """Return the one-sided confidence bound at this end, with the unknown rows at the same end.

        The lower bound allows for one unseen miss, as heavy as the heaviest row that could be one. The upper
        bound does the same for a hit.
        """
        strata, design_effect = evidence.observe(self.rows, end)
        hits: dict[float, float] = defaultdict(float)
        misses: dict[float, float] = defaultdict(float)
        unseen_miss = 1.0
        for one in strata:
            stratum, counts = one if end == LOW else one.negated()
            hits[stratum.weight] += counts.get(_HIT, 0)
            misses[stratum.weight] += counts.get(_MISS, 0)
            if stratum.lowest == _MISS:
                unseen_miss = max(unseen_miss, stratum.weight)
        bound = rescaled_wilson_lower_bound(hits, misses, unseen_miss, design_effect, z)
        return self._scaled(bound if end == LOW else 1 - bound)

    def _scaled(self, share: float) -> float:
        return 2 * share / (1 + share) if self.hits_count_twice else share


def estimate(evidence: AuditEvidence, name: str) -> Estimate | None:
    """Estimate a measure by its name, or return None if a sample of a pool cannot estimate it.

    The measures are `accuracy`, `covered_accuracy`, and each label's `precision`, `recall`, `f1` and `share`.
    """
    measure = _measure(name)
    return estimate_of(evidence, measure) if measure else None


def estimate_of(evidence: AuditEvidence, measure: MeanMeasure | _Proportion) -> Estimate:
    """Return a measure's value with its 95% confidence interval."""
    value = measure.value(evidence)
    low, high = _interval(evidence, measure, Z)
    if value is not None:
        low, high = min(low, value), max(high, value)  # only rounding error could put it outside
    return Estimate(value, low, high, measure.labelled(evidence))


def estimate_all(evidence: AuditEvidence, labels: Iterable[str]) -> dict[str, Estimate]:
    """Estimate the accuracy, and the precision, recall, F1 and true share of each label, by name."""
    names = ["accuracy", *(MeasureKey(family, label).name for label in labels for family in _FAMILIES)]
    return {name: found for name in names if (found := estimate(evidence, name))}


def check_threshold(evidence: AuditEvidence, threshold: Threshold, threshold_count: int = 1) -> bool | None:
    """Return whether a threshold holds in production, or None if the confidence interval does not settle it.

    Any one of the `threshold_count` thresholds can fail an audit, so failing takes a Bonferroni correction.
    """
    measure = _measure(threshold.metric)
    if measure is None:
        return None

    def check(variant: AuditEvidence) -> bool | None:
        def holds_at(alpha: float) -> bool | None:
            return holds_throughout(threshold, MeasureBounds(*_interval(variant, measure, variant.z(alpha))))

        holds = holds_at(SAMPLE_ALPHA)
        if holds is False and threshold_count > 1:
            return holds_at(SAMPLE_ALPHA / threshold_count)
        return None if holds and measure.value(variant) is None else holds

    return check_both(evidence, check)


def _interval(evidence: AuditEvidence, measure: MeanMeasure | _Proportion, z: float) -> Interval:
    return measure.bound(evidence, LOW, z), measure.bound(evidence, HIGH, z)


def _measure(name: str) -> MeanMeasure | _Proportion | None:
    family, label = MeasureKey.parse(name)
    if label is None:
        return _OVERALL.get(family)
    if family not in _FAMILIES:
        return None
    rows = RowMeasure(partial(_FAMILIES[family], label), label)
    return MeanMeasure(rows) if family == "share" else _Proportion(rows, hits_count_twice=family == "f1")


# Each function below returns the lowest and the highest value that a row could have.


def is_right(answer: str | None, gold: str | None, *, failed: bool) -> tuple[int, int]:
    """Return 1 for a right answer and 0 for a wrong one, such as a refusal, as a (lowest, highest) pair."""
    if failed or (gold is None and answer is not None):
        return 0, 1
    return (1, 1) if answer is not None and answer == gold else (0, 0)


def _accuracy(row: AuditedRow) -> tuple[int, int]:
    return is_right(row.answer, row.gold, failed=row.failed)


def _hit_or_miss(row: AuditedRow) -> tuple[int, int]:
    lowest, highest = _accuracy(row)
    return (_HIT if lowest else _MISS), (_HIT if highest else _MISS)


def _covered_accuracy(row: AuditedRow) -> tuple[int, int]:
    return _hit_or_miss(row) if row.failed or row.covered else (0, 0)


def _precision(label: str, row: AuditedRow) -> tuple[int, int]:
    return _hit_or_miss(row) if row.failed or row.answer == label else (0, 0)


def _recall(label: str, row: AuditedRow) -> tuple[int, int]:
    if row.gold is None and not row.failed:
        return (0, _HIT) if row.answer == label else (_MISS, 0)
    return _hit_or_miss(row) if row.gold in (label, None) else (0, 0)


def _f1(label: str, row: AuditedRow) -> tuple[int, int]:
    return _precision(label, row) if row.failed or row.answer == label else _recall(label, row)


def _share(label: str, row: AuditedRow) -> tuple[int, int]:
    return (0, 1) if row.gold is None else (1, 1) if row.gold == label else (0, 0)


_OVERALL: dict[str, MeanMeasure | _Proportion] = {
    "accuracy": MeanMeasure(RowMeasure(_accuracy)),
    "covered_accuracy": _Proportion(RowMeasure(_covered_accuracy)),
}
_FAMILIES = {"precision": _precision, "recall": _recall, "f1": _f1, "share": _share}
