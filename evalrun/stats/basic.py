"""Means, quantiles and intervals. A sample is a mapping from each value to its weight."""

import math
from collections.abc import Mapping

Z = 1.959963984540054  # two-sided 95%


def at_least(value: float, bound: float) -> bool:
    """`value >= bound`, where rounding error does not count as falling short."""
    return value >= bound or math.isclose(value, bound, rel_tol=1e-12, abs_tol=1e-12)


def ratio(top: float, bottom: float) -> float | None:
    return top / bottom if bottom else None


def mean(sample: Mapping[float, float]) -> float:
    return math.fsum(value * weight for value, weight in sample.items()) / math.fsum(sample.values())


def quantile(sample: Mapping[float, float], share: float) -> float:
    """The smallest value with at least that share of the weight at or below it."""
    goal, total = share * math.fsum(sample.values()), 0.0
    for value in sorted(sample):
        total += sample[value]
        if at_least(total, goal):
            break
    return value


def wilson(rate: float, n: float) -> tuple[float, float]:
    """The 95% score interval. For a mean of scores from 0 to 1 it errs on the wide side."""
    centre = (rate + Z * Z / (2 * n)) / (1 + Z * Z / n)
    half = Z * math.sqrt(max(0.0, rate * (1 - rate)) / n + Z * Z / (4 * n * n)) / (1 + Z * Z / n)
    return (0.0 if rate <= 0 else centre - half), (1.0 if rate >= 1 else centre + half)


def log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) if 0 <= k <= n else -math.inf
