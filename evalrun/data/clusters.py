"""Rows that move together: those with equal inputs, and those that `dataset.group` puts in one group."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from evalrun.data.selection import same_input_key
from evalrun.records import Example


def clustered(examples: Sequence[Example], groups: Sequence[str | None] = ()) -> list[Example]:
    """Numbers each cluster of several rows by the first of them. `groups` is empty, or one for each row."""
    # A hash stands in for each input, so that a large file's text is not held twice.
    inputs = (hash(same_input_key(example.input)) for example in examples)
    return _numbered(examples, [inputs, groups])


def joined_further(examples: Sequence[Example], keys: Iterable[Hashable]) -> list[Example]:
    """Keeps their clusters, and joins the rows that share a key too. None is no key."""
    return _numbered(examples, [(example.cluster for example in examples), keys])


def _numbered(examples: Sequence[Example], links: list[Iterable[Hashable]]) -> list[Example]:
    firsts = _first_linked(len(examples), links)
    joined = {first for index, first in enumerate(firsts) if first != index}
    return [
        replace(example, cluster=examples[first].row) if first in joined else example
        for example, first in zip(examples, firsts, strict=True)
    ]


def _first_linked(size: int, links: list[Iterable[Hashable]]) -> list[int]:
    """For each row, the first that it is linked to, however indirectly. Rows that share a key are linked."""
    earlier = list(range(size))  # a row before it in its cluster, or itself

    def first(index: int) -> int:
        while earlier[index] != index:
            earlier[index] = earlier[earlier[index]]
            index = earlier[index]
        return index

    for keys in links:
        first_with: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            other = first_with.setdefault(key, index)
            if key is not None and other != index:
                low, high = sorted((first(other), first(index)))
                earlier[high] = low
    return [first(index) for index in range(size)]


def keeping_together(holdout: Sequence[bool], groups: Sequence[Hashable]) -> list[bool]:
    """A group with any dev row is dev, since a row that may have been seen can never be held out again."""
    in_dev = {group for group, held in zip(groups, holdout, strict=True) if not held} - {None}
    return [held and group not in in_dev for group, held in zip(groups, holdout, strict=True)]
