"""The parts of an audit's report that are the same for one classifier and for two."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from evalrun.commands.audit.config_today import ConfigToday
from evalrun.commands.audit.decisions import FilledQueue
from evalrun.commands.audit.next_step import NextStep, quote_input
from evalrun.core.errors import count
from evalrun.core.files import display_path
from evalrun.core.jsontext import dumps
from evalrun.records import Json
from evalrun.records.pool_sample import AnswerCount, PoolSample
from evalrun.reports.blocks import TONES, Cases, CsvRows, JunitCase, Paragraph, detail
from evalrun.reports.report import Report, Section
from evalrun.reports.sections.filters import NO_LABEL
from evalrun.verdict.outcomes import EXIT_CODES, Status


class AuditFindings(NamedTuple):
    """What an audit of one classifier, or of two, puts in the report."""

    status: Status
    verdict: str
    gated: bool  # whether there was anything to pass or fail
    sections: list[Section]
    checks: list[JunitCase]
    json: Json
    step: NextStep | None


def audit_report(
    findings: AuditFindings, queue: FilledQueue, today: ConfigToday, written: Sequence[str]
) -> Report:
    """Build an audit's report. `written` has a note on each dataset that the command wrote."""
    sample = queue.sample
    findings = _for_the_sampled_classifier(findings, today, sample.classifier.name)
    notes = [*_notes(queue, findings.gated), *written]
    step = findings.step
    sections = [
        Section("overview", "", [Paragraph(line, "warn") for line in _config_warnings(today)]),
        *findings.sections,
        Section("thresholds", "Gate", findings.checks),
        Section("notes", "Notes", [Paragraph(line, "warn", gap=not at) for at, line in enumerate(notes)]),
        Section("examples", "Mistakes", [*map(detail, _mistakes(queue)), CsvRows(lambda: _csv_rows(queue))]),
        Section("calls", "", [Paragraph(_describe_draw(sample), "dim", gap=True)]),
        Section("accept", "To get a verdict", step.blocks if step else []),
    ]
    data = {
        "passed": findings.status == "passed",
        "status": findings.status,
        "verdict": findings.verdict,
        "queue": display_path(queue.path),
        "classifier": sample.classifier.name,
        "classifier_changed": None if today.unchecked else today.changed,
        **findings.json,
        "needed": step.json if step else None,
        "counts": _counts(queue),
        "notes": notes,
    }
    titles = sample.classifier.title + (f" against {sample.earlier.name}" if sample.earlier else "")
    labelled = f"{len(queue.labels):,} of {count(len(sample.lines), 'line')} labelled"
    return Report(
        title=sample.classifier.name,
        subject=f"audit of {titles}, {count(sample.rows, 'row')}, {labelled}",
        verdict=findings.verdict,
        exit_code=EXIT_CODES[findings.status],
        tone=TONES[findings.status] if findings.gated or findings.status != "passed" else "strong",
        sections=sections,
        json=lambda: [dumps(data), "\n"],
    )


def _for_the_sampled_classifier(findings: AuditFindings, today: ConfigToday, title: str) -> AuditFindings:
    """Make sure that a verdict is not taken for one on a classifier that the config has now."""
    if today.unchecked:
        return findings._replace(verdict=f"{findings.verdict}; for the classifier as it was at the draw")
    if not today.changed:
        return findings
    if not findings.gated:
        return findings._replace(verdict=f"{findings.verdict}; the classifier has changed since the draw")
    verdict = "NO VERDICT: the classifier has changed since the draw. Undo the change, or draw a new queue"
    checks = [check._replace(state="skipped") for check in findings.checks]
    checks.append(JunitCase(title, "the classifier is the one that was sampled", "error", verdict))
    data = dict(findings.json)
    if "thresholds" in data:
        data["thresholds"] = [one | {"passed": None} for one in data["thresholds"]]
    sections = [section for section in findings.sections if section.kind not in ("thresholds", "accept")]
    return AuditFindings("incomplete", verdict, True, sections, checks, data, None)


def _config_warnings(today: ConfigToday) -> Iterator[str]:
    if today.changed:
        yield (
            f"A classifier in {today.file}, or a variable that it reads, has changed since the draw. "
            "These figures are from before that."
        )
    elif today.config is None:
        yield f"{today.unchecked}, so the config is taken as it was at the draw. --config names it."
    elif today.unchecked:
        yield f"The classifier may have changed since the draw: {today.unchecked}. Repeat it to check."


def rows_in(counts: Iterable[AnswerCount]) -> int:
    """Return how many rows of the pool these counts stand for."""
    return sum(one.rows for one in counts)


def _counts(queue: FilledQueue) -> dict[str, int]:
    sample = queue.sample
    return {
        "rows": sample.rows,
        "draw": sample.number,
        "drawn": len(sample.draws),
        "lines": len(sample.lines),
        "labelled": len(queue.labels),
        "dropped": len(queue.dropped),
        "blank": len(queue.unlabelled) - len(queue.dropped),
        "failed_calls": rows_in(sample.failed),
        "held_out": rows_in(sample.held_out),
        "examples": rows_in(sample.examples),
    }


def _notes(queue: FilledQueue, gated: bool) -> Iterator[str]:
    """Yield a line on the rows that are unknown, on those that are scored apart, and on repeated draws."""
    sample = queue.sample
    counts = _counts(queue)
    nouns = {"blank": "blank line", "dropped": "dropped line", "failed_calls": "failed call"}
    if unknown := [count(counts[key], noun) for key, noun in nouns.items() if counts[key]]:
        yield f"The intervals allow for any outcome of {' and '.join(unknown)}."
    if sample.examples:
        right = rows_in(one for one in sample.examples if one.gold and one.answers.answer == one.gold)
        yield (
            f"Scored apart, since the model has seen them as few-shot examples: "
            f"{count(counts['examples'], 'row')}, with {right:,} right."
            + (" A verdict must hold both with and without them." if gated else "")
        )
    if sample.number > 1 and gated:
        times = sample.number * (sample.number + 1) // 2
        yield (
            f"This is draw {sample.number} on this pool, so each test's level is divided by {times}. "
            "A verdict needs more room than the 95% interval."
        )


def _describe_draw(sample: PoolSample) -> str:
    strata = f"{len(sample.strata):,} {'stratum' if len(sample.strata) == 1 else 'strata'}"
    parts = [f"{count(len(sample.draws), 'row')} from {strata}"]
    if sample.rows_read > sample.rows:
        parts.append(f"in a random {sample.rows:,} of {sample.rows_read:,}")
    if sample.held_out:
        parts.append(f"and {count(rows_in(sample.held_out), 'row')} labelled by the holdout")
    return f"Draw {sample.number}: {', '.join(parts)}"


class _LabelledDraw(NamedTuple):
    """A labelled line of the queue, and what the classifiers answered."""

    key: str
    expected: str
    answer: str | None
    earlier: str | None


def _labelled_draws(queue: FilledQueue) -> Counter[_LabelledDraw]:
    """Count the draws of each labelled line. The others' answers stay hidden, to keep the queue blind."""
    order = {key: at for at, key in enumerate(queue.places)}
    draws = [draw for draw in queue.sample.draws if draw.key in queue.labels]
    return Counter(
        _LabelledDraw(draw.key, queue.labels[draw.key], draw.answers.answer, draw.answers.earlier)
        for draw in sorted(draws, key=lambda draw: order[draw.key])
    )


def _mistakes(queue: FilledQueue) -> list[Cases]:
    """List the labelled lines that the config's classifier got wrong, if there are any."""
    inputs = {line.key: line.input for line in queue.sample.lines}
    cases = []
    for draw in _labelled_draws(queue):
        if draw.answer != draw.expected:
            was = f", was {draw.earlier or NO_LABEL}" if queue.sample.earlier else ""
            heading = (
                f"{queue.places[draw.key]}: expected {draw.expected}, got {draw.answer or NO_LABEL}{was}"
            )
            cases.append([heading, quote_input(inputs[draw.key])])
    return [Cases(f"Mistakes in the labelled lines: {len(cases):,}", cases)] if cases else []


def _csv_rows(queue: FilledQueue) -> Iterator[list[Any]]:
    """Yield the header of `--csv`, and a row for each labelled line."""
    sample = queue.sample
    lines = {line.key: line for line in sample.lines}
    inputs = sample.columns.inputs
    answers = ["predicted", "was"] if sample.earlier else ["predicted"]
    yield ["line", "id", *(f"input.{name}" for name in inputs), "expected", *answers, "passed", "draws"]
    for draw, times in _labelled_draws(queue).items():
        line = lines[draw.key]
        given = [draw.answer, draw.earlier][: len(answers)]
        row = [queue.places[draw.key], line.id, *map(line.input.get, inputs), draw.expected, *given]
        yield [*row, draw.answer == draw.expected, times]
