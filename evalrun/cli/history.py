"""The commands that work on saved runs."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalrun.analysis import compare as comparing
from evalrun.cli import console, flags
from evalrun.config.source import Source
from evalrun.core.files import home
from evalrun.pipeline import saved
from evalrun.pipeline.finish import conclude
from evalrun.pipeline.options import Options
from evalrun.pipeline.prepare import find_before
from evalrun.reports import outputs, report, terminal
from evalrun.reports.examples import View
from evalrun.store import file
from evalrun.store import saved as store
from evalrun.store.holdout import guard


def runs(limit: Annotated[int, Option("--limit", min=1, metavar="N", help="List at most N.")] = 20) -> None:
    """List the saved runs, newest first."""
    found = list(islice(store.summaries(), limit + 1))
    if found:
        terminal.show(sys.stdout, [report.saved_runs(found[:limit])])
    if not found or len(found) > limit:
        terminal.say(sys.stdout, "--limit N lists more." if found else f"No runs are saved in {home()}.")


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
    with console.refusals(files):
        outputs.check([files], [path := store.locate(run)])
        found = guard(file.read(path), reveal=reveal)
        raise Exit(
            console.publish(report.of_run(found, View(failures, traceback, label, failed, errors)), files)
        )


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
    with console.refusals(files):
        requirement = comparing.check_requirement(require or "not-worse")
        outputs.check([files], paths := [store.locate(before), store.locate(after)])
        earlier, later = map(file.read, paths)
        comparison = comparing.compare(earlier, later, requirement)
        raise Exit(
            console.publish(
                report.of_comparison(comparison, guard(later, reveal=reveal), View(failures)), files
            )
        )


def rescore(
    run: flags.RunName,
    config: flags.Config = flags.DEFAULT_CONFIG,
    assignments: flags.Set = None,
    model: flags.Model = None,
    max_errors: flags.MaxErrors = None,
    against: flags.Against = None,
    require: flags.Require = None,
    reveal: flags.Reveal = False,
    failures: flags.Failures = None,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Apply new labels, evaluators or thresholds to a run's saved answers."""
    files, progress = (
        flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv),
        console.Progress(),
    )
    options = Options(
        overrides=flags.overrides(assignments, model, None, max_errors),
        reveal=reveal,
        traceback=traceback,
        against=against,
        require=require,
        notify=console.notify,
        progress=progress,
    )
    with console.refusals(files):
        old = file.read(path := store.locate(run))
        job = saved.prepare_rescore(old, Source.read(config), options)
        outputs.check([files], [path, *job.inputs])
        new = progress.during(lambda: saved.rescore(old, job))
        raise Exit(console.publish(report.of_run(new, View(failures, traceback)), files))


def merge(
    shards: Annotated[list[str], Argument(help="Each shard's run file, or its id.")],
    against: flags.Against = None,
    require: flags.Require = None,
    reveal: flags.Reveal = False,
    failures: flags.Failures = None,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Join the shards of a run, and give its verdict."""
    files = flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv)
    options = Options(reveal=reveal, against=against, require=require, notify=console.notify)
    with console.refusals(files):
        options.check()
        paths: list[Path] = [store.locate(name) for name in shards]
        whole = saved.merge([(path, file.read(path)) for path in paths])
        before, before_path = find_before(against, whole)
        outputs.check([files], [*paths, *filter(None, [before_path])])
        raise Exit(
            console.publish(report.of_run(conclude(whole, before, options), View(failures, traceback)), files)
        )
