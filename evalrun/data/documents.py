"""JSON, JSON Lines and YAML datasets."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from evalrun.core import jsontext, yamltext
from evalrun.core.errors import Problems, UsageError, listing, suggest
from evalrun.data import paging
from evalrun.data.table import DataFile, Row, find, missing_column

_MAX_PROBLEMS = 1000  # Past this many bad lines, the rest of a file is not read.
_VALUE_START = re.compile(r"[^\s\ufeff]")

# A line or record number, and the value there, which should be a row but has not been checked.
_Numbered = tuple[int, Any]


def _constant(word: str) -> Any:
    """Reads NaN as null, because pandas writes it for a missing value. Infinity is still refused."""
    return None if word == "NaN" else jsontext.DECODER.parse_constant(word)


_DECODER = json.JSONDecoder(
    object_pairs_hook=jsontext.DECODER.object_pairs_hook,
    parse_float=jsontext.DECODER.parse_float,
    parse_constant=_constant,
)


def read_json(
    text: str, name: str, records: str | None, columns: list[str], problems: Problems, *, kind: str
) -> DataFile:
    """Reads one JSON document, or a series of values that are each a row.

    `kind` is "lines" for text that says it is JSON Lines, and otherwise where it came from: "file" or "url".
    """
    by_line = kind == "lines"
    values = _json_values(text, name, problems, by_line=by_line)
    first_two = list(islice(values, 2))
    if len(first_two) == 1:
        _, only_value = first_two[0]
        is_one_row = by_line and not records and not isinstance(only_value, list)
        if not is_one_row:
            return read_document(only_value, name, records, columns, problems, remote=kind == "url")
    place = f"{name}:"
    return DataFile(name, place, _rows(chain(first_two, values), name, place, columns, problems))


def _json_values(text: str, name: str, problems: Problems, *, by_line: bool) -> Iterator[_Numbered]:
    """Each top-level JSON value with its line, so that one reader serves both a document and JSON Lines.

    Bad JSON is added to `problems`. With `by_line`, reading then goes on at the next line.
    """
    line = 1
    start = 0
    end = 0
    while found := _VALUE_START.search(text, end):
        previous_start = start
        start = found.start()
        line += text.count("\n", previous_start, start)
        try:
            value, end = _DECODER.raw_decode(text, start)
            jsontext.check_depth(value)
        except (ValueError, RecursionError) as error:
            # In JSON Lines, a row that is cut short fails only on the line after it.
            bad_line = line if by_line else getattr(error, "lineno", line)
            problems.append(
                f"{name}:{bad_line}: not valid JSON: {_reason(error)}. Check its quotes, commas and brackets."
            )
            end = text.find("\n", start)
            if not by_line or end == -1 or len(problems) > _MAX_PROBLEMS:
                return
        else:
            yield line, value


def _reason(error: ValueError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return "nested past the limit"
    if isinstance(error, json.JSONDecodeError):
        return error.msg
    return str(error)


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
    """Reads the rows of a parsed document. `records` is the dotted path to them, if the config gives one."""
    notes: list[str] = []
    if records:
        rows = _follow(document, records, name)
    elif records is None and isinstance(document, dict):
        rows, notes = _guess_rows(document, name, columns)
    else:
        rows = document
    if not isinstance(rows, list):
        raise UsageError(f"{name}: holds no list of rows. Write one mapping of columns for each row.")
    if remote:
        paging.check(name, document, len(rows))
    numbered: Iterable[_Numbered]
    lines = getattr(rows, "lines", None)  # Only a list that was read from YAML knows its lines.
    if lines:
        place = f"{name}:"
        numbered = ((lines[index], row) for index, row in enumerate(rows))
    else:
        place = f"{name}, record "
        numbered = enumerate(rows, 1)
    return DataFile(name, place, _rows(numbered, name, place, columns, problems), notes=notes)


def _follow(document: Any, records: str, name: str) -> Any:
    """The value at the dotted path `records`."""
    node = document
    for key in records.split("."):
        if not isinstance(node, dict) or key not in node:
            fix = suggest(key, node) if isinstance(node, dict) else "Remove it."
            raise UsageError(f"{name}: has no '{records}', which dataset.records names. {fix}")
        node = node[key]
    return node


def _guess_rows(document: dict[str, Any], name: str, columns: list[str]) -> tuple[Any, list[str]]:
    """The rows of a document that is a mapping, or None if it has none, and notes on where they were."""
    is_one_row = columns and all(find(column, document) for column in columns)
    if is_one_row:
        return [document], []
    candidates = [key for key, value in document.items() if _looks_like_rows(value)]
    if len(candidates) == 1:
        key = candidates[0]
        return document[key], [f"The rows of {name} are under '{key}'."]
    if candidates or any(_holds_a_list(value) for value in document.values()):
        raise UsageError(
            f"{name}: set dataset.records to the key that holds the rows: {listing(candidates or document)}."
        )
    return None, []


def _looks_like_rows(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)


def _holds_a_list(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(item, list) for item in value.values())


class _KeyMatch(NamedTuple):
    """How a record's keys answer to the config's columns."""

    keys: dict[str, str]  # the record's key for each column that it has
    doubled: list[str]  # the columns that more than one key spells


def _match_keys(keys: tuple[str, ...], columns: list[str]) -> _KeyMatch:
    """With no `columns`, every key is a column."""
    spellings = {column: find(column, keys) for column in columns or keys}
    return _KeyMatch(
        keys={column: found[0] for column, found in spellings.items() if found},
        doubled=[column for column, found in spellings.items() if len(found) > 1],
    )


def _rows(
    records: Iterable[_Numbered], name: str, place: str, columns: list[str], problems: Problems
) -> Iterator[Row]:
    """Each record's values under the config's column names. A column that no record has is a UsageError."""
    # Most records have the same keys, so each set of keys is matched only once.
    matches: dict[tuple[str, ...], _KeyMatch] = {}
    for number, record in records:
        if not isinstance(record, dict):
            problems.append(f"{place}{number}: not a row. Write a mapping of column names to values.")
            continue
        keys = tuple(record)
        if keys not in matches:
            matches[keys] = _match_keys(keys, columns)
        match = matches[keys]
        if match.doubled:
            problems.append(f"{place}{number}: two keys are named '{match.doubled[0]}'. Rename one.")
        yield number, {column: record[key] for column, key in match.keys.items()}
    all_keys = list(dict.fromkeys(chain.from_iterable(matches)))
    absent = [column for column in columns if not find(column, all_keys)]
    if all_keys and absent:
        raise UsageError(*(f"{name}: {missing_column(column, all_keys)}" for column in absent))
