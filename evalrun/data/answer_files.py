"""The form of the files that `evalrun predict` writes, which the `recorded` provider reads back."""

import re
from collections.abc import Sequence
from pathlib import Path

from evalrun.data.cells.values import is_blank
from evalrun.data.escaping import marked_header_in
from evalrun.records import Failure, Json

PREDICTED = "predicted"  # with several fields, each is in a column such as `predicted.topic`
CONFIDENCE = "confidence"
ERROR = "error"
# Goes before the name of a row's own column that has one of those names, such as an earlier model's answer.
OWN_PREFIX = "input."
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
# How the last key of a line of JSON is written. It alone has no space after its colon, which tells a file
# that `predict` wrote, and may replace, from one that another program has written or edited.
LAST_JSON_KEY = f', "{ERROR}":'

_PREDICTED_COLUMN = re.compile(rf"(?P<prefix>(?:{re.escape(OWN_PREFIX)})*){PREDICTED}(?:\..*)?", re.DOTALL)
_ERROR_CELL = re.compile(r"(?P<kind>[a-z_]+): (?P<message>.*)", re.DOTALL)
_JSON_LINE = re.compile(rf'\{{.*{LAST_JSON_KEY}(?:null|"(?:[^"\\]|\\.)*+")\}}\r?\n'.encode())
_HEADER_BYTES = 1_000_000


def error_cell(failure: Failure) -> str:
    """Return the text of the `error` column, such as `timeout: no reply within 120 s`."""
    return f"{failure.kind}: {failure.message}"


def is_answer_file(path: Path) -> bool:
    """Return whether `predict` wrote a file, and no other program has saved it since. Raises `OSError`."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        if header := marked_header_in(start):
            return header.rstrip().endswith(f'"{CONFIDENCE}",{ERROR}'.encode())
        file.seek(0)
        return all(map(_JSON_LINE.fullmatch, file))


def predicted_among(columns: Sequence[str]) -> dict[str, str]:
    """Return the `columns` that are named as `predict` names its answers, each with its column of errors."""
    matches = filter(None, map(_PREDICTED_COLUMN.fullmatch, columns))
    return {match[0]: match["prefix"] + ERROR for match in matches}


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
