"""The holdout record: a line for each time that a classifier was tried on a holdout."""

import heapq
import json
import time
from collections import defaultdict
from typing import NamedTuple

from evalrun.core.errors import UsageError
from evalrun.core.files import home, home_file

FILE = "holdout.jsonl"
SKETCH = 64  # rows by which a holdout is known again, after it has grown or moved
SAME_HOLDOUT = 0.25  # the share of a sketch that must still be there


class Answers(NamedTuple):
    """Digests of the rows that a classifier was asked, and of what it said."""

    asked: str
    said: str


def record_try(keys: set[str], classifier: str, answers: Answers | None) -> int:
    """Notes a classifier against the holdout with these input keys, and counts those tried on it.

    One that answers the same rows in several ways counts as that many.
    """
    entry = {
        "format": 1,
        "day": time.strftime("%F"),
        "classifier": classifier,
        "rows": heapq.nsmallest(SKETCH, keys),
    }
    if answers:
        entry |= answers._asdict()
    said: dict[str, dict[str | None, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    for number, line in enumerate(_append(json.dumps(entry)), 1):
        if not line.strip():
            continue
        try:
            earlier = json.loads(line)
            shared = keys.intersection(earlier["rows"])
            if len(shared) >= SAME_HOLDOUT * min(len(keys), len(earlier["rows"])):
                said[earlier["classifier"]][earlier.get("asked")].add(earlier.get("said"))
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{home() / FILE}:{number}: is damaged. Delete that line.") from None
    return sum(max(map(len, by_rows.values())) for by_rows in said.values())


def _append(line: str) -> list[bytes]:
    """Returns all the record's lines."""
    try:
        with home_file(FILE).open("a+b") as file:
            file.write(f"{line}\n".encode())  # one append, so that parallel runs lose nothing
            file.seek(0)
            return file.readlines()
    except OSError as error:
        raise UsageError(
            f"{home() / FILE}: cannot be written ({error.strerror}). Check EVALRUN_HOME."
        ) from None
