"""The `date` evaluator: the same day, however it is written."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from evalrun.config.kinds import key
from evalrun.core.jsontext import as_text
from evalrun.evaluators.evaluator import BuiltIn, Grade, Grader, by_equal_keys

_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_FILLER = re.compile(r"(?<=\d)(st|nd|rd|th)\b|\b(the|of)\b|(?<=\bsep)t\b")
_PLAIN_FORMS = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


class Date(BuiltIn):
    day_first: bool | None = key(None, "Whether 03/04/2025 is the 3rd of April. Default: it is refused.")

    def grade(self, extracted: Any, expected: Any) -> Grade:
        got = self._readings(extracted)
        if len(got) != 1:
            return Grade(0, reason="could be two dates" if got else "not a date")
        return Grade(float(got == self._readings(expected)))

    def grader_of(self, answers: list[Any]) -> Grader:
        # An expected value has one reading, as `fault_in` demands.
        return by_equal_keys(answers, lambda value: frozenset(self._readings(value)))

    def fault_in(self, expected: Any, path: str) -> str | None:
        readings = self._readings(expected)
        if not readings:
            return f"'{path}' is not a date, which its date evaluator needs. Write it as 2025-04-03."
        if len(readings) > 1:
            return f"'{path}' could be two dates. Set `day_first` in its evaluator's config."
        return None

    def _readings(self, value: Any) -> set[date]:
        """The days that a value could mean. A time of day is passed over."""
        text = as_text(value).strip()
        with suppress(ValueError):
            return {datetime.fromisoformat(text).date()}
        bare = _FILLER.sub("", _WEEKDAY.sub("", text.lower()))
        words = " ".join(re.findall(r"\d+|[^\W\d]+", bare))
        readings = set()
        for form in self._forms():
            with suppress(ValueError):
                readings.add(datetime.strptime(words, form).date())
        return readings

    def _forms(self) -> list[str]:
        if self.day_first is None:
            return [*_PLAIN_FORMS, "%d %m %Y", "%m %d %Y"]
        order = "%d %m" if self.day_first else "%m %d"
        return [*_PLAIN_FORMS, f"{order} %Y", f"{order} %y"]
