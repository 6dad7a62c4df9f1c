"""The form of the files that `evalrun predict` writes, which the `recorded` provider reads back.

In CSV their cells are escaped (see `escaping`), whereas in anyone else's CSV a leading apostrophe is data. So
the header is written in a way that every CSV reader accepts and no other writer produces: after a byte-order
mark, every heading is in quotes except the last. Once another program has saved the file, only the names of
the added columns show where it came from.

The dataset that `evalrun audit --dataset` writes is escaped and recognised in the same way.
"""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evalrun.config.output import OutputSpec
from evalrun.core.errors import listing
from evalrun.core.files import home, home_file, write_atomic
from evalrun.core.jsontext import digest, order_independent_key
from evalrun.data.cells.values import is_blank
from evalrun.data.escaping import BYTE_ORDER_MARK, escape, is_formula, unescape
from evalrun.records import Failure, Json

PREDICTED = "predicted"  # with several fields, each is in a column such as `predicted.topic`
CONFIDENCE = "confidence"
ERROR = "error"
# Written only if a Pydantic model would change its own answers. See `ValidationMarks`.
VALIDATED = f"{PREDICTED}._validated"
QUEUE_KEY = "queue_key"  # the last column of a dataset from `audit`: the key of the row's line in its queue
# Goes before the name of a row's own column that has one of those names, such as an earlier model's answer.
OWN_PREFIX = "input."
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
# How the last key of a line of JSON is written. It alone has no space after its colon, which tells a file
# that `predict` wrote, and may replace, from one that another program has written or edited.
LAST_JSON_KEY = f', "{ERROR}":'

_PREDICTED_COLUMN = re.compile(rf"(?P<prefix>(?:{re.escape(OWN_PREFIX)})*){PREDICTED}(?:\..*)?", re.DOTALL)
_ERROR_CELL = re.compile(r"(?P<kind>[a-z_]+): (?P<message>.*)", re.DOTALL)
_JSON_LINE = re.compile(rf'\{{.*{LAST_JSON_KEY}(?:null|"(?:[^"\\]|\\.)*+")\}}\r?\n'.encode())
_QUOTED_HEADINGS = rf'{BYTE_ORDER_MARK}(?:"(?:[^"]|"")*+",)+'
_CSV_HEADER = re.compile(rf'{_QUOTED_HEADINGS}"{CONFIDENCE}",{ERROR}\r?\n'.encode())
_DATASET_HEADER = re.compile(rf"{_QUOTED_HEADINGS}{QUEUE_KEY}\r?\n".encode())
_HEADER_BYTES = 1_000_000
_CHECKSUMS = "answers"  # the folder in `.evalrun` with the checksum of each file as it was written


class MarkedAnswer(NamedTuple):
    """A recorded answer, with its cell of the `VALIDATED` column."""

    answer: Any
    mark: Any


class ValidationMarks:
    """Makes the marks which say that an answer has been through the validators of a config's Pydantic models.

    A validator that converts a value, as from dollars to cents, must not run again when the answer is read
    back. A mark fits only that answer and that code, so an edit to either has the answer validated.
    """

    def __init__(self, output: OutputSpec) -> None:
        self._confidence_field = output.confidence_field
        self._code = [[model.identity()["source"], model.modules()] for model in output.models]

    def mark_of(self, answer: Json | None) -> str | None:
        if answer is None:
            return None
        # The file's confidence may come from elsewhere, such as the model's logprobs.
        fields = {name: value for name, value in answer.items() if name != self._confidence_field}
        # The letter keeps a spreadsheet from taking it for a number.
        return "v" + digest([self._code, order_independent_key(fields)])


def error_cell(failure: Failure) -> str:
    """Return the text of the `error` column, such as `timeout: no reply within 120 s`."""
    return f"{failure.kind}: {failure.message}"


def csv_header(headings: Sequence[str], added: Sequence[str] = (CONFIDENCE, ERROR)) -> str:
    """Return the first line of an escaped CSV file: these headings, and then the `added` ones."""
    quoted = ['"' + escape(heading).replace('"', '""') + '"' for heading in (*headings, *added[:-1])]
    return BYTE_ORDER_MARK + ",".join([*quoted, added[-1]]) + "\r\n"


def starts_with_csv_header(data: bytes) -> bool:
    return bool(_CSV_HEADER.match(data) or _DATASET_HEADER.match(data))


def has_added_columns(headings: Sequence[str]) -> bool:
    """Return whether a table has all the columns that `predict` adds, or the one that `audit` adds."""
    if QUEUE_KEY in headings:
        return True
    return CONFIDENCE in headings and ERROR in headings and bool(predicted_among(headings))


def unescape_resaved(headings: Sequence[str], rows: Sequence[list[str]]) -> list[str]:
    """Unescape, in place, the rows of a file of answers that another program has saved. Returns any notes.

    That program may have added columns or removed the apostrophes. So a column is taken to be escaped only if
    it has no cell that `predict` would have escaped.
    """
    removed: list[str] = []
    kept: list[str] = []
    for index, heading in enumerate(headings):
        filled = [cells for cells in rows if index < len(cells)]
        if all(unescape(cells[index]) == cells[index] for cells in filled):
            continue
        if any(is_formula(cells[index]) for cells in filled):
            kept.append(heading)
            continue
        removed.append(heading)
        for cells in filled:
            cells[index] = unescape(cells[index])
    notes = []
    if removed:
        notes.append(f"The apostrophes that evalrun adds, as in '@x, are removed from: {listing(removed)}.")
    if kept:
        notes.append(
            f"Some cells are like '@x and others like @x, so the apostrophes are kept in: {listing(kept)}. "
            "Delete any that evalrun added."
        )
    return notes


def is_answer_file(path: Path) -> bool:
    """Return whether `predict` wrote a file, and nobody has changed it since. Raises `OSError`.

    A text editor keeps the file's form, so its checksum is compared too, if one was saved.
    """
    saved = home() / _CHECKSUMS / _checksum_name(path)
    if saved.is_file() and saved.read_text(encoding="ascii", errors="replace") != _checksum(path):
        return False
    with path.open("rb") as file:
        if _CSV_HEADER.match(file.read(_HEADER_BYTES)):
            return True
        file.seek(0)
        return all(map(_JSON_LINE.fullmatch, file))


def forget_checksum(path: Path) -> None:
    """Call this before writing a file, so that a kill cannot leave the new file with the old checksum."""
    with suppress(OSError):
        (home() / _CHECKSUMS / _checksum_name(path)).unlink()


def save_checksum(path: Path) -> None:
    """Save the checksum of a file that has just been written, unless it is a pipe."""
    with suppress(OSError):
        if path.is_file():
            write_atomic(home_file(_CHECKSUMS, _checksum_name(path)), [_checksum(path)])


def _checksum_name(path: Path) -> str:
    return digest(str(path.resolve()))[:16]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def predicted_among(columns: Sequence[str]) -> dict[str, str]:
    """Return the `columns` that are named as `predict` names its answers, each with its column of errors."""
    matches = filter(None, map(_PREDICTED_COLUMN.fullmatch, columns))
    return {match[0]: match["prefix"] + ERROR for match in matches}


def mark_column(predicted: dict[str, str]) -> str | None:
    """Return the `VALIDATED` column that goes with the columns from `predicted_among`, if there are any."""
    return next((error.removesuffix(ERROR) + VALIDATED for error in predicted.values()), None)


def failure_in(row: Json, predicted: dict[str, str]) -> Failure | None:
    """Return the error that a row holds in place of an answer, or None.

    `predicted` comes from `predicted_among`. Without the error, the blank cells of a failed row could pass
    for an answer, such as an empty set of labels, and a refusal could not be told from a call with no reply.
    """
    for error_column in predicted.values():
        cell = row.get(error_column)
        found = _ERROR_CELL.fullmatch(cell) if isinstance(cell, str) else None
        if found and all(is_blank(row.get(column)) for column in predicted):
            return Failure(found["kind"], found["message"])
    return None
