"""The built-in evaluators, but for the judge."""

import re
from decimal import Decimal
from typing import Any

from evalrun.config.kinds import key
from evalrun.core.jsontext import as_text, is_number, same
from evalrun.evaluators.evaluator import BuiltIn, Evaluator, Grade, Models
from evalrun.records import Json

FLOAT_ERROR = Decimal("4e-16")  # the share by which a value that was computed in floats may be off
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")


class Textual(BuiltIn):
    case_sensitive: bool = key(True, "Whether letter case counts.")
    strip_whitespace: bool = key(True, "Ignore spaces at either end.")

    def text(self, value: Any) -> str:
        text = as_text(value).strip() if self.strip_whitespace else as_text(value)
        return text if self.case_sensitive else text.casefold()


class Exact(Textual):
    def grade(self, extracted: Any, expected: Any) -> Grade:
        if isinstance(extracted, str) and isinstance(expected, str):
            return Grade(float(self.text(extracted) == self.text(expected)))
        return Grade(float(same(extracted, expected)))


class Contains(Textual):
    def grade(self, extracted: Any, expected: Any) -> Grade:
        part = self.text(expected)
        whole = self.text(extracted)
        # Every text contains the empty one, which would pass anything.
        found = part in whole if part else not whole
        return Grade(float(found), reason="does not contain it")


class Levenshtein(Textual):
    def grade(self, extracted: Any, expected: Any) -> Grade:
        from rapidfuzz import distance

        score = distance.Levenshtein.normalized_similarity(self.text(extracted), self.text(expected))
        return Grade(score, reason=f"similarity {score:.2f}")


class Regex(BuiltIn):
    pattern: str | None = key(None, "The pattern to search for. Default: the expected value.")
    case_sensitive: bool = key(True, "Whether letter case counts.")

    def _compiled(self, expected: Any) -> re.Pattern[str]:
        # An empty pattern would match anything, so it stands for an empty answer.
        pattern = self.pattern or as_text(expected) or r"\A\Z"
        return re.compile(pattern, 0 if self.case_sensitive else re.IGNORECASE)

    def grade(self, extracted: Any, expected: Any) -> Grade:
        pattern = self._compiled(expected)
        found = pattern.search(as_text(extracted)) is not None
        return Grade(float(found), reason=f"does not match {pattern.pattern}")

    def fault_in(self, expected: Any, path: str) -> str | None:
        try:
            self._compiled(expected)
        except re.error as error:
            return f"the pattern for '{path}' is not a regular expression ({error.msg}). Fix it."
        return None


class Numeric(BuiltIn):
    tolerance: float | None = key(None, "Passes within this difference, in place of `pass_at`.", ge=0)
    scale: float = key(1, "The difference at which the score reaches 0.", gt=0)

    def grade(self, extracted: Any, expected: Any) -> Grade:
        # In decimal, as they were written: in floats, 0.8 - 0.6 is more than 0.2.
        got = _as_decimal(extracted)
        wanted = _as_decimal(expected)
        if got is None or wanted is None:
            return Grade(0, False, "not a number")
        difference = abs(got - wanted)
        score = float(max(Decimal(0), 1 - difference / Decimal(str(self.scale))))
        within = None
        if self.tolerance is not None:
            slack = max(abs(got), abs(wanted)) * FLOAT_ERROR
            within = difference <= Decimal(str(self.tolerance)) + slack
        return Grade(score, within, f"off by {float(difference):g}")

    def fault_in(self, expected: Any, path: str) -> str | None:
        if _as_decimal(expected) is None:
            return f"'{path}' is not a number, which its numeric evaluator needs. Fix the row."
        return None


def _as_decimal(value: Any) -> Decimal | None:
    if not is_number(value) and not isinstance(value, str):
        return None
    text = str(value).strip()
    return Decimal(text) if _DECIMAL.fullmatch(text) else None


class TextSimilarity(BuiltIn):
    model: str | None = key(None, "An embedding model, as for the `local` provider.")

    def evaluator(self, models: Models) -> Evaluator:
        similarity = models.similarity(self.model)

        async def evaluate(extracted: Any, expected: Any, given: Json, path: str) -> Grade:
            # Rounded, so that equal texts score exactly 1.
            cosine = round(similarity(as_text(extracted), as_text(expected)), 9)
            score = min(1.0, max(0.0, cosine))
            return Grade(score, reason=f"similarity {score:.2f}")

        return evaluate
