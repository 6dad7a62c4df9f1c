"""Reads the queue of a sample together with its sample file, and checks that the two belong together."""

from pathlib import Path

from evalrun.core.errors import Problems, UsageError, clip
from evalrun.core.files import display_path
from evalrun.data import review_queue
from evalrun.data.cells.values import is_blank
from evalrun.data.review_queue import DecisionCell
from evalrun.records.pool_sample import PoolSample
from evalrun.store import sample_file

SHOWN_LENGTH = 40  # characters of an unknown key


def read_queue(path: Path) -> tuple[PoolSample, list[DecisionCell]]:
    """Return the sample of the queue at `path`, and the queue's lines for it, whether decided or blank.

    A key may be on several lines or on none. Raises `UsageError` if either file cannot be read, if they come
    from different draws, or if a decision has no key of this sample.
    """
    lines = _read_lines(path)
    sample = sample_file.read_beside(path)
    stored = sample_file.path_beside(path).name
    keys = {line.key for line in sample.lines}
    unknown = [line for line in lines if line.key not in keys]
    foreign = [line for line in unknown if review_queue.is_sample_key(line.key)]
    if foreign:
        backup = sample_file.backup_path(review_queue.prefix_of_key(foreign[0].key))
        kept = f" That draw's is kept as {display_path(backup)}." if backup.exists() else ""
        raise UsageError(
            f"{foreign[0].place}: this line is from another draw than {stored}. "
            f"Restore the sample file that `evalrun sample` last wrote with this queue.{kept}"
        )
    problems = Problems()
    for line in (line for line in unknown if not is_blank(line.cell)):
        has = f"the unknown key '{clip(line.key, SHOWN_LENGTH)}'" if line.key else "no key"
        problems.append(f"{line.place}: has a decision, but {has}. Restore the line's key from {stored}.")
    problems.raise_if_any()
    return sample, [line for line in lines if line.key in keys]


def _read_lines(path: Path) -> list[DecisionCell]:
    """Read a queue's lines. Raises `UsageError` for another kind of file, or a copy under another name."""
    name = display_path(path)
    stored = sample_file.path_beside(path)
    if path.name.endswith(sample_file.SUFFIX):
        queue = name.removesuffix(sample_file.SUFFIX)
        raise UsageError(f"{name}: is the file beside a queue. Name the queue itself, such as {queue}.csv.")
    if path.is_file() and not stored.exists() and not review_queue.may_be_a_queue(path):
        raise UsageError(f"{name}: is not a queue. `evalrun sample FILE --csv queue.csv` writes one.")
    lines = review_queue.read_lines(path)
    if any(review_queue.is_review_key(line.key) for line in lines):
        raise UsageError(
            f"{name}: is a queue from `evalrun review`, whose rows were not drawn at random. "
            "List it under dataset.corrections, or draw a queue with `evalrun sample`."
        )
    draws = {review_queue.prefix_of_key(line.key) for line in lines}
    for other in () if stored.exists() else sample_file.paths_in(path.parent):
        if any(sample.id in draws for sample in sample_file.read_each([other])):
            raise UsageError(
                f"{name}: has no {stored.name} beside it. Its lines are from {other.name}, so copy that "
                "file to this name."
            )
    return lines
