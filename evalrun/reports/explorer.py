"""The page's list of examples, which its script searches and filters."""

import json
from typing import NamedTuple

from evalrun.core.errors import clip
from evalrun.core.jsontext import as_text
from evalrun.records import Json, Result
from evalrun.reports import cases
from evalrun.reports.thumbnails import NEEDS_PILLOW, Thumbnails
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.run import Run

MAX_EXAMPLES = 50_000
MAX_TEXT = 2000  # characters of one cell
_FIRST = {"broken": 0, "fixed": 1}


class Explorer(NamedTuple):
    run: Run
    comparison: Comparison | None
    macro: str = "explorer"

    @property
    def listed(self) -> int:
        return min(len(self.run.examples), MAX_EXAMPLES)

    def data(self) -> str:
        """JSON in ASCII with no "<", so that nothing in it can end its element."""
        changes = self.comparison.rows.by_id() if self.comparison else {}

        def rank(result: Result) -> tuple[int, bool, float]:
            """Broken and fixed rows first, then the failures, the confident ones on top."""
            confidence = 0 if result.passed else cases.confidence(result)
            return _FIRST.get(changes.get(result.id, ""), len(_FIRST)), result.passed, -confidence

        chosen = sorted(self.run.examples, key=rank)[:MAX_EXAMPLES]
        rows = [self._row(result, changes.get(result.id, "")) for result in chosen]
        thumbnails = Thumbnails(self.run.setup)
        for row, result in zip(rows, chosen, strict=True):
            urls = thumbnails.of(result)
            if urls:
                row["images"] = [url for url in urls if url != NEEDS_PILLOW]
            if NEEDS_PILLOW in urls:
                row["details"].append(NEEDS_PILLOW)
        return json.dumps(rows, separators=(",", ":")).replace("<", "\\u003c")

    def _row(self, result: Result, change: str) -> Json:
        task = self.run.task
        gold = task.gold(result.example)
        got = task.describe(result.worst) if gold or result.error else clip(as_text(result.output), MAX_TEXT)
        credited = (task.credited(result.example, attempt) for attempt in result.attempts)
        return {
            "id": result.id,
            "input": cases.input_text(result, MAX_TEXT) if result.input else "(concealed)",
            "expected": gold or clip(as_text(result.expected), MAX_TEXT),
            "got": got,
            "cells": list(dict.fromkeys(credited)),  # the heat map's columns that it counts in
            "confidence": result.worst.prediction.confidence,
            "state": _state(result),
            "change": change,
            "details": [clip(line, MAX_TEXT) for line in self._details(result)],
        }

    def _details(self, result: Result) -> list[str]:
        task = self.run.task
        lines = cases.differences(task, result)
        if result.error:
            lines.append(f"{result.error.kind}: {result.error.message}")
        words = cases.explanation(task, result)
        if words:
            lines.append(f"model: {words}")
        if self.comparison and result.id in self.comparison.was:
            lines.append(f"was {self.comparison.was[result.id]}")
        return lines


def _state(result: Result) -> str:
    if result.error:
        return "error"
    return "passed" if result.passed else "failed"
