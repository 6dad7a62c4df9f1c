"""The columns that `evalrun predict` adds to a row, which the `recorded` provider reads back."""

import re
from collections.abc import Sequence

from evalrun.data.cells.values import is_blank
from evalrun.records import Failure, Json

PREDICTED = "predicted"  # with several fields, each is in a column such as `predicted.topic`
CONFIDENCE = "confidence"
ERROR = "error"
# Goes before the name of a row's own column that has one of those names, such as an earlier model's answer.
OWN_PREFIX = "input."

_PREDICTED_COLUMN = re.compile(rf"(?P<prefix>(?:{re.escape(OWN_PREFIX)})*){PREDICTED}(?:\..*)?", re.DOTALL)
_ERROR_CELL = re.compile(r"(?P<kind>[a-z_]+): (?P<message>.*)", re.DOTALL)


def error_cell(failure: Failure) -> str:
    """Return the text of the `error` column, such as `timeout: no reply within 120 s`."""
    return f"{failure.kind}: {failure.message}"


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
