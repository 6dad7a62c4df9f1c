"""Measures of predicted labels against true ones. An undefined measure is None."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalrun.stats.basic import ratio

Confusion = Mapping[tuple[str, str | None], float]  # weight of each (true, predicted) pair
Values = dict[str, float | None]


class Tally(NamedTuple):
    hits: float
    support: float
    predicted: float


def tallies(confusion: Confusion, labels: Sequence[str]) -> dict[str, Tally]:
    support: dict[str, float] = defaultdict(float)
    predicted: dict[str | None, float] = defaultdict(float)
    for (true, answer), weight in confusion.items():
        support[true] += weight
        predicted[answer] += weight
    return {
        label: Tally(confusion.get((label, label), 0), support[label], predicted[label]) for label in labels
    }


def per_label(counts: Mapping[str, Tally]) -> Values:
    values: Values = {}
    for label, (hits, support, predicted) in counts.items():
        values[f"recall.{label}"] = ratio(hits, support)
        values[f"precision.{label}"] = ratio(hits, predicted)
        values[f"f1.{label}"] = ratio(2 * hits, support + predicted)
    return values


def averages(counts: Mapping[str, Tally]) -> Values:
    """Averages over the labels that occur, as true or as predicted."""
    seen = [tally for tally in counts.values() if tally.support or tally.predicted]
    recalls = [tally.hits / tally.support for tally in seen if tally.support]
    precisions = [tally.hits / tally.predicted for tally in seen if tally.predicted]
    f1 = [2 * tally.hits / (tally.support + tally.predicted) for tally in seen]
    weighted = math.fsum(score * tally.support for score, tally in zip(f1, seen, strict=True))
    return {
        "macro_recall": ratio(math.fsum(recalls), len(recalls)),
        # Leaving out a label that is never predicted would reward the model for ignoring it.
        "macro_precision": ratio(math.fsum(precisions), len(seen)) if len(precisions) == len(seen) else None,
        "macro_f1": ratio(math.fsum(f1), len(f1)),
        "weighted_f1": ratio(weighted, math.fsum(tally.support for tally in seen)),
    }


def agreement(counts: Mapping[str, Tally]) -> Values:
    """Matthews correlation and Cohen's kappa. Predicting no label counts as one more class."""
    if not (total := math.fsum(tally.support for tally in counts.values())):
        return {"mcc": None, "kappa": None}
    true = [tally.support / total for tally in counts.values()]
    predicted = [tally.predicted / total for tally in counts.values()]
    chance = math.fsum(a * b for a, b in zip(true, predicted, strict=True))
    excess = math.fsum(tally.hits for tally in counts.values()) / total - chance
    predicted.append(1 - math.fsum(predicted))
    spread = (1 - math.fsum(p * p for p in true)) * (1 - math.fsum(p * p for p in predicted))
    return {
        "mcc": excess / math.sqrt(spread) if spread > 1e-14 else None,
        "kappa": excess / (1 - chance) if 1 - chance > 1e-14 else None,
    }
