"""The options of `evalrun predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalrun.cli import flags
from evalrun.cli.error_handling import guard_outputs
from evalrun.cli.progress import ConsoleProgress
from evalrun.commands import DEFAULT_CONFIG
from evalrun.commands.input_files import InputFiles
from evalrun.commands.predict.command import predict_files
from evalrun.engine.options import RunOptions
from evalrun.reports import console, outputs


def predict(
    files: Annotated[list[Path], Argument(help="Files of rows, in any format that a dataset may have.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Where to write the answers: a .csv or a .jsonl.")
    ],
    config: Annotated[Path, Option("--config", metavar="FILE", help="The config file.")] = DEFAULT_CONFIG,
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
    everything: Annotated[bool, Option("--all", help="Print the share of every label.")] = False,
) -> None:
    """Label rows that have no gold label, and write each row with its answer."""
    options = RunOptions(
        overrides=flags.overrides(assignments, model, concurrency, max_errors),
        variant=variant,
        cache=not no_cache,
        retry_errors=retry_errors,
        max_cost=max_cost,
        batch=batch,
        command="predict",
        notify=console.notify,
        progress=ConsoleProgress(),
    )
    inputs = InputFiles([config], options.overrides, data_files=files)
    with guard_outputs({outputs.ANSWERS: output}, inputs, dry_run=dry_run):
        code = predict_files(files, config, output, options, dry_run=dry_run, brief=not everything)
    raise Exit(code)
