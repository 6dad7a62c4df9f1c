"""The exit code of a command that ends with no report to give."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from evalrun.core.errors import SIGNAL_CODES, UsageError, signal_kind
from evalrun.reports import console, outputs
from evalrun.reports.outputs import Outputs
from evalrun.reports.report import of_problems


@contextmanager
def refusals(files: Outputs | None = None) -> Iterator[None]:
    """Also leaves no green report of an earlier run in `files`."""

    def refuse(problems: list[str]) -> None:
        outputs.write_refusal(files or {}, of_problems("evalrun", problems))

    try:
        yield
    except UsageError as error:
        refuse(console.complain(error.problems))
        raise typer.Exit(2) from None
    except KeyboardInterrupt as interrupt:
        refuse(["Interrupted."])
        raise typer.Exit(SIGNAL_CODES[signal_kind(interrupt)]) from None
    except Exception:
        refuse(["evalrun crashed."])
        raise
