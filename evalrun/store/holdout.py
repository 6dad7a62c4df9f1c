"""The holdout record: a log with a line for each time that a classifier was tried on a holdout.

Each try makes a holdout a less fair test, so reports say how many there have been. A line identifies its
holdout by a bottom-k sketch: the smallest hashes of its rows' inputs. That still matches after the dataset
has grown or moved.
"""

import heapq
import json
import time
from collections import defaultdict
from dataclasses import asdict
from typing import NamedTuple

from evalrun.core.errors import UsageError
from evalrun.core.files import append_to_log, home
from evalrun.core.jsontext import digest
from evalrun.records import ConfigRecord
from evalrun.store import migrations

FILE = "holdout.jsonl"
SKETCH_SIZE = 64  # the number of input hashes in a sketch
MIN_SKETCH_OVERLAP = 0.25  # the share of a sketch's rows that must still be in the holdout for it to match


class AnswerDigests(NamedTuple):
    """Digests of which rows a classifier was asked, and of its answers to them.

    They tell apart classifiers whose settings are equal, such as a service that was redeployed.
    """

    asked: str
    said: str


class _HoldoutTry(NamedTuple):
    """One occasion on which a classifier was tried on a holdout, as read from the log of holdout use."""

    classifier: str  # the classifier's identity: the digest of its settings, followed by its other digests
    asked: str  # As in `AnswerDigests`. Both are empty if the answers were not recorded.
    said: str
    test: str | None  # for a winner of `improve`, the `test` given to `record_winner`; otherwise None


def record_try(keys: set[str], config: ConfigRecord, answers: AnswerDigests | None) -> int:
    """Log that a classifier was tried on a holdout, and return how many different ones have been tried on it.

    `keys` are the hashes of the holdout's inputs, which identify it. If the same settings have given
    different `answers` to the same rows, as a redeployed service may, each set of answers counts as another
    classifier.
    """
    said: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for earlier in _record(keys, config, answers._asdict() if answers else {}):
        said[earlier.classifier][earlier.asked].add(earlier.said)
    return sum(max(map(len, by_rows.values())) for by_rows in said.values())


def record_winner(keys: set[str], config: ConfigRecord, test: str) -> int:
    """Log that a winner of `improve` was tested on a holdout, and return which winner it is: 1 for the first.

    `keys` are the hashes of the holdout's inputs. `test` is a hash of everything that the winner's verdict
    rests on, or empty while that is not yet known. A winner that was tested before keeps its number only if
    that hash is the same. Otherwise a user could retry it until it passed by chance.
    """
    winners: list[tuple[str, str]] = []
    number = 0
    for earlier in _record(keys, config, {"winner": test}):
        if earlier.test is not None:
            number = _number_among(winners, earlier.classifier, earlier.test)
    return number


def _number_among(winners: list[tuple[str, str]], classifier: str, test: str) -> int:
    """Return a winner's position among the `winners` tested on a holdout, from 1, and append it if it is new.

    Each winner is a pair of a classifier's identity and `test`, a hash of what its verdict rests on. An empty
    `test` is not known yet, and matches any other. If several entries match, the latest is used.
    """
    for place in reversed(range(len(winners))):
        other, its_test = winners[place]
        if other == classifier and (not test or not its_test or test == its_test):
            winners[place] = classifier, test or its_test
            return place + 1
    winners.append((classifier, test))
    return len(winners)


def _record(keys: set[str], config: ConfigRecord, extra_fields: dict[str, object]) -> list[_HoldoutTry]:
    """Append a line to the record, and return all the tries on this holdout, oldest first."""
    entry = {
        "format": 1,
        "day": time.strftime("%F"),
        "classifier": config.classifier,
        "digests": digest({key: asdict(one) for key, one in config.digests_under("classifier").items()}),
        "rows": heapq.nsmallest(SKETCH_SIZE, keys),
        **extra_fields,
    }
    lines = []
    for number, line in enumerate(append_to_log(FILE, json.dumps(entry)), 1):
        if not line.strip():
            continue
        try:
            earlier = json.loads(line)
            shared = keys.intersection(earlier["rows"])
            if len(shared) >= MIN_SKETCH_OVERLAP * min(len(keys), len(earlier["rows"])):
                lines.append(earlier | {"classifier": str(earlier["classifier"])})
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{home() / FILE}:{number}: is damaged. Delete that line.") from None
    migrations.fill_holdout_digests(lines)
    return [
        _HoldoutTry(
            classifier=f"{line['classifier']}{line['digests']}",
            asked=str(line.get("asked", "")),
            said=str(line.get("said", "")),
            test=line.get("winner"),
        )
        for line in lines
    ]
