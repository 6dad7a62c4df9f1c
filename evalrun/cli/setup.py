"""The commands that set a project up and keep it tidy. None calls a model."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from evalrun.calls import cache as replies
from evalrun.cli import console, flags
from evalrun.cli.running import prepare_variants
from evalrun.config.reference import config_schema
from evalrun.core.errors import UsageError
from evalrun.core.files import home, shown
from evalrun.pipeline import preview
from evalrun.pipeline.options import Options
from evalrun.pipeline.propose import Choices, write_config
from evalrun.reports import terminal
from evalrun.reports.blocks import Text


def init(
    dataset: Annotated[
        Path | None, Argument(help="A file of labelled rows. Without one: a starter project.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="The config to write.")] = flags.DEFAULT_CONFIG,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="An input column; repeatable.")
    ] = None,
    label: Annotated[
        str | None, Option("--label", "--expected", metavar="COLUMN", help="The label column.")
    ] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="The column of unique ids.")
    ] = None,
    provider: Annotated[
        str | None, Option(help="anthropic, openai or local. Default: the one with a key.")
    ] = None,
    model: Annotated[str | None, Option(help="The model's id.")] = None,
    sheet: Annotated[str | None, Option(help="The workbook's sheet.")] = None,
    records: Annotated[str | None, Option(help="The key that holds the rows of a JSON document.")] = None,
    encoding: Annotated[str | None, Option(help="Overrides the detected encoding.")] = None,
    traceback: flags.Traceback = False,
) -> None:
    """Write a config for a dataset."""
    given = {"sheet": sheet, "records": records, "encoding": encoding}
    reading = {key: value for key, value in given.items() if value}
    with console.refusals():
        lines = write_config(
            dataset, output, Choices(inputs or [], label, id_column, provider, model, reading)
        )
    named = "" if output == flags.DEFAULT_CONFIG else f" {shlex.quote(shown(output))}"
    for line in (*lines, f"Next: evalrun run{named}"):
        terminal.say(sys.stdout, line)


def check(
    config: flags.Config = flags.DEFAULT_CONFIG,
    assignments: flags.Set = None,
    traceback: flags.Traceback = False,
) -> None:
    """Validate a config and its variants, and report on the dataset."""
    with console.refusals():
        options = Options(overrides=flags.overrides(assignments), notify=console.notify)
        job = prepare_variants(config, options, calling=False)[0]
    terminal.show(sys.stdout, preview.health(job), Text("OK: the config and the dataset are valid", "good"))


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    terminal.write(sys.stdout, json.dumps(config_schema(), indent=2) + "\n")


cache = Typer(no_args_is_help=True, help="Manage cached replies.")


@cache.command()
def clear() -> None:
    """Delete the cached replies. Saved runs and the holdout record stay."""
    with console.refusals():
        try:
            freed = replies.clear()
        except OSError as error:
            raise UsageError(
                f"{home() / replies.FILE}: cannot be deleted ({error.strerror}). Check it."
            ) from None
    terminal.say(sys.stdout, f"Cleared {freed / 1e6:.1f} MB of cached replies.")
