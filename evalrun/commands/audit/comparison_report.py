"""The report of an audit of two classifiers: the difference in accuracy, and the labels that lose answers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from evalrun.commands.audit.config_today import ConfigToday
from evalrun.commands.audit.decisions import FilledQueue
from evalrun.commands.audit.difference import LabelLoss
from evalrun.commands.audit.next_step import NextStep, next_step
from evalrun.commands.audit.report import AuditFindings
from evalrun.commands.audit.verdicts import RECALL, STATUSES, ComparisonAudit
from evalrun.core.errors import listing
from evalrun.measures.values import Change
from evalrun.records import MeasureKey, Task
from evalrun.reports.blocks import (
    INTERVAL_HEADING,
    JunitCase,
    Paragraph,
    PerFormat,
    Table,
    Tone,
    format_interval,
    format_number,
)
from evalrun.reports.report import Section
from evalrun.reports.sections.allowances import lines_to_paste
from evalrun.reports.sections.change_table import ChangeTable
from evalrun.reports.sections.filters import NO_LABEL
from evalrun.reports.sections.measures import Figure, KeyFigures
from evalrun.verdict.compare.requirements import DEFAULT, margin_of

_WORDS = {True: "PASSED", False: "FAILED", None: "NO VERDICT"}
_ON_NOT_WORSE = (
    "A sample passes `not-worse` only with a gain. To show that the two are about as good, add a margin, "
    "such as --require within:0.02."
)
_HARM = {True: "none", False: "shown", None: "possible"}
_TONES: dict[bool | None, Tone] = {True: "", False: "bad", None: "warn"}


def comparison_findings(audit: ComparisonAudit, queue: FilledQueue, today: ConfigToday) -> AuditFindings:
    """Describe the audit of two classifiers, for `audit_report`."""
    sample = queue.sample
    assert sample.earlier is not None  # The command calls this only for a sample that has two.
    step = next_step(audit.obstacle, queue, today) if audit.obstacle else None
    reason = _reason(audit, step)
    scope = "" if audit.require == DEFAULT else f" ({audit.require})"
    verdict = f"{_WORDS[audit.passed]}{scope}: {reason}"
    check = JunitCase(
        sample.classifier.name, f"{audit.require} against {sample.earlier.name}", "error", verdict
    )
    if audit.passed is not None:
        check = check._replace(state="passed" if audit.passed else "failure")
    sections = [
        _headline(audit, queue, sample.earlier.name),
        Section("comparison", "Comparison", _losses(audit, queue)),
        Section("breakdown", "Disagreements", _disagreements(queue)),
        _accept(audit, today),
    ]
    if audit.require == DEFAULT and audit.headline_passed is None:
        sections.append(Section("notes", "Notes", [Paragraph(_ON_NOT_WORSE, "dim", gap=True)]))
    data = {
        "against": sample.earlier.name,
        "require": audit.require,
        "headline": "accuracy",
        "delta": {"accuracy": asdict(audit.change)},
        "disagreement": asdict(audit.disagreement),
        "losses": [loss._asdict() for loss in audit.losses],
        "cost_held": audit.cost_held,
        "accepted": audit.accepted,
        "to_accept": audit.to_accept,
    }
    return AuditFindings(STATUSES[audit.passed], verdict, True, sections, [check], data, step)


def _describe_change(change: Change) -> str:
    if change.value is None:
        return f"the change in accuracy is {format_interval(change)}"
    return f"accuracy {format_number(change.value, signed=True)} (95%: {format_interval(change)})"


def _labels_named(keys: dict[str, float | str]) -> list[str]:
    return [MeasureKey.parse(key).member or "" for key in keys]


def _finding(audit: ComparisonAudit) -> str:
    """Say what the difference in accuracy shows."""
    margin = margin_of(audit.require)
    if margin is None:
        failure = "no gain" if audit.require == "better" else "a drop beyond noise"
        return {True: "a gain beyond noise", None: "no gain is shown", False: failure}[audit.headline_passed]
    if audit.headline_passed is not None:
        return "any loss is under the margin" if audit.headline_passed else "a drop of more than the margin"
    if audit.change.value is None and (audit.disagreement.high or 1) < margin:
        return "but some label could lose more than the margin"
    return "the loss could be over the margin"


def _reason(audit: ComparisonAudit, step: NextStep | None) -> str:
    """Return the last line without its first word: the figure, what it shows, and any next step."""
    figure = _describe_change(audit.change)
    if audit.needs_no_labels:
        figure = f"they disagree on at most {audit.disagreement.high:.2%} of rows"
    clauses = [f"{figure}, {_finding(audit)}"]
    if blocking := _labels_named(audit.to_accept):
        verb = "loses" if len(blocking) == 1 else "lose"
        is_harmed = any(loss.harmless is False and loss.label in blocking for loss in audit.losses)
        harm = "and only `accept` can excuse the harm" if is_harmed else "and harm is not ruled out"
        # Whatever stands in the way comes first.
        place = 0 if audit.headline_passed else 1
        clauses.insert(place, f"{listing(blocking, 2)} {verb} earlier answers, {harm}")
    if not audit.cost_held:
        rise = "mistake_cost may have risen" if audit.cost_held is None else "mistake_cost rose beyond noise"
        clauses.insert(0 if audit.headline_passed else 1, rise)
    if audit.accepted:
        clauses.append(f"accepted: {listing(audit.accepted, 3)}")
    return "; ".join([*clauses, *([step.clause] if step else [])])


def _headline(audit: ComparisonAudit, queue: FilledQueue, earlier: str) -> Section:
    change, disagreement = audit.change, audit.disagreement
    value = format_number(change.value, signed=True)
    figures = [
        Figure("change in accuracy", value, f"95%: {format_interval(change)}"),
        Figure("disagreement", f"{disagreement.value or 0:.1%}", f"of {queue.sample.rows:,} rows"),
        Figure("labelled", f"{len(queue.labels):,}", f"of {len(queue.sample.lines):,} in the queue"),
    ]
    title = f"Against {earlier}"
    table = Table(
        title, ["measure", "change", INTERVAL_HEADING], [["accuracy", value, format_interval(change)]]
    )
    text = [
        Paragraph(f"{title}: {_describe_change(change)}", "strong", gap=True),
        Paragraph(
            f"They disagree on {disagreement.value or 0:.1%} of rows. No other row can change the difference."
        ),
    ]
    overview = PerFormat([KeyFigures(figures), ChangeTable(table, [change])], text)
    return Section("overview", "", [overview, *map(Paragraph, _what_is_compared(queue.sample.task))])


def _what_is_compared(task: Task) -> Iterator[str]:
    """Yield a line for each setting that a comparison of two runs would treat differently."""
    if task.reject_label is not None:
        yield (
            "The change is a share of the rows that may be in scope: all but those that both reject, "
            f"or that are labelled '{task.reject_label}'."
        )
    if task.min_confidence and not task.cascade:
        yield "Every answer counts, whatever its confidence. To gate on that, sample without --against."


def _losses(audit: ComparisonAudit, queue: FilledQueue) -> list[Table]:
    """Return a table of the labels that the guard has caught, or no table if there are none."""
    accepted = _labels_named(audit.accepted)

    def row(loss: LabelLoss) -> list[str]:
        result = "accepted" if loss.label in accepted else _HARM[loss.harmless]
        return [loss.label, f"{loss.earlier:,}", f"{loss.lost:,}", result]

    losses = sorted(
        audit.losses, key=lambda loss: (bool(loss.harmless) or loss.label in accepted, -loss.lost)
    )
    header = ["label", "had", "lost", "harm"]
    tones: list[Tone] = ["" if loss.label in accepted else _TONES[loss.harmless] for loss in losses]
    title = "Labels that lose earlier answers"
    if queue.sample.failed:
        title += ", with each failed call as a loss"
    return [Table(title, header, list(map(row, losses)), tones, (0, 3), essential=True)] if losses else []


def _disagreements(queue: FilledQueue) -> list[Table]:
    """Return a table of the pairs of answers that differ, with how often the labels bear out each side."""
    sample = queue.sample
    rows: Counter[tuple[str | None, str | None]] = Counter()
    for one in (one for stratum in sample.strata for one in stratum.counts):
        rows[one.answers.earlier, one.answers.answer] += one.rows
    labelled: dict[tuple[str | None, str | None], Counter[str | None]] = {pair: Counter() for pair in rows}
    for draw in (draw for draw in sample.draws if draw.key in queue.labels):
        labelled[draw.answers.earlier, draw.answers.answer][queue.labels[draw.key]] += 1
    cells = []
    for (was, now), number in rows.most_common():
        golds = labelled[was, now]
        figures = [number, golds.total(), golds[now], golds[was]]
        cells.append([was or NO_LABEL, now or NO_LABEL, *(f"{figure:,}" for figure in figures)])
    header = ["was", "now", "rows", "labelled", "fixed", "broken"]
    return [Table("Changed answers", header, cells, text_columns=(0, 1))] if cells else []


def _accept(audit: ComparisonAudit, today: ConfigToday) -> Section:
    if not audit.to_accept:
        return Section("accept", "Accept", [])
    lines = lines_to_paste(audit.to_accept, today.accept, today.file)
    reasons = [Paragraph(line, "warn", gap=True) for line in _why_not_accepted(audit, today)]
    warning = Paragraph("That is not enough to pass: the accuracy must also be settled.", "warn", gap=True)
    return Section("accept", "Accept", [*reasons, lines, *([] if audit.headline_passed else [warning])])


def _why_not_accepted(audit: ComparisonAudit, today: ConfigToday) -> Iterator[str]:
    """Yield a line on each kind of `accept` entry that names a blocking label, and yet does not excuse it."""
    recalls = [RECALL.with_member(label).name for label in _labels_named(audit.to_accept)]
    if limits := [key for key in recalls if today.accept.get(key, 0) != 0]:
        yield f"`accept` has {listing(limits, 2)}, but a recall is unknown here, so only 0 would do."
    stale = [key for key in audit.to_accept if key in today.accept]
    if stale := stale + [key for key in recalls if today.accept.get(key) == 0]:
        yield f"`accept` has {listing(stale, 2)}, but that may be left from another change."
