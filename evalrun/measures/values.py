"""The values that measuring gives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    """A measure on one run, with its 95% interval if it has one. An undefined value is None."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0


@dataclass(frozen=True)
class Change:
    """A measure on the rows that two runs share, with a paired 95% interval on the difference."""

    before: float | None
    after: float | None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    p_drop: float | None = None  # one-sided


UNDEFINED = Measure(None)
