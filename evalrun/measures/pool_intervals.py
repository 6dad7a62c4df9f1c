"""95% intervals for the measures of one run's pool. They count clusters, not rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from evalrun.measures.values import Measure
from evalrun.stats.basic import wilson
from evalrun.stats.clusters import design_effect

Items = tuple[Hashable, ...]  # of one cluster: an item for each repeat of each row
Name = TypeVar("Name", bound=Hashable)


class Intervals:
    """`clusters` counts the clusters that hold each sequence of items."""

    def __init__(self, clusters: Mapping[Items, int], repeats: int) -> None:
        self._clusters = clusters
        self._repeats = repeats
        items = sum(len(held) * times for held, times in clusters.items())
        squares = sum(len(held) ** 2 * times for held, times in clusters.items())
        self.cluster_size = squares / items / repeats if items else 1.0

    def shares(self, parts: Callable[[Any], Iterable[tuple[Name, float, float]]]) -> dict[Name, Measure]:
        """`parts` says what an item adds to each share: its name, the hits, and the tries."""
        totals: dict[Name, Counter[tuple[float, float]]] = defaultdict(Counter)
        for items, times in self._clusters.items():
            all_hits: dict[Name, float] = defaultdict(float)
            all_tries: dict[Name, float] = defaultdict(float)
            for item in items:
                if item is None:
                    continue
                for name, hits, tries in parts(item):
                    all_hits[name] += hits
                    all_tries[name] += tries
            for name, tries in all_tries.items():
                if tries:
                    totals[name][all_hits[name] / self._repeats, tries / self._repeats] += times
        return {name: _share(clusters) for name, clusters in totals.items()}

    def around(
        self,
        value: float | None,
        slope: Callable[[Any], float],
        worth: float,
        n: float,
        *,
        signed: bool = False,
    ) -> Measure:
        """A rate, or a `signed` measure from -1 to 1, with Wilson's interval for the variance that it shows.

        `slope` is how far the value moves with an item's weight: this is the delta method. A perfect score
        shows no variance, so `worth` says how many independent rows it would then be worth.
        """
        if value is None:
            return Measure(None, n=round(n))
        variance = 0.0
        for items, times in self._clusters.items():
            pull = sum(slope(item) for item in items if item is not None) / self._repeats
            variance += pull * pull * times
        lowest, width = (-1, 2) if signed else (0, 1)
        share = (value - lowest) / width
        worth /= self.cluster_size
        # One imagined miss is added, which matters only while few have been seen.
        rows = (share * (1 - share) + 1 / worth) / (variance / width**2 + 1 / worth**2)
        low, high = wilson(share, rows)
        return Measure(value, lowest + width * low, lowest + width * high, round(n))


def _share(clusters: Counter[tuple[float, float]]) -> Measure:
    n = math.fsum(tries * times for (_, tries), times in clusters.items())
    value = math.fsum(hits * times for (hits, _), times in clusters.items()) / n
    effect = design_effect(clusters, value, squares=n * value * (1 - value))
    return Measure(value, *wilson(value, n / effect), round(n))
