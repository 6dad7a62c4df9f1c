"""Infers what kind of answer the label columns hold: one label, several labels, or an object."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from evalrun.commands.init.columns import WHOLE_LABEL_NAMES, Column, ColumnTable, short_name
from evalrun.commands.init.schemas import MAX_LABELS, schema_for
from evalrun.config.key_types import AnswerColumns
from evalrun.config.output import fold_text
from evalrun.core.errors import UsageError, count, listing
from evalrun.core.jsontext import as_text, is_number, order_independent_key
from evalrun.core.yamltext import to_plain_data
from evalrun.data.cells import labels as label_cells
from evalrun.data.cells import values as cells
from evalrun.data.readers.grids import ErrorCell
from evalrun.data.tuples import look_like_tuples
from evalrun.records import Json

IF_UNLABELLED = "If the rows have no labels yet, list those to choose from, as in --labels a,b,c."


class AnswerProposal(NamedTuple):
    """The config values that `init` proposes for the expected answer."""

    expected: AnswerColumns | None  # for `dataset.expected`. None if the file has no labels.
    labels: list[str]  # for `classifier.labels`, if each row has exactly one label
    schema: Json | None  # for `classifier.schema`, in every other case
    baseline: float  # the share of rows that the best constant answer would get wholly right
    notes: list[str]  # for the user. The first says which columns were chosen.


class _FieldProposal(NamedTuple):
    """One inferred field of the answer, with its schema and its value in each row."""

    name: str
    schema: Json
    values: list[Any]
    description: str  # for a note to the user, such as "3 labels"
    rows_by_label: dict[str, int]


def propose_answer(file: str, columns: list[Column]) -> AnswerProposal:
    """Infer the expected answer's form from the chosen label columns.

    `file` is the dataset's name, for messages. Raises UsageError if the columns cannot be used as labels.
    """
    for column in columns:
        _check_cells(file, column)
        _check_structures(file, column, list(map(_parse_cell, column.values)))
    paths = [column.path for column in columns]
    if len(columns) > 1 and all(map(_holds_marks_or_scores, columns)):
        names = _field_names(columns)
        marks = [
            dict(zip(names, row, strict=True))
            for row in zip(*(label_column.texts for label_column in columns), strict=True)
        ]
        return _single_field_answer(paths, _field_from_scores("labels", marks))
    if len(columns) > 1:
        return _multi_field_answer(columns)
    [column] = columns
    field = _propose_field(column)
    if field.rows_by_label or field.schema["type"] == "string":
        _check_labels(file, column, field)
    answer = _single_field_answer(column.path, field)
    blanks = column.values.count("")
    if blanks and field.schema["type"] == "array":
        note = f"A blank is taken to mean that no label applies, in {count(blanks, 'row')}."
        return answer._replace(expected={field.name: column.path}, notes=[*answer.notes, note])
    if "prefixItems" in field.schema and None in field.values:
        # Blank cells are allowed only in the `{field: column}` form of `dataset.expected`.
        return answer._replace(expected={field.name: column.path})
    return answer


def propose_labels(file: ColumnTable, names: Sequence[str]) -> AnswerProposal:
    """Return the answer for a file with no labels, from the `names` in `--labels`. Raises UsageError."""
    folded = list(map(fold_text, names))
    if set(folded) <= {fold_text(column.path) for column in file.all}:
        raise UsageError(
            f"--labels: {listing(names)} names a column of {file.name}, and not the labels to choose from. "
            "For a column that holds labels, use --label."
        )
    if "" in folded or not 2 <= len(set(folded)) == len(folded) <= MAX_LABELS:
        raise UsageError(f"--labels: list 2 to {MAX_LABELS:,} different labels, as in --labels spam,ham.")
    notes = [f"Labels: {listing(names)}."]
    notes += [
        f"'{column.path}' holds these labels. If they are a classifier's answers, `provider: recorded` "
        "can read them with no call."
        for column in file.all
        if column.distinct and column.distinct <= set(folded)
    ]
    return AnswerProposal(None, list(names), None, 1 / len(names), notes)


def _holds_marks_or_scores(column: Column) -> bool:
    return column.is_binary or all(re.fullmatch(r"0|1|0?\.\d+|1\.0+", text) for text in column.distinct)


def _field_names(columns: list[Column]) -> list[str]:
    """Return a field name for each column: its short name, or its full path if any short names collide."""
    short = [short_name(column.path) for column in columns]
    return short if len(set(short)) == len(short) else [column.path for column in columns]


def _check_cells(file: str, column: Column) -> None:
    """Refuse a label column that holds a formula error or a promptfoo assertion."""
    error = next((value for value in column.values if isinstance(value, ErrorCell)), None)
    if error is not None:
        raise UsageError(f"{file}: in '{column.path}', {error.problem}")
    assertion = next(filter(label_cells.PROMPTFOO_ASSERTION.match, column.texts), None)
    if assertion:
        raise UsageError(
            f"{file}: in '{column.path}', {listing([assertion])} is {label_cells.ASSERTION_MESSAGE}"
        )


def _check_structures(file: str, column: Column, values: list[Any]) -> None:
    """Raise UsageError if a label column holds lists from which no labels can be read.

    These are vectors such as `[0, 1, 0]`, which do not name their labels, and lists that cannot be parsed.
    """
    given = [value for value in values if value is not None]
    if given and all(
        label_cells.is_indicator_vector(value) and len(value) == len(given[0]) for value in given
    ):
        raise UsageError(
            f"{file}: '{column.path}' has a 0 or 1 for each label, but not their names. "
            "Give each label a column."
        )
    # Among plain labels, `[none]` is just another label. Among lists, it is a cell that failed to parse.
    unread = [value for value in given if cells.looks_like_structure(value)]
    among_lists = any(isinstance(value, list | dict) for value in given)
    if any(among_lists or "'" in text for text in unread):
        raise UsageError(
            f"{file}: in '{column.path}', {listing(unread[:1])} is not valid JSON. Export JSON Lines."
        )


def _check_labels(file: str, column: Column, field: _FieldProposal) -> None:
    """Refuse a label column that contains its own heading, or has too few or too many distinct labels."""
    if fold_text(column.path) in column.distinct:
        raise UsageError(
            f"{file}: '{column.path}' is both the label column's heading and one of its values. "
            "Give the file one header row, at the top; or, if it has none, add --columns."
        )
    if not 2 <= len(field.rows_by_label) <= MAX_LABELS:
        raise UsageError(
            f"{file}: '{column.path}' does not hold 2 to {MAX_LABELS:,} labels. Name another with --label. "
            f"{IF_UNLABELLED}"
        )


def _single_field_answer(expected: str | list[str], field: _FieldProposal) -> AnswerProposal:
    """Build the proposal for an answer that comes from one column, or from a column for each label."""
    where = expected if isinstance(expected, str) else listing(expected)
    notes = [f"Label: {where}, with {field.description}.", *_rare_label_notes([field])]
    baseline = _commonest_share(field.values)
    if field.schema["type"] == "string":
        return AnswerProposal(expected, list(field.rows_by_label), None, baseline, notes)
    schema = field.schema if "object" in field.schema["type"] else _object_schema([field])
    return AnswerProposal(expected, [], schema | {"type": "object"}, baseline, notes)


def _multi_field_answer(columns: list[Column]) -> AnswerProposal:
    """Build the proposal for an answer with a field for each column.

    A column whose values rarely repeat becomes a free-text field instead of an enum.
    """
    fields = []
    for name, column in zip(_field_names(columns), columns, strict=True):
        field = _propose_field(column)._replace(name=name)
        label_count = len(field.rows_by_label)
        repeats = 2 * label_count <= len(column.values) or column.is_named(WHOLE_LABEL_NAMES)
        if field.schema["type"] == "string" and not (repeats and 2 <= label_count <= MAX_LABELS):
            values = [None if cells.is_blank(value) else cells.as_written(value) for value in column.values]
            field = _FieldProposal(name, schema_for(values), values, "free values", {})
        fields.append(field)
    expected: AnswerColumns = {field.name: column.path for field, column in zip(fields, columns, strict=True)}
    taken = "; ".join(
        f"{column.path}, with {field.description}" for field, column in zip(fields, columns, strict=True)
    )
    baseline = _commonest_share([repr(row) for row in zip(*(field.values for field in fields), strict=True)])
    return AnswerProposal(
        expected, [], _object_schema(fields), baseline, [f"Labels: {taken}.", *_rare_label_notes(fields)]
    )


def _object_schema(fields: list[_FieldProposal]) -> Json:
    properties = {field.name: field.schema for field in fields}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _commonest_share(values: list[Any]) -> float:
    """Return the share of rows that have the most common value, which is the majority-class baseline."""
    answers = Counter(value if isinstance(value, str) else order_independent_key(value) for value in values)
    return max(answers.values()) / len(values)


def _rare_label_notes(fields: list[_FieldProposal]) -> list[str]:
    rare = [label for field in fields for label, rows in field.rows_by_label.items() if rows == 1]
    return [f"Labels with one row, which may be typos: {listing(rare)}."] if rare else []


def _propose_field(column: Column) -> _FieldProposal:
    """Infer a field from one column, which may hold scores by label, tuples, objects or labels."""
    name = short_name(column.path)
    values = list(map(_parse_cell, column.values))
    given = [value for value in values if value is not None]
    if given and all(_is_score_object(value, column) for value in given):
        return _field_from_scores(name, [value or {} for value in values])
    items = [item for value in given if isinstance(value, list) for item in value]
    if _holds_tuples(column, to_plain_data(given)):
        return _FieldProposal(
            name, schema_for(to_plain_data(values), name), values, "tuples, whose positions count", {}
        )
    if any(isinstance(value, dict) for value in given) or any(
        isinstance(item, dict | list) for item in items
    ):
        return _FieldProposal(name, schema_for(given, name), values, "a schema drawn from its objects", {})
    separator = _guess_separator([value for value in given if isinstance(value, str)])
    return _field_from_labels(name, [_labels_in(value, separator) for value in values])


def _holds_tuples(column: Column, given: list[Any]) -> bool:
    """Return whether a column's values, `given`, are tuples such as `[lat, lon]`, and not lists of labels.

    Lists of integers in a column with a name such as `labels` are taken for class ids, and not for tuples.
    """
    if not all(isinstance(value, list) for value in given) or not look_like_tuples(given):
        return False
    are_whole = all(isinstance(item, int) for value in given for item in value)
    return not (are_whole and column.is_named(WHOLE_LABEL_NAMES))


def _parse_cell(cell: Any) -> Any:
    """Return a cell's value, with a list or an object parsed from its text, and a blank as None."""
    if cells.is_blank(cell):
        return None
    if cells.looks_like_structure(cell):
        with contextlib.suppress(cells.BadCell):  # text that does not parse may be a label, such as [none]
            return cells.parse_structure(cell)
    return to_plain_data(cell) if isinstance(cell, dict) else cell


def _is_score_object(value: Any, column: Column) -> bool:
    """Return whether a cell is an object that has a score for each label.

    Numbers from 0 to 1 could also be rates to extract. So they count as scores only if they are all 0 or 1,
    if they sum to 1, or if the column has a name such as `scores`.
    """
    if not isinstance(value, dict) or not value:
        return False
    scores = list(value.values())
    if not all(isinstance(score, bool) or (is_number(score) and 0 <= score <= 1) for score in scores):
        return False
    adds_up = len(scores) > 1 and _sums_to_one(scores)
    return set(scores) <= {0, 1} or adds_up or column.is_named("cats|categories|labels|scores")


def _sums_to_one(scores: list[float]) -> bool:
    """Return whether scores sum to 1, allowing for probabilities that were rounded to two decimals."""
    return abs(sum(scores) - 1) < 0.02


def _field_from_scores(name: str, rows: list[Json]) -> _FieldProposal:
    """Infer a field from per-label scores: single-label if each row has a clear winner, or else multi-label.

    Blank rows do not affect the choice. If the field is single-label, loading the dataset later reports their
    lines.
    """
    marked = [row for row in rows if not all(map(cells.is_blank, row.values()))]
    scores = [{label: label_cells.read_score(cell) for label, cell in row.items()} for row in marked]
    applying = [[label for label, score in row.items() if score > label_cells.LABEL_CUTOFF] for row in scores]
    several = not all(
        len(labels) == 1 or (not labels and _sums_to_one(list(row.values())))
        for labels, row in zip(applying, scores, strict=True)
    )
    if not several:
        applying = [[max(row, key=row.__getitem__)] for row in scores]
    every_label = list(dict.fromkeys(label for row in rows for label in row))
    field = _field_from_labels(
        name, applying + [[]] * (len(rows) - len(marked)), every_label, several=several
    )
    return field._replace(description=f"{field.description}, read from marks or scores")


def _labels_in(value: Any, separator: re.Pattern[str] | None) -> list[str]:
    """Return the labels in one parsed cell, as text."""
    if isinstance(value, str) and separator:
        value = separator.split(value)
    items = value if isinstance(value, list) else [value]
    texts = (as_text(cells.as_written(item)).strip() for item in items if not cells.is_blank(item))
    return [re.sub(r"^(-?\d+)\.0$", r"\1", text) for text in texts]  # data frames write 3 as 3.0


def _guess_separator(texts: list[str]) -> re.Pattern[str] | None:
    """Return the separator between several labels in a cell, or None if the cells are single labels.

    A separator is accepted if enough of the parts that it gives also occur alone, or in different positions.
    """
    whole = set(map(fold_text, set(texts)))
    for separator in label_cells.SEPARATORS:
        splits = [
            [fold_text(part) for part in separator.split(text)] for text in whole if separator.search(text)
        ]
        parts = {part for split in splits for part in split}
        if not parts or "" in parts:  # a label such as C# gives an empty part
            continue
        firsts = {split[0] for split in splits}
        laters = {part for split in splits for part in split[1:]}
        # In a compound label such as `FOOD#PRICE`, each part has a fixed position. In a list it does not.
        free = (parts & whole) | (firsts & laters)
        # Commas also occur in prose, as in `Yes, definitely`, so a comma needs more evidence.
        enough = 2 * len(free) > len(parts) if separator.pattern == "," else 3 * len(free) >= len(parts)
        if enough:
            return separator
    return None


def _field_from_labels(
    name: str, rows: list[list[str]], also: list[str] | None = None, *, several: bool = False
) -> _FieldProposal:
    """Propose an answer field that holds one label, or a list of labels, given the labels of each row.

    Spellings that differ only in case or spacing are one label, under the commonest of them. `also` adds
    labels that may be on no row. `several` makes the field a list even if no row has two labels.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    uses = Counter(dict.fromkeys(also or (), 0))
    uses.update(spelling for row in rows for spelling in row)
    for spelling, times in uses.items():
        spellings[fold_text(spelling)][spelling] += times
    rows_by_label = {found.most_common(1)[0][0]: found.total() for _, found in sorted(spellings.items())}
    label = {"type": "string", "enum": list(rows_by_label)}
    description = count(len(rows_by_label), "label")
    if several or any(len(row) > 1 for row in rows):
        answers = [sorted(map(fold_text, row)) for row in rows]
        return _FieldProposal(
            name,
            {"type": "array", "items": label},
            answers,
            f"{description}, any number to a row",
            rows_by_label,
        )
    return _FieldProposal(name, label, [fold_text("".join(row)) for row in rows], description, rows_by_label)
