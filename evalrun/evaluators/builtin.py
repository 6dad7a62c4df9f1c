"""The built-in evaluators. Each is its own options, so an unknown option is a config error."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from evalrun.config.settings import Section, key
from evalrun.core.jsontext import as_text, is_number, same
from evalrun.evaluators import Evaluator, Grade
from evalrun.records import Json


class Textual(Section):
    case_sensitive: bool = key(True, "Whether letter case counts.")
    strip_whitespace: bool = key(True, "Ignore spaces at either end.")

    def text(self, value: Any) -> str:
        text = as_text(value).strip() if self.strip_whitespace else as_text(value)
        return text if self.case_sensitive else text.casefold()


class Exact(Textual):
    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        if isinstance(extracted, str) and isinstance(expected, str):
            return Grade(float(self.text(extracted) == self.text(expected)))
        return Grade(float(same(extracted, expected)))


class Contains(Textual):
    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        part, whole = self.text(expected), self.text(extracted)
        # Every text contains the empty one, which would pass anything.
        return Grade(float(part in whole if part else not whole), reason="does not contain it")


class Regex(Section):
    pattern: str | None = key(None, "The pattern to search for. Default: the expected value.")
    case_sensitive: bool = key(True, "Whether letter case counts.")

    def compiled(self, expected: Any) -> re.Pattern[str]:
        return re.compile(self.pattern or as_text(expected) or r"\A\Z", 0 if self.case_sensitive else re.I)

    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        pattern = self.compiled(expected)
        return Grade(
            float(bool(pattern.search(as_text(extracted)))), reason=f"does not match {pattern.pattern}"
        )


class Levenshtein(Textual):
    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        from rapidfuzz.distance import Levenshtein

        score = Levenshtein.normalized_similarity(self.text(extracted), self.text(expected))
        return Grade(score, reason=f"similarity {score:.2f}")


class Numeric(Section):
    tolerance: float | None = key(None, "Passes within this difference, in place of `pass_at`.", ge=0)
    scale: float = key(1, "The difference at which the score reaches 0.", gt=0)

    async def __call__(self, extracted: Any, expected: Any, given: Json, path: str) -> Grade:
        # In decimal, as they were written: in floats, 0.8 - 0.6 is more than 0.2.
        got, wanted = as_decimal(extracted), as_decimal(expected)
        if got is None or wanted is None:
            return Grade(0, False, "not a number")
        difference = abs(got - wanted)
        score = float(max(Decimal(0), 1 - difference / Decimal(str(self.scale))))
        slack = max(abs(got), abs(wanted)) * Decimal(
            "4e-16"
        )  # for a value that was itself computed in floats
        within = None if self.tolerance is None else difference <= Decimal(str(self.tolerance)) + slack
        return Grade(score, within, f"off by {float(difference):g}")


def as_decimal(value: Any) -> Decimal | None:
    text = str(value).strip() if is_number(value) or isinstance(value, str) else ""
    return Decimal(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", text) else None


class TextSimilarity(Section):
    model: str | None = key(None, "An embedding model, as for the `local` provider.")

    def using(self, similarity: Callable[[str, str], float]) -> Evaluator:
        async def evaluate(extracted: Any, expected: Any, given: Json, path: str) -> Grade:
            score = min(1.0, max(0.0, round(similarity(as_text(extracted), as_text(expected)), 9)))
            return Grade(score, reason=f"similarity {score:.2f}")

        return evaluate
