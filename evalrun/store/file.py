"""The run file: one JSON object, with the summary on its first line and then one example to a line."""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from evalrun.core.errors import UsageError
from evalrun.core.files import read_bytes, shown
from evalrun.core.jsontext import dumps
from evalrun.records import (
    Attempt,
    Change,
    Comparison,
    Example,
    Failure,
    FieldScore,
    Json,
    Measure,
    Prediction,
    Price,
    Result,
    Run,
    Score,
    Stop,
    Task,
    Threshold,
    Usage,
)

FORMAT = 1
MAX_BYTES = 4_000_000_000
_OPEN = ', "examples": ['


def comparison_json(comparison: Comparison) -> Json:
    counts = {kind: len(ids) for kind, ids in comparison.rows.items()}
    return {"passed": comparison.status == "passed", **counts, **asdict(comparison)}


def summary_json(run: Run) -> Json:
    summary: Json = {"format": FORMAT, "status": run.status, "verdict": run.verdict}
    summary |= {field.name: getattr(run, field.name) for field in fields(run) if field.name != "examples"}
    summary |= {name: asdict(summary[name]) for name in ("task", "price", "stop") if summary[name]}
    summary["metrics"] = {name: asdict(measure) for name, measure in run.metrics.items()}
    summary["thresholds"] = [
        {
            key: value
            for key, value in asdict(threshold).items()
            if value is not None or key in ("value", "passed")
        }
        for threshold in run.thresholds
    ]
    summary["comparison"] = run.comparison and comparison_json(run.comparison)
    return summary


def encode(run: Run) -> Iterator[str]:
    yield dumps(summary_json(run))[:-1] + _OPEN
    separator = "\n"
    for result in run.examples:
        yield separator + dumps(_result_json(result))
        separator = ",\n"
    yield "\n]}\n"


def _attempt_json(attempt: Attempt) -> Json:
    prediction, score, error = attempt.prediction, attempt.score, attempt.error
    data: Json = {"output": prediction.output, "passed": score.passed, "score": score.value, "error": None}
    if error:
        data["error"] = {key: value for key, value in asdict(error).items() if value is not None}
    for name in ("confidence", "latency", "rejected", "unasked"):
        if (value := getattr(prediction, name)) is not None and value is not False:
            data[name] = value
    if prediction.usage:
        data["usage"] = prediction.usage._asdict()
    data["fields"] = {
        field.path: {"score": field.score, "passed": field.passed, "differences": field.differences}
        for field in score.fields
    }
    if score.metrics:
        data["metrics"] = score.metrics
    return data


def _result_json(result: Result) -> Json:
    example = result.example
    data = {
        "id": example.id,
        "input": example.input,
        "expected": example.expected,
        **_attempt_json(result.worst),
    }
    data["row"] = example.row
    for name in ("also_accept", "slices", "digest"):
        if value := getattr(example, name):
            data[name] = value
    if len(result.attempts) > 1:
        data |= {"score": result.score, "repeats": [_attempt_json(attempt) for attempt in result.attempts]}
    return data


def _attempt(data: Json) -> Attempt:
    error, output = Failure(**data["error"]) if data["error"] else None, data["output"]
    prediction = Prediction(
        output,
        error if output is None else None,  # an error beside an answer came from scoring it
        data.get("rejected", False),
        data.get("confidence"),
        data.get("latency"),
        Usage(**data["usage"]) if "usage" in data else None,
        data.get("unasked", False),
    )
    scores = tuple(
        FieldScore(path, float(field["score"]), field["passed"], tuple(field["differences"]))
        for path, field in data["fields"].items()
    )
    score = Score(
        float(data["score"]), data["passed"], scores, data.get("metrics"), None if output is None else error
    )
    return Attempt(prediction, score)


def _result(data: Json) -> Result:
    also, slices = tuple(data.get("also_accept", ())), tuple(data.get("slices", ()))
    given, expected = dict(data["input"]), dict(data["expected"])
    example = Example(data["id"], given, expected, data["row"], also, slices, data.get("digest"))
    return Result(example, tuple(map(_attempt, data.get("repeats") or [data])))


def _known(cls: Any, data: Json) -> Json:
    """A later release may add keys without changing the format."""
    return {field.name: data[field.name] for field in fields(cls) if field.name in data}


def _build(cls: Any, data: Json | None) -> Any:
    return None if data is None else cls(**_known(cls, data))


def _run(data: Any, path: Path) -> Run:
    if data["format"] != FORMAT:
        raise UsageError(
            f"{shown(path)}: is in format {data['format']}, which this release cannot read. Upgrade."
        )
    examples = data["examples"]
    for index, example in enumerate(examples):  # in place, so that a large run is not held twice
        examples[index] = _result(example)
    if comparison := data["comparison"]:
        comparison["delta"] = {name: _build(Change, change) for name, change in comparison["delta"].items()}
    for name, cls in (("task", Task), ("price", Price), ("stop", Stop), ("comparison", Comparison)):
        data[name] = _build(cls, data[name])
    data["metrics"] = {name: _build(Measure, measure) for name, measure in data["metrics"].items()}
    data["thresholds"] = [_build(Threshold, threshold) for threshold in data["thresholds"]]
    return Run(**_known(Run, data))


def read(path: Path) -> Run:
    try:
        run = _run(json.loads(read_bytes(path, MAX_BYTES)), path)
        if len(run.examples) == len({result.id for result in run.examples}) == run.counts["examples"]:
            return run
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise UsageError(f"{shown(path)}: not a whole run file. Use one that `evalrun run --json` wrote.")


def read_summary(path: Path) -> Run | None:
    """A saved run without its examples, from the file's first line."""
    try:
        with path.open("rb") as file:
            return _run(json.loads(file.readline() + b"]}"), path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UsageError):
        return None
