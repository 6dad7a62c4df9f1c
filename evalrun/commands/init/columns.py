"""A dataset viewed column by column, with the statistics and name patterns from which `init` guesses."""

import re
from collections import Counter
from functools import cached_property
from typing import Any

from evalrun.config.output import fold_text
from evalrun.core.errors import UsageError
from evalrun.core.jsontext import as_text
from evalrun.data.cells import values as cells
from evalrun.data.paths import ABSENT, paths_in, value_at
from evalrun.data.table import find_names, missing_column_message
from evalrun.records import Json

LABEL_NAMES = "label|category|class|intent|sentiment|target|gold|expected|truth|topic"
# LABEL_NAMES suggest a label column even as part of a name. The extra ones here must be the whole name.
WHOLE_LABEL_NAMES = f"{LABEL_NAMES}|labels|categories|intents|topics|tag|tags|cats|choices|accept"
INPUT_NAMES = r"text|input|message|review|sentence|utterance|content|body|query|question|comment|tweet"
MAX_PATHS = 500  # caps the nested columns, which are unbounded if keys are data such as people's names
_MODEL_OUTPUT_NAMES = r"predict|output|model|guess"
_BINARY_VALUES = {"0", "1", "0.0", "1.0", "true", "false", "x"}


def short_name(path: str) -> str:
    """Return the last part of a dotted path that is not a list index."""
    return next((step for step in reversed(path.split(".")) if not step.isdigit()), path)


class Column:
    """One column of the dataset, or one dotted path into its rows, with its value in every row."""

    def __init__(self, path: str, values: list[Any], *, is_own: bool) -> None:
        self.path = path
        self.values = values  # None where a row lacks it
        self.is_top_level = is_own  # a key of the rows themselves, and not a nested path
        self.name = fold_text(short_name(path)).strip("_")

    @cached_property
    def texts(self) -> list[str]:
        """Each row's value as text, with "" for a blank."""
        return [
            "" if cells.is_blank(cell) else as_text(cells.as_written(cells.unwrap_single(cell)))
            for cell in self.values
        ]

    @cached_property
    def distinct(self) -> set[str]:
        """The distinct non-blank values, ignoring letter case and spacing."""
        return set(map(fold_text, set(self.texts))) - {""}

    @cached_property
    def is_nested(self) -> bool:
        """Whether any cell has nested columns of its own."""
        return any(any(paths_in(value)) for value in self.values)

    @cached_property
    def is_flat(self) -> bool:
        """Whether no cell holds a list or an object."""
        return not any(isinstance(value, dict | list) for value in self.values)

    @property
    def is_binary(self) -> bool:
        """Whether the column has values, and all are marks such as 0, 1, true, false or x."""
        return bool(self.distinct) and self.distinct <= _BINARY_VALUES

    @property
    def is_model_output(self) -> bool:
        """Whether the column's path suggests a model's predictions, and not gold labels."""
        return re.search(_MODEL_OUTPUT_NAMES, fold_text(self.path)) is not None

    @cached_property
    def mean_words(self) -> float:
        """The mean number of words in a cell, from a sample.

        Each Chinese or Japanese character counts as a word.
        """
        sample = self.texts[:: max(1, len(self.texts) // 1000)]
        return sum(len(re.findall(r"[\u3000-\u9fff]|[^\W\d_]{2,}", text)) for text in sample) / len(sample)

    def is_named(self, names: str) -> bool:
        """Return whether the column's whole short name matches the regular expression `names`."""
        return re.fullmatch(names, self.name) is not None

    def name_contains(self, names: str) -> bool:
        """Return whether any part of the column's short name matches the regular expression `names`."""
        return re.search(names, self.name) is not None


class ColumnTable:
    """All the columns of a dataset, including the dotted paths into nested values."""

    def __init__(self, name: str, rows: list[Json]) -> None:
        self.name = name
        self.rows = rows
        found: dict[str, dict[int, Any]] = {}
        for index, row in enumerate(rows):
            for path, value in paths_in(row):
                found.setdefault(path, {})[index] = value
        filled = Counter({path: len(values) for path, values in found.items()})
        common = {path for path, _ in filled.most_common(MAX_PATHS)}
        top_level = {key for row in rows for key in row}
        self.all = [
            Column(path, [values.get(index) for index in range(len(rows))], is_own=path in top_level)
            for path, values in found.items()
            if path in common or path in top_level
        ]

    def column(self, path: str, flag: str) -> Column:
        """Return the column at `path`. If there is none, raise a UsageError that names the option `flag`."""
        by_path = {column.path: column for column in self.all}
        spellings = find_names(path, by_path)
        if spellings:
            return by_path[spellings[0]]
        values = [value_at(row, path) for row in self.rows]
        if all(value is ABSENT for value in values):
            fix = "If the file has no header, name its cells with --columns."
            raise UsageError(f"{flag}: {missing_column_message(path, by_path, fix)}")
        return Column(path, [None if value is ABSENT else value for value in values], is_own=False)
