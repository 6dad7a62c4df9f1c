"""Several runs side by side: the summary of several configs, and the list of saved runs."""

from evalrun.core.errors import count
from evalrun.core.jsontext import dumps
from evalrun.records import Json
from evalrun.reports.blocks import INTERVAL, TONES, Table, interval, number
from evalrun.reports.report import Report, Section
from evalrun.reports.spreadsheet import sheet_of
from evalrun.verdict.run import Summary


def of_several(reports: list[Report]) -> Report:
    worst = max(reports, key=lambda report: report.code)
    header = ["config", "result", INTERVAL, "gate", "exit"]
    table = Table("", header, list(map(_row, reports)), [report.tone for report in reports], words=(0, 1, 3))
    records = list(map(_record, reports))
    checks = [check for report in reports for check in report.checks]
    return Report(
        title="Summary",
        subject=count(len(reports), "config"),
        verdict=_verdict(reports),
        code=worst.code,
        tone=worst.tone,
        sections=[Section("overview", "", [table, sheet_of(records), *checks])],
        json=lambda: [dumps({"exit_code": worst.code, "runs": records}), "\n"],
    )


def _verdict(reports: list[Report]) -> str:
    total = len(reports)
    failing = sum(report.code > 0 for report in reports)
    if failing:
        return f"FAILED: {failing} of {total} configs did not pass"
    if all(_was_gated_whole(report.run) for report in reports):
        return f"PASSED: all {total} configs"
    return f"DONE: no config failed, but not all {total} were gated on all their rows"


def _was_gated_whole(run: Summary | None) -> bool:
    return run is not None and run.whole and bool(run.setup.thresholds)


def _status(run: Summary | None) -> str:
    if run is None:
        return "not run"
    return "nothing gated" if run.passed and not run.gated else run.status


def _row(report: Report) -> list[str]:
    run = report.run
    result = f"{run.task.headline} {number(run.headline.value)}" if run else "-"
    return [report.title, result, interval(run.headline) if run else "", _status(run), str(report.code)]


def _record(report: Report) -> Json:
    run = report.run
    record: Json = {
        "config": report.title,
        "status": _status(run),
        "exit_code": report.code,
        "verdict": report.verdict,
    }
    if run:
        record |= {"headline": run.task.headline, "value": run.headline.value, "run": run.id}
    return record


def saved_runs(runs: list[Summary]) -> Table:
    rows = []
    for run in runs:
        marks: list[str] = [run.status]
        if run.log.sample:
            marks.append("sample")
        if run.setup.split == "holdout":
            marks.append("holdout")
        config = f"{run.setup.title}: {run.setup.config.settings.classifier_title}"
        result = f"{run.task.headline} {number(run.headline.value)}"
        rows.append([run.id, config, f"{run.log.counts.examples:,}", result, ", ".join(marks)])
    tones = [TONES[run.status] for run in runs]
    return Table("", ["run", "config", "rows", "result", "status"], rows, tones, words=(1, 3, 4))
