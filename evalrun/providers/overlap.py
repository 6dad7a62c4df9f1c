"""Where the few-shot examples are also rows of the dataset: which of them each row must not see."""

from collections import defaultdict

from evalrun.data.selection import same_input_key
from evalrun.providers.provider import Context
from evalrun.records import Example, Json

Withheld = frozenset[int]  # positions among the few-shot examples


class Overlap:
    """An example is withheld from the rows that equal it, and from all that share a group with those.

    It goes by the whole dataset, so no split, sample or shard changes it.
    """

    def __init__(self, context: Context) -> None:
        self._group = context.config.dataset.group
        rows = context.dataset.examples
        equal_to = defaultdict(list)
        for position, shot in enumerate(context.shots):
            equal_to[same_input_key(shot.input)].append(position)
        in_cluster: dict[int, set[int]] = defaultdict(set)
        for row in rows:
            if positions := equal_to.get(same_input_key(row.input)):
                in_cluster[row.cluster_or_row].update(positions)
        withheld = {cluster: frozenset(positions) for cluster, positions in in_cluster.items()}
        self.sets: list[Withheld] = list(withheld.values())  # no example is in two of them
        self._by_input = {
            same_input_key(row.input): withheld[row.cluster_or_row]
            for row in rows
            if row.cluster_or_row in withheld
        }

    def withheld_from(self, example: Example) -> Withheld:
        return self._by_input.get(same_input_key(example.input), frozenset())

    def identity(self) -> Json:
        """The groups decide answers here, so a rescore must notice that their column has changed."""
        if self._group and self.sets:
            return {"withholds": f"equal inputs, and their groups by {self._group}"}
        return {"withholds": "equal inputs"}
