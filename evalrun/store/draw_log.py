"""The log of draws: a line for each time that `evalrun sample` drew rows from a pool.

Each draw is another chance to pass by luck, so `audit` tests a later draw more strictly. A line identifies
its pool by a bottom-k sketch: the smallest hashes of its rows' inputs. That still matches after the pool has
been reordered, renamed, split or extended.
"""

import heapq
import json
import time
from collections.abc import Iterable, Mapping, Sequence

from evalrun.core.errors import UsageError
from evalrun.core.files import append_to_log, home
from evalrun.records.pool_sample import PoolRecord

FILE = "draws.jsonl"
SKETCH_SIZE = 256
MIN_OVERLAP = 0.25  # the share of the smaller pool's inputs that the other must have, to be the same pool


def sketch_of(hashes: Iterable[str]) -> tuple[str, ...]:
    """Return the sketch of a pool, from the hashes of its inputs."""
    return tuple(heapq.nsmallest(SKETCH_SIZE, set(hashes)))


def record_draw(
    draw: str, hashes: set[str], stored: Iterable[PoolRecord], extended: Mapping[str, int]
) -> dict[str, int]:
    """Log a draw, and return the number of each draw on its pool, counting from 1.

    Args:
        draw: A hash of the draw. One that was logged before keeps its number.
        hashes: The hashes of the pool's inputs.
        stored: The pools of any sample files at hand. Their draws count too, since a fresh clone has no log.
        extended: The draws on the pool that are known to the sample which this draw extends, if any.

    Raises:
        UsageError: If the log is damaged or cannot be written.
    """
    own = sketch_of(hashes)
    known = dict(extended)
    for pool in stored:
        if _is_same_pool(hashes, own, pool.sketch):
            _merge(known, pool.draws)
    entry = {"format": 1, "day": time.strftime("%F"), "draw": draw, "known": known, "rows": own}
    numbers: dict[str, int] = {}
    for place, line in enumerate(append_to_log(FILE, json.dumps(entry)), 1):
        if not line.strip():
            continue
        try:
            earlier = json.loads(line)
            if _is_same_pool(hashes, own, earlier["rows"]):
                _merge(numbers, earlier["known"])
                numbers.setdefault(earlier["draw"], max([len(numbers), *numbers.values()]) + 1)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{home() / FILE}:{place}: is damaged. Delete that line.") from None
    return numbers


def _merge(numbers: dict[str, int], others: dict[str, int]) -> None:
    """Add other draws to `numbers`. If two clones numbered a draw differently, the higher number counts."""
    for draw, number in others.items():
        numbers[draw] = max(number, numbers.get(draw, 0))


def _is_same_pool(hashes: set[str], own: Sequence[str], other: Sequence[str]) -> bool:
    """Return whether much of a pool is in the one whose sketch is `other`, or much of that one is in it.

    `hashes` and `own` are the first pool's input hashes and its sketch.
    """
    shared = len(hashes.intersection(other))
    # A full sketch tells only about the hashes up to its largest.
    comparable = [one for one in own if len(other) < SKETCH_SIZE or one <= other[-1]]
    return list(own) == list(other) or shared >= max(1, MIN_OVERLAP * min(len(comparable), len(other)))
