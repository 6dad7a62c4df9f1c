"""The report of an audit of one classifier: its accuracy, its thresholds, and the figures for each label."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from evalrun.commands.audit.config_today import ConfigToday
from evalrun.commands.audit.decisions import FilledQueue
from evalrun.commands.audit.next_step import NextStep, next_step
from evalrun.commands.audit.report import AuditFindings
from evalrun.commands.audit.strata import precision_labels
from evalrun.commands.audit.verdicts import ClassifierAudit
from evalrun.core.errors import listing
from evalrun.core.jsontext import dumps
from evalrun.measures.values import UNDEFINED, Measure, MeasureBounds
from evalrun.records import MeasureKey
from evalrun.records.pool_sample import PoolSample
from evalrun.reports.blocks import (
    INTERVAL_HEADING,
    Code,
    JunitCase,
    Paragraph,
    PerFormat,
    Table,
    format_interval,
    format_number,
)
from evalrun.reports.report import Section
from evalrun.reports.sections.change_table import RateTable
from evalrun.reports.sections.labels import MAX_BRIEF_LABELS
from evalrun.reports.sections.measures import Figure, KeyFigures
from evalrun.reports.sections.thresholds import TitledOutcomes, threshold_table, whole_and_brief_rows
from evalrun.verdict.bounds import holds_throughout
from evalrun.verdict.last_line import describe_verdict
from evalrun.verdict.outcomes import ThresholdOutcome, Verdict

_ACCURACY = "accuracy"
_NO_LABELS = "no line has a label yet. Fill in the queue's `decision` column"
_ON_FAILING = "With several thresholds, failing one takes more room than its 95% interval."
_ON_RECALL = "A rare label's recall is wide, since one unseen miss could stand for many rows."
_ON_SHARES = "The true share corrects the classifier's own, such as a judge's pass rate, for its mistakes."


def classifier_findings(audit: ClassifierAudit, queue: FilledQueue, today: ConfigToday) -> AuditFindings:
    """Describe the audit of one classifier, for `audit_report`."""
    sample = queue.sample
    step = next_step(audit.obstacle, queue, today) if audit.obstacle else None
    decision = Verdict(None, False, audit.outcomes, None, [], _why_undecided(audit, step, sample))
    accuracy = audit.metrics[_ACCURACY]
    status = decision.status
    verdict = describe_verdict(decision, _with_interval(_ACCURACY, accuracy))
    if not audit.outcomes and sample.lines and not queue.labels:
        status, verdict = "incomplete", f"NO VERDICT: {_NO_LABELS}"
    checks = [_check(sample, outcome, audit) for outcome in audit.outcomes]
    if status == "incomplete":
        checks.append(JunitCase(sample.classifier.name, "the audit has a verdict", "error", verdict))
    shares = _own_shares(sample)
    sections = [_headline(accuracy, queue), _thresholds(audit)]
    if queue.labels:
        sections += [_precision_and_recall(audit, sample), _shares(audit, shares)]
    if audit.inestimable and status == "incomplete":
        sections.append(Section("accept", "To get a verdict", _without_inestimable(audit)))
    data = {
        "metrics": {name: asdict(measure) for name, measure in audit.metrics.items()},
        "predicted_shares": shares,
        "thresholds": [
            {key: value for key, value in one.threshold._asdict().items() if value is not None}
            | {"value": one.value, "passed": one.passed}
            for one in audit.outcomes
        ],
    }
    checks = checks or [JunitCase(sample.classifier.name, "thresholds", "skipped", verdict)]
    return AuditFindings(status, verdict, bool(audit.outcomes), sections, checks, data, step)


def _with_interval(name: str, measure: Measure) -> str:
    if measure.value is None:
        return f"{name} unknown"
    return f"{name} {format_number(measure.value)} (95%: {format_interval(measure)})"


def _why_undecided(audit: ClassifierAudit, step: NextStep | None, sample: PoolSample) -> str | None:
    """Say why some thresholds neither hold nor fail, or return None if all are decided."""
    clauses = []
    if audit.inestimable:
        clauses.append(
            f"a sample cannot estimate {listing(audit.inestimable, 2)}, so more labels will not help. "
            "Gate that with `evalrun run`, and leave it out here"
        )
    answered = {one.answers.answer for one in sample.counts}
    unused = sorted(precision_labels(one.threshold for one in audit.outcomes) - answered)
    if step and unused and not sample.failed:
        clauses.append(
            f"no row got the answer {listing(unused, 2)}, so no labels would give it a precision. "
            "Gate only the other labels, or sample another pool"
        )
    elif step:
        names = [one.metric for one in audit.outcomes if one.passed is None and one.metric in audit.metrics]
        clauses.append(f"{listing(names, 2)} could go either way: {step.clause}")
    return "; ".join(clauses) or None


def _without_inestimable(audit: ClassifierAudit) -> list[Code]:
    """Return the option that keeps only the thresholds that a sample can estimate, if there are any."""
    left_out = {one.threshold.line for one in audit.outcomes if one.metric in audit.inestimable}
    kept = {
        line: {side: limit for side, limit in (("min", low), ("max", high)) if limit is not None}
        for _, low, high, line in (one.threshold for one in audit.outcomes)
        if line not in left_out
    }
    option = shlex.join(["--set", f"thresholds={dumps(kept)}"])
    return [Code("To check only the other thresholds, add:", option, folded=False)] if kept else []


def _check(sample: PoolSample, outcome: ThresholdOutcome, audit: ClassifierAudit) -> JunitCase:
    name = f"{outcome.metric} {outcome.threshold.requirement}"
    found = _with_interval(outcome.metric, audit.metrics.get(outcome.metric, UNDEFINED))
    case = JunitCase(
        sample.classifier.name, name, "skipped", f"{found}, needs {outcome.threshold.requirement}"
    )
    return case if outcome.passed is None else case._replace(state="passed" if outcome.passed else "failure")


def _headline(accuracy: Measure, queue: FilledQueue) -> Section:
    sample = queue.sample
    figures = [
        Figure(_ACCURACY, format_number(accuracy.value), f"95%: {format_interval(accuracy)}"),
        Figure("labelled", f"{len(queue.labels):,}", f"of {len(sample.lines):,} in the queue"),
        Figure("rows", f"{sample.rows:,}", "in the pool"),
    ]
    line = Paragraph(_with_interval(_ACCURACY, accuracy), "strong", gap=True)
    return Section("overview", "", [PerFormat([KeyFigures(figures)], [line])])


def _thresholds(audit: ClassifierAudit) -> Section:
    """Build the table of thresholds. It is a run's, with the intervals that decide each result."""
    if not audit.outcomes:
        return Section("thresholds", "Gate", [])

    def drawn(listed: TitledOutcomes) -> RateTable:
        table = threshold_table(listed)
        rates = [audit.metrics.get(outcome.metric, UNDEFINED) for _, outcome in listed]
        rows = [
            [name, "-" if rate.value is None else value, format_interval(rate), *rest]
            for (name, value, *rest), rate in zip(table.rows, rates, strict=True)
        ]
        header = [*table.header[:2], INTERVAL_HEADING, *table.header[2:]]
        marks = [_nearest_limit(outcome) for _, outcome in listed]
        return RateTable(table._replace(header=header, rows=rows, text_columns=(0, 3, 4)), rates, marks)

    whole, brief = map(drawn, whole_and_brief_rows(audit.outcomes))
    tables = PerFormat([whole], [whole.table], [brief.table])
    looks_failed = len(audit.outcomes) > 1 and any(
        holds_throughout(one.threshold, MeasureBounds(rate.low or 0, rate.high or 0)) is False
        for one in audit.outcomes
        if one.passed is None and (rate := audit.metrics.get(one.metric))
    )
    return Section("thresholds", "Gate", [tables, *([Paragraph(_ON_FAILING, "dim")] if looks_failed else [])])


def _nearest_limit(outcome: ThresholdOutcome) -> float | None:
    """Return the end of a threshold's range to mark on the page, or None if it has no value to be near."""
    value = outcome.value
    return None if value is None else min(outcome.threshold.limits, key=lambda limit: abs(limit - value))


def _own_shares(sample: PoolSample) -> dict[str, float]:
    """Return the share of the pool that the classifier gave each label, without the few-shot examples."""
    rows: Counter[str | None] = Counter()
    for one in sample.counts:
        rows[one.answers.answer] += one.rows
    for one in sample.examples:
        rows[one.answers.answer] -= one.rows
    return {label: rows[label] / (rows.total() or 1) for label in sample.task.all_labels}


def _of_label(audit: ClassifierAudit, family: str, label: str) -> Measure:
    return audit.metrics.get(MeasureKey(family, label).name, UNDEFINED)


def _cells(measure: Measure) -> Iterator[str]:
    yield from (format_number(measure.value), format_interval(measure))


def _precision_and_recall(audit: ClassifierAudit, sample: PoolSample) -> Section:
    """Build the table of each label's precision and recall. The page has a plotted table for each."""
    labels = sample.task.all_labels
    missed = {MeasureKey.parse(one.metric).member for one in audit.outcomes if one.passed is False}
    families = {name: [_of_label(audit, name, label) for label in labels] for name in ("precision", "recall")}
    rows = [
        [label, *_cells(one), *_cells(other)]
        for label, one, other in zip(labels, *families.values(), strict=True)
    ]

    def worst_first(at: int) -> tuple[bool, float]:
        # A low value on very few rows says little, so the top of its interval counts too.
        known = [measures[at] for measures in families.values() if measures[at].value is not None]
        return labels[at] not in missed, min(((one.value or 0) + (one.high or 0) for one in known), default=2)

    header = ["label", "precision", INTERVAL_HEADING, "recall", INTERVAL_HEADING]
    table = Table("", header, rows, ["bad" if label in missed else "" for label in labels])
    order = sorted(range(len(labels)), key=worst_first)
    brief = _shortened(table, order, "Weakest labels")._replace(essential=True)
    outcomes = {one.metric: one for one in audit.outcomes}
    plots = []
    for family, measures in families.items():
        gated = [outcomes.get(MeasureKey(family, label).name) for label in labels]
        cells = [[label, *_cells(one), f"{one.n:,}"] for label, one in zip(labels, measures, strict=True)]
        plot = Table(family.capitalize(), ["label", family, INTERVAL_HEADING, "rows"], cells)
        plot = plot._replace(tones=["bad" if one and one.passed is False else "" for one in gated])
        plots.append(RateTable(plot, measures, [one and _nearest_limit(one) for one in gated]))
    note = Paragraph(_ON_RECALL, "dim")
    return Section("breakdown", "Labels", [PerFormat(plots, [table], [brief]), note])


def _shares(audit: ClassifierAudit, own: dict[str, float]) -> Section:
    """Build the table of each label's true share, beside its share of the classifier's answers."""
    true = [_of_label(audit, "share", label) for label in own]
    rows = [[label, format_number(own[label]), *_cells(one)] for label, one in zip(own, true, strict=True)]
    table = Table("", ["label", "answered", "true share", INTERVAL_HEADING], rows)
    shares = list(own.values())
    order = sorted(range(len(rows)), key=lambda at: -shares[at])
    plot = RateTable(table, true, shares)
    key = Paragraph("The upright mark is the classifier's own share.", "dim")
    contents = PerFormat([plot, key], [table], [_shortened(table, order, "Commonest labels")])
    return Section("breakdown", "True shares", [contents, Paragraph(_ON_SHARES, "dim")])


def _shortened(table: Table, order: list[int], title: str) -> Table:
    """Return a table of labels for a brief report: whole if it is short, or else its first in `order`."""
    if len(table.rows) <= MAX_BRIEF_LABELS:
        return table._replace(worst_first=order, min_rows=len(table.rows))
    return table._replace(title=title, worst_first=order).truncated(MAX_BRIEF_LABELS)
