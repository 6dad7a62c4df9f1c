"""Divides the dev rows: a search learns from one part, and chooses on the other."""

from collections import defaultdict
from typing import NamedTuple

from evalrun.core.errors import UsageError
from evalrun.data.selection import same_input_key, shuffled
from evalrun.engine.plan import Plan
from evalrun.records import Example, Task

FEWEST = 5  # rows in either part


class Rows(NamedTuple):
    dev: list[Example]  # all that the winner may take examples from
    learning: list[Example]
    choosing: list[Example]


def divide(original: Plan, most_to_choose_on: int) -> Rows:
    dataset = original.dataset
    # A split column may put one text on both sides.
    held = {same_input_key(example.input) for example in dataset.examples if dataset.holdout[example.row]}
    dev = [example for example in original.selection.examples if same_input_key(example.input) not in held]
    share = min(1 / 3, most_to_choose_on / max(1, len(dev)))
    chosen = _a_share_of(dev, share, original.setup.task)
    choosing = [example for example in dev if example.row in chosen]
    # A row that the input schema turns away is never asked, and so has nothing to teach.
    dev = [example for example in dev if example.row not in original.unasked]
    learning = [example for example in dev if example.row not in chosen]
    if min(len(learning), len(choosing)) < FEWEST:
        raise UsageError(
            f"{dataset.name}: its {len(dev):,} dev rows are too few to learn from some and choose on others. "
            f"Add rows, so that there are {3 * FEWEST} or more that do not move together."
        )
    return Rows(dev, learning, choosing)


def _a_share_of(examples: list[Example], share: float, task: Task) -> set[int]:
    """That share of each label, in whole clusters, so that no row is chosen on after its twin was learnt."""
    clusters = defaultdict(list)
    for example in shuffled(examples, seed="choosing"):
        clusters[example.row if example.cluster is None else example.cluster].append(example)
    chosen: set[int] = set()
    owed = 0.0
    for cluster in sorted(clusters.values(), key=lambda cluster: task.gold(cluster[0]) or ""):
        owed += share * len(cluster)
        if owed >= len(cluster) / 2:
            chosen.update(example.row for example in cluster)
            owed -= len(cluster)
    return chosen
