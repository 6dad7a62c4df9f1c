"""`Answer`, the public form of a classifier's answer to one input."""

from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Answer:
    """A classifier's answer to one input.

    The classifier from `evalrun.load` returns one. Your own function may return one too, to say what its
    answer cost.

    Attributes:
        output: The whole answer. Your function may give a label, a dict or a Pydantic model.
        cost: What the answer cost in US dollars, or None if that is unknown.
        confidence: The answer's confidence, from 0 to 1, or None if it has none.
    """

    output: Any
    _: KW_ONLY
    cost: float | None = None
    confidence: float | None = None
