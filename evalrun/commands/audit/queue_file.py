"""Writes the queue of a sample and its sample file, without ever losing what a person has entered."""

import codecs
import csv
import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from evalrun.config.output import fold_text
from evalrun.core.errors import UsageError, clip
from evalrun.core.files import MAX_DATASET_BYTES, decode, display_path, read_bytes, replacing, write_atomic
from evalrun.core.jsontext import as_text
from evalrun.data import review_queue
from evalrun.data.escaping import BYTE_ORDER_MARK, escape
from evalrun.data.readers.grids import HEADER_SEARCH_LINES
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
    # A queue that was saved under another suffix, such as queue.xlsx, has the same sample file.
    for other in queue.parent.iterdir() if stored.exists() else ():
        if other.stem == queue.stem and other.name != queue.name and _has_sample_decisions(other):
            raise UsageError(
                f"--csv {display_path(queue)}: a new draw would replace {stored.name}, which the decisions "
                f"in {other.name} need. Choose another path."
            )


def _has_sample_decisions(path: Path) -> bool:
    try:
        return path.is_file() and any(
            review_queue.is_sample_key(line.key) for line in review_queue.read_decisions(path)
        )
    except UsageError:
        return False


def write_new_queue(queue: Path, sample: PoolSample) -> None:
    """Write a first draw to a path that `check_new_queue` has allowed. Raises `UsageError` if that fails."""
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
    """Return a queue's content with `lines` added at its end. Not a byte of what it has is changed.

    The new lines follow the file's own encoding, separator and order of columns, since a spreadsheet may have
    changed them. Raises `UsageError` if they cannot.
    """
    content = read_bytes(queue, MAX_DATASET_BYTES)
    text = decode(content, errors="replace")
    headings = review_queue.read_headings(queue)
    separator = next((one for one in _SEPARATORS if headings in _first_records(text, one)), None)
    if separator is None:
        raise UsageError(f"{display_path(queue)}: rows can be added only to a CSV file. {_SAVE_AS_CSV}")
    rows = _under_headings(lines, sample, headings, queue)
    ending = "\n" if "\r" not in text else "\r\n"
    added = ("" if text.endswith(("\n", "\r")) else ending) + _as_csv(rows, separator, ending)
    if encoding := _WIDE_ENCODINGS.get(content[:2]):
        return content + added.encode(encoding, "backslashreplace")
    if added.isascii():
        return content + added.encode()
    if text.count("\ufffd") > content.count("\ufffd".encode()):
        raise UsageError(f"{display_path(queue)}: is not UTF-8, which the new rows need. {_SAVE_AS_CSV}")
    mark = BYTE_ORDER_MARK.encode() if content.isascii() else b""
    return mark + content + added.encode(errors="backslashreplace")


def write_extended_queue(queue: Path, content: bytes, sample: PoolSample, added: Sequence[QueueLine]) -> None:
    """Replace a queue with its `content` from `extended_queue`, and its sample file with `sample`.

    The sample file is written first. After a crash between the two, the new rows only count as blank, and
    the next `--more` puts them in. Raises `UsageError` if a write fails, or if the queue would read
    differently.
    """
    expected = [line[:2] for line in review_queue.read_lines(queue)]
    with _writing(queue), replacing(queue) as draft:
        draft.write_bytes(content)
        shutil.copymode(queue, draft)
        if _keys_and_decisions(draft) != [*expected, *((line.key, "") for line in added)]:
            raise UsageError(
                f"{display_path(queue)}: new rows would not line up with its own. {_SAVE_AS_CSV}"
            )
        with _writing(stored := sample_file.path_beside(queue)):
            write_atomic(stored, sample_file.render(sample))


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


def _first_records(text: str, separator: str) -> list[list[str]]:
    try:
        return list(
            islice(csv.reader(io.StringIO(text, newline=""), delimiter=separator), HEADER_SEARCH_LINES)
        )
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
