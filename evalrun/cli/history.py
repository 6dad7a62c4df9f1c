"""The commands that only read saved runs."""

from typing import Annotated

from typer import Exit, Option

from evalrun.cli import flags
from evalrun.cli.exits import refusals
from evalrun.reports.examples import View
from evalrun.workflows.history import compare_runs, list_runs, show_run


def runs(limit: Annotated[int, Option("--limit", min=1, metavar="N", help="List at most N.")] = 20) -> None:
    """List the saved runs, newest first."""
    list_runs(limit)


def show(
    run: flags.RunName = "last",
    label: Annotated[str | None, Option("--label", help="List the examples that expect this label.")] = None,
    failed: Annotated[bool, Option("--failed", help="List the examples that did not pass.")] = False,
    errors: Annotated[bool, Option("--errors", help="List the examples with an error.")] = False,
    failures: flags.Failures = None,
    reveal: flags.Reveal = False,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Print a saved run again, and exit with its code."""
    files = flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv)
    view = View(failures, traceback, label, only_failed=failed, only_errors=errors)
    with refusals(files):
        code = show_run(run, view, files, reveal=reveal)
    raise Exit(code)


def compare(
    before: flags.RunName,
    after: flags.RunName,
    require: flags.Require = None,
    failures: flags.Failures = None,
    reveal: flags.Reveal = False,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Say whether a change made things worse, with a paired test."""
    files = flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv)
    with refusals(files):
        code = compare_runs(before, after, require, View(failures), files, reveal=reveal)
    raise Exit(code)
