"""What every evaluator is."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from evalrun.config.kinds import Keys
from evalrun.config.output import Output
from evalrun.records import Json, Prediction

K = TypeVar("K", bound=Keys)


class Grade(NamedTuple):
    score: float  # 0 to 1
    passed: bool | None = None  # None leaves it to `pass_at`
    reason: str = ""


class Evaluator(Protocol):
    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        """Grades one leaf that both sides have, or raises `Unusable`. `given` is the example's input."""
        ...


class Models(Protocol):
    """What evaluators need from the providers."""

    def with_model_keys(self, section: type[K]) -> type[K]:
        """The section, with the keys that choose a model added to its own."""
        ...

    def chat(self, options: Keys, system: str, output: Output) -> Callable[[str], Awaitable[Prediction]]:
        """Asks the model that such a section chose."""
        ...

    def similarity(self, model: str | None) -> Callable[[str, str], float]: ...


class BuiltIn(Keys):
    """A built-in evaluator's options, so that an unknown option is a config error."""

    @classmethod
    def section(cls, models: Models) -> type["BuiltIn"]:
        """What its `config` is validated as."""
        return cls

    def evaluator(self, models: Models) -> Evaluator:
        """One that needs no model has only to implement `grade`."""

        async def evaluate(extracted: Any, expected: Any, given: Json, path: str) -> Grade:
            return self.grade(extracted, expected)

        return evaluate

    def grade(self, extracted: Any, expected: Any) -> Grade:
        raise NotImplementedError

    def fault_in(self, expected: Any, path: str) -> str | None:
        """Why it could not use this expected value, if it could not."""
        return None
