"""How a command talks: notices and progress on stderr, the report on stdout and in files."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import typer

from evalrun.core.errors import Terminated, UsageError
from evalrun.core.secrets import redact
from evalrun.reports import outputs, terminal
from evalrun.reports.outputs import Outputs
from evalrun.reports.report import Report, of_problems

MAX_PROBLEMS = 30
LOG_EVERY = 30  # seconds between lines of progress, where there is no terminal to draw a bar on


def notify(message: str) -> None:
    for line in message.split("\n"):
        terminal.say(sys.stderr, redact(line))


def complain(problems: list[str]) -> list[str]:
    shown = [redact(problem) for problem in problems[:MAX_PROBLEMS]]
    shown += [f"and {len(problems) - len(shown):,} more problems."] if len(problems) > len(shown) else []
    for problem in shown:
        terminal.say(sys.stderr, f"error: {problem}")
    return shown


@contextmanager
def refusals(files: Outputs | None = None) -> Iterator[None]:
    """Ends a command that has no report to give, and leaves no green JUnit file behind it."""
    try:
        yield
    except UsageError as error:
        outputs.write_refusal(files or {}, of_problems("evalrun", complain(error.problems)))
        raise typer.Exit(2) from None
    except typer.Exit:
        raise
    except KeyboardInterrupt as interrupt:
        outputs.write_refusal(files or {}, of_problems("evalrun", ["Interrupted."]))
        raise typer.Exit(143 if isinstance(interrupt, Terminated) else 130) from None
    except Exception:
        outputs.write_refusal(files or {}, of_problems("evalrun", ["evalrun crashed."]))
        raise


def publish(report: Report, files: Outputs, *, annotate: bool = True) -> int:
    """Returns the exit code. Files come first, so that a closed pipe loses none."""
    faults = outputs.write(files, report)
    terminal.write(sys.stdout, "".join(outputs.to_github(report, annotate=annotate)))
    terminal.show_report(sys.stdout, report)
    if faults:
        complain(faults)
    return report.code or (3 if faults else 0)


class Progress:
    """Called as the run goes. A bar in a terminal; elsewhere a line now and then."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._logged = monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            self._bar = self._bar or self._start()
            self._bar.update(
                self._bar.task_ids[0], description=stage, completed=done, total=total, refresh=True
            )
        elif monotonic() - self._logged >= LOG_EVERY:
            self._logged = monotonic()
            notify(f"{stage}: {done:,} of {total:,}")

    def _start(self) -> Any:
        from rich import console, progress

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        bar = progress.Progress(
            *columns,
            console=console.Console(file=sys.stderr),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("")
        bar.start()
        return bar

    def during(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        finally:
            if self._bar:
                self._bar.stop()
            self._bar = None
