"""What `evalrun sample` records about the rows that it drew from a pool of unlabelled rows.

With the labels that people give those rows, it is all that `evalrun audit` needs. It holds no API key, and no
text of a row that was not drawn.

Each row of the pool is counted in exactly one place: a stratum, or `failed`, `examples`, `held_out` or
`agreed`. A label is always given as text, as `as_text` writes it.

The sample file stores these fields by name and omits any that is at its default, so a default must never
change.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evalrun.records.rows import Json
from evalrun.records.setup import Digests, Threshold
from evalrun.records.task import Task


@dataclass(frozen=True, slots=True)
class RowAnswers:
    """What the classifier answered for one row, and in a comparison what the other one answered.

    An answer is None if it has no label. That is a wrong answer, such as a refusal, unless the call failed.
    """

    answer: str | None = None
    earlier: str | None = None  # the answer of the classifier that `--against` names
    failed: bool = False  # The call got no reply, so its answer might have been right or wrong.
    earlier_failed: bool = False
    covered: bool = True  # The answer reached `min_confidence`, or the config sets none.


@dataclass(frozen=True, slots=True)
class AnswerCount:
    """How many rows of the pool got the same answers, and their gold label if that is already known."""

    answers: RowAnswers
    rows: int
    gold: str | None = None
    also_accept: tuple[str, ...] = ()  # other labels that count as right


@dataclass(frozen=True, slots=True)
class DrawnRow:
    """One draw. Copies of an input are separate draws with one `key`, and their answers may differ."""

    key: str  # the key of its line in the queue
    answers: RowAnswers
    group: int | None = None  # with `dataset.group`, a number shared by the draws from one group


@dataclass(frozen=True)
class PoolStratum:
    """A part of the pool, and the rows that were drawn from it at random, without replacement."""

    name: str
    counts: tuple[AnswerCount, ...]
    share: float  # the share of the draws that it is meant to get, which `--more` keeps to
    draws: tuple[DrawnRow, ...] = ()

    @property
    def rows(self) -> int:
        return sum(count.rows for count in self.counts)


@dataclass(frozen=True)
class QueueLine:
    """One line of the queue, with its inputs as the pool has them, and not as a spreadsheet may save them."""

    key: str
    id: str
    input: Json  # An attachment is given by its file name, as the pool has it.
    # The row's cells in the other columns that the config reads, such as its group or a recorded answer.
    cells: Json = field(default_factory=dict)


@dataclass(frozen=True)
class SampledClassifier:
    """The name and identity of a classifier whose answers were sampled."""

    name: str  # the config's name and variant, or the value of `--against`
    title: str  # the provider, with its model or function
    classifier: str  # as in `ConfigRecord`
    digests: dict[str, Digests] = field(default_factory=dict)
    is_recorded: bool = False  # Its answers are in the pool's columns, so asking again would add none.

    def is_same_as(self, other: "SampledClassifier") -> bool:
        """Whether the two have the same identity, by the rule of `ConfigRecord.has_same_classifier`."""
        shared = self.digests.keys() & other.digests.keys()
        changed = any(self.digests[key].differ_from(other.digests[key]) for key in shared)
        return self.classifier == other.classifier and not changed


@dataclass(frozen=True)
class SampleCommand:
    """The arguments of the command that made the first draw. Paths are relative to the sample file."""

    config: str
    files: tuple[str, ...]
    size: int
    seed: int = 0
    limit: int | None = None
    variant: str | None = None
    against: str | None = None
    overrides: tuple[str, ...] = ()  # each `--set KEY=VALUE`, unless its value could hold a secret or a row
    unstored_overrides: tuple[str, ...] = ()  # the keys of the other overrides


@dataclass(frozen=True)
class DatasetColumns:
    """The config's names for a dataset's columns, with which the labelled rows can be written as one."""

    inputs: tuple[str, ...]
    label: str = "label"
    id: str | None = None


@dataclass(frozen=True)
class PoolRecord:
    """What `--more` needs to extend a draw with no call, and to count the draws on the same pool."""

    digest: str = ""  # a hash of the pool's rows, regardless of their order
    sketch: tuple[str, ...] = ()  # the smallest hashes of its inputs, which still match after it has grown
    draws: dict[str, int] = field(default_factory=dict)  # the number of each known draw on it, by its hash
    extensions: tuple[int, ...] = ()  # the N of each `--more N` so far
    last_lines: int = 0  # how many lines the latest draw added to the queue
    # For each row, in the seed's random order, its place among all the strata's `counts`, or -2 if its call
    # failed, or else -1. It is compressed.
    places: str = ""


@dataclass(frozen=True)
class PoolSample:
    """A stratified random sample of a pool's rows, with counts of the rest."""

    id: str  # the first half of every key in its queue
    number: int  # Its latest draw was this one on the pool, counting from 1. Redraws and `--more` count.
    command: SampleCommand
    classifier: SampledClassifier
    task: Task
    options: list[Any]  # the labels with their JSON types, including the reject label
    columns: DatasetColumns
    strata: tuple[PoolStratum, ...]
    lines: tuple[QueueLine, ...]  # in the order in which they were written
    earlier: SampledClassifier | None = None  # the classifier that `--against` names
    thresholds: tuple[Threshold, ...] = ()  # as the config had them at the latest draw
    accept: dict[str, float | str] = field(default_factory=dict)
    earlier_accept: dict[str, float | str] = field(default_factory=dict)  # the same section at `git:REF`
    # The rows that cannot be drawn. A row is in the first of these that describes it.
    failed: tuple[AnswerCount, ...] = ()  # A call for the row got no reply.
    examples: tuple[AnswerCount, ...] = ()  # It equals a few-shot example, and has its label if they agree.
    held_out: tuple[AnswerCount, ...] = ()  # It equals a holdout row, and has its gold label if it has one.
    agreed: tuple[AnswerCount, ...] = ()  # The two classifiers gave the same answer.
    group_size: float = 1.0  # with `dataset.group`, the mean size of the group that a row of the pool is in
    rows_read: int = 0  # the rows in the files, of which `--limit` may have left only some in the pool
    pool: PoolRecord = field(default_factory=PoolRecord)

    @property
    def counts(self) -> Iterator[AnswerCount]:
        """The counts of every part of the pool."""
        for stratum in self.strata:
            yield from stratum.counts
        yield from (*self.failed, *self.held_out, *self.examples, *self.agreed)

    @property
    def rows(self) -> int:
        """The number of rows in the pool."""
        return sum(count.rows for count in self.counts)

    @property
    def draws(self) -> list[DrawnRow]:
        return [draw for stratum in self.strata for draw in stratum.draws]
