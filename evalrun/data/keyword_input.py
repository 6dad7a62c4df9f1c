"""Reads one input that an application passes as keyword arguments, by the rules for a dataset's row."""

from evalrun.config.load import Config
from evalrun.config.prompt import variable_name
from evalrun.core.errors import Problems, UsageError, listing, suggest
from evalrun.data.cells.values import BadCell
from evalrun.data.readers.frames import json_row
from evalrun.data.row_parts import InputReader
from evalrun.records import Json


class KeywordReader:
    """Converts keyword arguments to a classifier's input. It is thread-safe.

    Each column of `dataset.input` is one keyword. A column such as `data.text` may also go by its name in
    templates, `data_text`.
    """

    def __init__(self, config: Config) -> None:
        self._columns = list(dict.fromkeys(config.dataset.input))
        aliases = list(map(variable_name, self._columns))
        pairs = zip(aliases, self._columns, strict=True)
        self._column_of = {alias: column for alias, column in pairs if aliases.count(alias) == 1}
        self._column_of |= {column: column for column in self._columns}
        self._reader = InputReader(config, marks={}, remember_files=False)

    def read(self, keywords: Json) -> Json:
        """Return the input, by column. Raises `UsageError` for a wrong keyword or an unusable value."""
        row = {self._column_of.get(keyword, ""): value for keyword, value in keywords.items()}
        if "" in row or not len(row) == len(keywords) == len(self._columns):
            self._refuse(keywords)
        try:
            return self._reader.read(json_row(row))
        except BadCell as error:
            raise UsageError(f"input: {error.describe(may_quote=True)}") from None

    def _refuse(self, keywords: Json) -> None:
        """Raise `UsageError` for each keyword that is unknown, missing or given twice."""
        problems = Problems(
            f"input: '{keyword}' is not in dataset.input. {suggest(keyword, self._columns)}"
            for keyword in keywords
            if keyword not in self._column_of
        )
        for column in self._columns:
            given = [keyword for keyword in keywords if self._column_of.get(keyword) == column]
            if not given:
                problems.append(f"input: '{column}' is missing. Pass it as a keyword argument.")
            elif len(given) > 1:
                problems.append(f"input: {listing(given)} are the same column. Pass only one.")
        problems.raise_if_any()
