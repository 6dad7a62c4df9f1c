"""What measures are computed from: one run's results, or two runs' results on the same rows."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from evalrun.records import Result, Task

T = TypeVar("T")


class Facts(NamedTuple):
    """What decides which measures a run has."""

    task: Task
    confidence: bool  # answers come with one
    sliced: bool
    reported: frozenset[str] = frozenset()  # the names of the numbers that the user's metrics gave

    @classmethod
    def of(cls, task: Task, results: list[Result]) -> "Facts":
        confidence = any(
            attempt.prediction.confidence is not None for result in results for attempt in result.attempts
        )
        sliced = bool(results and results[0].example.slices)
        return cls(task, confidence, sliced, _reported(task, results))


def _reported(task: Task, results: list[Result]) -> frozenset[str]:
    names: set[str] = set()
    if task.metrics:
        for result in results:
            for attempt in result.attempts:
                names.update(attempt.score.metrics or ())
    return frozenset(names)


class _Memo:
    """Several measures often come from one pass over the rows, which is then made once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        found: T = self._known[key]
        return found


class Evidence(_Memo):
    def __init__(self, facts: Facts, results: list[Result]) -> None:
        super().__init__()
        self.facts = facts
        self.task = facts.task
        self.results = results

    @property
    def concealed(self) -> bool:
        return any(result.example.digest for result in self.results)

    @property
    def has_errors(self) -> bool:
        return any(result.error for result in self.results)


class Pairs(_Memo):
    """Both sides list the same rows in the same order."""

    def __init__(self, before: Evidence, after: Evidence) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.rows = list(zip(before.results, after.results, strict=True))
