"""Measures of how well the stated confidence matches being right."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from evalrun.measures import labels
from evalrun.measures.pooled import UNKNOWN, Pool, Pooled, Values
from evalrun.measures.spec import POOLED, RATE, MeasureSpec, Need
from evalrun.records import Attempt, Example, MeasureKey, Task
from evalrun.stats import calibration
from evalrun.stats.basic import ratio

A_CONFIDENCE = Need(
    "a confidence: a number named `confidence` in the schema, or `confidence: logprobs`",
    lambda facts: facts.confidence,
)


def _stated_and_right(task: Task, example: Example, attempt: Attempt) -> Hashable:
    if task.expects_rejection(example):
        return None
    right = labels.is_right(task, example, attempt) if task.label_field else attempt.score.passed
    stated = attempt.prediction.confidence
    # Counted as fully confident, so that failing to answer cannot improve the calibration.
    if attempt.error or (attempt.prediction.rejected and stated is None):
        return 1.0, right
    if stated is None:
        return UNKNOWN
    return stated, right


def _values(task: Task, pool: Pool) -> Values:
    if UNKNOWN in pool:
        return {spec.key: None for spec in SPECS}
    squares = math.fsum(weight * (stated - right) ** 2 for (stated, right), weight in pool.items())
    return {
        BRIER.key: ratio(squares, math.fsum(pool.values())),
        ECE.key: calibration.ece(pool),
        AUROC.key: calibration.auroc(pool),
    }


OUTCOMES = Pooled(_stated_and_right, _values)

BRIER = MeasureSpec(MeasureKey("brier"), "lower", RATE, POOLED, OUTCOMES, A_CONFIDENCE, reads_text=False)
ECE = MeasureSpec(MeasureKey("ece"), "lower", RATE, POOLED, OUTCOMES, A_CONFIDENCE, reads_text=False)
AUROC = MeasureSpec(MeasureKey("auroc"), "higher", RATE, POOLED, OUTCOMES, A_CONFIDENCE, reads_text=False)

SPECS = [BRIER, ECE, AUROC]


@dataclass(frozen=True)
class Calibration:
    """The tables behind the measures, and what to hold each measure against."""

    constant_brier: float
    calibrated_ece: float
    reliability: list[calibration.Bin]
    coverage: list[calibration.Coverage]


@dataclass(frozen=True)
class Uncalibrated:
    missing: int  # examples that gave no confidence


def tables(pool: Pool) -> Calibration | Uncalibrated:
    if UNKNOWN in pool or not pool:
        return Uncalibrated(math.ceil(pool.get(UNKNOWN, 0)))
    hits = math.fsum(weight for (_, right), weight in pool.items() if right)
    accuracy = hits / math.fsum(pool.values())
    return Calibration(
        constant_brier=accuracy * (1 - accuracy),
        calibrated_ece=calibration.calibrated_ece(pool),
        reliability=calibration.reliability(pool),
        coverage=calibration.coverage(pool),
    )
