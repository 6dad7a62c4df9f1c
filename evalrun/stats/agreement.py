"""Cohen's kappa and Matthews correlation: how far the answers are right beyond chance.

Chance is what the same answers would score if they were dealt out to the rows at random. That holds for a row
that accepts several labels too, so a constant answer gains nothing from those.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from evalrun.stats.basic import Interval

NEGLIGIBLE = 1e-14  # a denominator this small is zero, but for rounding
Weights = dict[str | None, float]  # by label


class Choice(NamedTuple):
    """One answer to one row."""

    gold: str
    answer: str | None  # no answer counts as one more class
    also_accept: tuple[str, ...]

    @property
    def accepted(self) -> set[str]:
        return {self.gold, *self.also_accept}

    @property
    def right(self) -> bool:
        return self.answer == self.gold or self.answer in self.also_accept


def _squares(shares: Weights) -> float:
    return math.fsum(share * share for share in shares.values())


class Agreement:
    """Of some choices, each with its weight. There must be at least one."""

    def __init__(self, choices: Mapping[Choice, float]) -> None:
        self.n = math.fsum(choices.values())
        expected: Weights = defaultdict(float)
        given: Weights = defaultdict(float)
        accepted: Weights = defaultdict(float)
        hits = 0.0
        for (gold, answer, others), weight in choices.items():
            expected[gold] += weight
            given[answer] += weight
            accepted[gold] += weight
            if answer == gold or answer in others:
                hits += weight
            if others:
                for label in sorted(set(others) - {gold}):
                    accepted[label] += weight
        # The share of the rows that expect, were given and accept each label.
        self._expected = self._as_shares(expected)
        self._given = self._as_shares(given)
        self._accepted = self._as_shares(accepted)
        self.right = hits / self.n
        self.chance = self._chance_of(self._given)
        self._gold_spread = 1 - _squares(self._expected)
        self._answer_spread = 1 - _squares(self._given)
        # How far the expected labels themselves are above chance.
        self._gold_lead = 1 - self._chance_of(self._expected)

    def _as_shares(self, weights: Weights) -> Weights:
        return {label: weight / self.n for label, weight in weights.items()}

    def accepting(self, label: str) -> float:
        """The share of the rows in which this label would be right."""
        return self._accepted.get(label, 0.0)

    def _chance_of(self, answers: Weights) -> float:
        return math.fsum(share * self._accepted.get(label, 0) for label, share in answers.items())

    def _mcc_scale(self, answer_spread: float) -> float | None:
        """What the lead over chance is divided by, so that the expected labels themselves score 1."""
        if min(self._gold_lead, answer_spread) <= NEGLIGIBLE:
            return None
        return self._gold_lead * math.sqrt(answer_spread / self._gold_spread)

    @property
    def kappa(self) -> float | None:
        return _kappa(self.right, self.chance)

    @property
    def mcc(self) -> float | None:
        scale = self._mcc_scale(self._answer_spread)
        return None if scale is None else _signed((self.right - self.chance) / scale)

    # A slope is how much the statistic moves for each unit of weight that is added to one choice.

    def _chance_slope(self, choice: Choice) -> float:
        by_row = math.fsum(self._given.get(label, 0) for label in choice.accepted)
        return self._accepted.get(choice.answer, 0) + by_row - 2 * self.chance

    def kappa_slope(self, choice: Choice) -> float:
        misses = (1 - self.right) / (1 - self.chance)
        return (choice.right - self.right - misses * self._chance_slope(choice)) / (1 - self.chance) / self.n

    def mcc_slope(self, choice: Choice) -> float:
        scale = self._mcc_scale(self._answer_spread) or 1.0
        lead = choice.right - self.right - self._chance_slope(choice)
        by_gold = (1 - self._expected[choice.gold]) / self._gold_spread - 1
        by_answer = (1 - self._given[choice.answer]) / self._answer_spread - 1
        return (lead - (self.right - self.chance) * (by_gold + by_answer)) / scale / self.n

    # `open_rows` are among the choices, with no answer. These bounds hold whatever answers they get.

    def kappa_bounds(self, open_rows: Mapping[Choice, float]) -> Interval | None:
        """None if some answers could leave it undefined."""
        share = math.fsum(open_rows.values()) / self.n
        low = _kappa(self.right, self.chance + share * max(self._accepted.values()))
        high = _kappa(self.right + share, self.chance)
        return None if low is None or high is None else (low, high)

    def mcc_bounds(self, open_rows: Mapping[Choice, float]) -> Interval | None:
        """None if some answers could leave it undefined."""
        share = math.fsum(open_rows.values()) / self.n
        known = {**self._given, None: self._given[None] - share}
        widest = 1 - _squares(known)
        narrowest = widest - share * (2 * max(known.values()) + share)
        small_scale = self._mcc_scale(narrowest)
        large_scale = self._mcc_scale(widest)
        if small_scale is None or large_scale is None:
            return None
        lowest_lead = highest_lead = self.right - self.chance
        for row, weight in open_rows.items():
            accepted = row.accepted
            effects = [(label in accepted) - chance for label, chance in self._accepted.items()]
            lowest_lead += min(0, *effects) * weight / self.n
            highest_lead += max(0, *effects) * weight / self.n
        corners = [
            lead / scale for lead in (lowest_lead, highest_lead) for scale in (small_scale, large_scale)
        ]
        return _signed(min(corners)), _signed(max(corners))


def _kappa(right: float, chance: float) -> float | None:
    if 1 - chance <= NEGLIGIBLE:
        return None
    return _signed((right - chance) / (1 - chance))


def _signed(value: float) -> float:
    return min(1.0, max(-1.0, value))
