"""The records of one row in a run: an `Example` gets a `Prediction`, which gets a `Score`.

`Example`, `Prediction` and `Result` are part of the public Python API.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from evalrun.core.errors import ExampleError, clip
from evalrun.core.jsontext import digest
from evalrun.core.secrets import redact
from evalrun.records.attachments import cell_identity
from evalrun.records.prices import Usage
from evalrun.records.ratings import Ratings, top_labels

Json = dict[str, Any]
MAX_MESSAGE = 500  # characters
MAX_ANSWER = 4000  # characters that are kept of an answer that does not fit the schema
# The kinds of error in which the model did reply, so that its reply counts as a wrong answer.
MODEL_ERROR_KINDS = ("refusal", "truncated", "off_schema")


@dataclass(frozen=True, slots=True)
class Correction:
    """A reviewer's decision about a row's gold label, with the dataset's original values."""

    decision: Literal["relabelled", "kept", "dropped"]
    was: Json  # the original label, keyed by the label field's name
    also_accepted: tuple[str, ...] = ()  # the original `also_accept`


@dataclass(frozen=True, slots=True)
class Example:
    """One row of the dataset: an input and the answer that is expected for it.

    A custom metric receives one as its first argument. Most code needs only `id`, `input` and `expected`.

    Attributes:
        id: The row's id, from the `dataset.id` column or else derived from its input.
        input: The input values, by column name. A custom metric gets each attachment as a file's path.
        expected: The expected answer, by output field, such as `{"label": "billing"}`.
        row: The row's position in the dataset, counting from 0.
        also_accept: Other labels that count as right.
        slices: The names of the slice measures that the row counts toward.
        digest: For a concealed holdout row, whose text has been removed, the original `fingerprint`.
        cluster: A number shared by rows that are linked, directly or not, by equal inputs or by
            `dataset.group`. Such rows are not independent evidence. None for a row with no link.
        ratings: Each annotator's label, or None where an annotator did not rate the row. If the
            annotators tie, `expected` and `also_accept` hold the tied labels.
        correction: The reviewer's correction, if there is one. `expected` already reflects it.
        group: With `dataset.group`, a number shared by the rows of one group.
        duplicates: With `dataset.group`, a number shared by rows with equal inputs. It is kept apart from
            `group` because one common input can link hundreds of groups into a single cluster.
    """

    id: str
    input: Json
    expected: Json
    row: int = 0
    also_accept: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    digest: str | None = None
    cluster: int | None = None
    ratings: Ratings = ()
    correction: Correction | None = None
    group: int | None = None
    duplicates: int | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the row's input and expected answer in the dataset. A correction does not change it."""
        if self.digest:
            return self.digest
        row = self.uncorrected
        return digest([list(map(cell_identity, row.input.values())), row.expected, sorted(row.also_accept)])

    @property
    def cluster_or_row(self) -> int:
        """The row's cluster number, or its position if it is in no cluster, to group rows by."""
        return self.row if self.cluster is None else self.cluster

    @property
    def uncorrected(self) -> "Example":
        """The row as the dataset has it, without any correction."""
        correction = self.correction
        if correction is None:
            return self
        expected = {**self.expected, **correction.was}
        return replace(self, expected=expected, also_accept=correction.also_accepted, correction=None)

    @property
    def decision(self) -> str | None:
        """The reviewer's decision on the row: "relabelled", "kept" or "dropped", or None if there is none."""
        return self.correction.decision if self.correction else None

    @property
    def tied(self) -> bool:
        """Whether the annotators tie on the label, and no correction settles the tie."""
        return len(top_labels(self.ratings)) > 1 and self.decision in (None, "kept")

    @property
    def set_aside(self) -> bool:
        """Whether the row has no gold label, because it is tied or dropped.

        The classifier is still asked about such a row, but it counts in no measure of quality.
        """
        if not self.ratings and not self.correction:  # a fast path for most rows
            return False
        return self.tied or self.decision == "dropped"


@dataclass(frozen=True, slots=True)
class Failure:
    """An error that left an example without a usable answer or score.

    Attributes:
        kind: A short code, such as "timeout", "refusal" or "off_schema".
        message: What went wrong, with secrets masked.
        traceback: The Python traceback of an error in the user's code, with `--traceback`.
        answer: What the classifier answered, as text, if that does not fit the schema.
    """

    kind: str
    message: str
    traceback: str | None = None
    answer: str | None = None

    @classmethod
    def from_error(cls, error: ExampleError, traceback: bool) -> "Failure":
        """Build the stored form of an error: shortened, with secrets masked, and optionally a traceback."""
        message = clip(redact(error.message), MAX_MESSAGE)
        trace = redact(error.traceback) if traceback and error.traceback else None
        answer = clip(redact(error.answer), MAX_ANSWER) if error.answer else None
        return cls(error.kind, message, trace, answer)


@dataclass(frozen=True, slots=True)
class Prediction:
    """The classifier's answer to one example, or the error that it ended in.

    A custom metric receives one as its second argument.

    Attributes:
        output: The answer, by output field, such as `{"label": "billing"}`. None after an error.
        error: Why there is no usable answer, or None.
        rejected: Whether the input was rejected, by the classifier or by `classifier.input_schema`.
        confidence: The answer's confidence, from 0 to 1, or None if it has none.
        latency: How long the call took, in seconds, or None if that is unknown.
        usage: The tokens that the call used, or None if the provider reports none.
        unasked: Whether `classifier.input_schema` rejected the input, so that no call was made.
        cost: The call's cost in USD, or None if that is unknown.
        first: In a cascade, the low-confidence answer that this answer from the fallback replaced.
    """

    output: Json | None = None
    error: Failure | None = None
    rejected: bool = False
    confidence: float | None = None
    latency: float | None = None
    usage: Usage | None = None
    unasked: bool = False
    cost: float | None = None
    first: "Prediction | None" = None

    @property
    def stages(self) -> "tuple[Prediction, ...]":
        """The predictions in the order that they were made: two if a cascade used its fallback, else one."""
        return (self.first, self) if self.first else (self,)

    @property
    def total_latency(self) -> float | None:
        """The latency in seconds, summed over both calls if a cascade fell back. None if any is unknown."""
        return _sum_if_known(self.first.latency, self.latency) if self.first else self.latency

    @property
    def total_cost(self) -> float | None:
        """The cost in USD, summed over both calls if a cascade fell back. None if any is unknown."""
        return _sum_if_known(self.first.cost, self.cost) if self.first else self.cost

    def is_confident(self, min_confidence: float) -> bool:
        """Whether the answer's confidence is at least `min_confidence`.

        An answer that has no confidence counts as confident only if it is a rejection.
        """
        if self.confidence is None:
            return self.rejected
        return self.confidence >= min_confidence

    def is_covered(self, min_confidence: float) -> bool:
        """Whether the first classifier gave this answer, and was confident enough. A fallback's never is."""
        return not self.first and self.is_confident(min_confidence)

    def needs_fallback(self, min_confidence: float) -> bool:
        """Whether a cascade sends this row on to its fallback.

        An error is not sent on, so that a broken first model cannot hide behind a good fallback.
        """
        return self.error is None and not self.is_confident(min_confidence)


def _sum_if_known(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


class ValueCounts(NamedTuple):
    """How many values at one field were right, wrong, missed or invented.

    A list field can have several values in one row. Averaging over repeats can make a count fractional.
    """

    right: int | float = 0  # `int | float`, so that pydantic does not turn a stored 1 into 1.0
    wrong: int | float = 0
    missed: int | float = 0
    invented: int | float = 0

    @property
    def given(self) -> float:
        """The number of values in the answers: the denominator of precision."""
        return self.right + self.wrong + self.invented

    @property
    def expected(self) -> float:
        """The number of values in the expected answers: the denominator of recall."""
        return self.right + self.wrong + self.missed


class FieldScore(NamedTuple):
    """The score of one field of an answer, with a description of each way in which it differs."""

    path: str
    score: float
    passed: bool
    differences: tuple[str, ...] = ()
    values: ValueCounts | None = None  # None where only a label is scored


class Score(NamedTuple):
    """The score of a whole answer, from 0 to 1, with the scores of its fields."""

    value: float
    passed: bool
    fields: tuple[FieldScore, ...] = ()
    metrics: dict[str, float] | None = None  # from the user's metrics, by the measure's name
    error: Failure | None = None  # set if scoring itself failed


class Attempt(NamedTuple):
    """The prediction and score from one repeat of one example."""

    prediction: Prediction
    score: Score

    @property
    def error(self) -> Failure | None:
        """The error from predicting or from scoring, if there was one."""
        return self.prediction.error or self.score.error

    @property
    def unknown(self) -> bool:
        """Whether the answer might have been right or wrong, because no reply came or scoring failed."""
        error = self.prediction.error or self.score.error
        return error is not None and error.kind not in MODEL_ERROR_KINDS

    @property
    def answered(self) -> bool:
        """Whether the classifier was asked, and gave an answer that could be scored."""
        return not self.error and not self.prediction.unasked


@dataclass(frozen=True, slots=True)
class Result:
    """The outcome of one example in a run. `Run.examples` is a list of these.

    With `run.repeats`, an example is asked several times. `output` then comes from the worst attempt,
    `passed` requires every attempt to pass, and `score` is the mean.

    Attributes:
        example: The row that was asked.
        attempts: A `(prediction, score)` pair for each repeat.
    """

    example: Example
    attempts: tuple[Attempt, ...]

    @property
    def id(self) -> str:
        """The row's id."""
        return self.example.id

    @property
    def input(self) -> Json:
        """The row's input values, by column name. Empty for a concealed holdout row."""
        return self.example.input

    @property
    def expected(self) -> Json:
        """The expected answer, by output field."""
        return self.example.expected

    @property
    def worst(self) -> Attempt:
        """The attempt that reports show: one with an error if any, or else a failed or the lowest-scoring
        one.
        """
        if len(self.attempts) == 1:
            return self.attempts[0]
        return min(self.attempts, key=_attempt_rank)

    @property
    def output(self) -> Json | None:
        """The classifier's answer in the worst attempt, by output field. None if it gave no usable answer."""
        return self.worst.prediction.output

    @property
    def error(self) -> Failure | None:
        """The first error in any attempt, with its `kind` and `message`. None if there was none."""
        for prediction, score in self.attempts:
            if prediction.error or score.error:
                return prediction.error or score.error
        return None

    @property
    def unknown(self) -> bool:
        """Whether any attempt might have been right or wrong, because no reply came or scoring failed."""
        return any(attempt.unknown for attempt in self.attempts)

    @property
    def passed(self) -> bool:
        """Whether every attempt passed."""
        return self.worst.score.passed

    @property
    def pass_rate(self) -> float:
        """The share of attempts that passed."""
        return sum(attempt.score.passed for attempt in self.attempts) / len(self.attempts)

    @property
    def score(self) -> float:
        """The mean score of the attempts, from 0 to 1."""
        return sum(attempt.score.value for attempt in self.attempts) / len(self.attempts)


def _attempt_rank(attempt: Attempt) -> tuple[bool, bool, float]:
    """Return a sort key that puts the worst attempt first."""
    return attempt.error is None, attempt.score.passed, attempt.score.value
