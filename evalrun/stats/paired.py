"""Tests and intervals for two runs on the same rows."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import product
from statistics import NormalDist
from typing import TypeVar

from evalrun.stats.basic import Z, log_choose, mean

Differences = Mapping[float, int]  # how many rows changed by each amount
Unit = TypeVar("Unit", bound=Hashable)
EXACT_ROWS = 14


def _binary(differences: Differences) -> bool:
    return set(differences) <= {-1, 0, 1}


def mid_p(gains: int, losses: int) -> float:
    """One-sided mid-p McNemar: the chance of so few gains if nothing had changed."""
    n = gains + losses
    terms = [math.exp(log_choose(n, k) - n * math.log(2)) for k in range(gains + 1)]
    return min(1.0, math.fsum(terms) - terms[-1] / 2)


def p_drop(differences: Differences) -> float:
    """The one-sided mid-p of a drop, by flipping signs: exactly where that is cheap, else in normal form."""
    changed = {change: rows for change, rows in differences.items() if change}
    if len(set(map(abs, changed))) <= 1:
        gains = sum(rows for change, rows in changed.items() if change > 0)
        return mid_p(gains, sum(changed.values()) - gains)
    if sum(changed.values()) <= EXACT_ROWS:
        steps = [change for change, rows in changed.items() for _ in range(rows)]
        gaps = [sum(flipped) - sum(steps) for flipped in product(*((step, -step) for step in steps))]
        return sum(0.5 if abs(gap) < 1e-10 else gap < 0 for gap in gaps) / len(gaps)
    total = math.fsum(change * rows for change, rows in differences.items())
    spread = math.sqrt(math.fsum(change * change * rows for change, rows in differences.items()))
    return NormalDist().cdf(total / spread)


def p_two_sided(differences: Differences) -> float:
    mirrored = {-change: rows for change, rows in differences.items()}
    return min(1.0, 2 * min(p_drop(differences), p_drop(mirrored)))


def tango(gains: int, losses: int, n: int) -> tuple[float, float]:
    """Tango's 95% score interval for a difference of paired rates."""

    def inside(delta: float) -> bool:
        b = -gains - losses + (2 * n - gains + losses) * delta
        lost = (math.sqrt(max(0.0, b * b + 8 * n * losses * delta * (1 - delta))) - b) / (4 * n)
        return (gains - losses - n * delta) ** 2 <= Z * Z * n * (2 * lost + delta * (1 - delta))

    def edge(outer: float) -> float:
        inner = (gains - losses) / n
        for _ in range(60):
            middle = (inner + outer) / 2
            inner, outer = (middle, outer) if inside(middle) else (inner, middle)
        return inner

    return edge(-1.0), edge(1.0)


def bootstrap(
    units: Mapping[Unit, int], statistic: Callable[[Mapping[Unit, float]], Mapping[str, float | None]]
) -> dict[str, tuple[float, float]]:
    """Seeded 95% intervals by the Bayesian bootstrap.

    It draws one weight for each distinct row, so its cost does not grow with rows that are alike.
    """
    generator, size = random.Random(0), sum(units.values())
    order = sorted(units.items(), key=repr)  # so that row order changes nothing
    draws: dict[str, list[float]] = defaultdict(list)
    for _ in range(min(2000, max(200, 400_000 // len(units)))):
        weights = [generator.gammavariate(rows, 1) for _, rows in order]
        scale = size / sum(weights)
        sample = {unit: weight * scale for (unit, _), weight in zip(order, weights, strict=True)}
        for name, value in statistic(sample).items():
            if value is not None:
                draws[name].append(value)
    for values in draws.values():
        values.sort()
    return {
        name: (values[len(values) // 40], values[-1 - len(values) // 40]) for name, values in draws.items()
    }


def interval(differences: Differences) -> tuple[float, float]:
    """A 95% interval on the mean change of a rate or a score."""
    n = sum(differences.values())
    if _binary(differences):
        return tango(differences.get(1, 0), differences.get(-1, 0), n)
    rounded: dict[float, int] = defaultdict(int)
    for change, rows in differences.items():
        rounded[round(change, 3)] += rows
    low, high = bootstrap(rounded, lambda sample: {"": mean(sample) - mean(rounded)})[""]
    # A bootstrap knows only the changes it saw. Tango's width for no changes allows for those it missed.
    floor, centre = Z * Z / (n + Z * Z), mean(differences)
    return centre + min(low, -floor), centre + max(high, floor)


def detectable(differences: Differences, alpha: float) -> float:
    """About the smallest drop that a one-sided test at `alpha` finds four times in five."""
    n = sum(differences.values())
    noise = math.sqrt(math.fsum(change * change * rows for change, rows in differences.items())) / n
    fewest_losses = math.ceil(-math.log2(alpha)) - 1  # significant even with no gains
    return min(
        1.0, max(fewest_losses / n, (NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(0.8)) * noise)
    )
