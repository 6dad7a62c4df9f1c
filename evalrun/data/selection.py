"""Which rows a run takes. Every choice is by hash, so none moves when the file grows or is reordered."""

import heapq

from evalrun.config.output import fold
from evalrun.core.jsontext import as_text, digest
from evalrun.records import Example, Json


def input_key(given: Json) -> str:
    """Equal for inputs that differ only in letter case, spacing or the names of their columns."""
    return digest(sorted(fold(as_text(value)) for value in given.values()))


def held_out(key: str, share: float) -> bool:
    return int(key[:8], 16) < share * 16**8


def shuffled(examples: list[Example], seed: str) -> list[Example]:
    return sorted(examples, key=lambda example: digest([seed, example.id]))


def sample(examples: list[Example], size: int) -> list[Example]:
    chosen = heapq.nsmallest(size, examples, key=lambda example: digest(["sample", example.id]))
    return sorted(chosen, key=lambda example: example.row)


def shard(examples: list[Example], number: int, shards: int) -> list[Example]:
    """Equal inputs land together, and so still share one call. The holdout uses the hash's other half."""
    return [example for example in examples if int(input_key(example.input)[8:], 16) % shards == number - 1]
