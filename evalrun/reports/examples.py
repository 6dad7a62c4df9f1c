"""Which examples a report lists, and how each one reads."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nlargest
from itertools import islice, zip_longest

from evalrun.core.errors import UsageError, clip, count, suggest
from evalrun.core.jsontext import as_text
from evalrun.records import Result, Run, Task
from evalrun.reports.blocks import Block, Cases, Code, Text

FAILURES = 10
ERRORS = 20  # of one kind


@dataclass(frozen=True)
class View:
    failures: int | None = None
    traceback: bool = False
    label: str | None = None
    only_failed: bool = False
    only_errors: bool = False

    @property
    def filtered(self) -> bool:
        return self.label is not None or self.only_failed or self.only_errors

    @property
    def cap(self) -> int:
        return FAILURES if self.failures is None else self.failures


def input_text(result: Result) -> str:
    if len(result.input) == 1:
        return as_text(*result.input.values())
    return "; ".join(f"{name}: {as_text(value)}" for name, value in result.input.items())


def explanation(task: Task, result: Result) -> str:
    """The model's own words: the text fields of its answer that are not scored."""
    words = (value for name, value in (result.output or {}).items() if name not in task.fields)
    return " ".join(value for value in words if isinstance(value, str))


def differences(task: Task, result: Result) -> list[str]:
    fields = (field for field in result.worst.score.fields if field.path != task.label_field)
    return [f"{field.path}: {difference}" for field in fields for difference in field.differences]


def case(task: Task, result: Result, was: str | None = None) -> list[str]:
    attempt, parts = result.worst, []
    if task.label_field:
        parts.append(
            "expected "
            + " or ".join(dict.fromkeys([task.gold(result.example) or "", *result.example.also_accept]))
        )
    parts += [f"was {was}", f"now {task.describe(attempt)}"] if was else [f"got {task.describe(attempt)}"]
    if attempt.prediction.confidence is not None:
        parts.append(f"confidence {attempt.prediction.confidence:.2f}")
    if len(result.attempts) > 1:
        parts.append(
            f"{round(result.pass_rate * len(result.attempts))} of {len(result.attempts)} repeats pass"
        )
    lines = [f"{clip(result.id, 60)}: {', '.join(parts)}"]
    lines += [f'"{clip(input_text(result), 220)}"'] if result.input else []
    found = differences(task, result)
    lines += [*found[:6], f"and {len(found) - 6:,} more"] if len(found) > 7 else found
    lines += [f"model: {clip(words, 220)}"] if (words := explanation(task, result)) else []
    return lines + ([result.error.message] if result.error else [])


def _confidence(result: Result) -> float:
    return result.worst.prediction.confidence or 0


def spread(task: Task, failures: list[Result], most: int) -> list[Result]:
    """Takes from each kind of mistake in turn, the most confident first."""
    kinds: dict[object, list[Result]] = defaultdict(list)
    for result in failures:
        fields = tuple(field.path for field in result.worst.score.fields if not field.passed)
        kinds[task.gold(result.example), task.answer(result.worst), fields].append(result)
    groups = [
        nlargest(most, group, key=_confidence) for group in sorted(kinds.values(), key=len, reverse=True)
    ]
    turns = (sorted(filter(None, turn), key=_confidence, reverse=True) for turn in zip_longest(*groups))
    return sorted(islice((result for turn in turns for result in turn), most), key=_confidence, reverse=True)


def listed(run: Run, view: View) -> Iterator[Block]:
    if view.filtered:
        yield from _matching(run, view)
        return
    failures = [result for result in run.examples if not result.passed and not result.error]
    if failures and run.concealed:
        yield Text(
            f"Failures: {len(failures):,}. The holdout's rows are concealed; --reveal shows them.", gap=True
        )
    elif failures:
        chosen = spread(run.task, failures, view.cap)
        more = f" (showing {len(chosen):,}; --failures N shows more)" if len(chosen) < len(failures) else ""
        first = ", the most confident first" if any(map(_confidence, chosen)) else ""
        yield Cases(
            f"Failures: {len(failures):,}{first}{more}", [case(run.task, result) for result in chosen]
        )
    yield from errors(run, view)


def errors(run: Run, view: View) -> Iterator[Block]:
    found = (
        [(result.id, result.error) for result in run.examples if result.error] if run.counts["errors"] else []
    )
    for kind, times in Counter(error.kind for _, error in found).most_common():
        own = [(name, error) for name, error in found if error.kind == kind]
        own = own[: 0 if run.concealed else max(ERRORS, view.cap)]
        more = f" (showing {len(own)})" if 0 < len(own) < times else ""
        yield Cases(
            f"Errors, {kind}: {times:,}{more}",
            [[f"{clip(name, 60)}: {error.message}"] for name, error in own],
        )
        traces = {
            error.traceback: name for name, error in reversed(own) if error.traceback and view.traceback
        }
        yield from (Code(f"Traceback for {name}", trace) for trace, name in reversed(traces.items()))


def select(run: Run, view: View) -> list[Result]:
    task, label, labels = run.task, view.label, run.task.all_labels
    if label is not None and label not in labels:
        raise UsageError(f"--label: this run has no label '{label}'. {suggest(label, labels)}")
    return [
        result
        for result in run.examples
        if (label is None or task.gold(result.example) == label)
        and not (view.only_failed and result.passed)
        and not (view.only_errors and not result.error)
    ]


def _matching(run: Run, view: View) -> Iterator[Block]:
    found = select(run, view)
    chosen = found[: view.failures]
    more = f" (showing {len(chosen):,})" if len(chosen) < len(found) else ""
    yield Cases(
        f"Matching: {count(len(found), 'example')}{more}", [case(run.task, result) for result in chosen]
    )
    for result in chosen if view.traceback else ():
        if result.error and result.error.traceback:
            yield Code(f"Traceback for {result.id}", result.error.traceback)
