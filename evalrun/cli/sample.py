"""The options of `evalrun sample`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalrun.cli import flags
from evalrun.cli.error_handling import exit_on_error
from evalrun.cli.progress import ConsoleProgress
from evalrun.commands import DEFAULT_CONFIG
from evalrun.commands.audit.extension import extend_sample
from evalrun.commands.audit.sample_command import DEFAULT_SIZE, SampleRequest, draw_sample
from evalrun.core.errors import UsageError
from evalrun.engine.options import RunOptions
from evalrun.reports import console


def sample(
    queue: Annotated[
        Path, Option("--csv", metavar="FILE", help="Where to write the queue of rows to label.")
    ],
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE...", help="Files of unlabelled rows, in any format that a dataset may have."),
    ] = None,
    config: Annotated[
        Path | None, Option("--config", metavar="FILE", help=f"The config file. Default: {DEFAULT_CONFIG}.")
    ] = None,
    size: Annotated[
        int | None, Option("--size", min=1, metavar="N", help=f"Draw N rows. Default: {DEFAULT_SIZE}.")
    ] = None,
    seed: Annotated[
        int | None, Option("--seed", metavar="N", help="The seed of the random draw. Default: 0.")
    ] = None,
    limit: Annotated[
        int | None, Option("--limit", min=1, metavar="N", help="First take N of the rows at random.")
    ] = None,
    against: Annotated[
        str | None,
        Option(
            "--against",
            metavar="VARIANT|git:REF",
            help="Draw only the rows on which the classifier disagrees with a variant, `base` or a commit's.",
        ),
    ] = None,
    more: Annotated[
        int | None,
        Option(
            "--more",
            min=0,
            metavar="N",
            help="Add N draws to the queue, keeping its decisions. With 0, repeat the calls that failed.",
        ),
    ] = None,
    assignments: flags.Set = None,
    model: flags.Model = None,
    variant: flags.Variant = None,
    concurrency: flags.Concurrency = None,
    max_errors: flags.MaxErrors = None,
    batch: flags.Batch = False,
    no_cache: flags.NoCache = False,
    retry_errors: flags.RetryErrors = False,
    dry_run: flags.DryRun = False,
    max_cost: flags.MaxCost = None,
    everything: Annotated[
        bool, Option("--all", help="Print every stratum, or every pair of labels.")
    ] = False,
) -> None:
    """Draw the unlabelled rows that are most worth labelling, as a queue for `evalrun audit`."""
    request = SampleRequest(queue, files or (), config, size, seed, limit, against, dry_run, not everything)
    options = RunOptions(
        overrides=flags.overrides(assignments, model, concurrency, max_errors),
        variant=variant,
        cache=not no_cache,
        retry_errors=retry_errors,
        max_cost=max_cost,
        batch=batch,
        command="sample",
        notify=console.notify,
        progress=ConsoleProgress(),
    )
    with exit_on_error():
        if more is not None:
            code = extend_sample(request, more, options)
        elif files:
            code = draw_sample(request, config or DEFAULT_CONFIG, options)
        else:
            raise UsageError("FILE is missing. Name the files of rows to draw from, or add --more N.")
    raise Exit(code)
