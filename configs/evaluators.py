"""An evaluator class. It needs nothing from evalrun."""

from typing import Any


class RatingEvaluator:
    """1.0 for the same rating, 0.7 for one within the tolerance, else 0."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.tolerance = config.get("tolerance", 0.5)

    def evaluate(
        self, extracted: float, expected: float, input_data: dict[str, Any], field_path: str
    ) -> float:
        difference = round(abs(extracted - expected), 9)
        return 1.0 if difference == 0 else 0.7 if difference <= self.tolerance else 0.0
