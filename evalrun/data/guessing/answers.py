"""What kind of answer the gold columns hold: one label, several, or an object."""

import contextlib
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from evalrun.config.kinds import AnswerColumns
from evalrun.config.output import fold
from evalrun.core.errors import UsageError, count, listing
from evalrun.core.jsontext import as_text, is_number, unordered
from evalrun.core.yamltext import typed
from evalrun.data import cells, label_cells
from evalrun.data.grids import ErrorCell
from evalrun.data.guessing.columns import WHOLE_LABEL_NAMES, Column, short_name
from evalrun.data.guessing.schemas import MAX_LABELS, schema_for
from evalrun.records import Json


class Answer(NamedTuple):
    expected: AnswerColumns
    labels: list[str]  # for one label to a row
    schema: Json | None  # for anything else
    baseline: float  # the share of rows that the best constant answer would get wholly right
    notes: list[str]  # the first says what was taken


class _Field(NamedTuple):
    name: str
    schema: Json
    values: list[Any]
    words: str  # what it is, for a note
    rows_by_label: dict[str, int]


def propose_answer(file: str, columns: list[Column]) -> Answer:
    for column in columns:
        _check_cells(file, column)
    paths = [column.path for column in columns]
    if len(columns) > 1 and all(column.is_binary for column in columns):
        names = _names(columns)
        marks = [
            dict(zip(names, row, strict=True)) for row in zip(*(one.texts for one in columns), strict=True)
        ]
        return _alone(paths, _from_scores("labels", marks))
    if len(columns) > 1:
        return _together(columns)
    [column] = columns
    field = _field(column)
    if field.rows_by_label or field.schema["type"] == "string":
        _check_labels(file, column, field)
    answer = _alone(column.path, field)
    blanks = column.values.count("")
    if blanks and field.schema["type"] == "array":
        note = f"A blank is taken to mean that no label applies, in {count(blanks, 'row')}."
        return answer._replace(expected={field.name: column.path}, notes=[*answer.notes, note])
    return answer


def _names(columns: list[Column]) -> list[str]:
    short = [short_name(column.path) for column in columns]
    return short if len(set(short)) == len(short) else [column.path for column in columns]


def _check_cells(file: str, column: Column) -> None:
    error = next((value for value in column.values if isinstance(value, ErrorCell)), None)
    if error is not None:
        raise UsageError(f"{file}: in '{column.path}', {error.problem}")
    assertion = next(filter(label_cells.ASSERTION.match, column.texts), None)
    if assertion:
        raise UsageError(
            f"{file}: in '{column.path}', {listing([assertion])} is {label_cells.ABOUT_ASSERTIONS}"
        )


def _check_labels(file: str, column: Column, field: _Field) -> None:
    if fold(column.path) in column.distinct:
        raise UsageError(
            f"{file}: '{column.path}' is both the label column's heading and one of its values. "
            "Give the file one header row, at the top; or, if it has none, add --columns."
        )
    if not 2 <= len(field.rows_by_label) <= MAX_LABELS:
        raise UsageError(
            f"{file}: '{column.path}' does not hold 2 to {MAX_LABELS:,} labels. Name another with --label."
        )


def _alone(expected: str | list[str], field: _Field) -> Answer:
    where = expected if isinstance(expected, str) else listing(expected)
    notes = [f"Label: {where}, with {field.words}.", *_rare([field])]
    baseline = _commonest_share(field.values)
    if field.schema["type"] == "string":
        return Answer(expected, list(field.rows_by_label), None, baseline, notes)
    schema = field.schema if "object" in field.schema["type"] else _object_of([field])
    return Answer(expected, [], schema | {"type": "object"}, baseline, notes)


def _together(columns: list[Column]) -> Answer:
    fields = []
    for name, column in zip(_names(columns), columns, strict=True):
        field = _field(column)._replace(name=name)
        kinds = len(field.rows_by_label)
        repeats = 2 * kinds <= len(column.values) or column.is_named(WHOLE_LABEL_NAMES)
        if field.schema["type"] == "string" and not (repeats and 2 <= kinds <= MAX_LABELS):
            values = [None if cells.is_blank(value) else cells.spelt(value) for value in column.values]
            field = _Field(name, schema_for(values), values, "free values", {})
        fields.append(field)
    expected: AnswerColumns = {field.name: column.path for field, column in zip(fields, columns, strict=True)}
    taken = "; ".join(
        f"{column.path}, with {field.words}" for field, column in zip(fields, columns, strict=True)
    )
    baseline = _commonest_share([repr(row) for row in zip(*(field.values for field in fields), strict=True)])
    return Answer(expected, [], _object_of(fields), baseline, [f"Labels: {taken}.", *_rare(fields)])


def _object_of(fields: list[_Field]) -> Json:
    properties = {field.name: field.schema for field in fields}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _commonest_share(values: list[Any]) -> float:
    answers = Counter(value if isinstance(value, str) else unordered(value) for value in values)
    return max(answers.values()) / len(values)


def _rare(fields: list[_Field]) -> list[str]:
    rare = [label for field in fields for label, rows in field.rows_by_label.items() if rows == 1]
    return [f"Labels with one row, which may be typos: {listing(rare)}."] if rare else []


def _field(column: Column) -> _Field:
    name = short_name(column.path)
    values = list(map(_parsed, column.values))
    given = [value for value in values if value is not None]
    if given and all(map(_is_scores, given)):
        return _from_scores(name, [value or {} for value in values])
    items = [item for value in given if isinstance(value, list) for item in value]
    if any(isinstance(value, dict) for value in given) or any(
        isinstance(item, dict | list) for item in items
    ):
        return _Field(name, schema_for(given, name), values, "a schema drawn from its objects", {})
    separator = _separator([value for value in given if isinstance(value, str)])
    return _from_labels(name, [_labels_in(value, separator) for value in values])


def _parsed(cell: Any) -> Any:
    if cells.is_blank(cell):
        return None
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with contextlib.suppress(cells.BadCell):  # then it is a label such as [none]
            return cells.parse_structure(cell)
    return typed(cell) if isinstance(cell, dict) else cell


def _is_scores(value: Any) -> bool:
    if not isinstance(value, dict) or not value:
        return False
    return all(isinstance(score, bool) or (is_number(score) and 0 <= score <= 1) for score in value.values())


def _from_scores(name: str, rows: list[Json]) -> _Field:
    """One label to a row if every row has a clear winner, and otherwise any number."""
    scores = [{label: label_cells.score(cell) for label, cell in row.items()} for row in rows]
    applying = [[label for label, score in row.items() if score > label_cells.APPLIES] for row in scores]
    if all(len(labels) <= 1 and any(row.values()) for labels, row in zip(applying, scores, strict=True)):
        applying = [[max(row, key=row.__getitem__)] for row in scores]
    every_label = list(dict.fromkeys(label for row in rows for label in row))
    return _from_labels(name, applying, every_label, several=not all(applying))


def _labels_in(value: Any, separator: re.Pattern[str] | None) -> list[str]:
    if isinstance(value, str) and separator:
        value = separator.split(value)
    items = value if isinstance(value, list) else [value]
    texts = (as_text(cells.spelt(item)).strip() for item in items if not cells.is_blank(item))
    return [re.sub(r"^(-?\d+)\.0$", r"\1", text) for text in texts]  # as a data frame writes a whole number


def _separator(texts: list[str]) -> re.Pattern[str] | None:
    """The mark between several labels in a cell, if half of the parts that it makes are also found alone."""
    whole = set(map(fold, set(texts)))
    for separator in label_cells.SEPARATORS:
        splits = [[fold(part) for part in separator.split(text)] for text in whole if separator.search(text)]
        parts = {part for split in splits for part in split}
        if not parts or "" in parts:  # as from the label C#
            continue
        firsts = {split[0] for split in splits}
        laters = {part for split in splits for part in split[1:]}
        # In `FOOD#PRICE` each part keeps its place. In a list, one that is first here is second there.
        free = (parts & whole) | (firsts & laters)
        is_prose = separator.pattern == ","  # as in `Yes, definitely`, which needs more evidence
        if 2 * len(free) >= len(parts) + is_prose:
            return separator
    return None


def _from_labels(
    name: str, rows: list[list[str]], also: list[str] | None = None, *, several: bool = False
) -> _Field:
    """Each label goes by its commonest spelling. `also` has labels that may be on no row."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    uses = Counter(dict.fromkeys(also or (), 0))
    uses.update(spelling for row in rows for spelling in row)
    for spelling, times in uses.items():
        spellings[fold(spelling)][spelling] += times
    rows_by_label = {found.most_common(1)[0][0]: found.total() for _, found in sorted(spellings.items())}
    label = {"type": "string", "enum": list(rows_by_label)}
    words = count(len(rows_by_label), "label")
    if several or any(len(row) > 1 for row in rows):
        answers = [sorted(map(fold, row)) for row in rows]
        return _Field(
            name, {"type": "array", "items": label}, answers, f"{words}, any number to a row", rows_by_label
        )
    return _Field(name, label, [fold("".join(row)) for row in rows], words, rows_by_label)
