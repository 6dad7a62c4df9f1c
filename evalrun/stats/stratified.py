"""Score confidence bounds for the mean of a stratified sample whose rows take one of a few values.

This extends Wilson's interval to several strata, in the way of Miettinen and Nurminen (1985). A mean is ruled
out if the estimate is too many standard errors from it. The standard error is the one that the estimate would
have if that mean were true, from the most likely distribution in each stratum that gives that mean. Such a
distribution includes values that were never drawn, first in the stratum with the heaviest rows. So a stratum
with no misses still has variance.

The sample has two phases: a pool is taken from an unlimited population, and rows are drawn from the strata of
the pool. There is no finite-population correction, and the uncertain sizes of the strata add variance.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from evalrun.stats.basic import mean, size_biased_mean
from evalrun.stats.sample import Stratum

# A bound gets a continuity correction if it rests on fewer rows than the first of these, or if it takes a
# stratum's variance from fewer draws than the second. The normal approximation is too narrow on so few.
_FEW_ROWS = 10
_FEW_DRAWS = 20
_TOLERANCE = 1e-7
_MAX_STEPS = 100


class StratumValues(NamedTuple):
    """The values drawn from one stratum, whose `weight` is the number of the pool's rows for each draw."""

    stratum: Stratum
    counts: Mapping[float, float]  # how many draws have each value; at least one, and no count is zero

    @property
    def draws(self) -> float:
        return sum(self.counts.values())

    @property
    def rows(self) -> float:
        """The number of rows that the stratum has in the pool."""
        return self.stratum.weight * self.draws

    def negated(self) -> "StratumValues":
        weight, lowest, highest = self.stratum
        return StratumValues(Stratum(weight, -highest, -lowest), {-v: n for v, n in self.counts.items()})


class DesignEffects(NamedTuple):
    """The design effects of clustering: among the draws, and among the pool's rows."""

    draws: float = 1.0
    pool: float = 1.0


UNCLUSTERED = DesignEffects()


def stratified_mean(strata: Sequence[StratumValues]) -> float:
    """Return the mean of the strata's means, each weighted by its rows in the pool."""
    return math.fsum(one.rows * mean(one.counts) for one in strata) / math.fsum(one.rows for one in strata)


def score_upper_bound(
    strata: Sequence[StratumValues],
    z: float,
    highest: float,
    effects: DesignEffects = UNCLUSTERED,
    step: float = 0.0,
) -> float:
    """Return a one-sided upper confidence bound on the mean. It mirrors `score_lower_bound`."""
    return 0.0 - score_lower_bound([one.negated() for one in strata], z, -highest, effects, step)


def score_lower_bound(
    strata: Sequence[StratumValues],
    z: float,
    lowest: float,
    effects: DesignEffects = UNCLUSTERED,
    step: float = 0.0,
) -> float:
    """Return a one-sided lower confidence bound on the mean.

    Args:
        strata: The values drawn from every stratum of the pool.
        z: The normal critical value.
        lowest: The lowest value that a row could have, even if no row of the pool could.
        effects: The design effects of clustering.
        step: For a continuity correction, the distance between neighbouring values of a row. With few draws,
            it is at least 1.
    """
    estimate = stratified_mean(strata)
    rows = math.fsum(one.rows for one in strata)
    varying = [one for one in strata if one.stratum.span]
    correction = _continuity_correction(varying, step)
    within, means = _plausible_drop(_effective(varying, effects.draws), z, correction)

    # The pool is a sample too, in which each row's value is the mean of its stratum.
    pool: dict[float, float] = {}
    fixed = [(one, one.stratum.lowest) for one in strata if not one.stratum.span]
    for one, value in [*zip(varying, means, strict=True), *fixed]:
        pool[value] = pool.get(value, 0.0) + one.rows / effects.pool
    between, _ = _plausible_drop([StratumValues(Stratum(effects.pool, min(pool), max(pool)), pool)], z, 0.0)

    # The population may also hold a kind of row that the pool lacks.
    unseen = (estimate - lowest) * z * z / (rows / effects.pool + z * z)
    return max(lowest, estimate - max(math.hypot(within, between) / rows, unseen))


def _continuity_correction(strata: Sequence[StratumValues], step: float) -> float:
    """Return half of the amount by which one typical draw could lower the pool's total, or 0 for none."""
    above = [
        (one.stratum.weight, count)
        for one in strata
        for value, count in one.counts.items()
        if value > one.stratum.lowest
    ]
    if not above:
        return 0.0
    weight = size_biased_mean(above)
    effective_rows = math.fsum(size * count for size, count in above) / weight
    has_small_stratum = any(one.stratum.weight > 1 and one.draws < _FEW_DRAWS for one in strata)
    return weight * (max(step, 1.0) if effective_rows < _FEW_ROWS or has_small_stratum else step) / 2


def _effective(strata: Sequence[StratumValues], design_effect: float) -> list[StratumValues]:
    """Scale each stratum's draws to its effective sample size, keeping its rows in the pool.

    Estimating a mean for each stratum hides some variance, so the strata that were not drawn whole give up a
    degree of freedom each, less one in all.
    """
    sampled = sum(one.stratum.weight > 1 for one in strata)
    scaled = []
    for one in strata:
        lost = min(1 - 1 / sampled, one.draws / 2) if one.stratum.weight > 1 else 0.0
        factor = (1 - lost / one.draws) / design_effect
        stratum = one.stratum._replace(weight=one.stratum.weight / factor)
        scaled.append(StratumValues(stratum, {value: n * factor for value, n in one.counts.items()}))
    return scaled


def _plausible_drop(
    strata: Sequence[StratumValues], z: float, correction: float
) -> tuple[float, Sequence[float]]:
    """Return how far the pool's total could lie below its estimate, and each stratum's mean if it did."""
    sizes = [one.rows for one in strata]
    observed = [mean(one.counts) for one in strata]
    lowest = [one.stratum.lowest for one in strata]

    def drop_to(means: Sequence[float]) -> float:
        return sum(rows * (was - now) for rows, was, now in zip(sizes, observed, means, strict=True))

    if drop_to(lowest) <= correction + _TOLERANCE:
        return drop_to(lowest), lowest

    def fit(multiplier: float) -> tuple[list[float], float]:
        moments = [_constrained_moments(one, multiplier * n) for one, n in zip(strata, sizes, strict=True)]
        variance = sum(
            rows * one.stratum.weight * spread
            for one, rows, (_, spread) in zip(strata, sizes, moments, strict=True)
        )
        return [centre for centre, _ in moments], variance

    def excess(multiplier: float) -> float:
        means, variance = fit(multiplier)
        if not variance:
            return -correction - _TOLERANCE  # no stratum has moved yet
        return drop_to(means) - correction - z * math.sqrt(variance)

    means, _ = fit(_root(excess, 1 / max(one.stratum.weight for one in strata)))
    return drop_to(means), means


def _constrained_moments(values: StratumValues, penalty: float) -> tuple[float, float]:
    """Return the mean and variance of the most likely distribution of a stratum whose mean is held down.

    The distribution maximises the log-likelihood less `penalty` times the mean. It gives a value the
    probability `count / (offset + penalty * height)`, where `height` is its distance above the lowest value,
    and `offset` makes the sum 1. If that sum is under 1 at an offset of 0, the lowest value takes the rest.
    """
    lowest = values.stratum.lowest
    cells = [(penalty * (value - lowest), count) for value, count in values.counts.items()]
    offset = max(0.0, *[count - cost for cost, count in cells])
    for _ in range(_MAX_STEPS):
        total = slope = first = second = 0.0
        for cost, count in cells:
            chance = count / (offset + cost)
            total += chance
            slope += chance * chance / count
            first += chance * cost
            second += chance * cost * cost
        if total <= 1 + _TOLERANCE * _TOLERANCE:
            break
        offset += total * (total - 1) / slope  # Newton's method on 1 / total, which is nearly linear
    if offset and len(cells) == 1:
        return next(iter(values.counts)), 0.0  # exact, where the sums would leave a rounding error
    return lowest + first / penalty, max(0.0, second - first * first) / (penalty * penalty)


def _root(function: Callable[[float], float], guess: float) -> float:
    """Find the positive number at which `function` rises through zero, by the Illinois method."""
    low = high = guess
    below = above = function(guess)
    while below > 0:
        high, above = low, below
        low /= 4
        below = function(low)
    while above <= 0:
        low, below = high, above
        high *= 4
        above = function(high)
    rose = None
    for _ in range(_MAX_STEPS):
        # Interpolating would barely move from where the function is flat, just under zero.
        is_flat = below == -_TOLERANCE
        middle = (low + high) / 2 if is_flat else (low * above - high * below) / (above - below)
        value = function(middle)
        if value == 0 or high - low <= _TOLERANCE * high:
            break
        # Halving the value at an end that stays put twice makes both ends close in.
        if value > 0:
            high, above, below = middle, value, below / 2 if rose and not is_flat else below
        else:
            low, below, above = middle, value, above / 2 if rose is False else above
        rose = value > 0
    return middle
