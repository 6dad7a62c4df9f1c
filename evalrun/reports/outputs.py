"""The files that the user named for a report."""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalrun.core.errors import Problems
from evalrun.core.files import home, shown, write_atomic
from evalrun.data import queues
from evalrun.reports import markdown, spreadsheet
from evalrun.reports.report import Report, of_problems

Outputs = dict[str, Path]  # by format, which is also the option's name
# What each format has near its start, by which a later command knows that evalrun wrote the file.
_MARKS = {"junit": '<testsuites name="evalrun"', "markdown": markdown.MARK, "html": 'content="evalrun"'}
_UNFINISHED = "The run did not finish."
_MARK_WITHIN = 200  # bytes


def _render(kind: str, report: Report) -> Iterable[str]:
    # These two load libraries that a run without them should not wait for.
    if kind == "html":
        from evalrun.reports import html

        return [html.render(report)]
    if kind == "junit":
        from evalrun.reports import junit

        return [junit.render(report)]
    if kind == "markdown":
        return [markdown.MARK, markdown.render(report)]
    if kind == "csv":
        return spreadsheet.render(report)
    return report.json()


def for_each(outputs: Outputs, configs: list[Path]) -> list[Outputs]:
    """With several configs, `out.json` becomes `out.NAME.json` for each."""
    names = [config.stem for config in configs]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return [
        {kind: path.parent / f"{path.stem}.{name}{path.suffix}" for kind, path in outputs.items()}
        for name in names
    ]


def check(groups: Iterable[Outputs], inputs: list[Path]) -> None:
    """Raises `UsageError` for each path that cannot be written, or must not be."""
    problems = Problems()
    earlier: list[Path] = []
    for outputs in groups:
        for kind, path in outputs.items():
            fault = _clash(path, inputs, earlier) or _unwritable(path)
            fault = fault or _reviewed(kind, path) or _misnamed(kind, path)
            if fault:
                problems.append(f"--{kind} {shown(path)}: {fault}. Choose another path.")
            earlier.append(path)
    problems.check()


def _same(a: Path, b: Path) -> bool:
    with suppress(OSError):
        return a.samefile(b)
    return os.path.normcase(os.path.realpath(a)) == os.path.normcase(os.path.realpath(b))


def _clash(path: Path, inputs: list[Path], earlier: list[Path]) -> str | None:
    if path.name == "-":
        return "standard output holds the report, so this needs a file"
    if any(_same(path, other) for other in inputs):
        return "is also an input, which it would overwrite"
    if any(_same(path, other) for other in earlier):
        return "is also another output"
    return None


def _reviewed(kind: str, path: Path) -> str | None:
    """A queue is a person's work even before a config names it."""
    is_a_sheet = kind == "csv" or path.suffix.lower() in (".csv", ".tsv", ".xlsx")
    if is_a_sheet and path.exists() and queues.may_hold_decisions(path):
        return "may hold decisions, which it would overwrite"
    return None


def _misnamed(kind: str, path: Path) -> str | None:
    if kind == "csv" and path.suffix.lower() == ".xlsx":
        return "would hold CSV, which Excel does not open under that name"
    return None


def _unwritable(path: Path) -> str | None:
    try:
        real = path.resolve()
        if _is_in_the_store(real):
            return "belongs to evalrun's own store"
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            return "is a folder, a device or read-only"
        real.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=real.parent).close()
    except (OSError, RuntimeError) as error:
        return f"cannot be written ({getattr(error, 'strerror', error)})"
    return None


def _is_in_the_store(path: Path) -> bool:
    store = home().resolve()
    if path.parent == store:
        return re.match(r"cache\.sqlite|holdout\.jsonl", path.name) is not None
    return path.parent == store / "runs"


def write(outputs: Outputs, report: Report) -> list[str]:
    """Writes all that it can, and returns what went wrong."""
    return [fault for kind, path in outputs.items() for fault in write_one(kind, path, _render(kind, report))]


def write_one(kind: str, path: Path, chunks: Iterable[str]) -> list[str]:
    try:
        write_atomic(path, chunks)
    except OSError as error:
        return [f"--{kind} {shown(path)}: could not be written ({error.strerror})."]
    return []


def withdraw(outputs: Outputs) -> None:
    """Replaces the reports that are surely ours, which is all that is safe before `check`."""
    existing = {kind: path for kind, path in outputs.items() if os.path.exists(path)}
    write_refusal(existing, of_problems("evalrun", [_UNFINISHED]))


def clear(outputs: Outputs, title: str) -> None:
    """Before a run, for paths that `check` has passed. If it dies, no earlier report may speak for it."""
    for path in outputs.values():
        with suppress(OSError):
            path.resolve().unlink(missing_ok=True)  # first, since a full disk would refuse a new file
    write_refusal(outputs, of_problems(title, [_UNFINISHED]))


def write_refusal(outputs: Outputs, report: Report) -> None:
    """With no run to report, a green report of an earlier one must not be left to speak for this.

    A file that evalrun did not write is left alone: it may be an input that the command never got to read.
    """
    for kind in outputs.keys() & _MARKS:
        path = outputs[kind]
        with suppress(OSError):
            is_new_junit = kind == "junit" and path.name != "-" and not path.exists()
            if is_new_junit or _is_ours(path, _MARKS[kind]):
                path.resolve().unlink(missing_ok=True)
                write_atomic(path, _render(kind, report))


def _is_ours(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_MARK_WITHIN)
