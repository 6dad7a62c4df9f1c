"""The commands that call a classifier."""

import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalrun.analysis.sweep import rank
from evalrun.cli import console, flags
from evalrun.config.source import Source
from evalrun.core.errors import Problems, UsageError
from evalrun.core.files import read_text, shown
from evalrun.pipeline.finish import perform
from evalrun.pipeline.options import Options
from evalrun.pipeline.prepare import Job, prepare
from evalrun.records import Run
from evalrun.reports import outputs, report, terminal
from evalrun.reports.examples import View

SIGNALS = {"interrupted": 130, "terminated": 143}


def _signal(run: Run) -> int:
    return SIGNALS.get(run.stop.kind, 0) if run.stop else 0


def _shard(text: str | None) -> tuple[int, int] | None:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text or "")
    return None if text is None else (int(found[1]), int(found[2])) if found else (0, 0)


class _Spender:
    """Performs one job after another, under one --max-cost."""

    def __init__(self) -> None:
        self.progress, self.spent = console.Progress(), 0.0

    def __call__(self, job: Job) -> Run:
        job.session.charge(self.spent)
        run: Run = self.progress.during(lambda: perform(job))
        self.spent = job.session.spent
        return run


def _dry_run(jobs: list[Job]) -> None:
    from evalrun.pipeline import preview

    for job in jobs:
        terminal.show(sys.stdout, preview.dry_run(job))
        terminal.write(sys.stdout, "\n")
    terminal.say(sys.stdout, "DRY RUN: nothing was called, and nothing was gated")


def run(
    configs: Annotated[
        list[Path] | None, Argument(help="One config or several. Default: evalrun.yaml.")
    ] = None,
    assignments: flags.Set = None,
    model: flags.Model = None,
    variant: flags.Variant = None,
    concurrency: flags.Concurrency = None,
    max_errors: flags.MaxErrors = None,
    limit: flags.Limit = None,
    split: flags.Split = "dev",
    reveal: flags.Reveal = False,
    against: flags.Against = None,
    require: flags.Require = None,
    early: Annotated[
        bool, Option("--early", help="Stop once the verdict is settled at 99% confidence.")
    ] = False,
    batch: flags.Batch = False,
    shard: Annotated[str | None, Option("--shard", metavar="I/N", help="Run one part, for `merge`.")] = None,
    no_cache: flags.NoCache = False,
    retry_errors: flags.RetryErrors = False,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    failures: flags.Failures = None,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Run a config, and gate on its thresholds."""
    paths, spender = configs or [flags.DEFAULT_CONFIG], _Spender()
    files = flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv)
    options = Options(
        overrides=flags.overrides(assignments, model, concurrency, max_errors),
        variant=variant,
        limit=limit,
        split=split,
        reveal=reveal,
        traceback=traceback,
        cache=not no_cache,
        retry_errors=retry_errors,
        max_cost=max_cost,
        early=early,
        batch=batch,
        shard=_shard(shard),
        against=against,
        require=require,
        notify=console.notify,
        progress=spender.progress,
    )
    with console.refusals(files):
        options.check()
        jobs = [_prepare_one_of(path, len(paths), options, calling=not dry_run) for path in paths]
        ready, several = [job for job in jobs if isinstance(job, Job)], len(paths) > 1
        own_files = outputs.for_each(files, paths)
        every, inputs = (
            [*own_files, *[files] * several],
            [*paths, *(path for job in ready for path in job.inputs)],
        )
        for path, job in zip(paths, jobs, strict=True):
            if not isinstance(job, Job):  # its inputs are not known, so protect whatever it mentions
                with suppress(UsageError):
                    text = read_text(path)
                    inputs += [
                        out for group in every for out in group.values() if out.name in text and out.exists()
                    ]
        outputs.check(every, inputs)
        if dry_run:
            _dry_run(ready)
            raise Exit(0 if len(ready) == len(jobs) else 2)
        reports, code, signal = [], 0, 0
        for job, own in zip(jobs, own_files, strict=True):
            if signal and isinstance(job, Job):
                job = report.of_problems(job.outline.title, ["Interrupted before it began."], signal)
            if isinstance(job, Job):
                signal = _signal(finished := spender(job))
                reports.append(report.of_run(finished, View(failures, traceback)))
                code = max(code, console.publish(reports[-1], own))
                terminal.write(sys.stdout, "\n" * several)
            else:
                reports.append(job)
                outputs.write_refusal(own, job)
        if several:
            code = max(code, console.publish(report.of_several(reports), files, annotate=False))
        raise Exit(signal or code)


def _prepare_one_of(path: Path, total: int, options: Options, *, calling: bool) -> Job | report.Report:
    """Among several configs, a bad one is reported and the rest still run."""
    try:
        return prepare(Source.read(path), options, calling=calling)
    except UsageError as error:
        if total == 1:
            raise
        return report.of_problems(shown(path), console.complain(error.problems))


def prepare_variants(path: Path, options: Options, *, calling: bool) -> list[Job]:
    """The base, then each variant. Overrides change the base, which the variants build on."""
    jobs, problems = [prepare(Source.read(path), options, calling=calling)], Problems()
    for name in jobs[0].config.settings.variants:
        source = Source.read(path)
        with problems.gather(f"variant {name}"):
            source.override(options.overrides, None)
            jobs.append(prepare(source, replace(options, overrides=(), variant=name), calling=calling))
    problems.check()
    return jobs


def sweep(
    config: flags.Config = flags.DEFAULT_CONFIG,
    assignments: flags.Set = None,
    concurrency: flags.Concurrency = None,
    max_errors: flags.MaxErrors = None,
    limit: flags.Limit = None,
    split: flags.Split = "dev",
    reveal: flags.Reveal = False,
    batch: flags.Batch = False,
    no_cache: flags.NoCache = False,
    retry_errors: flags.RetryErrors = False,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    traceback: flags.Traceback = False,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    junit: flags.Junit = None,
    csv: flags.Csv = None,
) -> None:
    """Run the base and each variant, and name the cheapest that passes."""
    files, spender = flags.outputs(json=json, html=html, markdown=markdown, junit=junit, csv=csv), _Spender()
    options = Options(
        overrides=flags.overrides(assignments, None, concurrency, max_errors),
        limit=limit,
        split=split,
        reveal=reveal,
        traceback=traceback,
        cache=not no_cache,
        retry_errors=retry_errors,
        max_cost=max_cost,
        batch=batch,
        notify=console.notify,
        progress=spender.progress,
    )
    with console.refusals(files):
        jobs = prepare_variants(config, options, calling=not dry_run)
        if len(jobs) == 1:
            raise UsageError(
                f"{shown(config)}: has no variants. Add some, such as `variants: {{cheap: {{model: NAME}}}}`."
            )
        outputs.check([files], [path for job in jobs for path in job.inputs])
        if dry_run:
            return _dry_run(jobs)
        runs = []
        for job in jobs:
            runs.append(spender(job))
            if signal := _signal(runs[-1]):
                console.notify(f"Interrupted. The finished work is kept, up to run {runs[-1].id}.")
                outputs.write_refusal(files, report.of_problems(job.outline.name, ["Interrupted."]))
                raise Exit(signal)
        raise Exit(console.publish(report.of_sweep(rank(runs)), files))
