"""For `init`: which of a file's columns hold the input, the label and the id."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from evalrun.config.output import fold
from evalrun.config.settings import DatasetSettings
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.core.jsontext import as_text
from evalrun.data import cells
from evalrun.data.sources import fetch, open_rows
from evalrun.data.table import find, missing_column

MAX_LABELS = 1000
_LABEL_NAMES = r"label|category|class|intent|sentiment|target|gold|expected|truth|topic"
_INPUT_NAMES = r"text|input|message|review|sentence|utterance|content|body|query|question|comment|tweet"
_NOT_GOLD = r"predict|output|model|guess"


class Roles(NamedTuple):
    """The columns' names. In what the user's flags settle, any may be missing."""

    inputs: list[str]
    label: str | None
    id: str | None


class Guess(NamedTuple):
    inputs: list[str]
    label: str
    id: str | None
    labels: dict[str, int]  # each in its commonest spelling, with its number of rows


def guess_columns(settings: DatasetSettings, flagged: Roles) -> Guess:
    """Stops and names the flag to add wherever the file allows more than one reading."""
    file = _Columns(settings, flagged)
    inputs = [file.named(column, "--input") for column in flagged.inputs]
    id_column = file.unique_id(besides=inputs)
    free = [name for name in file.values if name not in inputs and name != id_column and file.distinct[name]]
    label = file.named(flagged.label, "--label") if flagged.label else file.likely_label(free)
    file.check_labels(label)
    if not inputs:
        inputs = [file.likely_input([name for name in free if name != label])]
    if flagged.id:
        id_column = file.named(flagged.id, "--id")
    return Guess(inputs, label, id_column, _count_labels(file.values[label]))


class _Columns:
    """A file's cells as text, column by column."""

    def __init__(self, settings: DatasetSettings, flagged: Roles) -> None:
        named = [*flagged.inputs, *filter(None, (flagged.label, flagged.id))]
        likely = [*named, "id", *_LABEL_NAMES.split("|"), *_INPUT_NAMES.split("|")]
        problems = Problems()
        file = open_rows(fetch(settings, Path()), settings, [], problems, likely)
        rows = [row for _, row in file.rows]
        problems.check()
        if not rows:
            raise UsageError(f"{file.name}: has no rows. Add at least one example.")
        names = dict.fromkeys(name for row in rows for name in row)
        self.name = file.name
        self.size = len(rows)
        self.values = {name: [_text(row.get(name)) for row in rows] for name in names}
        self.distinct = {name: set(map(fold, values)) - {""} for name, values in self.values.items()}

    def named(self, column: str, flag: str) -> str:
        found = find(column, self.values)
        if not found:
            raise UsageError(f"{flag}: {missing_column(column, self.values, fix='')}")
        return found[0]

    def unique_id(self, besides: list[str]) -> str | None:
        for name in self.values:
            named_like_one = re.fullmatch(r"(.*[ _-])?id", fold(name))
            if named_like_one and name not in besides and len(self.distinct[name]) == self.size:
                return name
        return None

    def likely_label(self, candidates: list[str]) -> str:
        possible = [name for name in candidates if self._could_hold_labels(name)]
        likely = _narrowed(possible, "label", _LABEL_NAMES)
        if len(likely) != 1:
            raise UsageError(
                f"{self.name}: cannot tell which column holds the label: "
                f"{listing(likely or self.values)}. Add --label."
            )
        return likely[0]

    def _could_hold_labels(self, column: str) -> bool:
        name = fold(column)
        if re.fullmatch(_INPUT_NAMES, name) or re.search(_NOT_GOLD, name):
            return False
        kinds = len(self.distinct[column])
        repeats = kinds < self.size
        return 2 <= kinds <= MAX_LABELS and (repeats or re.fullmatch(_LABEL_NAMES, name) is not None)

    def check_labels(self, column: str) -> None:
        labels = self.distinct[column]
        if fold(column) in labels:
            raise UsageError(
                f"{self.name}: '{column}' is both the label column's heading and one of its values. "
                "Give the file one header row, at the top."
            )
        if any(label.startswith(("{", "[")) for label in labels):
            raise UsageError(
                f"{self.name}: '{column}' holds lists or objects, and init proposes only plain labels. "
                "Export a CSV with one label to a row, or write a config with a `schema`."
            )
        if not 2 <= len(labels) <= MAX_LABELS:
            raise UsageError(
                f"{self.name}: '{column}' does not hold 2 to {MAX_LABELS:,} plain labels. "
                "Name another with --label."
            )

    def likely_input(self, candidates: list[str]) -> str:
        """A column named `text`, or else one of those with at least half as much text as the longest."""
        lengths = {name: sum(map(len, self.values[name])) for name in candidates}
        longest = max(lengths.values(), default=0)
        possible = [name for name in candidates if fold(name) == "text" or 2 * lengths[name] >= longest]
        likely = _narrowed(possible, "text", _INPUT_NAMES)
        if len(likely) != 1:
            raise UsageError(
                f"{self.name}: cannot tell which column is the input: "
                f"{listing(likely or self.values)}. Add --input."
            )
        return likely[0]


def _text(cell: Any) -> str:
    return "" if cells.is_blank(cell) else as_text(cells.spelt(cells.unwrapped(cell)))


def _narrowed(candidates: list[str], usual: str, hints: str) -> list[str]:
    """Those with the usual name, or else a hinted name, or else a hint in their name, or else all."""
    for fits in (re.compile(usual).fullmatch, re.compile(hints).fullmatch, re.compile(hints).search):
        named = [name for name in candidates if fits(fold(name))]
        if named:
            return named
    return candidates


def _count_labels(values: list[str]) -> dict[str, int]:
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value in filter(None, values):
        label = re.sub(r"^(-?\d+)\.0$", r"\1", value.strip())  # as a data frame writes a whole number
        spellings[fold(label)][label] += 1
    labels = {}
    for _, found in sorted(spellings.items()):
        [(commonest, _)] = found.most_common(1)
        labels[commonest] = found.total()
    return labels
