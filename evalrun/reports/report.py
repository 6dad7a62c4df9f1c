"""What each command has to say, in the one shape that every output format reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, NamedTuple

from evalrun.analysis.sweep import Entry, Sweep
from evalrun.core.errors import count
from evalrun.core.jsontext import dumps
from evalrun.records import EXIT_CODES, Comparison, Json, Run
from evalrun.reports import comparison as compared
from evalrun.reports import examples, sections
from evalrun.reports.blocks import TONES, Block, Table, Text, Tone, dollars, interval, number
from evalrun.store import file

State = Literal["passed", "failure", "error", "skipped"]
_STATES: dict[str, State] = {"passed": "passed", "failed": "failure", "incomplete": "error"}


class Check(NamedTuple):
    """One test case. A report has a failure or an error exactly when its exit code is not 0."""

    suite: str
    name: str
    state: State
    message: str


@dataclass(frozen=True)
class Report:
    title: str
    subject: str
    verdict: str
    code: int
    tone: Tone
    blocks: list[Block]
    checks: list[Check]
    json: Callable[[], Iterable[str]]
    run: Run | None = None  # whose examples the page and the CSV list
    rows: list[Json] = field(default_factory=list)  # the CSV's rows, where there is no one run
    sweep: Sweep | None = None
    alone: bool = False  # a comparison with no gate beside it


def _comparison_check(title: str, comparison: Comparison) -> Check:
    return Check(title, f"comparison: {comparison.require}", _STATES[comparison.status], comparison.verdict)


def _checks(run: Run) -> Iterator[Check]:
    for threshold in run.thresholds:
        state: State = "skipped" if threshold.passed is None else "passed" if threshold.passed else "failure"
        yield Check(run.title, f"{threshold.metric} {threshold.bounds}", state, str(threshold))
    if run.stop:
        yield Check(run.title, "the run completes", "error", run.verdict)
    elif run.comparison:
        yield _comparison_check(run.title, run.comparison)
    elif not run.thresholds:
        yield Check(run.title, "thresholds", "skipped", run.verdict)


def of_run(run: Run, view: examples.View) -> Report:
    blocks: list[Block] = []
    if run.examples:
        for section in (
            sections.headline,
            sections.labels,
            sections.confusion,
            sections.measures,
            sections.confidence,
        ):
            blocks += section(run)
    blocks += examples.listed(run, view)
    if run.comparison:
        blocks += [*compared.numbers(run.comparison, run), *compared.flipped(run.comparison, run, view)]
    blocks += [*sections.calls(run), *sections.notes(run), *sections.thresholds(run)]
    if run.comparison and run.missed:
        blocks.append(Text(f"The comparison alone: {run.comparison.verdict}", gap=True))
    tone = TONES[run.status] if run.thresholds or run.comparison or run.stop else "strong"
    checks = list(_checks(run))
    return Report(
        run.title,
        sections.subject(run),
        run.verdict,
        run.exit_code,
        tone,
        blocks,
        checks,
        lambda: file.encode(run),
        run,
    )


def of_comparison(comparison: Comparison, after: Run, view: examples.View) -> Report:
    return Report(
        after.title,
        f"run {after.id}, {sections.subject(after)}",
        comparison.verdict,
        EXIT_CODES[comparison.status],
        TONES[comparison.status],
        [*compared.numbers(comparison, after), *compared.flipped(comparison, after, view)],
        [_comparison_check(after.title, comparison)],
        lambda: [dumps(file.comparison_json(comparison)), "\n"],
        replace(after, comparison=comparison),
        alone=True,
    )


def _sweep_row(entry: Entry) -> Json:
    run = entry.run
    found, (label, recall) = run.metrics[run.task.headline], entry.worst_label or (None, None)
    return {
        "variant": entry.name,
        "run": run.id,
        "classifier": sections.classifier(run),
        "status": run.status,
        run.task.headline: found.value,
        "low": found.low,
        "high": found.high,
        "worst_label": label,
        "worst_recall": recall,
        "cost_per_1000": entry.cost_per_1000,
        "latency_p50": run.metrics["latency_p50"].value,
    }


def of_sweep(sweep: Sweep) -> Report:
    base, cells = sweep.entries[0].run, []
    for entry in sweep.entries:
        worst = f"{entry.worst_label[0]} {entry.worst_label[1]:.2f}" if entry.worst_label else "-"
        latency = number(entry.run.metrics["latency_p50"].value)
        cells.append(
            [
                entry.name,
                number(entry.quality),
                worst,
                dollars(entry.cost_per_1000),
                latency,
                entry.run.status,
            ]
        )
    header = ["variant", base.task.headline, "worst label", "per 1,000", "p50 (s)", "gate"]
    blocks: list[Block] = [
        Table("", header, cells, [TONES[one.run.status] for one in sweep.entries], (0, 2, 5))
    ]
    for index, entry in enumerate(sweep.entries):
        blocks.append(Text(f"{entry.name}: run {entry.run.id}", "dim", gap=not index))
        blocks += [] if entry.run.passed else [Text(f"  {entry.run.verdict}", "dim")]
    tried = [
        f"{count(run.holdout['tried'], 'different classifier')} tried on this holdout so far."
        for run in [sweep.entries[-1].run]
        if run.holdout
    ]
    blocks += [Text(line, "strong", gap=not index) for index, line in enumerate([*sweep.advice, *tried])]
    # Only the base gates a sweep, so a variant that misses is skipped and not failed.
    others = [
        Check(base.name, f"variant {one.name}", "passed" if one.run.passed else "skipped", one.run.verdict)
        for one in sweep.entries[1:]
    ]
    rows = [_sweep_row(entry) for entry in sweep.entries]
    summary = {
        "status": base.status,
        "best": sweep.best and sweep.best.name,
        "cheapest": sweep.cheapest and sweep.cheapest.name,
        "gap": sweep.gap and asdict(sweep.gap),
        "advice": sweep.advice,
        "variants": rows,
    }
    subject = f"sweep of {count(len(rows), 'variant')}; base: {sections.subject(base)}"
    checks, verdict = [*_checks(base), *others], f"{base.verdict} (base)"
    tone = TONES[base.status]
    return Report(
        base.name,
        subject,
        verdict,
        base.exit_code,
        tone,
        blocks,
        checks,
        lambda: [dumps(summary), "\n"],
        rows=rows,
        sweep=sweep,
    )


def of_problems(title: str, problems: list[str], code: int = 2) -> Report:
    """For a command that ended before it had a run."""
    verdict = f"NOT RUN: {count(len(problems), 'problem')}"
    checks = [Check(title, "the config and the dataset are usable", "error", " ".join(problems))]
    return Report(title, "", verdict, code, "warn", [Text(problem) for problem in problems], checks, list)


def of_several(reports: list[Report]) -> Report:
    cells, rows = [], []
    for report in reports:
        run = report.run
        found = run.metrics[run.task.headline] if run else None
        status = (
            ("nothing gated" if run.passed and not (run.thresholds or run.comparison) else run.status)
            if run
            else "not run"
        )
        value = f"{run.task.headline} {number(found.value)}" if run and found else "-"
        cells.append([report.title, value, interval(found) if found else "", status, str(report.code)])
        measured = (
            {"headline": run.task.headline, "value": found.value, "run": run.id} if run and found else {}
        )
        rows.append(
            {
                "config": report.title,
                "status": status,
                "exit_code": report.code,
                "verdict": report.verdict,
                **measured,
            }
        )
    worst = max(reports, key=lambda report: report.code)
    failing = sum(report.code > 0 for report in reports)
    verdict = (
        f"FAILED: {failing} of {len(reports)} configs did not pass"
        if failing
        else f"PASSED: all {len(reports)} configs"
    )
    if not failing and any(
        not (run := one.run) or not run.complete or run.sample or not run.thresholds for one in reports
    ):
        verdict = f"DONE: no config failed, but not all {len(reports)} were gated on all their rows"
    table = Table(
        "",
        ["config", "result", "95% interval", "gate", "exit"],
        cells,
        [one.tone for one in reports],
        (0, 1, 3),
    )
    checks = [check for report in reports for check in report.checks]
    summary = {"exit_code": worst.code, "runs": rows}
    subject = count(len(reports), "config")
    return Report(
        "Summary",
        subject,
        verdict,
        worst.code,
        worst.tone,
        [table],
        checks,
        lambda: [dumps(summary), "\n"],
        rows=rows,
    )


def saved_runs(runs: list[Run]) -> Table:
    rows = []
    for run in runs:
        marks = [run.status, *["sample"][: bool(run.sample)], *["holdout"][: run.split == "holdout"]]
        value = number(run.metrics[run.task.headline].value)
        rows.append(
            [
                run.id,
                f"{run.title}: {sections.classifier(run)}",
                f"{run.counts['examples']:,}",
                value,
                ", ".join(marks),
            ]
        )
    return Table(
        "", ["run", "config", "rows", "result", "status"], rows, [TONES[run.status] for run in runs], (1, 4)
    )
