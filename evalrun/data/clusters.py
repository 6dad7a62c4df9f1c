"""Rows that move together: those with equal inputs, and those that `dataset.group` puts in one group."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from evalrun.data.selection import same_input_key
from evalrun.records import Example


def clustered(examples: Sequence[Example], groups: Sequence[str | None] = ()) -> list[Example]:
    """Links the rows that have equal inputs or share a group. `groups` is empty, or one for each row."""
    # A hash stands in for each input, so that a large file's text is not held twice.
    inputs = (hash(same_input_key(example.input)) for example in examples)
    return _linked(examples, _numbers(examples, [inputs]), groups)


def joined_further(examples: Sequence[Example], keys: Iterable[Hashable]) -> list[Example]:
    """Keeps their links, and takes the rows that share a key for duplicates too. None is no key."""
    groups = [example.group for example in examples]
    has_groups = any(group is not None for group in groups)
    so_far = (example.duplicates if has_groups else example.cluster for example in examples)
    return _linked(examples, _numbers(examples, [so_far, keys]), groups if has_groups else ())


def _linked(
    examples: Sequence[Example], duplicates: list[int | None], groups: Sequence[Hashable]
) -> list[Example]:
    group_numbers = _group_numbers(examples, duplicates, groups) if groups else []
    if all(number is None for number in group_numbers):
        return [
            example if number is None else replace(example, cluster=number)
            for example, number in zip(examples, duplicates, strict=True)
        ]
    clusters = _numbers(examples, [duplicates, group_numbers])
    return [
        replace(example, cluster=cluster, group=group, duplicates=same)
        for example, cluster, group, same in zip(examples, clusters, group_numbers, duplicates, strict=True)
    ]


def _group_numbers(
    examples: Sequence[Example], duplicates: list[int | None], groups: Sequence[Hashable]
) -> list[int | None]:
    """Groups with exactly the same inputs count as one, since a copy of a document is no further evidence."""
    inputs: dict[Hashable, set[int]] = defaultdict(set)
    for example, same, group in zip(examples, duplicates, groups, strict=True):
        if group is not None:
            inputs[group].add(example.row if same is None else same)
    contents = {group: frozenset(numbers) for group, numbers in inputs.items()}
    return _numbers(examples, [map(contents.get, groups)])


def _numbers(examples: Sequence[Example], links: list[Iterable[Hashable]]) -> list[int | None]:
    """Numbers each set of linked rows by the first of them. A row that is alone gets None."""
    firsts = first_linked(len(examples), links)
    joined = {first for index, first in enumerate(firsts) if first != index}
    return [examples[first].row if first in joined else None for first in firsts]


def first_linked(size: int, links: list[Iterable[Hashable]]) -> list[int]:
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
