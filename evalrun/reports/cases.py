"""How one example reads."""

from typing import Any

from evalrun.core.errors import clip
from evalrun.core.jsontext import as_text
from evalrun.data.cells import BadCell
from evalrun.data.conversations import has_turns, messages_of
from evalrun.records import Result, Task
from evalrun.records.attachments import with_names

ID_WIDTH = 60
TEXT_WIDTH = 220
DIFFERENCES = 7  # lines of them at most
TURN_BREAK = " | "
EARLIER = "..."  # stands for the turns that are left out


def input_text(result: Result, width: int) -> str:
    given = with_names(result.input)
    share = width // len(given)
    texts = {name: _transcript(cell, share) or as_text(cell) for name, cell in given.items()}
    if len(texts) == 1:
        return clip(texts.popitem()[1], width)
    return clip("; ".join(f"{name}: {text}" for name, text in texts.items()), width)


def _transcript(cell: Any, width: int) -> str | None:
    """As many turns as fit, from the last one back, since that is what the model answered."""
    try:
        messages = messages_of(cell) if has_turns(cell) else []
    except BadCell:
        return None
    lines: list[str] = []
    for message in reversed(messages):
        calls = [f"calls {call.name} {call.arguments}" for call in message.calls]
        line = " ".join(filter(None, [f"{message.role}:", message.text, *calls]))
        if lines and len(TURN_BREAK.join([EARLIER, line, *lines])) > width:
            return TURN_BREAK.join([EARLIER, *lines])
        lines.insert(0, line)
    return TURN_BREAK.join(lines)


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
        lines.append(f'"{input_text(result, TEXT_WIDTH)}"')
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
