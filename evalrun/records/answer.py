"""`Answer`, the public form of a classifier's answer to one input."""

from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Answer:
    """A classifier's answer to one input.

    The classifier from `evalrun.load` returns one. Your own function may return one too, to say what its
    answer cost. Only its `output`, `cost`, `confidence` and `rejected` are then read.

    Attributes:
        output: The whole answer. Your function may give a label, a dict or a Pydantic model.
        cost: What the answer cost in US dollars, or None if that is unknown.
        confidence: The answer's confidence, from 0 to 1, or None if it has none.
        label: The value of the config's label field, or None if the answer has no single label.
        escalated: Whether a cascade's fallback gave the answer. `cost` then covers both calls.
        covered: Whether the first classifier reached `min_confidence`, as the `coverage` measure counts it.
            It is always true if the config sets no `min_confidence`.
        rejected: Whether the input was rejected, by the classifier or by `classifier.input_schema`. `label`
            is then the config's `reject_label`.
    """

    output: Any
    _: KW_ONLY
    cost: float | None = None
    confidence: float | None = None
    label: Any = None
    escalated: bool = False
    covered: bool = True
    rejected: bool = False
