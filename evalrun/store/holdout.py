"""Guards the holdout: a record of what was tried on it, and runs with its text taken out."""

import heapq
import json
import time
from dataclasses import replace
from typing import Any

from evalrun.core.errors import UsageError
from evalrun.core.files import home, home_file
from evalrun.core.jsontext import digest, unordered
from evalrun.records import Attempt, Failure, Json, Result, Run, Task

FILE = "holdout.jsonl"
SKETCH = 64  # rows by which a holdout is known again, after it has grown or moved


def record_try(keys: set[str], classifier: str) -> int:
    """Notes a classifier against the holdout with these input keys, and counts those tried on it."""
    entry: Json = {
        "format": 1,
        "day": time.strftime("%F"),
        "classifier": classifier,
        "rows": heapq.nsmallest(SKETCH, keys),
    }
    try:
        with home_file(FILE).open("a+b") as file:
            file.write(json.dumps(entry).encode() + b"\n")  # one append, so that parallel runs lose nothing
            file.seek(0)
            lines = file.readlines()
    except OSError as error:
        raise UsageError(
            f"{home() / FILE}: cannot be written ({error.strerror}). Check EVALRUN_HOME."
        ) from None
    tried = set()
    for number, line in enumerate(lines, 1):
        try:
            earlier = json.loads(line) if line.strip() else entry
            if 4 * len(keys.intersection(earlier["rows"])) >= min(len(keys), len(earlier["rows"])):
                tried.add(earlier["classifier"])
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{home() / FILE}:{number}: is damaged. Delete that line.") from None
    return len(tried)


def conceal(run: Run) -> Run:
    """The run without its rows' text or the model's words. Labels and scores stay, for comparisons."""
    if run.concealed:
        return run
    examples = [_result(run.task, result) for result in run.examples]
    return replace(run, examples=examples, concealed=True, stop=run.stop and replace(run.stop, detail=""))


def guard(run: Run, *, reveal: bool) -> Run:
    return conceal(run) if run.split == "holdout" and not reveal else run


def _result(task: Task, result: Result) -> Result:
    example = result.example
    hidden = replace(example, input={}, expected=_answer(task, example.expected), digest=example.fingerprint)
    return Result(hidden, tuple(_attempt(task, attempt) for attempt in result.attempts))


def _attempt(task: Task, attempt: Attempt) -> Attempt:
    prediction, score = attempt
    output = None if prediction.output is None else _answer(task, prediction.output)
    fields = tuple(replace(field, differences=()) for field in score.fields)
    return Attempt(
        replace(prediction, output=output, error=_failure(prediction.error)),
        replace(score, fields=fields, error=_failure(score.error)),
    )


def _failure(error: Failure | None) -> Failure | None:
    return error and Failure(error.kind, "(concealed)")


def _answer(task: Task, answer: Json) -> Json:
    def hide(value: Any, path: str) -> Any:
        if value is None or path == task.label_field:
            return value
        if path in task.multi_labels and isinstance(value, list):
            return [item for item in value if str(item) in task.multi_labels[path]]
        beneath = {
            name[len(path) + 1 :].split(".")[0] for name in task.multi_labels if name.startswith(f"{path}.")
        }
        kept = {
            name: hide(value.get(name), f"{path}.{name}")
            for name in sorted(beneath)
            if isinstance(value, dict)
        }
        mask = f"(concealed {digest(unordered(value))[:4]})"  # enough to tell whether two repeats agree
        return {**kept, "": mask} if kept else mask

    return {name: hide(answer[name], name) for name in task.fields if name in answer}
