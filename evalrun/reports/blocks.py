"""A report as plain blocks of text, which each format draws and escapes in its own way."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalrun.records import Change, Measure

Tone = Literal["", "strong", "dim", "good", "warn", "bad"]
TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "incomplete": "warn", "partial": "strong"}
# Controls, line breaks, direction overrides, and what neither UTF-8 nor XML can hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Text(NamedTuple):
    text: str
    tone: Tone = ""
    gap: bool = False  # starts a new section


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    tones: Sequence[Tone] = ()  # one for each row
    words: Sequence[int] = (0,)  # the columns that hold words, not numbers


class Cases(NamedTuple):
    """Examples, each a heading and its lines."""

    title: str
    cases: list[list[str]]


class Code(NamedTuple):
    title: str
    text: str


Block = Text | Table | Cases | Code


def plain(text: str) -> str:
    """One line, with each character that could act on the reader's screen spelt out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def dollars(value: float | None) -> str:
    if value is None:
        return "unknown"
    return (
        f"${value:,.2f}"
        if value >= 1 or not value
        else f"${value:.4f}"
        if value >= 0.001
        else f"${value:.6f}"
    )


def number(value: float | None, name: str = "", sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.{6 if name == 'cost_usd' else 3}f}"


def interval(found: Measure | Change, name: str = "", sign: str = "") -> str:
    return "" if found.low is None else f"{number(found.low, name, sign)} to {number(found.high, name, sign)}"


def amount(weight: float) -> str:
    """A count, which repeats can make fractional."""
    return f"{weight:,.0f}" if abs(weight - round(weight)) < 0.005 else f"{weight:,.2f}"
