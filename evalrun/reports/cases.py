"""How one example reads."""

from evalrun.core.errors import clip
from evalrun.core.jsontext import as_text
from evalrun.records import Result, Task

ID_WIDTH = 60
TEXT_WIDTH = 220
DIFFERENCES = 7  # lines of them at most


def input_text(result: Result) -> str:
    if len(result.input) == 1:
        return as_text(*result.input.values())
    return "; ".join(f"{name}: {as_text(value)}" for name, value in result.input.items())


def explanation(task: Task, result: Result) -> str:
    """The model's own words: the text fields of its answer that are not scored."""
    unscored = [value for name, value in (result.output or {}).items() if name not in task.fields]
    return " ".join(value for value in unscored if isinstance(value, str))


def differences(task: Task, result: Result) -> list[str]:
    """Those of every field but the label, which is shown apart."""
    fields = [field for field in result.worst.score.fields if field.path != task.label_field]
    return [f"{field.path}: {difference}" for field in fields for difference in field.differences]


def confidence(result: Result) -> float:
    return result.worst.prediction.confidence or 0


def case(task: Task, result: Result, was: str | None = None) -> list[str]:
    """A heading and its lines. `was` is what an earlier run answered."""
    lines = [f"{clip(result.id, ID_WIDTH)}: {_outcome(task, result, was)}"]
    if result.input:
        lines.append(f'"{clip(input_text(result), TEXT_WIDTH)}"')
    found = differences(task, result)
    if len(found) > DIFFERENCES:
        kept = DIFFERENCES - 1
        found = [*found[:kept], f"and {len(found) - kept:,} more"]
    lines += found
    words = explanation(task, result)
    if words:
        lines.append(f"model: {clip(words, TEXT_WIDTH)}")
    if result.error:
        lines.append(result.error.message)
    return lines


def _outcome(task: Task, result: Result, was: str | None) -> str:
    attempt = result.worst
    parts = []
    if task.label_field:
        acceptable = dict.fromkeys([task.gold(result.example) or "", *result.example.also_accept])
        parts.append(f"expected {' or '.join(acceptable)}")
    if was:
        parts.append(f"was {was}, now {task.describe(attempt)}")
    else:
        parts.append(f"got {task.describe(attempt)}")
    if attempt.prediction.confidence is not None:
        parts.append(f"confidence {attempt.prediction.confidence:.2f}")
    if len(result.attempts) > 1:
        passing = sum(one.score.passed for one in result.attempts)
        parts.append(f"{passing} of {len(result.attempts)} repeats pass")
    return ", ".join(parts)
