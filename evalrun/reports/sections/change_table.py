"""Tables for the HTML page that also draw each row's change or rate, with its confidence interval."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalrun.measures import catalog
from evalrun.measures.values import Change, Measure
from evalrun.reports.blocks import Table, Tone

_REACHES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1)  # round values for the ends of the scale


class ChangeTable(NamedTuple):
    """A table of the measures' changes between two runs, with each row's change for the page to plot."""

    table: Table
    changes: list[Change | None]  # None for a measure with units of its own, such as a cost
    macro: str = "change_table"

    @classmethod
    def of(cls, table: Table, names: list[str], delta: Mapping[str, Change]) -> "ChangeTable":
        """Build this from a `table` with a row for each measure in `names`, and the changes in `delta`."""
        return cls(table, [delta[name] if catalog.spec_of(name).bounds[1] == 1 else None for name in names])

    @property
    def tones(self) -> Sequence[Tone]:
        return self.table.tones

    @property
    def reach(self) -> float:
        """The extent of the axis that the changes are plotted on, which runs from `-reach` to `+reach`."""
        ends = [end for change in self.changes if change for end in (change.value, change.low, change.high)]
        furthest = max((abs(end) for end in ends if end is not None), default=0)
        return next((reach for reach in _REACHES if reach >= furthest), math.ceil(furthest))


class RateTable(NamedTuple):
    """A table of measures that lie between 0 and 1, with each row's measure for the page to plot."""

    table: Table
    rates: Sequence[Measure]
    marks: Sequence[float | None]  # each row's threshold, if it has one
    macro: str = "rate_table"

    @property
    def tones(self) -> Sequence[Tone]:
        return self.table.tones
