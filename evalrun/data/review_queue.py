"""Reads a queue: the file that `evalrun review` or `sample` writes, and in which a person enters decisions.

A line of a review queue identifies its row by a key of the form `k<hash of the id>-<hash of the input and
labels>`. If only the first half matches a row, that row has been edited since it was reviewed. In the queue
of a sample, a key has the form `s<hash of the draw>-<hash of the input>`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evalrun.config.output import fold_text
from evalrun.config.settings import DatasetSettings
from evalrun.core.errors import Problems, UsageError, listing
from evalrun.core.files import MAX_DATASET_BYTES, decode, read_bytes
from evalrun.core.jsontext import as_text, digest
from evalrun.data.cells.values import is_blank
from evalrun.data.readers.sources import ZIP_SIGNATURE, fetch, open_rows
from evalrun.data.table import DataFile, ReadOptions, check_above_the_header
from evalrun.records import Example
from evalrun.records.attachments import cell_identity

KEY = "key"
DECISION = "decision"
KEEP = "(keep)"
DROP = "(drop)"
MAX_CELL_LENGTH = 32_000  # characters. Excel splits a row at a cell that has more than 32,767.
_DIGITS = 10  # hex digits in each half of a key
_KEY_PATTERN = re.compile(f"[ks][0-9a-f]{{{_DIGITS}}}-[0-9a-f]{{{_DIGITS}}}", re.IGNORECASE)


class DecisionCell(NamedTuple):
    """An unparsed decision from a queue, with its row's key and its place in the file."""

    key: str
    cell: Any
    place: str


def key_prefix(row_id: str) -> str:
    """Return the first half of a review key, which depends only on the row's id.

    It starts with a letter, so that a spreadsheet does not convert the key to a number.
    """
    return f"k{digest(row_id)[:_DIGITS]}"


def prefix_of_key(key: str) -> str:
    return key.partition("-")[0]


def review_key(example: Example, label_field: str) -> str:
    """Return the key that identifies a row in a review queue.

    It hashes the row's id, input and uncorrected labels. Column order and line endings make no difference.
    """
    row = example.uncorrected
    texts = [as_text(cell_identity(row.input[column])).replace("\r\n", "\n") for column in sorted(row.input)]
    content = digest([texts, as_text(row.expected[label_field]), sorted(row.also_accept)])
    return f"{key_prefix(row.id)}-{content[:_DIGITS]}"


def sample_id(draw: Any) -> str:
    """Return the id of a sample, which is the first half of each of its keys. `draw` is any JSON value."""
    return f"s{digest(draw)[:_DIGITS]}"


def sample_key(sample: str, input_key: Any) -> str:
    """Return the key of an input's line in the queue of the sample whose id is `sample`."""
    return f"{sample}-{digest([sample, input_key])[:_DIGITS]}"


def is_sample_key(key: str) -> bool:
    return key.startswith("s") and bool(_KEY_PATTERN.fullmatch(key))


def is_review_key(key: str) -> bool:
    return key.startswith("k") and bool(_KEY_PATTERN.fullmatch(key))


def _open_queue(path: Path, wanted: ReadOptions, problems: Problems) -> DataFile:
    settings = DatasetSettings(path=path.name)
    wanted = wanted._replace(missing_column_fix="Put back the heading that evalrun wrote.")
    return open_rows(fetch(settings, path.parent), settings, wanted, problems, lossy=True)


def read_decisions(path: Path) -> list[DecisionCell]:
    """Return the decisions in a queue. Raises UsageError if the file's layout could hide a decision."""
    return [line for line in read_lines(path) if not is_blank(line.cell)]


def read_lines(path: Path) -> list[DecisionCell]:
    """Return each line of a queue that has a key or a decision. Raises UsageError as `read_decisions` does.

    Only the `key` and `decision` columns are read, so it does not matter what a spreadsheet has done to the
    others.
    """
    problems = Problems()
    file = _open_queue(path, ReadOptions([KEY, DECISION]), problems)
    lines = [
        DecisionCell(as_text(row.get(KEY) or "").strip().lower(), row.get(DECISION), file.where(number))
        for number, row in file.rows
        if not is_blank(row.get(DECISION)) or not is_blank(row.get(KEY))
    ]
    # A decision that went unread could leave a wrong label in place, and so pass a gate.
    check_above_the_header(file, lambda line: bool(_KEY_PATTERN.search(line[KEY])), problems)
    if file.unheaded_rows:
        problems.append(
            f"{file.place}{listing(file.unheaded_rows, 3)}: text in a column with no heading. "
            f"Move it under '{DECISION}', or give its column a heading."
        )
    problems.extend(_doubled_headings(file))
    problems.raise_if_any()
    return lines


def _doubled_headings(file: DataFile) -> Iterator[str]:
    """Yield a problem for a second column that looks like `key` or `decision`, since only one is read.

    `Decision`, `decision.1` and `My decision` all count.
    """
    folded = list(map(fold_text, file.headings))
    for column in (KEY, DECISION):
        first = folded.index(column) if column in folded else len(folded)
        # The row's input columns follow `key`, and may well have a name such as `api key`.
        pattern = column if column == KEY else rf"(.*[ ._-])?{column}s?([ ._]?\d+)?"
        others = [
            file.headings[at] for at in range(first + 1, len(folded)) if re.fullmatch(pattern, folded[at])
        ]
        if others:
            yield (
                f"{file.name}: has both '{file.headings[first]}' and '{others[0]}', and only one is read. "
                f"Put them in one column named '{column}', or give the other a different name."
            )


def may_hold_decisions(path: Path) -> bool:
    """Return whether a file may contain a reviewer's decisions, and so must not be overwritten.

    A file that cannot be read as a queue counts too, if it contains a review key or is a workbook.
    """
    with suppress(UsageError):
        return bool(read_decisions(path))
    return may_be_a_queue(path)


def may_be_a_queue(path: Path) -> bool:
    """Return whether a file could be a queue, however damaged: it contains a line's key, or is a workbook."""
    with suppress(UsageError):
        data = read_bytes(path, MAX_DATASET_BYTES)
        return data.startswith(ZIP_SIGNATURE) or bool(_KEY_PATTERN.search(decode(data, errors="replace")))
    return False


def is_blank_queue(path: Path, header: list[str], is_own_key: Callable[[str], bool]) -> bool:
    """Return whether a file is a queue with no decisions, and no notes outside the `header` columns.

    Every line must have a key that `is_own_key` accepts, so that neither another command's queue nor a note
    on a line of its own is taken for blank.
    """
    problems = Problems()
    try:
        lines = read_lines(path)
        file = _open_queue(path, ReadOptions([], likely_headings=header), problems)
        rows = [row for _, row in file.rows]
    except UsageError:
        return False
    filled = {column for row in rows for column, cell in row.items() if not is_blank(cell)}
    untouched = [line for line in lines if is_own_key(line.key) and is_blank(line.cell)]
    return len(untouched) == len(rows) and filled <= set(header) and not file.notes and not problems


def read_headings(path: Path) -> list[str]:
    """Return the names of all a queue's columns, as its header spells them. Raises UsageError."""
    return _open_queue(path, ReadOptions([KEY, DECISION]), Problems()).headings


def input_headings(inputs: Iterable[str], taken: Collection[str]) -> list[str]:
    """Return the headings of a queue's input columns. A name that is `taken` gets the prefix `input.`."""
    return [f"input.{name}" if fold_text(name) in taken else name for name in inputs]
