"""The holdout record: a line for each time that a classifier was tried on a holdout."""

import heapq
import json
import time

from evalrun.core.errors import UsageError
from evalrun.core.files import home, home_file

FILE = "holdout.jsonl"
SKETCH = 64  # rows by which a holdout is known again, after it has grown or moved
SAME_HOLDOUT = 0.25  # the share of a sketch that must still be there


def record_try(keys: set[str], classifier: str) -> int:
    """Notes a classifier against the holdout with these input keys, and counts those tried on it."""
    rows = heapq.nsmallest(SKETCH, keys)
    lines = _append(
        json.dumps({"format": 1, "day": time.strftime("%F"), "classifier": classifier, "rows": rows})
    )
    tried = set()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            earlier = json.loads(line)
            shared = keys.intersection(earlier["rows"])
            if len(shared) >= SAME_HOLDOUT * min(len(keys), len(earlier["rows"])):
                tried.add(earlier["classifier"])
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{home() / FILE}:{number}: is damaged. Delete that line.") from None
    return len(tried)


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
