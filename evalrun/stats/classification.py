"""Statistics of predicted labels against true ones. One that is undefined is None."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from evalrun.stats.basic import ratio

Confusion = Mapping[tuple[str, str | None], float]  # the weight of each (true, predicted) pair
NEGLIGIBLE = 1e-14  # a denominator this small is zero, but for rounding


class Tally(NamedTuple):
    """The weight of one label's rows."""

    hits: float  # true and predicted
    support: float  # true
    predicted: float

    @property
    def precision(self) -> float | None:
        return ratio(self.hits, self.predicted)

    @property
    def f1(self) -> float | None:
        return ratio(2 * self.hits, self.support + self.predicted)


class Averages(NamedTuple):
    macro_recall: float | None
    macro_precision: float | None
    macro_f1: float | None
    weighted_f1: float | None


class Agreement(NamedTuple):
    mcc: float | None
    kappa: float | None


def tallies(confusion: Confusion, labels: Sequence[str]) -> dict[str, Tally]:
    support: dict[str, float] = defaultdict(float)
    predicted: dict[str | None, float] = defaultdict(float)
    for (true, answer), weight in confusion.items():
        support[true] += weight
        predicted[answer] += weight
    return {
        label: Tally(confusion.get((label, label), 0), support[label], predicted[label]) for label in labels
    }


def total_support(counts: Collection[Tally]) -> float:
    return math.fsum(tally.support for tally in counts)


def averages(counts: Collection[Tally]) -> Averages:
    """Averages over the labels that occur, as true or as predicted."""
    seen = [tally for tally in counts if tally.support or tally.predicted]
    recalls = [tally.hits / tally.support for tally in seen if tally.support]
    precisions = [tally.hits / tally.predicted for tally in seen if tally.predicted]
    f1_scores = [tally.f1 or 0.0 for tally in seen]
    weighted = math.fsum(score * tally.support for score, tally in zip(f1_scores, seen, strict=True))
    # Leaving out a label that is never predicted would reward the model for ignoring it.
    all_predicted = len(precisions) == len(seen)
    return Averages(
        macro_recall=_average(recalls),
        macro_precision=_average(precisions) if all_predicted else None,
        macro_f1=_average(f1_scores),
        weighted_f1=ratio(weighted, total_support(seen)),
    )


def _average(values: list[float]) -> float | None:
    return ratio(math.fsum(values), len(values))


def agreement(counts: Collection[Tally]) -> Agreement:
    """Matthews correlation and Cohen's kappa. Predicting no label counts as one more class."""
    total = total_support(counts)
    if not total:
        return Agreement(None, None)
    true_shares = [tally.support / total for tally in counts]
    predicted_shares = [tally.predicted / total for tally in counts]
    chance = math.fsum(a * b for a, b in zip(true_shares, predicted_shares, strict=True))
    above_chance = math.fsum(tally.hits for tally in counts) / total - chance
    no_label = 1 - math.fsum(predicted_shares)
    spread = _impurity(true_shares) * _impurity([*predicted_shares, no_label])
    return Agreement(
        mcc=above_chance / math.sqrt(spread) if spread > NEGLIGIBLE else None,
        kappa=above_chance / (1 - chance) if 1 - chance > NEGLIGIBLE else None,
    )


def _impurity(shares: list[float]) -> float:
    return 1 - math.fsum(share * share for share in shares)
