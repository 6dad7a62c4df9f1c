"""The values that pass from one stage to the next."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from evalrun.core.errors import Unusable, clip, count, listing
from evalrun.core.jsontext import as_text, digest
from evalrun.core.secrets import redact

Json = dict[str, Any]
Status = Literal["passed", "failed", "incomplete", "partial"]
EXIT_CODES = {"passed": 0, "partial": 0, "failed": 1, "incomplete": 3}


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    input: Json
    expected: Json
    row: int = 0  # position in the dataset
    also_accept: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()  # the slice measures that this row counts toward
    digest: str | None = None  # stands in for the content of a concealed row

    @property
    def fingerprint(self) -> str:
        """Changes when the row is edited."""
        return self.digest or digest([list(self.input.values()), self.expected, sorted(self.also_accept)])


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an example has no usable answer or score."""

    kind: str
    message: str
    traceback: str | None = None

    @classmethod
    def of(cls, error: Unusable, traceback: bool) -> "Failure":
        trace = redact(error.traceback) if traceback and error.traceback else None
        return cls(error.kind, clip(redact(error.message), 500), trace)


class Usage(NamedTuple):
    """Tokens of one reply. `input` leaves out what was read from or written to the prompt cache."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    batch: bool = False


@dataclass(frozen=True, slots=True)
class Price:
    """USD per million tokens of each kind in `Usage`, as (prompt size above which it applies, rate)."""

    tiers: list[list[tuple[int, float]]]

    @property
    def free(self) -> bool:
        return not any(rate for tiers in self.tiers for _, rate in tiers)

    def cost(self, usage: Usage) -> float:
        prompt = usage.input + usage.cache_read + usage.cache_write
        total = 0.0
        for tokens, tiers in zip(usage, self.tiers, strict=False):
            if tokens:
                total += tokens * next(rate for start, rate in reversed(tiers) if prompt > start or not start)
        return total / (2e6 if usage.batch else 1e6)


@dataclass(frozen=True, slots=True)
class Prediction:
    output: Json | None = None
    error: Failure | None = None
    rejected: bool = False
    confidence: float | None = None
    latency: float | None = None
    usage: Usage | None = None
    unasked: bool = False  # the input schema turned the input away


@dataclass(frozen=True, slots=True)
class FieldScore:
    path: str
    score: float
    passed: bool
    differences: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    passed: bool
    fields: tuple[FieldScore, ...] = ()
    metrics: dict[str, float] | None = None  # from the user's whole-example metrics
    error: Failure | None = None


class Attempt(NamedTuple):
    prediction: Prediction
    score: Score

    @property
    def error(self) -> Failure | None:
        return self.prediction.error or self.score.error


@dataclass(frozen=True, slots=True)
class Result:
    """An example with one attempt for each repeat."""

    example: Example
    attempts: tuple[Attempt, ...]

    @property
    def id(self) -> str:
        return self.example.id

    @property
    def input(self) -> Json:
        return self.example.input

    @property
    def expected(self) -> Json:
        return self.example.expected

    @property
    def worst(self) -> Attempt:
        """The attempt that reports show: an error or a failure, if there is one."""
        if len(self.attempts) == 1:
            return self.attempts[0]
        return min(self.attempts, key=lambda a: (a.error is None, a.score.passed, a.score.value))

    @property
    def output(self) -> Json | None:
        return self.worst.prediction.output

    @property
    def error(self) -> Failure | None:
        return self.worst.error

    @property
    def passed(self) -> bool:
        return self.worst.score.passed

    @property
    def pass_rate(self) -> float:
        return sum(attempt.score.passed for attempt in self.attempts) / len(self.attempts)

    @property
    def score(self) -> float:
        return sum(attempt.score.value for attempt in self.attempts) / len(self.attempts)


@dataclass(frozen=True, slots=True)
class Task:
    """What is scored: all that the analysis needs to know of the config."""

    fields: list[str]  # the top-level output fields that have expected values
    label_field: str | None = None
    labels: list[str] = field(default_factory=list)  # without the reject label
    reject_label: str | None = None
    multi_labels: dict[str, list[str]] = field(default_factory=dict)  # by path
    metrics: list[str] = field(default_factory=list)
    repeats: int = 1

    @property
    def headline(self) -> str:
        return "accuracy" if self.label_field else "score"

    @property
    def all_labels(self) -> list[str]:
        return [*self.labels, *filter(None, [self.reject_label])]

    @property
    def label_only(self) -> bool:
        return self.fields == [self.label_field]

    def prefix(self, path: str) -> str:
        """Multi-label measures carry their field's path only where the label alone would be ambiguous."""
        return "" if not self.label_field and len(self.multi_labels) == 1 else f"{path}."

    def gold(self, example: Example) -> str | None:
        return as_text(example.expected[self.label_field]) if self.label_field else None

    def answer(self, attempt: Attempt) -> str | None:
        """The label that was predicted. An error predicts none."""
        prediction = attempt.prediction
        if prediction.error or attempt.score.error:
            return None
        if prediction.rejected:
            return self.reject_label
        value = (prediction.output or {}).get(self.label_field or "")
        return None if value is None else as_text(value)

    def describe(self, attempt: Attempt) -> str:
        """An attempt's outcome in a word or two."""
        if attempt.error:
            return f"error ({attempt.error.kind})"
        score = f"score {attempt.score.value:.2f}"
        if not self.label_field:
            return score
        return f"{self.answer(attempt) or 'no label'}" + ("" if self.label_only else f", {score}")


@dataclass(frozen=True, slots=True)
class Measure:
    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0


@dataclass(frozen=True, slots=True)
class Threshold:
    """A bound on one measure and, once the run is judged, how it fared. `passed` is None with no verdict."""

    metric: str
    min: float | None = None
    max: float | None = None
    line: str = ""  # the config key that it comes from, such as a bare `recall`
    value: float | None = None
    passed: bool | None = None

    @property
    def bounds(self) -> str:
        signs = ((">=", self.min), ("<=", self.max))
        return " and ".join(f"{sign} {bound:.12g}" for sign, bound in signs if bound is not None)

    @property
    def shown_value(self) -> str:
        """With enough digits that a near miss does not read as equal to its bound."""
        if self.value is None:
            return "undefined"
        bounds = [bound for bound in (self.min, self.max) if bound is not None and self.passed is False]
        digits = 6 if self.metric == "cost_usd" else 3
        while digits < 12 and any(round(self.value, digits) == round(bound, digits) for bound in bounds):
            digits += 1
        return f"{self.value:.{digits}f}"

    def __str__(self) -> str:
        return f"{self.metric} is {self.shown_value}, needs {self.bounds}"


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a run has no verdict. `detail` may quote the API, and so an input."""

    kind: str
    message: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Change:
    """A measure on the rows that two runs share, with a paired 95% interval on the difference."""

    before: float | None
    after: float | None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    p_drop: float | None = None  # one-sided


@dataclass(frozen=True, slots=True)
class Comparison:
    before: str
    after: str
    require: str
    status: Status
    reason: str
    headline: str
    changes: list[str]  # to the config
    rows: dict[str, list[str]]  # ids that were added, removed, edited, fixed and broken
    paired: int
    delta: dict[str, Change]
    p_value: float | None
    was: dict[str, str]  # what the earlier run answered, for the fixed and broken rows
    notes: list[str]
    alpha: float  # the level of each one-sided test
    sampled: bool

    def kinds(self) -> dict[str, str]:
        """`rows` turned round: what happened to each id."""
        return {name: kind for kind, ids in self.rows.items() for name in ids}

    @property
    def verdict(self) -> str:
        word = {"passed": "PASSED", "failed": "FAILED"}.get(self.status, "NO VERDICT")
        return f"{word} ({self.require}{', on a sample' if self.sampled else ''}): {self.reason}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Run:
    id: str
    name: str
    created: str
    config: Json  # settings with no secrets, and their digests
    task: Task
    examples: list[Result]
    thresholds: list[Threshold]
    counts: dict[str, int]
    metrics: dict[str, Measure] = field(default_factory=dict)
    details: Json = field(default_factory=dict)  # tables that reports draw
    notes: list[str] = field(default_factory=list)  # on how the run was made
    findings: list[str] = field(default_factory=list)  # on what its numbers mean
    price: Price | None = None
    spend: Json = field(default_factory=dict)  # what this run itself cost
    variant: str | None = None
    split: str | None = None
    sample: Json | None = None  # {"kind": "limit" or "early", "of": rows in all}
    shard: list[int] | None = None  # [number, of]
    holdout: Json | None = None
    concealed: bool = False
    stop: Stop | None = None
    comparison: Comparison | None = None

    @property
    def complete(self) -> bool:
        return self.stop is None and self.shard is None

    @property
    def plain(self) -> bool:
        """Whether only a label is scored, and only as right or wrong."""
        return self.task.label_only and not self.config["settings"]["evaluators"]

    @property
    def missed(self) -> list[Threshold]:
        return [threshold for threshold in self.thresholds if threshold.passed is False]

    @property
    def status(self) -> Status:
        if self.stop:
            return "incomplete"
        if self.shard:
            return "partial"
        if not all(threshold.passed for threshold in self.thresholds):
            return "failed"
        return self.comparison.status if self.comparison else "passed"

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    @property
    def verdict(self) -> str:
        """One line that sums up the run."""
        total, sample = len(self.thresholds), ""
        if self.sample:
            early = ", decided early" if self.sample["kind"] == "early" else ""
            sample = f" (sample: {self.counts['planned']:,} of {self.sample['of']:,}{early})"
        if self.stop:
            return f"INCOMPLETE, no verdict: {self.stop.message}{sample}"
        if self.shard:
            return f"PARTIAL: shard {self.shard[0]}/{self.shard[1]} is done; merge gives the verdict{sample}"
        if missed := self.missed:
            names = listing((threshold.metric for threshold in missed), 2)
            return f"FAILED: {len(missed)} of {count(total, 'threshold')} missed: {names}{sample}"
        if self.comparison:
            return self.comparison.verdict + (f"; {count(total, 'threshold')} held" if total else "") + sample
        if not total:
            return f"DONE: no thresholds are set, so nothing was gated{sample}"
        return f"PASSED: {total} of {count(total, 'threshold')} held{sample}"

    def scored_like(self, other: "Run") -> bool:
        mine, theirs = (
            (
                run.task.label_field,
                run.task.reject_label,
                run.task.fields,
                run.config["settings"]["evaluators"],
            )
            for run in (self, other)
        )
        return mine == theirs

    def assert_passed(self) -> None:
        """Raises an AssertionError that says what was missed, unless something was gated and it held."""
        __tracebackhide__ = True  # pytest then points at the caller
        if self.passed and self.complete and (self.thresholds or self.comparison):
            return
        lines = [f"{self.title}: {self.verdict}", *(f"  {threshold}" for threshold in self.missed)]
        for result in [result for result in self.examples if not result.passed and not self.concealed][:5]:
            got = f"{result.error.kind}: {result.error.message}" if result.error else as_text(result.output)
            lines.append(
                f"  {result.id}: {clip(as_text(result.input), 80)} "
                f"expected {as_text(result.expected)}, got {got}"
            )
        raise AssertionError("\n".join(lines))

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.title}: {self.verdict}>"
