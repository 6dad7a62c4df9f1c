"""Builds the Typer application from the command modules, and runs it."""

import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from evalrun import __version__
from evalrun.core.secrets import redact, remember_environment

# The module of `evalrun.cli` that declares each command, under the command's name. `--help` keeps this order.
COMMANDS = {
    "run": "run",
    "sweep": "sweep",
    "improve": "improve",
    "predict": "predict",
    "runs": "history",
    "show": "history",
    "compare": "history",
    "route": "route",
    "review": "review",
    "sample": "sample",
    "audit": "audit",
    "rescore": "rescore",
    "merge": "merge",
    "init": "init",
    "check": "check",
    "schema": "schema",
    "cache": "cache",
}


class _WithdrawingCommand(TyperCommand):
    """A command that removes the old reports at its output paths if its arguments cannot be parsed.

    Otherwise CI could publish an earlier passing report as this command's result.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # the parser consumes the list
        try:
            return super().parse_args(ctx, args)
        except typer.Exit:  # not an error: --help ends this way
            raise
        except Exception:
            from evalrun.cli.error_handling import withdraw_after_parse_error

            options = {name for parameter in self.params for name in parameter.opts}
            withdraw_after_parse_error(self.name or "", options, given)
            raise


def _print_version(asked: bool) -> None:
    if asked:
        print(f"evalrun {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A release gate for LLM classifiers.

    To start, run `evalrun init DATASET` and then `evalrun run`. `evalrun COMMAND --help` explains a command.

    Exit codes: 0 passed; 1 a threshold or a comparison failed; 2 bad usage, config or dataset; 3 no verdict.
    """


def build_app(command_name: str) -> typer.Typer:
    """Build the application with only the named command, or with all of them if the name is unknown.

    Importing every command would slow down a small run.
    """
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, callback=_root)
    names = [command_name] if command_name in COMMANDS else list(COMMANDS)
    for name in names:
        command = getattr(import_module(f"evalrun.cli.{COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(cls=_WithdrawingCommand)(command)
    return app


def invoke(arguments: list[str]) -> int:
    """Run a command line, and return its exit code. A crash gives 3, which means no verdict."""
    try:
        app = build_app(arguments[0] if arguments else "")
        app(arguments, prog_name="evalrun")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 3
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Python would exit with 1, which means that a threshold was missed
        import traceback

        remember_environment()
        if "--traceback" in arguments:
            sys.stderr.write(redact("".join(traceback.format_exception(error))))
        kind = type(error).__name__
        sys.stderr.write(f"evalrun crashed ({kind}), so there is no verdict. --traceback shows where.\n")
    return 3
