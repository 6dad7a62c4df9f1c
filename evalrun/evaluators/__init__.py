"""From a prediction to a score."""

from typing import Any, NamedTuple, Protocol

from evalrun.records import Json


class Grade(NamedTuple):
    score: float  # 0 to 1
    passed: bool | None = None  # None leaves it to `pass_at`
    reason: str = ""


class Evaluator(Protocol):
    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        """Grades one leaf that both sides have, or raises `Unusable`."""
        ...
