"""The options of `evalrun audit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalrun.cli import flags
from evalrun.cli.error_handling import guard_outputs
from evalrun.commands.audit.command import AuditOptions, audit_queue
from evalrun.commands.input_files import InputFiles


def audit(
    queue: Annotated[Path, Argument(help="The queue that `evalrun sample` wrote, with labels filled in.")],
    config: Annotated[
        Path | None,
        Option(
            "--config", metavar="FILE", help="The config. Default: the one that the sample was drawn with."
        ),
    ] = None,
    assignments: flags.Set = None,
    require: Annotated[
        str | None,
        Option(
            "--require",
            metavar="RULE",
            help="What a comparison of two classifiers must show: not-worse (the default), better, or a "
            "margin such as within:0.02.",
        ),
    ] = None,
    dataset: Annotated[
        Path | None,
        Option("--dataset", metavar="FILE", help="Write the labelled rows as a dataset: .csv or .jsonl."),
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Print the full report: every label, and the mistakes.")
    ] = False,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Estimate how a classifier does in production, from a labelled queue.

    It checks the config's thresholds or, for a queue drawn with --against, compares the two classifiers.
    No model is called.
    """
    files = flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv)
    options = AuditOptions(config, assignments or [], require, dataset, everything)
    inputs = InputFiles([config] if config else [], options.overrides, queues=[queue])
    with guard_outputs(files, inputs):
        code = audit_queue(queue, options, files)
    raise Exit(code)
