"""The user's own evaluator classes and whole-example metrics."""

import asyncio
import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

from evalrun.core import usercode
from evalrun.core.errors import Unusable, UsageError, clip
from evalrun.evaluators import Grade
from evalrun.records import Example, Json, Prediction
from evalrun.stats.basic import at_least


def _number(value: Any, kind: str, name: str, *, bounded: bool = True) -> float:
    try:
        number = float(value) if hasattr(value, "__float__") and not isinstance(value, str) else math.nan
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < 1e100 or (bounded and not (at_least(number, 0) and at_least(1, number))):
        wanted = "a number from 0 to 1" if bounded else "a finite number"
        raise Unusable(kind, f"{name} gave {clip(repr(value), 80)}, not {wanted}")
    return min(1.0, max(0.0, number)) if bounded else number


class _UserCode:
    """Called one at a time, since it may not be thread-safe, and on copies, since it may edit them."""

    def __init__(self, kind: str, function: Any, parameters: str) -> None:
        self.kind, self.function, self._turn = kind, function, asyncio.Lock()
        if usercode.misfit(function, *parameters.split(", ")):
            raise UsageError(f"it must be callable as ({parameters}). Change its parameters.")

    async def call(self, *arguments: Any) -> Any:
        async with self._turn:
            return await usercode.call(self.kind, self.function, *copy.deepcopy(arguments))


class CustomEvaluator(_UserCode):
    def __init__(self, cls: Callable[..., Any], config: Json) -> None:
        try:
            instance = cls(config=copy.deepcopy(config))
        except (Exception, SystemExit) as error:
            raise UsageError(f"building it as Class(config=...) failed: {usercode.summary(error)}") from None
        if not hasattr(instance, "evaluate"):
            raise UsageError(
                "it needs a method evaluate(extracted, expected, input_data, field_path). Add one."
            )
        super().__init__("evaluator", instance.evaluate, "extracted, expected, input_data, field_path")

    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        score = _number(
            await self.call(extracted, expected, given, path), self.kind, f"the evaluator of {path}"
        )
        return Grade(score, reason=f"scored {score:.2f}")


class CustomMetric(_UserCode):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__("metric", function, "example, prediction")
        self.name = name

    async def __call__(self, example: Example, prediction: Prediction) -> dict[str, float]:
        """Its measures on this example, by name."""
        name, result = self.name, await self.call(example, prediction)
        parts = dict(result) if isinstance(result, Mapping) else {"score": result}
        if not parts.keys() & {"score", "passed"}:
            raise Unusable(self.kind, f"{name} gave a dict with neither 'passed' nor 'score'")
        score = _number(parts.pop("score", parts.get("passed")), self.kind, name)
        passed = _number(parts.pop("passed", at_least(score, 1)), self.kind, f"{name}.passed")
        extra = {
            f"{name}.{key}": _number(value, self.kind, f"{name}.{key}", bounded=False)
            for key, value in parts.items()
            if hasattr(value, "__float__") and not isinstance(value, str)
        }
        return {**extra, name: score, f"{name}.pass_rate": float(passed == 1)}
