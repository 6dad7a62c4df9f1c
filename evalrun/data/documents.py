"""JSON, JSON Lines and YAML datasets."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Any

from evalrun.core import jsontext, yamltext
from evalrun.core.errors import Problems, UsageError, listing, suggest
from evalrun.data import paging
from evalrun.data.table import DataFile, Row, find, missing_column

# pandas writes NaN for a missing value.
_DECODER = json.JSONDecoder(
    object_pairs_hook=jsontext.DECODER.object_pairs_hook,
    parse_float=jsontext.DECODER.parse_float,
    parse_constant=lambda name: None if name == "NaN" else jsontext.DECODER.parse_constant(name),
)
_START = re.compile(r"[^\s\ufeff]")


def _values(text: str, name: str, problems: Problems, *, by_line: bool) -> Iterator[tuple[int, Any]]:
    """Each top-level JSON value with its line, so that one reader serves both a document and JSON Lines."""
    position, counted, line = 0, 0, 1
    while start := _START.search(text, position):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, position = _DECODER.raw_decode(text, counted)
            jsontext.check_depth(value)
        except (ValueError, RecursionError) as error:
            reason = (
                getattr(error, "msg", error) if isinstance(error, ValueError) else "nested past the limit"
            )
            at = line if by_line else getattr(error, "lineno", line)
            problems.append(f"{name}:{at}: not valid JSON: {reason}. Check its quotes, commas and brackets.")
            position = text.find("\n", counted)
            if not by_line or position < 0 or len(problems) > 1000:
                return
        else:
            yield line, value


def read_json(
    text: str, name: str, records: str | None, columns: list[str], problems: Problems, *, kind: str
) -> DataFile:
    """`kind` is "lines", "file" or "url"."""
    values = _values(text, name, problems, by_line=kind == "lines")
    first = list(islice(values, 2))
    if len(first) == 1 and (kind != "lines" or records or isinstance(first[0][1], list)):
        return read_document(first[0][1], name, records, columns, problems, remote=kind == "url")
    return _table(name, f"{name}:", chain(first, values), columns, problems)


def read_yaml(
    text: str, name: str, records: str | None, columns: list[str], problems: Problems, *, remote: bool
) -> DataFile:
    return read_document(yamltext.parse(text, name), name, records, columns, problems, remote=remote)


def read_document(
    document: Any,
    name: str,
    records: str | None,
    columns: list[str],
    problems: Problems,
    *,
    remote: bool = False,
) -> DataFile:
    rows, notes = document, []
    if records is None and isinstance(document, dict):
        lists = [
            key
            for key, value in document.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if columns and all(find(column, document) for column in columns):
            rows = [document]
        elif not lists and not any(
            isinstance(value, dict) and any(isinstance(item, list) for item in value.values())
            for value in document.values()
        ):
            rows = None
        elif len(lists) == 1:
            rows, notes = document[lists[0]], [f"The rows of {name} are under '{lists[0]}'."]
        else:
            raise UsageError(
                f"{name}: set dataset.records to the key that holds the rows: {listing(lists or document)}."
            )
    for key in records.split(".") if records else ():
        if not isinstance(rows, dict) or key not in rows:
            fix = suggest(key, rows) if isinstance(rows, dict) else "Remove it."
            raise UsageError(f"{name}: has no '{records}', which dataset.records names. {fix}")
        rows = rows[key]
    if not isinstance(rows, list):
        raise UsageError(f"{name}: holds no list of rows. Write one mapping of columns for each row.")
    if remote:
        paging.check(name, document, len(rows))
    lines = getattr(rows, "lines", None)
    numbered = ((lines[index] if lines else index + 1, row) for index, row in enumerate(rows))
    table = _table(name, f"{name}:" if lines else f"{name}, record ", numbered, columns, problems)
    table.notes += notes
    return table


def _table(
    name: str, place: str, records: Iterable[tuple[int, Any]], columns: list[str], problems: Problems
) -> DataFile:
    @cache
    def keys_for(keys: tuple[str, ...]) -> dict[str, list[str]]:
        return {column: found for column in columns or keys if (found := find(column, keys))}

    def rows() -> Iterator[Row]:
        names: dict[str, None] = {}
        for number, record in records:
            if not isinstance(record, dict):
                problems.append(f"{place}{number}: not a row. Write a mapping of column names to values.")
                continue
            names.update(record)
            found = keys_for(tuple(record))
            if twice := [column for column, keys in found.items() if len(keys) > 1]:
                problems.append(f"{place}{number}: two keys are named '{twice[0]}'. Rename one.")
            yield number, {column: record[keys[0]] for column, keys in found.items()}
        if names and (absent := [column for column in columns if not find(column, names)]):
            raise UsageError(*(f"{name}: {missing_column(column, names)}" for column in absent))

    return DataFile(name, place, rows())
