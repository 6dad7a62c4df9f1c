"""Where reports go: the files that the user named, and GitHub Actions."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from evalrun.core.errors import Problems
from evalrun.core.files import home, shown, write_atomic
from evalrun.reports import junit, markdown, spreadsheet
from evalrun.reports.blocks import plain
from evalrun.reports.report import Report

Outputs = dict[str, Path]  # by format, which is also the option's name
_MARKS = {"junit": '<testsuites name="evalrun"', "markdown": markdown.MARK, "html": 'content="evalrun"'}
SUMMARY_BYTES = 1024 * 1024  # GitHub drops a larger step summary whole


def _render(kind: str, report: Report) -> Iterable[str]:
    if kind == "html":
        from evalrun.reports import html

        return [html.render(report)]
    if kind in ("markdown", "junit"):
        return [markdown.MARK + markdown.render(report) if kind == "markdown" else junit.render(report)]
    return spreadsheet.render(report) if kind == "csv" else report.json()


def for_each(outputs: Outputs, configs: list[Path]) -> list[Outputs]:
    """With several configs, `out.json` becomes `out.NAME.json` for each."""
    if len(configs) == 1:
        return [outputs]
    names = [config.stem for config in configs]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return [
        {kind: path.parent / f"{path.stem}.{name}{path.suffix}" for kind, path in outputs.items()}
        for name in names
    ]


def _same(a: Path, b: Path) -> bool:
    with suppress(OSError):
        return a.samefile(b)
    return os.path.normcase(os.path.realpath(a)) == os.path.normcase(os.path.realpath(b))


def _fault(path: Path, inputs: list[Path], earlier: list[Path]) -> str | None:
    if path.name == "-":
        return "standard output holds the report, so this needs a file"
    if any(_same(path, other) for other in inputs):
        return "is also an input, which it would overwrite"
    if any(_same(path, other) for other in earlier):
        return "is also another output"
    try:
        real, store = path.resolve(), home().resolve()
        if real.parent == store / "runs" or (
            real.parent == store and re.match(r"cache\.sqlite|holdout\.jsonl", real.name)
        ):
            return "belongs to evalrun's own store"
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            return "is a folder, a device or read-only"
        real.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=real.parent).close()
    except (OSError, RuntimeError) as error:
        return f"cannot be written ({getattr(error, 'strerror', error)})"
    return None


def check(outputs: Iterable[Outputs], inputs: list[Path]) -> None:
    problems, earlier = Problems(), list[Path]()
    for kind, path in (pair for group in outputs for pair in group.items()):
        if fault := _fault(path, inputs, earlier):
            problems.append(f"--{kind} {shown(path)}: {fault}. Choose another path.")
        earlier.append(path)
    problems.check()


def write(outputs: Outputs, report: Report) -> list[str]:
    """Writes all that it can, and returns what went wrong."""
    faults = []
    for kind, path in outputs.items():
        try:
            write_atomic(path, _render(kind, report))
        except OSError as error:
            faults.append(f"--{kind} {shown(path)}: could not be written ({error.strerror}).")
    return faults


def write_refusal(outputs: Outputs, report: Report) -> None:
    """With no run to report, a green report of an earlier one must not be left to speak for this."""
    for kind in outputs.keys() & _MARKS:
        with suppress(OSError):
            # Any other file may be an input that the command never got to read.
            if _is_ours(path := outputs[kind], _MARKS[kind]) or (
                kind == "junit" and path.name != "-" and not path.exists()
            ):
                write_atomic(path, _render(kind, report))


def _is_ours(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(200)


def to_github(report: Report, *, annotate: bool = True) -> Iterator[str]:
    """Appends to the step summary, and yields the workflow commands that annotate what was missed."""
    if os.environ.get("GITHUB_ACTIONS") == "true" and annotate:
        for check in report.checks:
            if check.state in ("failure", "error"):
                title = _encoded(f"evalrun {check.suite}").replace(":", "%3A").replace(",", "%2C")
                yield f"::error title={title}::{_encoded(check.message)}\n"
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), open(summary, "ab") as file:
            room = min(markdown.COMMENT_BYTES, SUMMARY_BYTES - file.tell() - 1)
            if text := markdown.render(report, room):
                file.write(f"\n{text}".encode())


def _encoded(text: str) -> str:
    return plain(text).replace("%", "%25").replace("##[", "# #[")
