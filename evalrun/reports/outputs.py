"""Writes the files that the user names, and holds the one rule for what they may overwrite.

A report may replace an empty file, or an earlier evalrun report in the same format that the command does not
read. A queue may replace only a queue from the same command with no decisions in it, and a sample file only
another sample file. A config never replaces anything. A pipe or a device is appended to.

Commands call `check` before they do any work, and later `write` or `create`.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evalrun.core.errors import Problems
from evalrun.core.files import display_path, home, home_file, open_for_text, write_atomic
from evalrun.core.jsontext import digest
from evalrun.data import answer_files, review_queue
from evalrun.reports import recognition
from evalrun.reports.formats import markdown, spreadsheet
from evalrun.reports.report import Report

# Output paths by kind. A kind is a constant below or a report format, which is named after its option.
Outputs = dict[str, Path]
QUEUE = "queue"  # the queue of `review`
SAMPLE_QUEUE = "sample queue"
SAMPLE_FILE = "sample file"
CONFIG = "config"  # a config, or a file that belongs to one, such as its few-shot examples
ANSWERS = "answers"  # the rows that `predict` has labelled
DATASET = "dataset"  # the labelled rows of `audit`, which checks for itself what it may replace
_OWN_KEYS = {QUEUE: review_queue.is_review_key, SAMPLE_QUEUE: review_queue.is_sample_key}
_OPTIONS = {
    QUEUE: "--csv",
    SAMPLE_QUEUE: "--csv",
    SAMPLE_FILE: "the sample file",
    CONFIG: "-o",
    ANSWERS: "-o",
}
_REPLACEABLE = {
    QUEUE: "a blank queue from `evalrun review`",
    SAMPLE_QUEUE: "a blank queue from `evalrun sample`",
    SAMPLE_FILE: "a sample file",
    ANSWERS: "as `evalrun predict` wrote it",
}
_DATA_FORMATS = ("json", "csv", ANSWERS)  # these hold only results, and cannot show an error message instead
_STANDARD_STREAMS = (1, 2)


class CheckedOutputs(NamedTuple):
    """The result of `check`: the outputs that may be written, and the problems with the rest."""

    allowed: list[tuple[str, Path]]  # each kind and path that may be written
    problems: Problems  # one for each output that may not


def per_config(outputs: Outputs, configs: Sequence[Path]) -> list[Outputs]:
    """Return each config's own output paths, for a run of several configs.

    `out.json` becomes `out.NAME.json`, where NAME is the config's file name. A pipe or a device gets no such
    paths, and so receives only the summary.
    """
    names = [config.stem for config in configs]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    files = {kind: path for kind, path in outputs.items() if not _is_stream(path)}
    return [
        {kind: path.parent / f"{path.stem}.{name}{path.suffix}" for kind, path in files.items()}
        for name in names
    ]


def check(
    groups: Iterable[Outputs],
    inputs: Callable[[], Iterable[Path]] = list,
    queue_columns: Sequence[str] = (),
    *,
    dry_run: bool = False,
) -> CheckedOutputs:
    """Check that each output can be written without destroying a user's file. No file is changed.

    `inputs` lists the files that the command reads. It is called only if some output already exists.
    `queue_columns` is the header of the queue: an existing queue with text in any other column is not
    blank. With `dry_run`, a run file is refused too, since it may be a reference and nobody expects a dry run
    to lose anything.
    """
    input_identities = cache(lambda: set(map(_file_identity, inputs())))
    checked = CheckedOutputs([], Problems())
    seen = set()
    for kind, path in (output for outputs in groups for output in outputs.items()):
        if kind not in (CONFIG, SAMPLE_QUEUE) and _is_stream(path):
            continue
        identity = _file_identity(path)
        problem = "is also another output" if identity in seen else _name_problem(kind, path)
        if not problem and kind != CONFIG and os.path.exists(path) and identity in input_identities():
            problem = "is also an input, which it would overwrite"
        problem = problem or _write_problem(kind, path, queue_columns)
        if not problem and dry_run and kind == "json" and path.exists() and recognition.is_run_file(path):
            problem = "holds a run, which a dry run would replace with its first request"
        if problem:
            checked.problems.append(f"{_option_and_path(kind, path)}: {problem}. Choose another path.")
        else:
            checked.allowed.append((kind, path))
        seen.add(identity)
    return checked


def _option_and_path(kind: str, path: Path) -> str:
    return f"{_OPTIONS.get(kind, f'--{kind}')} {display_path(path)}"


def _file_identity(path: Path) -> object:
    """Return a value that is equal for all paths to one file, including symbolic and hard links."""
    with suppress(OSError, ValueError):
        found = path.stat()
        return found.st_dev, found.st_ino
    with suppress(OSError, ValueError):
        return os.path.normcase(os.path.realpath(path))
    return path


def _is_stream(path: Path) -> bool:
    """Return whether the path is only appended to: a pipe, a device or GitHub's step summary."""
    with suppress(OSError, ValueError):
        mode = path.stat().st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or _descriptor_of(path):
            return True
    return _is_step_summary(path)


def _descriptor_of(path: Path) -> int | None:
    """Return 1 or 2 if the path is this process's stdout or stderr, and otherwise None.

    The shell may have redirected `/dev/stdout` to a regular file, which must still be appended to.
    """
    for descriptor in _STANDARD_STREAMS:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _is_step_summary(path: Path) -> bool:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(summary) and _file_identity(path) == _file_identity(Path(str(summary)))


def _name_problem(kind: str, path: Path) -> str | None:
    """Return why the path's name or location is unsuitable, or None if it is fine."""
    if path.name == "-":
        return "standard output holds the report, so this needs a file"
    if kind == SAMPLE_QUEUE and (path.suffix.lower() != ".csv" or _is_stream(path)):
        return "must be a file whose name ends in .csv"
    if kind in ("csv", QUEUE) and path.suffix.lower() == ".xlsx":
        return "would hold CSV, which Excel does not open under that name"
    if kind == ANSWERS and path.suffix.lower() not in (".csv", *answer_files.JSON_LINES_SUFFIXES):
        return "must end in .csv or .jsonl, to say its format"
    if _is_store_file(Path(os.path.realpath(path))):
        return "belongs to evalrun's own store"
    return None


def _write_problem(kind: str, path: Path, queue_columns: Sequence[str]) -> str | None:
    """Return why the path cannot or must not be written, or None if it may be."""
    if kind == CONFIG and os.path.lexists(path):
        return "already exists, and evalrun never overwrites a config or its files"
    try:
        real = path.resolve()
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            return "is a folder or read-only"
        tempfile.TemporaryFile(dir=next(folder for folder in real.parents if folder.exists())).close()
        return _overwrite_problem(kind, path, queue_columns)
    except (OSError, RuntimeError) as error:
        return f"cannot be written ({getattr(error, 'strerror', error)})"


def _is_store_file(path: Path) -> bool:
    """Return whether the path is the cache, the log of holdout use or of draws, or a saved run."""
    store = home().resolve()
    if path.parent == store:
        return re.match(r"cache\.sqlite|holdout\.jsonl|draws\.jsonl", path.name) is not None
    return path.parent == store / "runs"


def _overwrite_problem(kind: str, path: Path, queue_columns: Sequence[str] = ()) -> str | None:
    """Return why the file at this path must not be overwritten, or None if nothing would be lost."""
    if kind == DATASET or not path.exists() or not path.stat().st_size:
        return None
    if kind in _OWN_KEYS:
        if review_queue.is_blank_queue(path, list(queue_columns), _OWN_KEYS[kind]):
            return None
    elif recognition.is_own_report(kind, path):
        return None
    if review_queue.may_hold_decisions(path):
        return "may hold decisions, which it would overwrite"
    wanted = _REPLACEABLE.get(kind, f"a report that evalrun wrote with --{kind}")
    return f"exists, and is not {wanted}"


def _render(kind: str, report: Report) -> Iterable[str]:
    # HTML and JUnit are imported on demand, because their libraries would slow every other run.
    if kind == "html":
        from evalrun.reports.formats import html

        return [html.render(report)]
    if kind == "junit":
        from evalrun.reports.formats import junit

        return [junit.render(report)]
    if kind == "markdown":
        return [markdown.MARKER, markdown.render(report)]
    if kind in ("csv", QUEUE):
        return spreadsheet.render(report)
    return report.json()


def write(outputs: Outputs, report: Report) -> list[str]:
    """Write the report to every output, and return a message for each that failed."""
    return [
        problem for kind, path in outputs.items() for problem in write_one(kind, path, _render(kind, report))
    ]


def write_one(kind: str, path: Path, chunks: Iterable[str]) -> list[str]:
    """Write to a path that `check` has allowed. Returns a message if that failed, or else an empty list."""
    if kind == "markdown" and _is_step_summary(path):
        return []  # `console.publish` adds every report to the step summary anyway
    try:
        if _is_stream(path):
            descriptor = _descriptor_of(path)
            with open_for_text(os.dup(descriptor) if descriptor else path, "a") as stream:
                stream.writelines(chunks)
        # Check again, because someone may have saved a file there during a long run.
        elif kind not in _OWN_KEYS and (problem := _overwrite_problem(kind, path)):
            return [f"{_option_and_path(kind, path)}: was not written, since it now {problem}."]
        else:
            write_atomic(path, chunks)
    except OSError as error:
        return [f"{_option_and_path(kind, path)}: could not be written ({error.strerror})."]
    for backup in _backups_of(kind, path):
        with suppress(OSError):
            backup.unlink()
    return []


def create(path: Path, chunks: Iterable[str]) -> None:
    """Write a new config, or a file that belongs to one.

    Raises `OSError` if that fails, or if a file has appeared at the path since `check`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_for_text(path, "x") as file:
        file.writelines(chunks)


def withdraw(outputs: Iterable[tuple[str, Path]], report: Report) -> list[str]:
    """Remove the old reports at these paths, so that none is mistaken for the current command's result.

    An HTML, Markdown or JUnit file is replaced with `report`, which says why there is no result. A JSON or
    CSV file is moved to a backup instead, since it may be the only copy of a reference run. Returns a notice
    of where each backup is.
    """
    notes = []
    for kind, path in outputs:
        with suppress(OSError):
            if kind == DATASET or _is_stream(path) or _overwrite_problem(kind, path):
                continue
            if kind in _DATA_FORMATS:
                _move_to_backup(kind, path)
                notes += [
                    f"The earlier {display_path(path)} is kept as {display_path(backup)}."
                    for backup in _backups_of(kind, path)
                ]
            elif kind != "html" or path.exists():  # CI posts these two, so it needs them to say why
                path.resolve().unlink(missing_ok=True)  # delete first: on a full disk the write will fail
                write_atomic(path, _render(kind, report))
    return notes


def _backup_paths(path: Path) -> tuple[Path, Path]:
    """Return the two places for a withdrawn file's backup: in the store, and beside the file.

    The backup is kept until a new report is written at the file's path.
    """
    real = path.resolve()
    in_the_store = home() / "withdrawn" / f"{digest(str(real.parent))[:8]}-{real.name}"
    return in_the_store, real.with_name(f"{real.name}.withdrawn")


def _backups_of(kind: str, path: Path) -> list[Path]:
    """Return the existing backups of the withdrawn file at this path."""
    with suppress(OSError):
        if kind in _DATA_FORMATS:
            return [
                backup
                for backup in _backup_paths(path)
                if backup.is_file() and recognition.is_own_report(kind, backup)
            ]
    return []


def _move_to_backup(kind: str, path: Path) -> None:
    """Move a withdrawn file into the store or, failing that, rename it in place."""
    real = path.resolve()
    if not real.exists() or not real.stat().st_size:
        return
    in_the_store, beside = _backup_paths(path)
    try:
        shutil.move(real, home_file("withdrawn", in_the_store.name))
    except OSError:  # the store is read-only, or its disk is full
        if _overwrite_problem(kind, beside):
            real.unlink()  # the user has a file of the backup's name, and an old pass must not remain
        else:
            real.replace(beside)
