"""A report as CSV: a row for each example, or for each run."""

import csv
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from evalrun.core.jsontext import as_text, is_number
from evalrun.records import Run
from evalrun.reports.examples import differences, explanation
from evalrun.reports.report import Report


def _cell(value: Any) -> Any:
    if value is None or is_number(value):
        return value
    text = as_text(value)
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    return f"'{text}" if formula else text


def _example_rows(run: Run) -> Iterator[list[Any]]:
    task, comparison = run.task, run.comparison
    inputs = list(run.examples[0].input) if run.examples else []
    pairs = [f"{side}.{name}" for name in task.fields for side in ("expected", "output")]
    outcome = [
        "passed",
        "score",
        "confidence",
        "differences",
        "explanation",
        "error",
        "error_message",
        "latency",
    ]
    own = [name for name in run.metrics if name.partition(".")[0] in task.metrics]
    changed = comparison.kinds() if comparison else {}
    yield [
        "id",
        *(f"input.{name}" for name in inputs),
        *pairs,
        *outcome,
        *own,
        *(["change", "was"] if comparison else []),
    ]
    for result in run.examples:
        (prediction, score), error, output = result.worst, result.error, result.output or {}
        yield [
            result.id,
            *(result.input.get(name) for name in inputs),
            *(side.get(name) for name in task.fields for side in (result.expected, output)),
            *(result.passed, result.score, prediction.confidence),
            *("\n".join(differences(task, result)), explanation(task, result)),
            *((error.kind, error.message) if error else (None, None)),
            prediction.latency,
            *((score.metrics or {}).get(name) for name in own),
            *((changed.get(result.id), comparison.was.get(result.id)) if comparison else ()),
        ]


def render(report: Report) -> Iterator[str]:
    names = list(dict.fromkeys(name for row in report.rows for name in row))
    rows: Iterable[list[Any]] = (
        _example_rows(report.run)
        if report.run
        else [names, *([row.get(name) for name in names] for row in report.rows)]
    )
    writer = csv.writer(SimpleNamespace(write=lambda line: line), quoting=csv.QUOTE_NONNUMERIC)
    yield "\ufeff"  # without it, Excel takes UTF-8 for a Windows code page
    for row in rows:
        yield writer.writerow(map(_cell, row))
