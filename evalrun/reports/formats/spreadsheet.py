"""Renders a report as CSV, with a row for each example or for each run."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

from evalrun.core.jsontext import as_text, is_number
from evalrun.data.escaping import BYTE_ORDER_MARK, escape
from evalrun.records import Json, MeasureKey, Result, Task
from evalrun.records.attachments import with_file_names
from evalrun.reports.blocks import CsvRows
from evalrun.reports.example_text import differences, explanation
from evalrun.reports.report import Report
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.run import Run

_OUTCOME_COLUMNS = [
    "passed",
    "score",
    "confidence",
    "differences",
    "explanation",
    "error",
    "error_message",
    "latency",
]


class EchoFile:
    """A stand-in file for `csv.writer` that returns each line, so that a large report can be streamed."""

    def write(self, line: str) -> str:
        return line


def render(report: Report) -> Iterator[str]:
    """Yield the report's CSV, line by line."""
    writer = csv.writer(EchoFile(), quoting=csv.QUOTE_NONNUMERIC)
    yield BYTE_ORDER_MARK
    for sheet in report.csv_rows:
        for row in sheet.rows():
            yield writer.writerow(map(_cell, row))


def _cell(value: Any) -> Any:
    """Convert a value to a CSV cell that a spreadsheet will not run as a formula."""
    if value is None or is_number(value):
        return value
    return escape(as_text(value))


def csv_rows_from(records: list[Json]) -> CsvRows:
    """Turn dicts into CSV rows, with a column for every key that any of them has."""
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [[record.get(name) for name in header] for record in records]
    return CsvRows(lambda: [header, *rows])


def example_rows(run: Run, comparison: Comparison | None, results: Iterable[Result]) -> Iterator[list[Any]]:
    """Yield the header of a run's CSV, and then a row for each of `results`."""
    task = run.task
    inputs = list(run.examples[0].input) if run.examples else []
    custom_measures = [name for name in run.metrics if MeasureKey.parse(name).family in task.metrics]
    changes = comparison.rows.by_id() if comparison else {}

    header = ["id", *(f"input.{name}" for name in inputs)]
    for name in task.fields:
        header += [f"expected.{name}", f"output.{name}"]
    header += [*_OUTCOME_COLUMNS, *custom_measures]
    if task.cascade:
        header.append("escalated")
    if comparison:
        header += ["change", "was"]
    yield header

    for result in results:
        output = result.output or {}
        custom_values = result.worst.score.metrics or {}
        row = [result.id, *map(with_file_names(result.input).get, inputs)]
        for name in task.fields:
            row += [result.expected.get(name), output.get(name)]
        row += _outcome(task, result)
        row += [custom_values.get(name) for name in custom_measures]
        if task.cascade:
            row.append(result.worst.prediction.first is not None)
        if comparison:
            row += [changes.get(result.id), comparison.was.get(result.id)]
        yield row


def _outcome(task: Task, result: Result) -> list[Any]:
    """Return an example's values for `_OUTCOME_COLUMNS`, in that order."""
    prediction = result.worst.prediction
    error = result.error
    return [
        result.passed,
        result.score,
        prediction.confidence,
        "\n".join(differences(task, result)),
        explanation(task, result),
        error.kind if error else None,
        error.message if error else None,
        prediction.total_latency,
    ]
