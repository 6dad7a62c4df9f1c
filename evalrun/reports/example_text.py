"""Describes one example in words: its input, its answer, and what was wrong with the answer."""

from collections import Counter
from typing import Any

from evalrun.core.dotted import path_prefixes
from evalrun.core.errors import clip
from evalrun.core.jsontext import as_text
from evalrun.data.cells.conversations import is_conversation, parse_messages
from evalrun.data.cells.values import BadCell
from evalrun.records import Result, Task
from evalrun.records.attachments import with_file_names

ID_WIDTH = 60
TEXT_WIDTH = 220
MAX_DIFFERENCE_LINES = 7
TURN_BREAK = " | "
OMITTED_TURNS = "..."  # replaces the earlier turns of a conversation that is too long


def input_text(result: Result, width: int) -> str:
    """Return an example's input in at most `width` characters. A conversation keeps its last turns."""
    columns = with_file_names(result.input)
    width_each = width // len(columns)
    texts = {
        name: _last_turns(turn_lines(cell), width_each) or as_text(cell) for name, cell in columns.items()
    }
    return clip(_joined(texts, "; "), width)


def whole_input(result: Result) -> str:
    """Return an example's full input, with a line for each column and each turn of a conversation."""
    columns = with_file_names(result.input)
    return _joined(
        {name: "\n".join(turn_lines(cell)) or as_text(cell) for name, cell in columns.items()}, "\n"
    )


def _joined(texts: dict[str, str], separator: str) -> str:
    """Join the input columns' texts, naming each column if there are several."""
    if len(texts) == 1:
        return next(iter(texts.values()))
    return separator.join(f"{name}: {text}" for name, text in texts.items())


def turn_lines(cell: Any) -> list[str]:
    """Return a line for each turn of a conversation, or an empty list if the cell holds no conversation."""
    try:
        messages = parse_messages(cell) if is_conversation(cell) else []
    except BadCell:
        return []
    turns = []
    for message in messages:
        calls = [f"calls {call.name} {call.arguments}" for call in message.calls]
        turns.append(" ".join(filter(None, [f"{message.role}:", message.text, *calls])))
    return turns


def _last_turns(turns: list[str], width: int) -> str:
    """Join as many of the final turns as fit in `width`, since those are what the model answered."""
    kept: list[str] = []
    for turn in reversed(turns):
        if kept and len(TURN_BREAK.join([OMITTED_TURNS, turn, *kept])) > width:
            return TURN_BREAK.join([OMITTED_TURNS, *kept])
        kept.insert(0, turn)
    return TURN_BREAK.join(kept)


def fallback_note(result: Result) -> str:
    """Say that the answer came from a cascade's fallback, or return "" if it did not."""
    first = result.worst.prediction.first
    if first is None:
        return ""
    stated = "no confidence" if first.confidence is None else f"a confidence of {first.confidence:.2f}"
    return f"from the fallback, after {stated}"


def repeats_note(task: Task, result: Result) -> str:
    """Say how many of the row's repeats passed and what they answered, or return "" without repeats.

    Everything else that a report shows of such a row comes from its worst repeat.
    """
    attempts = result.attempts
    if len(attempts) == 1:
        return ""
    note = f"{sum(attempt.score.passed for attempt in attempts)} of {len(attempts)} repeats pass"
    answers = Counter(task.predicted_label(attempt) or "no label" for attempt in attempts)
    if len(answers) > 1:
        note += f" ({', '.join(f'{answer} x{times}' for answer, times in answers.most_common())})"
    return note


def explanation(task: Task, result: Result) -> str:
    """Return the model's explanation, which is the text fields of its answer that are not scored."""
    unscored = [value for name, value in (result.output or {}).items() if name not in task.fields]
    return " ".join(value for value in unscored if isinstance(value, str))


def differences(task: Task, result: Result, first: str | None = None) -> list[str]:
    """Return a line for each way in which a scored field differs from what was expected.

    The label is left out, because it is shown separately. The differences in the field `first` and in the
    fields beneath it, if it is given, come before the others.
    """
    fields = [field for field in result.worst.score.fields if field.path != task.label_field]
    if first:
        fields.sort(key=lambda field: first not in path_prefixes(field.path))
    return [f"{field.path}: {difference}" for field in fields for difference in field.differences]


def confidence(result: Result) -> float:
    """Return the answer's confidence for sorting, with 0 for an answer that states none."""
    return result.worst.prediction.confidence or 0


def describe_example(
    task: Task, result: Result, was: str | None = None, field: str | None = None, *, width: int = TEXT_WIDTH
) -> list[str]:
    """Return a heading and the lines of detail that show one example in a `Cases` block.

    `was` is the answer that an earlier run gave. The differences in `field`, if given, are listed first. The
    input and the model's explanation are cut to `width` characters.
    """
    lines = [f"{clip(result.id, ID_WIDTH)}: {_outcome(task, result, was)}"]
    if result.input:
        lines.append(f'"{input_text(result, width)}"')
    mistakes = differences(task, result, first=field)
    if len(mistakes) > MAX_DIFFERENCE_LINES:
        kept = MAX_DIFFERENCE_LINES - 1
        mistakes = [*mistakes[:kept], f"and {len(mistakes) - kept:,} more"]
    lines += mistakes
    explained = explanation(task, result)
    if explained:
        lines.append(f"model: {clip(explained, width)}")
    if result.error:
        lines.append(result.error.message)
    return lines


def _outcome(task: Task, result: Result, was: str | None) -> str:
    """Return a summary such as "expected bug, got billing, confidence 0.90"."""
    attempt = result.worst
    parts = []
    if task.label_field:
        acceptable = dict.fromkeys([task.gold_label(result.example) or "", *result.example.also_accept])
        parts.append(f"expected {' or '.join(acceptable)}")
    if was:
        parts.append(f"was {was}, now {task.describe(attempt)}")
    else:
        parts.append(f"got {task.describe(attempt)}")
    if attempt.prediction.confidence is not None:
        parts.append(f"confidence {attempt.prediction.confidence:.2f}")
    parts += [fallback_note(result), repeats_note(task, result)]
    return ", ".join(filter(None, parts))
