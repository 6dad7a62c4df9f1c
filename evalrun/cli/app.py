"""The commands, and the exit code for each way in which one can end."""

import sys
import traceback
from typing import Annotated

import typer

from evalrun import __version__
from evalrun.base.secrets import redact, remember_environment
from evalrun.cli import history, running, setup

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
cache = typer.Typer(no_args_is_help=True, help="Manage cached replies.")
cache.command("clear")(setup.clear_cache)
for command in (
    *(running.run, running.sweep, setup.init, setup.check, history.runs, history.show),
    *(history.compare, history.rescore, history.merge, setup.schema),
):
    app.command()(command)
app.add_typer(cache, name="cache")


def _version(asked: bool) -> None:
    if asked:
        print(f"evalrun {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A release gate for LLM classifiers.

    Exit codes: 0 passed, 1 a threshold or requirement missed, 2 bad usage, config or dataset, 3 no verdict.
    """


def invoke(arguments: list[str]) -> int:
    try:
        app(arguments, prog_name="evalrun")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 3
    except Exception as error:  # Python's own exit code for this, 1, would read as a missed threshold
        from evalrun.reports.terminal import say

        remember_environment()
        lines = traceback.format_exception(error) if "--traceback" in arguments else []
        for line in "".join(lines).splitlines():
            say(sys.stderr, redact(line))
        say(
            sys.stderr,
            f"evalrun crashed ({type(error).__name__}), so there is no verdict. --traceback shows where.",
        )
    return 3
