"""Writes the queue of a sample and its sample file, without ever losing what a person has entered."""

import codecs
import csv
import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evalrun.calls.file_locks import FILE, folder_locks
from evalrun.config.output import fold_text
from evalrun.core.errors import UsageError, clip, count
from evalrun.core.files import (
    MAX_DATASET_BYTES,
    decode,
    display_path,
    home,
    home_file,
    read_bytes,
    replacing,
    write_atomic,
)
from evalrun.core.jsontext import as_text
from evalrun.data import review_queue
from evalrun.data.escaping import BYTE_ORDER_MARK, escape
from evalrun.data.review_queue import DECISION, KEY, MAX_CELL_LENGTH
from evalrun.records.pool_sample import PoolSample, QueueLine
from evalrun.reports import outputs
from evalrun.reports.example_text import OMITTED_TURNS, turn_lines
from evalrun.store import sample_file

_ID = "id"
_SEPARATORS = ",;\t|"
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_SAVE_AS_CSV = "Save it as CSV UTF-8, and run this again."


def queue_header(inputs: Sequence[str]) -> list[str]:
    """Return the headings of a sample's queue, as the file has them."""
    return [KEY, _ID, *map(escape, review_queue.input_headings(inputs, (KEY, _ID, DECISION))), DECISION]


@contextmanager
def locked(queue: Path) -> Iterator[None]:
    """Keep other commands from writing a queue's two files. Raises `UsageError` if one is doing so."""
    with _writing(home()):
        home_file(FILE)  # This creates the folder that the lock needs.
    locks, name = folder_locks(), str(sample_file.path_beside(queue).resolve())
    if not locks.try_acquire(name):
        raise UsageError(f"{display_path(queue)}: another command is writing it. Run this again.")
    try:
        yield
    finally:
        locks.release(name)


def check_new_queue(queue: Path, inputs: Sequence[str], read: Sequence[Path]) -> None:
    """Raise `UsageError` if a new draw must not be written to `queue`.

    `inputs` are the names of the input columns, and `read` are the files that the command reads.
    """
    stored = sample_file.path_beside(queue)
    problems = outputs.check([{outputs.SAMPLE_QUEUE: queue}], lambda: read, queue_header(inputs)).problems
    if problems and stored.exists() and queue.is_file():
        raise UsageError(f"{problems[0]} Or add rows to it with --more N.")
    problems.raise_if_any()
    outputs.check([{outputs.SAMPLE_FILE: stored}], lambda: read).problems.raise_if_any()
    for other, keys in _decided_in_copies(queue) if stored.exists() else ():
        if any(map(review_queue.is_sample_key, keys)):
            raise UsageError(
                f"--csv {display_path(queue)}: a new draw would replace {stored.name}, which the decisions "
                f"in {other.name} need. Choose another path."
            )


def check_extendable(queue: Path, sample: PoolSample) -> None:
    """Raise `UsageError` if lines cannot be added to a queue, or if it is being filled in as another file."""
    if queue.suffix.lower() == ".xlsx":
        as_csv = queue.with_suffix(".csv")
        raise UsageError(
            f"{display_path(queue)}: rows cannot be added to a workbook. Save it as {as_csv.name} "
            f"(CSV UTF-8), and run this with --csv {display_path(as_csv)}."
        )
    undecided = {line.key for line in sample.lines} - {one.key for one in review_queue.read_decisions(queue)}
    for other, keys in _decided_in_copies(queue):
        if lacking := keys & undecided:
            raise UsageError(
                f"{display_path(queue)}: lacks {count(len(lacking), 'decision')} that {other.name} has. Save "
                f"{other.name} as {queue.name} (CSV UTF-8), or rename it if it is out of date."
            )


def _decided_in_copies(queue: Path) -> Iterator[tuple[Path, set[str]]]:
    """Yield each copy of a queue that shares its sample file, such as queue.xlsx, and its decided keys."""
    for other in queue.parent.iterdir():
        if other.stem == queue.stem and other.name != queue.name and other.is_file():
            with suppress(UsageError):
                yield other, {line.key for line in review_queue.read_decisions(other)}


def write_new_queue(queue: Path, sample: PoolSample, read: Sequence[Path]) -> None:
    """Write a first draw. Raises `UsageError` if that fails, or as `check_new_queue` does."""
    check_new_queue(queue, sample.columns.inputs, read)  # It may have been filled in since the first check.
    header = queue_header(sample.columns.inputs)
    rows = [header, *(_cells(line, sample) for line in sample.lines)]
    stored = sample_file.path_beside(queue)
    with _writing(stored):
        for replaced in sample_file.read_each([stored]):
            if replaced.id != sample.id or len(replaced.lines) > len(sample.lines):
                sample_file.back_up(replaced)
        write_atomic(stored, sample_file.render(sample))
    with _writing(queue):
        write_atomic(queue, [BYTE_ORDER_MARK, _as_csv(rows, ",", "\r\n")])


def extended_queue(queue: Path, sample: PoolSample, lines: Sequence[QueueLine]) -> bytes:
    """Return a queue's content with `lines` added at its end. None of its cells is changed.

    The new lines follow the file's own encoding, separator and order of columns, since a spreadsheet may have
    changed them. Raises `UsageError` if they cannot.
    """
    content = read_bytes(queue, MAX_DATASET_BYTES)
    text = decode(content, errors="replace")
    is_utf_8 = text.count("\ufffd") <= content.count("\ufffd".encode())
    headings = review_queue.read_headings(queue)
    separator = next((one for one in _SEPARATORS if headings in _records(text, one)), None)
    if separator is None:
        raise UsageError(f"{display_path(queue)}: rows can be added only to a CSV file. {_SAVE_AS_CSV}")
    rows = _under_headings(lines, sample, headings, queue)
    if is_utf_8 and all(name.startswith(" ") for name in headings[1:]):
        # The file is spaced, as in `a, b`. New lines cannot be, since a spreadsheet would miss their quotes.
        rows = [*_records(text, separator, spaced=True), *rows]
        return (BYTE_ORDER_MARK + _as_csv(rows, separator, "\r\n")).encode(errors="backslashreplace")
    ending = "\n" if "\r" not in text else "\r\n"
    added = ("" if text.endswith(("\n", "\r")) else ending) + _as_csv(rows, separator, ending)
    if encoding := _WIDE_ENCODINGS.get(content[:2]):
        return content + added.encode(encoding, "backslashreplace")
    if added.isascii():
        return content + added.encode()
    if not is_utf_8:
        raise UsageError(f"{display_path(queue)}: is not UTF-8, which the new rows need. {_SAVE_AS_CSV}")
    mark = BYTE_ORDER_MARK.encode() if content.isascii() else b""
    return mark + content + added.encode(errors="backslashreplace")


def write_extended_queue(queue: Path, sample: PoolSample, added: Sequence[QueueLine]) -> None:
    """Add lines to a queue as it is on disk now, and replace its sample file with `sample`.

    The sample file is written first. After a crash between the two, the new rows only count as blank, and
    the next `--more` puts them in. Raises `UsageError` if a write fails, or if the queue would read
    differently.
    """
    before = read_bytes(queue, MAX_DATASET_BYTES)
    expected = [line[:2] for line in review_queue.read_lines(queue)]
    with _writing(queue), replacing(queue) as draft:
        draft.write_bytes(extended_queue(queue, sample, added))
        shutil.copymode(queue, draft)
        if _keys_and_decisions(draft) != [*expected, *((line.key, "") for line in added)]:
            raise UsageError(
                f"{display_path(queue)}: new rows would not line up with its own. {_SAVE_AS_CSV}"
            )
        with _writing(stored := sample_file.path_beside(queue)):
            write_atomic(stored, sample_file.render(sample))
        if queue.read_bytes() != before:
            raise UsageError(f"{display_path(queue)}: has just been saved again. Run this again.")


def _keys_and_decisions(queue: Path) -> list[tuple[str, Any]] | None:
    try:
        return [(line.key, line.cell) for line in review_queue.read_lines(queue)]
    except UsageError:
        return None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"{display_path(path)}: could not be written ({error.strerror}). Fix that, and run this again."
        ) from None


def _records(text: str, separator: str, *, spaced: bool = False) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=spaced))
    except csv.Error:
        return []


def _under_headings(
    lines: Sequence[QueueLine], sample: PoolSample, headings: list[str], queue: Path
) -> list[list[str]]:
    """Return the lines' cells in the order of a file's `headings`, with a blank in any added column."""
    own = [_plain(name) for name in queue_header(sample.columns.inputs)]
    present = list(map(_plain, headings))
    for name in own:
        if name != _ID and name not in present:
            raise UsageError(f"{display_path(queue)}: has no column '{name}' for the new rows. Add it back.")
    rows = (dict(zip(own, _cells(line, sample), strict=True)) for line in lines)
    return [[row.get(name, "") for name in present] for row in rows]


def _plain(heading: str) -> str:
    """Return a heading without what a spreadsheet may have changed: case, spacing and escaping."""
    return fold_text(heading).lstrip("'")


def _cells(line: QueueLine, sample: PoolSample) -> list[str]:
    inputs = (_readable(line.input.get(name)) for name in sample.columns.inputs)
    return [line.key, *map(escape, (clip(line.id, MAX_CELL_LENGTH), *inputs)), ""]


def _readable(value: Any) -> str:
    """Return an input as a cell. A conversation has a line for each turn, and keeps its end if it is long."""
    conversation = "\n".join(turn_lines(value))
    if len(conversation) > MAX_CELL_LENGTH:
        return OMITTED_TURNS + conversation[-MAX_CELL_LENGTH:]
    return conversation or clip("" if value is None else as_text(value), MAX_CELL_LENGTH)


def _as_csv(rows: Iterable[list[str]], separator: str, ending: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
