"""The pool of a sample: its rows in a random order, and the hashes by which it is recognised later."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from evalrun.core.errors import UsageError
from evalrun.core.jsontext import digest
from evalrun.data.duplicates import same_input_key
from evalrun.data.readers.sources import FetchedFile
from evalrun.data.unlabelled import UnlabelledRows, fetch_files
from evalrun.records import Example
from evalrun.stats.basic import size_biased_mean


def fetch_pool(paths: Sequence[Path]) -> list[FetchedFile]:
    """Read the pool's files. Raises `UsageError` if one repeats another, as its rows would count twice."""
    files = fetch_files(paths)
    for position, file in enumerate(files):
        for other in files[:position]:
            if other.data == file.data:
                raise UsageError(f"{file.name}: is the same as {other.name}. Name each file once.")
    return files


class Pool:
    """The rows to draw from, in an order that depends only on the seed and on which rows there are.

    The first rows of any part of the pool are thus a random sample of that part, and a later draw continues
    where the last one ended.

    Attributes:
        read: Every row of the files.
        rows: The rows in random order. With a `limit`, only the first so many.
    """

    def __init__(self, read: UnlabelledRows, seed: int, limit: int | None) -> None:
        self.read = read
        examples = read.dataset.examples
        self._inputs = [digest(same_input_key(example.input)) for example in examples]
        copies: Counter[str] = Counter()
        ranks = {}
        for example in sorted(examples, key=lambda one: (self.group_of(one) or "", one.id)):
            name = self.input_of(example)
            copies[name] += 1
            ranks[example.row] = digest([seed, name, copies[name]])
        self.rows = sorted(examples, key=lambda example: ranks[example.row])[:limit]

    def input_of(self, example: Example) -> str:
        """Return a hash of a row's input, which its copies share."""
        return self._inputs[example.row]

    def group_of(self, example: Example) -> str | None:
        return self.read.groups[example.row] if self.read.groups else None

    @property
    def group_size(self) -> float:
        """The mean size of the group that a row is in. A row with no group is a group of one."""
        sizes = Counter(map(self.group_of, self.rows))
        alone = sizes.pop(None, 0)
        return size_biased_mean([(1, alone), *((size, 1) for size in sizes.values())])

    @property
    def order_digest(self) -> str:
        """A hash of the inputs, in the order of the files."""
        return digest(self._inputs)

    def digest(self, readings: Sequence[UnlabelledRows]) -> str:
        """Return a hash of the rows' inputs and groups, regardless of their order.

        It also covers any recorded answers in `readings`, which are the same files as each classifier reads
        them.
        """
        recorded = [reading.dataset.recorded for reading in readings if reading.dataset.recorded]
        rows = [
            f"{self.input_of(row)} {self.group_of(row)} {[answers[row.row] for answers in recorded]!r}"
            for row in self.read.dataset.examples
        ]
        return digest(sorted(rows))

    def cell_hashes(self, concealed: Container[int]) -> set[str]:
        """Return a hash of each distinct input cell, except in the rows at the `concealed` positions.

        These identify the pool in the log of draws. Whole inputs would not, once the config had added a
        column to them.
        """
        rows = (example for example in self.read.dataset.examples if example.row not in concealed)
        cells = {cell for example in rows for cell in same_input_key(example.input)}
        return {digest(["pool", cell])[:12] for cell in cells}


def pack_places(places: list[int]) -> str:
    """Compress a number for each of a pool's rows into a short text, for `PoolRecord.places`."""
    return base64.b64encode(zlib.compress(json.dumps(places, separators=(",", ":")).encode(), 9)).decode()


def unpack_places(text: str) -> list[int]:
    """Return the numbers that `pack_places` compressed, or an empty list if the text is damaged."""
    try:
        return [int(place) for place in json.loads(zlib.decompress(base64.b64decode(text)))]
    except (ValueError, TypeError, zlib.error):
        return []
