"""`evalrun audit`: reads a labelled queue, decides, and reports."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalrun.commands.audit.classifier_report import classifier_findings
from evalrun.commands.audit.comparison_report import comparison_findings
from evalrun.commands.audit.config_today import read_config_today
from evalrun.commands.audit.decisions import read_filled_queue
from evalrun.commands.audit.labelled_rows import write_labelled_rows
from evalrun.commands.audit.report import audit_report
from evalrun.commands.audit.verdicts import audit_classifier, audit_comparison
from evalrun.core.errors import UsageError
from evalrun.core.files import display_path
from evalrun.reports import console
from evalrun.reports.outputs import Outputs
from evalrun.verdict.compare.requirements import DEFAULT, check_requirement


class AuditOptions(NamedTuple):
    """The options of `evalrun audit`, apart from its reports."""

    config: Path | None  # None for the config that the sample was drawn with
    overrides: Sequence[str]
    require: str | None
    dataset: Path | None
    everything: bool


def audit_queue(path: Path, options: AuditOptions, files: Outputs) -> int:
    """Run `evalrun audit` on the queue at `path`, write the reports in `files`, and return the exit code."""
    if options.require == "strict":
        raise UsageError("--require: a sample cannot pass strict. Use not-worse, better or within:0.02.")
    require = check_requirement(DEFAULT if options.require is None else options.require)
    queue = read_filled_queue(path)
    if options.require and not queue.sample.earlier:
        raise UsageError(
            f"--require: {display_path(path)} was drawn for one classifier. To compare two, draw a queue "
            "with `evalrun sample --against`."
        )
    today = read_config_today(queue, options.config, options.overrides)
    if queue.sample.earlier:
        findings = comparison_findings(audit_comparison(queue, require, today), queue, today)
    else:
        findings = classifier_findings(audit_classifier(queue, today), queue, today)
    written = [write_labelled_rows(options.dataset, queue, today.config, files)] if options.dataset else []
    report = audit_report(findings, queue, today, written)
    return console.publish(report._replace(brief=not options.everything), files)
