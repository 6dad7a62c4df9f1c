"""The measures that are a mean of one value per example.

The report, the paired tests and the early verdict all read these same values.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from evalrun.core.jsontext import as_text, unordered
from evalrun.records import Attempt, Example, Result, Run, Task

Observe = Callable[[Result], dict[str, float]]


def credited(task: Task, example: Example, attempt: Attempt) -> str | None:
    """The predicted label, or the expected one if the answer was also acceptable."""
    answer = task.answer(attempt)
    return task.gold(example) if answer in example.also_accept else answer


def labels_at(value: Any, path: str) -> tuple[str, ...]:
    """The labels in a multi-label field."""
    for name in [path] if isinstance(value, dict) and path in value else path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return tuple(sorted({as_text(item) for item in value})) if isinstance(value, list) else ()


def label_sets(task: Task, example: Example, attempt: Attempt, path: str) -> tuple[tuple[str, ...], ...]:
    """The expected and the predicted labels of a multi-label field."""
    answered = not attempt.error and not attempt.prediction.rejected
    return labels_at(example.expected, path), labels_at(attempt.prediction.output if answered else None, path)


def _attempt_values(task: Task, example: Example, attempt: Attempt) -> dict[str, float]:
    score = attempt.score
    values = {"score": score.value, "pass_rate": float(score.passed)}
    if task.label_field:
        gold, answer = task.gold(example), credited(task, example, attempt)
        if gold == task.reject_label:
            values["rejection_recall"] = float(answer == gold)
        else:
            values["accuracy"] = values[f"recall.{gold}"] = float(answer == gold)
            if task.reject_label is not None:
                values["false_rejection_rate"] = float(answer == task.reject_label)
    for path in task.multi_labels if "rejection_recall" not in values else ():
        expected, got = label_sets(task, example, attempt, path)
        values.update({f"recall.{task.prefix(path)}{label}": float(label in got) for label in expected})
    for field in score.fields:
        values[f"field.{field.path}"] = field.score
    if example.slices and task.headline in values:
        values.update(dict.fromkeys(example.slices, values[task.headline]))
    return values | score.metrics if score.metrics else values


def is_consistent(task: Task, result: Result) -> bool:
    """Whether every repeat gave the same label or, with no label, the same scored fields and score."""

    def answer(attempt: Attempt) -> object:
        output = attempt.prediction.output or {}
        if task.label_field:
            return task.answer(attempt)
        return round(attempt.score.value, 12), *(unordered(output.get(name)) for name in task.fields)

    return result.error is None and len(set(map(answer, result.attempts))) == 1


def observer(run: Run) -> Observe:
    """A function from a result to its value on each measure that it counts toward."""
    task = run.task
    # An error or a false rejection stays in the denominator of every number that the user's metrics give.
    scores = (attempt.score for result in run.examples for attempt in result.attempts) if task.metrics else ()
    zeros = {name: 0.0 for score in scores for name in score.metrics or ()}

    def one(example: Example, attempt: Attempt) -> dict[str, float]:
        values = _attempt_values(task, example, attempt)
        return zeros | values if zeros and (attempt.error or values.get("false_rejection_rate")) else values

    def observe(result: Result) -> dict[str, float]:
        if len(result.attempts) == 1:
            values = one(result.example, result.attempts[0])
        else:
            repeats = defaultdict(list)
            for attempt in result.attempts:
                for name, value in one(result.example, attempt).items():
                    repeats[name].append(value)
            values = {name: math.fsum(each) / len(each) for name, each in repeats.items()}
            values["consistency"] = float(is_consistent(task, result))
        values["error_rate"] = float(result.error is not None)
        return values

    return observe
