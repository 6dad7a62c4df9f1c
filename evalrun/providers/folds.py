"""Shares out the examples that are also rows, so that a classifier can be fitted without each share."""

import math
from collections import Counter, defaultdict

from evalrun.core.jsontext import digest
from evalrun.data.selection import input_key
from evalrun.providers.overlap import Overlap, Withheld
from evalrun.records import Example

MOST_FOLDS = 5


class Folds:
    """An example that is no row is in no fold, so every classifier learns from it."""

    def __init__(self, overlap: Overlap, shots: list[Example], labels: list[str]) -> None:
        """`labels` holds the label of each of the `shots`."""
        self._overlap = overlap
        wanted = _folds_wanted(overlap, labels)
        numbers = {together: _hash(together, shots) % wanted for together in overlap.sets}
        members: dict[int, set[int]] = defaultdict(set)
        for together, number in numbers.items():
            members[number] |= together
        folds = {number: frozenset(positions) for number, positions in members.items()}
        self._fold_with = {together: folds[number] for together, number in numbers.items()}

    def of(self, example: Example) -> Withheld:
        """The examples that this row's classifier is fitted without. Most often there are none."""
        return self._fold_with.get(self._overlap.withheld_from(example), frozenset())


def _folds_wanted(overlap: Overlap, labels: list[str]) -> int:
    """As few as leave each label about four fifths of its examples, since each fold takes a fit."""
    totals = Counter(labels)
    also_rows = Counter(labels[position] for together in overlap.sets for position in together)
    return max((math.ceil(MOST_FOLDS * also_rows[label] / totals[label]) for label in also_rows), default=1)


def _hash(together: Withheld, shots: list[Example]) -> int:
    """By content, so that the order of neither file matters. The salt keeps it apart from the shards."""
    first = min(input_key(shots[position].input) for position in together)
    return int(digest(["fold", first]), 16)
