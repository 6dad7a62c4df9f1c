"""Says what would give an undecided audit a verdict: filling in blanks, rerunning calls, or more labels."""

import shlex
from typing import NamedTuple

from evalrun.commands.audit.config_today import ConfigToday
from evalrun.commands.audit.decisions import FilledQueue
from evalrun.commands.audit.verdicts import Obstacle
from evalrun.core.errors import clip, count
from evalrun.core.files import display_path
from evalrun.core.jsontext import as_text
from evalrun.records import Json
from evalrun.reports.blocks import Block, Cases, Code, Paragraph

SHOWN_LENGTH = 60  # characters of a row's input
_WHAT_CANNOT_BE_DONE = {
    "small_pool": "the pool has too few rows to settle it. Sample a larger pool",
    "too_close": "more labels are unlikely to settle it, as the rows are too rare or too near the limit",
}


class NextStep(NamedTuple):
    """Advice on how to reach a verdict."""

    clause: str  # for the last line, such as "about 300 more labels are needed"
    blocks: list[Block]  # the command to run, or the lines to fill in
    json: Json


def next_step(obstacle: Obstacle, queue: FilledQueue, today: ConfigToday) -> NextStep:
    """Put into words what keeps an audit from a verdict, and what to do about it."""
    reason, rows = obstacle.needed
    sample = queue.sample
    blanks = len(queue.unlabelled)
    if reason == "blanks":
        clause = f"label the {count(blanks, 'line')} that {'has' if blanks == 1 else 'have'} no label"
        lines: list[Block] = [_unlabelled_lines(queue)] if queue.labels else []
        return NextStep(clause, lines, {"reason": reason, "labels": blanks})
    if reason == "more":
        command = _more(queue, today, rows, f"To draw {count(rows, 'more row')}")
        clause = f"about {count(rows, 'more label')} {'is' if rows == 1 else 'are'} needed"
        clause += f", as well as the {blanks:,} still missing" if blanks else ""
        return NextStep(clause, [command], {"reason": reason, "labels": rows, "command": command.text})
    if reason == "failed_calls":
        return _for_failed_calls(queue, today)
    if obstacle.by_examples:
        leaked = count(sum(one.rows for one in sample.examples), "row")
        clause = f"it depends on the {leaked} among the few-shot examples. Sample a pool without them"
        return NextStep(clause, [], {"reason": "examples"})
    return NextStep(_WHAT_CANNOT_BE_DONE[reason], [], {"reason": reason})


def _for_failed_calls(queue: FilledQueue, today: ConfigToday) -> NextStep:
    """Advise repeating the failed calls, unless the answers are recorded ones that the pool lacks."""
    sample = queue.sample
    rows = sum(one.rows for one in sample.failed)
    if all(side.is_recorded for side in (sample.classifier, sample.earlier) if side):
        clause = (
            f"fill in the recorded answers that are missing in {count(rows, 'row')}, and draw a new queue"
        )
        return NextStep(clause, [], {"reason": "missing_answers"})
    command = _more(queue, today, 0, "To repeat only the failed calls, and keep your labels")
    otherwise = Paragraph("If the fault is in the rows themselves, fix the pool and draw a new queue.")
    data = {"reason": "failed_calls", "command": command.text}
    return NextStep(f"rerun the {count(rows, 'call')} that failed", [command, otherwise], data)


def _more(queue: FilledQueue, today: ConfigToday, rows: int, purpose: str) -> Code:
    """Build the command that extends a queue. `sample` writes only CSV, and not a workbook."""
    path = queue.path
    first = ""
    if path.suffix.lower() == ".xlsx":
        path = path.with_suffix(".csv")
        first = f", save {queue.path.name} as {path.name} (CSV UTF-8) and run"
    command = shlex.join(
        ["evalrun", "sample", "--more", str(rows), "--csv", display_path(path), *today.options]
    )
    return Code(f"{purpose}{first}:", command, folded=False)


def _unlabelled_lines(queue: FilledQueue) -> Cases:
    """List the lines that are blank, dropped or deleted."""
    cases = []
    for line in queue.unlabelled:
        place = queue.places.get(line.key, f"deleted; add a line with the key {line.key}")
        dropped = ", dropped" if line.key in queue.dropped else ""
        cases.append([f"{place}{dropped}: {quote_input(line.input)}"])
    return Cases(
        f"Lines to label: {len(cases):,}", cases, more_hint="--all lists them", min_rows=3, essential=True
    )


def quote_input(row_input: Json) -> str:
    """Return the start of a row's input, in quotes."""
    return f'"{clip(" ".join(" ".join(map(as_text, row_input.values())).split()), SHOWN_LENGTH)}"'
