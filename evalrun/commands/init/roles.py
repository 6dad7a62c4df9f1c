"""Guesses which of a dataset's columns hold the input, the label and the id."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalrun.commands.init import row_checks, special_inputs
from evalrun.commands.init.answers import IF_UNLABELLED, AnswerProposal, propose_answer, propose_labels
from evalrun.commands.init.columns import INPUT_NAMES, LABEL_NAMES, WHOLE_LABEL_NAMES, Column, ColumnTable
from evalrun.commands.init.schemas import MAX_LABELS
from evalrun.config.output import fold_text
from evalrun.config.settings import DatasetSettings
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.data.cells.labels import read_score
from evalrun.data.paths import is_nested_under, paths_overlap
from evalrun.data.readers.sources import fetch, open_rows
from evalrun.data.row_filter import RowFilter
from evalrun.data.table import NumberedRow, ReadOptions

ROWS_PER_CATEGORY = 20  # a column whose values repeat this often is categorical, however long they are
MIN_PROSE_WORDS = 3  # a column whose cells average this many words is free text
_LIKELY_HEADINGS = f"id|{WHOLE_LABEL_NAMES}|{INPUT_NAMES}".split("|")
_SECOND_TEXTS = rf"({INPUT_NAMES})[ _-]?(\d|[ab]|pair)|title|subject|premise|hypothesis|context|passage"


class ColumnFlags(NamedTuple):
    """The columns named by `--input`, `--label` and `--id`. Any of them may be unset."""

    inputs: list[str]
    labels: list[str]
    id: str | None


class ColumnGuess(NamedTuple):
    """The role that `init` has chosen for each column, and the row filter to apply."""

    inputs: list[str]
    answer: AnswerProposal
    id: str | None
    where: dict[str, list[str | None]]
    unused_columns: list[str]
    special: special_inputs.SpecialInputs


def guess_columns(
    settings: DatasetSettings, flagged: ColumnFlags, label_names: Sequence[str] = ()
) -> ColumnGuess:
    """Read the dataset, and choose a role for each column that the user's flags leave open.

    With `label_names`, from `--labels`, no column holds the label. Wherever the file has more than one
    reasonable reading, this raises a UsageError that names the flag to add.
    """
    file, above = _read(settings, flagged)
    dataset = Path(settings.path or "")
    found = [] if flagged.inputs else _special_inputs(file, flagged.labels, dataset)
    flagged = flagged._replace(inputs=flagged.inputs or found)
    label_paths = [] if label_names else [column.path for column in _label_columns(file, flagged)]
    where = {file.column(path, "--where").path: values for path, values in settings.where.items()}
    taken = [*label_paths, *flagged.inputs, *where]
    if label_paths:
        where |= row_checks.accepted_rows_filter(file, _remaining_columns(file.all, taken))
    if where:
        file = _filter_rows(file, where)

    labels = [file.column(path, "--label") for path in label_paths]
    row_checks.check_rows_above_header(file, labels, above)
    row_checks.check_single_question(file, labels)
    answer = propose_labels(file, label_names) if label_names else propose_answer(file.name, labels)
    id_column = file.column(flagged.id, "--id") if flagged.id else _unique_id(file, taken)
    ids = [id_column.path] if id_column else []
    inputs = [file.column(path, "--input").path for path in flagged.inputs]
    free = _remaining_columns(file.all, [*inputs, *label_paths, *where, *ids])
    if not inputs:
        inputs = [_likely_input(file, free, labels).path]
    elif found:
        inputs += _accompanying_text(file, found, free, labels)
    unused = _remaining_columns(file.all, [*inputs, *label_paths, *where, *ids])
    left_out = [column.path for column in unused if not column.is_nested]
    kinds = special_inputs.find_special_inputs([file.column(path, "--input") for path in inputs], dataset)
    return ColumnGuess(inputs, answer, id_column.path if id_column else None, where, left_out, kinds)


def _special_inputs(file: ColumnTable, labels: list[str], dataset: Path) -> list[str]:
    """Return the columns that hold conversations, or the paths of files that exist beside the dataset.

    Paths of files that are not there may only record where each row's text came from, so they are not input.
    """
    found = []
    for column in file.all:
        if not column.is_top_level or column.path in labels:
            continue
        if special_inputs.holds_conversations(column) or (
            special_inputs.holds_file_paths(column)
            and special_inputs.find_attachment_folder([column], dataset)
        ):
            found.append(column.path)
    return found


def _accompanying_text(
    file: ColumnTable, found: list[str], free: list[Column], labels: list[Column]
) -> list[str]:
    """Return the text column to send along with the conversation or attachment columns that were `found`.

    The list has one name or none. `free` are the columns that have no role yet. A text column could be the
    question, or could leak the answer. So this raises UsageError if there are several, or if the only one
    does not have a typical name for an input.
    """
    texts = [
        other for other in free if other.is_flat and _is_a_text(other) and not _leaks_the_label(other, labels)
    ]
    if len(texts) > 1 or (texts and not texts[0].is_named(INPUT_NAMES)):
        options = listing([*found, *(column.path for column in texts)])
        raise UsageError(
            f"{file.name}: several columns could be input: {options}. "
            "Add --input for each one that the classifier should see."
        )
    return [column.path for column in texts]


def _read(settings: DatasetSettings, flagged: ColumnFlags) -> tuple[ColumnTable, list[NumberedRow]]:
    """Read the dataset, and return its columns and any lines above its header."""
    named = [*flagged.inputs, *flagged.labels, *filter(None, [flagged.id]), *settings.where]
    problems = Problems()
    opened = open_rows(
        fetch(settings, Path()),
        settings,
        ReadOptions([], settings.columns, named + _LIKELY_HEADINGS),
        problems,
    )
    rows = [row for _, row in opened.rows]
    problems.raise_if_any()
    if not rows:
        raise UsageError(f"{opened.name}: has no rows. Add at least one example.")
    file = ColumnTable(opened.name, rows)
    # If the user named a column in a flag, the file evidently has a header.
    if opened.all_text and not settings.columns and not named:
        row_checks.check_header(file)
    return file, opened.above_header


def _remaining_columns(columns: list[Column], taken: list[str]) -> list[Column]:
    """Return the non-empty columns that are not `taken`, and neither contain nor lie in a taken one."""

    def is_taken(column: Column) -> bool:
        same = any(fold_text(column.path) == fold_text(path) for path in taken)
        inside = any(is_nested_under(column.path, path) for path in taken) and not column.is_top_level
        holds = any(paths_overlap(column.path, path) for path in taken) and not column.is_flat
        return same or inside or holds

    return [column for column in columns if not is_taken(column) and column.distinct]


def _filter_rows(file: ColumnTable, conditions: dict[str, list[str | None]]) -> ColumnTable:
    """Return the table with only the rows that meet the `where` conditions."""
    where = RowFilter(conditions)
    cells = {path: file.column(path, "--where").values for path in conditions}
    rows = [
        row
        for index, row in enumerate(file.rows)
        if where.keeps({path: cells[path][index] for path in cells})
    ]
    where.notes(file.name)  # raises if none is left
    return ColumnTable(file.name, rows)


def _unique_id(file: ColumnTable, taken: list[str]) -> Column | None:
    """Return the first top-level column that is named like an id and is different in every row, or None."""
    for column in _remaining_columns(file.all, taken):
        if (
            column.is_top_level
            and re.fullmatch(r"(.*[ _-])?id", fold_text(column.path))
            and len(column.distinct) == len(file.rows)
        ):
            return column
    return None


def _label_columns(file: ColumnTable, flagged: ColumnFlags) -> list[Column]:
    """Return the `--label` columns, or else the one likely label column, or a 0/1 column per label."""
    if flagged.labels:
        return [file.column(path, "--label") for path in dict.fromkeys(flagged.labels)]
    id_column = _unique_id(file, flagged.inputs)
    id_path = flagged.id or (id_column.path if id_column else None)
    taken = [*flagged.inputs, *filter(None, [id_path])]
    free = [column for column in _remaining_columns(file.all, taken) if not column.is_model_output]
    possible = [column for column in free if _could_hold_labels(column)]
    # A blank or constant `label` column should be reported as a mistake, and not silently passed over.
    possible += [
        other_column
        for other_column in file.all
        if fold_text(other_column.path) == "label" and len(other_column.distinct) < 2
    ]
    # An object with a gold column's name is the answer as a whole.
    whole = [column for column in possible if column.is_nested and _is_named_like_gold(column)]
    possible = [
        other_column
        for other_column in possible
        if not any(is_nested_under(other_column.path, other.path) for other in whole)
    ]

    binary = [
        column
        for column in free
        if column.is_top_level and column.is_binary and not row_checks.is_review_status(column)
    ]
    if _are_label_indicators(binary) and all(column in binary for column in possible):
        return binary
    likely = _best_named(possible, "label", WHOLE_LABEL_NAMES, LABEL_NAMES)
    if not likely and any(map(special_inputs.holds_conversations, file.all)):
        raise UsageError(
            f"{file.name}: has conversations, but no column of labels. If each ends in the gold answer, "
            "move that turn to a column of its own. Otherwise add --label. "
            f"{IF_UNLABELLED}"
        )
    if len(likely) != 1:
        options = listing(column.path for column in likely or file.all)
        raise UsageError(
            f"{file.name}: cannot tell which column holds the label: {options}. Add --label, once for each. "
            "If the first line is data and not a header, add --columns instead. "
            f"{IF_UNLABELLED}"
        )
    return likely


def _are_label_indicators(binary: list[Column]) -> bool:
    """Return whether these 0/1 columns encode the labels, with a column for each label.

    One-hot columns do: every non-blank row has exactly one 1. Multi-label columns are recognised only if
    there are three or more, since two could be a label and an unrelated flag. Each must then vary, and none
    may have a name such as `label`.
    """
    if len(binary) < 2:
        return False
    rows = zip(*(column.texts for column in binary), strict=True)
    if all(sum(map(read_score, row)) == 1 for row in rows if any(row)):
        return True
    varied = all(len(set(column.texts)) > 1 for column in binary)
    return len(binary) > 2 and varied and not any(map(_is_named_like_gold, binary))


def _is_named_like_gold(column: Column) -> bool:
    return column.is_named(WHOLE_LABEL_NAMES) or column.name_contains(LABEL_NAMES)


def _could_hold_labels(column: Column) -> bool:
    if column.is_named(INPUT_NAMES):
        return False
    if column.is_nested:
        return column.is_top_level or _is_named_like_gold(column)
    if column.is_named(WHOLE_LABEL_NAMES):
        return len(column.distinct) >= 2
    repeats = len(column.distinct) < len(column.values)
    return repeats and 2 <= len(column.distinct) <= MAX_LABELS


def _likely_input(file: ColumnTable, free: list[Column], labels: list[Column]) -> Column:
    """Guess which of the `free` columns, those with no role yet, is the classifier's input.

    The candidates are a column named `text`, and any with at least half as much text as the column that has
    the most. The one whose name is most typical of an input wins. Raises UsageError if there is no clear
    choice, or if another column holds free text too.
    """
    candidates = [
        candidate for candidate in free if not candidate.is_nested and not _leaks_the_label(candidate, labels)
    ]
    # An item of a list, such as one of the options shown to an annotator, is only a last resort.
    candidates = [
        candidate for candidate in candidates if not re.search(r"\.\d+\.", candidate.path)
    ] or candidates
    lengths = {column: sum(map(len, column.texts)) for column in candidates}
    longest = max(lengths.values(), default=0)
    possible = [column for column in candidates if column.name == "text" or 2 * lengths[column] >= longest]
    likely = _best_named(possible, "text", INPUT_NAMES, INPUT_NAMES)
    if len(likely) != 1:
        options = listing(column.path for column in likely or file.all)
        raise UsageError(f"{file.name}: cannot tell which column is the input: {options}. Add --input.")
    # Omitting a second text column may make the task impossible, and including it may leak the answer.
    texts = [column for column in candidates if column is likely[0] or _is_a_text(column)]
    if len(texts) > 1:
        raise UsageError(
            f"{file.name}: several columns hold text: {listing(column.path for column in texts)}. "
            "Add --input for each one that the classifier should see."
        )
    return likely[0]


def _leaks_the_label(column: Column, labels: list[Column]) -> bool:
    """Return whether the label determines the column's value, as with a column of label descriptions."""
    if not labels or column.is_named(INPUT_NAMES):
        return False
    answers = list(zip(*(label.texts for label in labels), strict=True))
    return len(set(zip(answers, column.texts, strict=True))) == len(set(answers)) < len(answers)


def _is_a_text(column: Column) -> bool:
    """Return whether a column holds free text, as opposed to categories or a model's output."""
    is_named_like_one = column.mean_words > 0 and column.is_named(f"{INPUT_NAMES}|{_SECOND_TEXTS}")
    is_a_category = len(column.distinct) <= max(1, len(column.values) // ROWS_PER_CATEGORY)
    return (
        (column.mean_words >= MIN_PROSE_WORDS or is_named_like_one)
        and not is_a_category
        and not column.is_model_output
    )


def _best_named(candidates: list[Column], usual: str, names: str, hints: str) -> list[Column]:
    """Return the candidate columns whose names best suit a role, such as the input or the label.

    The three other arguments are regular expressions. A name that matches `usual` is best, then one that
    matches `names`, then one that merely contains a match of `hints`. If none does, all are returned.
    """
    for fits in (re.compile(usual).fullmatch, re.compile(names).fullmatch, re.compile(hints).search):
        named = [column for column in candidates if fits(column.name)]
        if named:
            return named
    return candidates
