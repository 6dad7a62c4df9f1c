"""How well confidence matches being right."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from evalrun.stats.basic import at_least, log_choose, ratio

Outcomes = Mapping[tuple[float, bool], float]  # weight of each (confidence, right) pair
BINS = 10


class Bin(NamedTuple):
    low: float
    high: float
    n: float
    confidence: float
    accuracy: float


def reliability(outcomes: Outcomes) -> list[Bin]:
    """Ten bins of equal width, each closed at the top. Empty ones are left out."""
    sums: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for (confidence, right), weight in outcomes.items():
        cell = sums[max(0, math.ceil(confidence * BINS - 1e-9) - 1)]
        cell[0] += weight
        cell[1] += weight * confidence
        cell[2] += weight * right
    return [
        Bin(index / BINS, (index + 1) / BINS, n, stated / n, hits / n)
        for index, (n, stated, hits) in sorted(sums.items())
    ]


def ece(outcomes: Outcomes) -> float | None:
    gaps = (cell.n * abs(cell.confidence - cell.accuracy) for cell in reliability(outcomes))
    return ratio(math.fsum(gaps), math.fsum(outcomes.values()))


def calibrated_ece(outcomes: Outcomes) -> float:
    """The ECE that chance alone gives a perfectly calibrated model with these confidences."""
    total = 0.0
    for cell in reliability(outcomes):
        n, p = max(1, round(cell.n)), cell.confidence
        if 0 < p < 1:
            k = math.floor(n * p) + 1  # de Moivre's mean absolute deviation of a binomial
            deviation = 2 * k * math.exp(log_choose(n, k) + k * math.log(p) + (n - k + 1) * math.log1p(-p))
            total += deviation * cell.n / n
    return total / math.fsum(outcomes.values())


def auroc(outcomes: Outcomes) -> float | None:
    """The chance that a right answer is more confident than a wrong one; ties count half."""
    wins = wrong_below = right_total = 0.0
    for confidence in sorted({confidence for confidence, _ in outcomes}):
        right, wrong = outcomes.get((confidence, True), 0), outcomes.get((confidence, False), 0)
        wins += right * (wrong_below + wrong / 2)
        wrong_below += wrong
        right_total += right
    return ratio(wins, right_total * wrong_below)


def coverage(outcomes: Outcomes) -> list[tuple[float, float, float]]:
    """(cut-off, share of answers at or above it, their accuracy), for cut-offs that keep different shares."""
    total = math.fsum(outcomes.values())
    rows: dict[float, tuple[float, float, float]] = {}
    for cut in (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99):
        kept = [
            (right, weight) for (confidence, right), weight in outcomes.items() if at_least(confidence, cut)
        ]
        if size := math.fsum(weight for _, weight in kept):
            rows[size] = (cut, size / total, math.fsum(weight for right, weight in kept if right) / size)
    return list(rows.values())
