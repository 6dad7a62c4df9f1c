"""Reads the labels that people entered in a sample's queue."""

from pathlib import Path
from typing import NamedTuple

from evalrun.core.errors import Problems, UsageError
from evalrun.core.jsontext import as_text
from evalrun.data.cells.values import is_blank
from evalrun.data.corrections import parse_decision
from evalrun.data.review_queue import DROP, KEEP, DecisionCell
from evalrun.records.pool_sample import PoolSample, QueueLine
from evalrun.store import sample_queue


class FilledQueue(NamedTuple):
    """A sample, and what has been entered in its queue so far. Each dict is by the line's key."""

    path: Path
    sample: PoolSample
    labels: dict[str, str]  # only for the lines that have one
    dropped: set[str]  # the keys of the lines marked `(drop)`
    places: dict[str, str]  # such as `queue.csv:12`; a line that was deleted has none

    @property
    def unlabelled(self) -> list[QueueLine]:
        """The lines that are blank or dropped, in the file's order, and then those that were deleted."""
        lines = {line.key: line for line in self.sample.lines}
        return [lines[key] for key in dict.fromkeys([*self.places, *lines]) if key not in self.labels]


def read_filled_queue(path: Path) -> FilledQueue:
    """Read a queue and the sample file beside it.

    Raises `UsageError` if the two do not belong together, or if a decision is not one label or `(drop)`.
    """
    sample, lines = sample_queue.read_queue(path)
    problems = Problems()
    decided: dict[str, str | None] = {}
    places = {line.key: line.place for line in lines}
    for line in (line for line in lines if not is_blank(line.cell)):
        with problems.collect(line.place):
            label = _label_in(line, sample)
            if line.key not in decided:
                decided[line.key], places[line.key] = label, line.place
            elif decided[line.key] != label:
                raise UsageError(f"{places[line.key]} has another decision for this row. Clear one of them.")
    problems.raise_if_any()
    labels = {key: label for key, label in decided.items() if label is not None}
    return FilledQueue(path, sample, labels, decided.keys() - labels.keys(), places)


def _label_in(line: DecisionCell, sample: PoolSample) -> str | None:
    """Return the label in a line's `decision`, or None for `(drop)`."""
    decision = parse_decision(line.cell, sample.options, may_keep=False)
    if decision.drop:
        return None
    if not decision.labels:
        raise UsageError(f"this row has no label yet, so {KEEP} means nothing. Write its label, or {DROP}.")
    if len(decision.labels) > 1:
        raise UsageError(f"has {len(decision.labels)} labels. Write the one that fits best.")
    return as_text(decision.labels[0])
