"""Krippendorff's alpha for labels that have no order."""

from collections import Counter
from collections.abc import Iterable, Sequence


class Alpha:
    """A unit is the labels that one row was given. One with fewer than two says nothing."""

    def __init__(self, units: Iterable[tuple[Sequence[str], float]]) -> None:
        """Each unit comes with its weight."""
        self._uses: dict[str, float] = {}
        self._observed = 0.0
        self.units = 0.0
        for unit, weight in units:
            if len(unit) < 2:
                continue
            self.units += weight
            self._observed += weight * _disagreement(unit)
            for label in unit:
                self._uses[label] = self._uses.get(label, 0.0) + weight
        self._ratings = sum(self._uses.values())
        self._by_chance = self._ratings**2 - sum(uses**2 for uses in self._uses.values())

    @property
    def value(self) -> float | None:
        """None where only one label is in use, so that chance would agree on everything."""
        if len(self._uses) < 2:
            return None
        return 1 - (self._ratings - 1) * self._observed / self._by_chance

    @property
    def chance_of_disagreeing(self) -> float:
        return self._by_chance / self._ratings**2

    def slope(self, unit: Sequence[str]) -> float:
        """How far the value moves with this unit's weight."""
        if len(unit) < 2:
            return 0.0
        top = (self._ratings - 1) * self._observed
        top_slope = len(unit) * self._observed + (self._ratings - 1) * _disagreement(unit)
        bottom_slope = 2 * (self._ratings * len(unit) - sum(self._uses[label] for label in unit))
        return (top * bottom_slope / self._by_chance - top_slope) / self._by_chance


def _disagreement(unit: Sequence[str]) -> float:
    """Its ordered pairs of unlike labels, scaled so that each rating counts once."""
    alike = sum(number**2 for number in Counter(unit).values())
    return (len(unit) ** 2 - alike) / (len(unit) - 1)
