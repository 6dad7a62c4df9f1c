"""Rows as any format yields them, and the matching of column names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from evalrun.config.output import fold
from evalrun.core.errors import listing, nearest

MAX_CELL = 10_000_000  # characters
Row = tuple[int, dict[str, Any]]  # where it is, and its cells under the config's column names


@dataclass
class DataFile:
    name: str
    place: str  # how a row's number is shown, such as "data.csv:" or "data.json, record "
    rows: Iterator[Row]
    textual: bool = False  # every cell is text, so a blank cannot be told from a missing value
    notes: list[str] = field(default_factory=list)

    def where(self, number: int) -> str:
        return f"{self.place}{number}"


def find(column: str, names: Iterable[str]) -> list[str]:
    """The names that spell this column: exactly if any does, else letter case and spaces aside."""
    names = list(names)
    return [name for name in names if name == column] or [
        name for name in names if fold(name) == fold(column)
    ]


def missing_column(column: str, names: Iterable[str], fix: str = " Name the right one in the config.") -> str:
    names = [name for name in names if name.strip()]
    guess = f"Did you mean '{match}'? " if (match := nearest(column, names)) else ""
    return f"no column '{column}'. {guess}The columns are: {listing(names)}.{fix}"
