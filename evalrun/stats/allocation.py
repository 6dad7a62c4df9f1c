"""Divides a number of draws among the strata of a sample."""

import math
from collections.abc import Sequence

_BISECTIONS = 60


def quotas(
    shares: Sequence[float], total: float, floors: Sequence[float], caps: Sequence[float]
) -> list[float]:
    """Divide `total` in proportion to the positive `shares`, keeping each part between its floor and its cap.

    The parts add up to less than `total` if the caps do, and to more if the floors do.
    """

    def parts(scale: float) -> list[float]:
        return [
            min(cap, max(floor, scale * share))
            for share, floor, cap in zip(shares, floors, caps, strict=True)
        ]

    low = 0.0
    high = total / min(shares, default=1.0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if sum(parts(middle)) < total:
            low = middle
        else:
            high = middle
    return parts(high)


def apportion(shares: Sequence[float], total: int, floors: Sequence[int], caps: Sequence[int]) -> list[int]:
    """Return `quotas` as whole numbers with the same sum, by the largest remainder method."""
    exact = quotas(shares, total, floors, caps)
    whole = [math.floor(quota) for quota in exact]
    by_remainder = sorted(range(len(whole)), key=lambda place: whole[place] - exact[place])
    for place in by_remainder[: round(sum(exact)) - sum(whole)]:
        whole[place] += 1
    return whole
