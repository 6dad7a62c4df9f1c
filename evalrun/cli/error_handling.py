"""What happens when a command fails: its exit code, and the withdrawal of old reports.

If a failed command left an earlier passing report at its output path, CI could publish that report as the
current result. So those reports are withdrawn (see `outputs.withdraw`).
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import typer

from evalrun.commands import DEFAULT_CONFIG
from evalrun.commands.input_files import InputFiles
from evalrun.core.errors import SIGNAL_EXIT_CODES, UsageError, signal_kind
from evalrun.reports import console, outputs
from evalrun.reports.outputs import Outputs
from evalrun.reports.report import problems_report
from evalrun.store import saved

_UNFINISHED = "The run did not finish."
_FORMATS = ("json", "html", "markdown", "junit", "csv")
_COMMANDS_THAT_SAVE_A_RUN = ("run", "sweep", "improve", "rescore", "merge")


@contextmanager
def exit_on_error(on_failure: Callable[[list[str]], object] = lambda problems: None) -> Iterator[None]:
    """Turn a usage error into exit code 2, and an interrupt into the exit code of its signal.

    `on_failure` is first called with the messages that say what went wrong. It is also called for any other
    exception, which is then raised again.
    """
    try:
        yield
    except UsageError as error:
        on_failure(console.print_errors(error.problems))
        raise typer.Exit(2) from None
    except KeyboardInterrupt as interrupt:
        on_failure(["Interrupted."])
        raise typer.Exit(SIGNAL_EXIT_CODES[signal_kind(interrupt)]) from None
    except Exception:
        on_failure(["evalrun crashed."])
        raise


@contextmanager
def guard_outputs(
    files: Outputs,
    inputs: InputFiles,
    *,
    makes_a_run: bool = False,
    dry_run: bool = False,
    extra_outputs: Sequence[Outputs] = (),
) -> Iterator[None]:
    """Check a command's output paths before it starts, and withdraw the old reports there if it fails.

    `files` and `extra_outputs` are the paths that the command will write, and `inputs` are the files that it
    reads. Errors become exit codes, as in `exit_on_error`.

    Set `makes_a_run` for a command that saves a run. Its old reports are withdrawn before it starts, because
    it runs the user's code, which may kill the process. If it fails, `last` no longer names the previous run.
    A dry run withdraws nothing.
    """
    checked = outputs.check([*extra_outputs, files], inputs.files, dry_run=dry_run)
    stale = [] if dry_run else [(kind, path) for kind, path in checked.allowed if kind != outputs.CONFIG]
    with exit_on_error(partial(withdraw_stale_reports, stale, makes_a_run=makes_a_run and not dry_run)):
        checked.problems.raise_if_any()
        if makes_a_run:
            outputs.withdraw(stale, problems_report("evalrun", [_UNFINISHED]))
        yield


def withdraw_stale_reports(files: list[tuple[str, Path]], problems: list[str], *, makes_a_run: bool) -> None:
    """Withdraw the old reports of a command that failed with `problems`, and tell GitHub Actions why.

    `files` holds the kind and path of each output that the command is allowed to write.
    """
    if makes_a_run:
        saved.mark_attempted()
    report = problems_report("evalrun", problems)
    for note in outputs.withdraw(files, report):
        console.notify(note)
    console.publish_to_github(report)


def withdraw_after_parse_error(command: str, options: set[str], arguments: list[str]) -> None:
    """Withdraw the old reports of a command whose arguments could not be parsed.

    The paths have to be guessed from the raw arguments. The word after an option such as `--html` is taken to
    be an output, and every other word a possible input, which is left alone. `options` are the options that
    this command accepts, so that no file is withdrawn which it would never have written.
    """
    if "--dry-run" in arguments:
        return
    words = iter(
        word
        for argument in arguments
        for word in (argument.split("=", 1) if argument.startswith("--") else [argument])
    )
    files = {}
    others = []
    for word in words:
        is_answers = command == "predict" and word in ("-o", "--output")
        kind = outputs.ANSWERS if is_answers else word.removeprefix("--")
        if word in options and (is_answers or kind in _FORMATS) and (path := next(words, None)):
            files[kind] = Path(path)
        else:
            others.append(word)
    configs = [Path(word) for word in others if word.endswith((".yaml", ".yml"))]
    groups = [*outputs.per_config(files, configs), files] if len(configs) > 1 else [files]
    paths = list(map(Path, others))
    inputs = InputFiles([DEFAULT_CONFIG, *paths], others, ["last", *others], queues=paths)
    allowed = outputs.check(groups, inputs.files).allowed
    withdraw_stale_reports(
        allowed, ["The command line is not valid."], makes_a_run=command in _COMMANDS_THAT_SAVE_A_RUN
    )
