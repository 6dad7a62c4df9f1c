"""A report as one page that needs nothing from the network."""

import base64
import hashlib
import json
import math
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from evalrun.analysis.sweep import Sweep
from evalrun.core.errors import clip
from evalrun.core.jsontext import as_text
from evalrun.records import Json, Result, Run
from evalrun.reports import blocks, comparison, examples, sections
from evalrun.reports.report import Report

MAX_EXAMPLES = 50_000
MAX_TEXT = 2000  # characters of one cell
MAX_HEAT_LABELS = 160


def _asset(name: str) -> str:
    return (files("evalrun.reports") / "page" / name).read_text("utf-8")


def _example(run: Run, result: Result, change: str) -> Json:
    task, error = run.task, result.error
    gold = task.gold(result.example)
    answers = [task.answer(attempt) for attempt in result.attempts]
    details = examples.differences(task, result)
    details += [f"{error.kind}: {error.message}"] if error else []
    details += [f"model: {words}"] if (words := examples.explanation(task, result)) else []
    details += (
        [f"was {run.comparison.was[result.id]}"] if run.comparison and result.id in run.comparison.was else []
    )
    return {
        "id": result.id,
        "input": clip(examples.input_text(result), MAX_TEXT) if result.input else "(concealed)",
        "expected": gold or clip(as_text(result.expected), MAX_TEXT),
        "got": task.describe(result.worst) if gold or error else clip(as_text(result.output), MAX_TEXT),
        "cells": list(
            dict.fromkeys(gold if answer in result.example.also_accept else answer for answer in answers)
        ),
        "confidence": result.worst.prediction.confidence,
        "state": "error" if error else "passed" if result.passed else "failed",
        "change": change,
        "details": [clip(line, MAX_TEXT) for line in details],
    }


def _examples(run: Run) -> list[Json]:
    """Broken rows first, then the failures, the confident ones on top."""
    changed = run.comparison.kinds() if run.comparison else {}
    ranks = {"broken": 0, "fixed": 1}

    def rank(result: Result) -> tuple[int, bool, float]:
        confidence = 0 if result.passed else result.worst.prediction.confidence or 0
        return ranks.get(changed.get(result.id, ""), 2), result.passed, -confidence

    return [
        _example(run, one, changed.get(one.id, "")) for one in sorted(run.examples, key=rank)[:MAX_EXAMPLES]
    ]


def _recalls(run: Run) -> list[Json]:
    gate = {threshold.metric: threshold for threshold in run.thresholds}
    return [
        {
            "label": label,
            "recall": found,
            "threshold": gate.get(name),
            "others": [
                getattr(run.metrics.get(f"{kind}.{label}"), "value", None) for kind in ("precision", "f1")
            ],
        }
        for label, name, found in sections.recalls(run)
    ]


def _heat_map(run: Run) -> Json | None:
    golds, answers, cells = sections.matrix(run)
    if not cells or len(answers) > MAX_HEAT_LABELS:
        return None
    rows = []
    for gold in golds:
        weights = [cells.get((gold, answer), 0) for answer in answers]
        # The square root keeps a small confusion visible beside a large diagonal.
        rows.append((gold, [(weight, math.sqrt(weight / sum(weights))) for weight in weights]))
    return {"answers": answers, "rows": rows, "dense": len(answers) > sections.FEW}


def _scatter(sweep: Sweep) -> Json | None:
    """Cost against quality, in shares of the plot's width and height."""
    known = [
        (entry, entry.cost_per_1000, found)
        for entry in sweep.entries
        if entry.cost_per_1000 is not None
        and (found := entry.run.metrics[entry.run.task.headline]).value is not None
    ]
    if not known:
        return None
    dearest = max(cost for _, cost, _ in known) or 1
    floor = min(0.9, math.floor(min(found.low or 0 for _, _, found in known) * 10) / 10)
    points = [
        {
            "name": entry.name,
            "passed": entry.run.passed,
            "x": cost / dearest,
            **{key: ((getattr(found, key) or 0) - floor) / (1 - floor) for key in ("value", "low", "high")},
        }
        for entry, cost, found in known
    ]
    return {"points": points, "floor": floor, "dearest": dearest, "measure": known[0][0].run.task.headline}


def _run_parts(run: Run, *, alone: bool) -> Json:
    view = examples.View(traceback=True)
    parts: Json = {"changes": list(comparison.numbers(run.comparison, run)) if run.comparison else []}
    if not alone:
        calibration = run.details.get("confidence", {})
        parts |= {
            "figures": [
                (name, run.metrics[name])
                for name in dict.fromkeys(
                    [run.task.headline, "baseline", "macro_f1", *["pass_rate"][: not run.task.label_only]]
                )
                if name in run.metrics
            ],
            "gate": [*sections.thresholds(run), *sections.notes(run)],
            "recalls": _recalls(run),
            "heat": _heat_map(run),
            "pairs": list(sections.confused_pairs(run)),
            "measures": list(sections.measures(run)),
            "reliability": calibration.get("reliability"),
            "confidence": list(sections.confidence(run, always=True)),
            "errors": list(examples.errors(run, view)),
            "calls": list(sections.calls(run)),
        }
    return parts


def render(report: Report) -> str:
    script, run = _asset("page.js"), report.run
    rows = _examples(run) if run else []
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    filters: dict[str, Any] = {
        name: getattr(blocks, name) for name in ("plain", "number", "interval", "amount", "dollars")
    }
    environment.filters.update(filters, kind=lambda block: type(block).__name__)
    return environment.from_string(_asset("page.html")).render(
        report=report,
        run=run,
        parts=_run_parts(run, alone=report.alone) if run else {},
        scatter=report.sweep and _scatter(report.sweep),
        listed=len(rows),
        # ASCII with no "<", so that nothing in it can end its element.
        data=json.dumps(rows, separators=(",", ":")).replace("<", "\\u003c"),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
