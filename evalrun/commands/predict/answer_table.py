"""The file that `predict` writes: each row's own columns, then its answer, as CSV or JSON Lines."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalrun.config.output import OutputSpec, fold_text
from evalrun.core.errors import listing
from evalrun.core.jsontext import dumps, dumps_exactly
from evalrun.data.answer_files import (
    CONFIDENCE,
    ERROR,
    JSON_LINES_SUFFIXES,
    LAST_JSON_KEY,
    OWN_PREFIX,
    PREDICTED,
    VALIDATED,
    ValidationMarks,
    csv_header,
    error_cell,
)
from evalrun.data.escaping import NEGATIVE_NUMBER, BlankText, escape
from evalrun.data.paths import ABSENT, value_at
from evalrun.engine.unlabelled import UnlabelledPlan
from evalrun.providers.provider import prediction_from_cell
from evalrun.records import Json, Prediction
from evalrun.reports.formats.spreadsheet import EchoFile


class AnswerTable:
    """A plan's rows with their predictions, which are in the same order."""

    def __init__(self, plan: UnlabelledPlan, predictions: list[Prediction]) -> None:
        self._rows = plan.rows.whole_rows
        self._predictions = predictions
        self._output = plan.config.output
        self._fields = _fields_by_column(self._output)
        self._marks = ValidationMarks(self._output) if _would_change(predictions, self._output) else None
        self._renamed = _new_names([*self._rows.columns, *self._rows.nested_columns])

    def notes(self) -> Iterator[str]:
        """Yield a note if any of the rows' own columns had to be renamed."""
        if self._renamed:
            changes = listing(f"{old} as {new}" for old, new in self._renamed.items())
            yield f"The rows have columns with the names of those that are added. They are kept: {changes}."

    def lines_for(self, path: Path) -> Iterator[str]:
        """Yield the file's lines: JSON Lines if the path's suffix says so, and otherwise CSV."""
        return self._json_lines() if path.suffix.lower() in JSON_LINES_SUFFIXES else self._csv_lines()

    def _json_lines(self) -> Iterator[str]:
        for position, prediction in enumerate(self._predictions):
            row = {self._renamed.get(name, name): cell for name, cell in self._rows[position].items()}
            row |= self._answer_cells(prediction)
            error = row.pop(ERROR)
            yield f"{dumps_exactly(row).removesuffix('}')}{LAST_JSON_KEY}{dumps(error)}}}\n"

    def _csv_lines(self) -> Iterator[str]:
        columns = self._rows.columns
        # In CSV a nested value is only text, so each path that the config reads gets a column of its own.
        paths = sorted(self._rows.nested_columns)
        columns += [path for path in paths if path not in columns]
        own_headings = [self._renamed.get(name, name) for name in columns]
        yield csv_header([*own_headings, *self._fields, *([VALIDATED] if self._marks else ())])
        writer = csv.writer(EchoFile(), quoting=csv.QUOTE_ALL)
        for position, prediction in enumerate(self._predictions):
            row = self._rows[position]
            row |= {path: cell for path in paths if (cell := value_at(row, path)) is not ABSENT}
            answer = map(_marked_if_blank, self._answer_cells(prediction).values())
            yield writer.writerow(map(_csv_cell, (*map(row.get, columns), *answer)))

    def _answer_cells(self, prediction: Prediction) -> Json:
        answer = prediction.output
        cells = {
            column: answer if answer is None or field is None else answer.get(field)
            for column, field in self._fields.items()
        }
        if self._marks:
            cells[VALIDATED] = self._marks.mark_of(answer)
        cells[CONFIDENCE] = _confidence(prediction, self._output)
        cells[ERROR] = error_cell(prediction.error) if prediction.error else None
        return cells


def _would_change(predictions: list[Prediction], output: OutputSpec) -> bool:
    """Whether a Pydantic model would change or refuse any of its own answers, if it validated them again."""
    # Equal replies share one output.
    answers = {id(one.output): one.output for one in predictions if one.output} if output.models else {}
    return any(prediction_from_cell(answer, output).output != answer for answer in answers.values())


def _fields_by_column(output: OutputSpec) -> dict[str, str | None]:
    """Return the answer's field for each `predicted` column. None stands for a whole free-form answer."""
    fields = [name for name in output.shape.names if name != output.confidence_field]
    if len(fields) > 1:
        return {f"{PREDICTED}.{name}": name for name in fields}
    return {PREDICTED: fields[0] if fields else None}


def _new_names(columns: list[str]) -> dict[str, str]:
    """Return a new name for each of the rows' own columns that could be taken for one of the added columns.

    `error` becomes `input.error`. If there is an `input.error` already, it becomes `input.input.error`.
    """
    added = re.compile(rf"((?:{re.escape(OWN_PREFIX)})*)(?:{PREDICTED}(?:\..*)?|{CONFIDENCE}|{ERROR})")
    matches = {name: match for name in columns if (match := added.fullmatch(fold_text(name)))}
    if all(match[1] for match in matches.values()):
        return {}
    return {name: OWN_PREFIX + name for name in matches}


def _confidence(prediction: Prediction, output: OutputSpec) -> Any:
    """Return the answer's confidence on the schema's scale, which is how `recorded` reads it."""
    if prediction.confidence is None:
        return None
    stated = (prediction.output or {}).get(output.confidence_field or "")
    if stated is not None and stated / output.confidence_scale == prediction.confidence:
        return stated
    return prediction.confidence * output.confidence_scale


def _marked_if_blank(value: Any) -> Any:
    """Keep an answer of empty text apart from a null, which in CSV is an empty cell."""
    return BlankText(value) if isinstance(value, str) and not value.strip() else value


def _csv_cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return dumps_exactly(value)
    return value if NEGATIVE_NUMBER.fullmatch(value) else escape(value)
