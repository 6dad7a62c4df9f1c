"""The sections that list examples: the failures, the errors, or those that match a filter."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from heapq import nlargest
from itertools import zip_longest
from typing import NamedTuple

from evalrun.core.errors import UsageError, clip, count, suggest
from evalrun.records import Failure, Result, Task
from evalrun.reports.blocks import Block, Cases, Code, Either, Sheet, Text, showing
from evalrun.reports.cases import ID_WIDTH, case, confidence
from evalrun.reports.explorer import Explorer
from evalrun.reports.report import Section
from evalrun.reports.spreadsheet import example_rows
from evalrun.verdict.outcomes import Comparison
from evalrun.verdict.run import Run

FAILURES = 10
ERRORS = 20  # of one kind


class View(NamedTuple):
    """Which examples the formats that have only text should list."""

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

    def matches(self, task: Task, result: Result) -> bool:
        if self.label is not None and task.gold(result.example) != self.label:
            return False
        if self.only_failed and result.passed:
            return False
        return not self.only_errors or result.error is not None


def listing(run: Run, comparison: Comparison | None, view: View) -> Section:
    text = _matching(run, view) if view.filtered else _failures(run, view)
    return every_example(run, comparison, list(text))


def every_example(run: Run, comparison: Comparison | None, in_text: list[Block]) -> Section:
    """The page and the CSV hold them all."""
    page = [Explorer(run, comparison)] if run.examples else []
    return Section(
        "examples", "Examples", [Either(page, in_text), Sheet(lambda: example_rows(run, comparison))]
    )


def _failures(run: Run, view: View) -> Iterator[Block]:
    failures = [result for result in run.examples if not result.passed and not result.error]
    if not failures:
        return
    title = f"Failures: {len(failures):,}"
    if run.concealed:
        yield Text(f"{title}. The holdout's rows are concealed; --reveal shows them.", gap=True)
        return
    chosen = _spread(run.task, failures, view.cap)
    if any(map(confidence, chosen)):
        title += ", the most confident first"
    if len(chosen) < len(failures):
        title += f" (showing {len(chosen):,}; --failures N shows more)"
    yield Cases(title, [case(run.task, result) for result in chosen])


def _spread(task: Task, failures: list[Result], most: int) -> list[Result]:
    """Takes from each kind of mistake in turn, the commonest kind and the most confident example first."""
    kinds: dict[Hashable, list[Result]] = defaultdict(list)
    for result in failures:
        wrong_fields = tuple(field.path for field in result.worst.score.fields if not field.passed)
        kinds[task.gold(result.example), task.answer(result.worst), wrong_fields].append(result)
    groups = [
        nlargest(most, group, key=confidence) for group in sorted(kinds.values(), key=len, reverse=True)
    ]
    chosen: list[Result] = []
    for turn in zip_longest(*groups):
        chosen += sorted(filter(None, turn), key=confidence, reverse=True)
    return sorted(chosen[:most], key=confidence, reverse=True)


def _matching(run: Run, view: View) -> Iterator[Block]:
    task = run.task
    if view.label is not None and view.label not in task.all_labels:
        raise UsageError(
            f"--label: this run has no label '{view.label}'. {suggest(view.label, task.all_labels)}"
        )
    found = [result for result in run.examples if view.matches(task, result)]
    chosen = found[: view.failures]
    title = f"Matching: {count(len(found), 'example')}{showing(len(chosen), len(found))}"
    yield Cases(title, [case(task, result) for result in chosen])
    for result in chosen:
        if view.traceback and result.error and result.error.traceback:
            yield Code(f"Traceback for {result.id}", result.error.traceback)


def errors(run: Run, view: View) -> Section:
    if not run.log.counts.errors:
        return Section("detail", "Errors", [])
    by_kind: dict[str, dict[str, Failure]] = defaultdict(dict)
    for result in run.examples:
        if result.error:
            by_kind[result.error.kind][result.id] = result.error
    page: list[Block] = []
    text: list[Block] = []
    for kind, found in sorted(by_kind.items(), key=lambda item: len(item[1]), reverse=True):
        page += _errors_of(kind, found, View(traceback=True), concealed=run.concealed)
        if not view.filtered:
            text += _errors_of(kind, found, view, concealed=run.concealed)
    return Section("detail", "Errors", [Either(page, text)])


def _errors_of(kind: str, found: dict[str, Failure], view: View, *, concealed: bool) -> Iterator[Block]:
    title = f"Errors, {kind}: {len(found):,}"
    if concealed:
        yield Cases(title, [])
        return
    shown = list(found.items())[: max(ERRORS, view.cap)]
    lines = [[f"{clip(row, ID_WIDTH)}: {error.message}"] for row, error in shown]
    yield Cases(title + showing(len(shown), len(found)), lines)
    first_with: dict[str, str] = {}  # each distinct traceback is shown once
    for row, error in shown:
        if view.traceback and error.traceback:
            first_with.setdefault(error.traceback, row)
    for traceback, row in first_with.items():
        yield Code(f"Traceback for {row}", traceback)
