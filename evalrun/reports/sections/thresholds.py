"""The section that shows each threshold's outcome."""

from collections import defaultdict
from collections.abc import Iterable

from evalrun.reports.blocks import FEW_ROWS, PerFormat, Table, Tone
from evalrun.reports.sections.filters import link_to_rows_of
from evalrun.verdict.outcomes import ThresholdOutcome
from evalrun.verdict.run import Run

TitledOutcomes = list[tuple[str, ThresholdOutcome]]  # each row's title, and the outcome that it shows
MAX_BRIEF_MISSES = 3  # a brief report sums up a line of `thresholds` that has more misses
_RESULTS = {True: "pass", False: "FAIL", None: "no verdict"}
_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: ""}


def threshold_blocks(run: Run) -> list[PerFormat]:
    """Return the table of thresholds, or nothing if the run has none."""
    if not run.decision.thresholds:
        return []
    whole, brief = (
        threshold_table(rows)._replace(links=[link_to_rows_of(run.task, one.metric) for _, one in rows])
        for rows in whole_and_brief_rows(run.decision.thresholds)
    )
    return [PerFormat.with_brief([whole], brief=[brief])]


def whole_and_brief_rows(outcomes: Iterable[ThresholdOutcome]) -> tuple[TitledOutcomes, TitledOutcomes]:
    """Return the rows of the table of thresholds for a full report and for a brief one, misses first."""
    by_line: dict[str, list[ThresholdOutcome]] = defaultdict(list)
    for outcome in outcomes:
        by_line[outcome.threshold.line].append(outcome)
    whole = [row for line, group in by_line.items() for row in _rows_for_line(line, group)]
    brief = [row for line, group in by_line.items() for row in _brief_rows_for_line(line, group)]
    return _misses_first(whole), _misses_first(brief)


def _rows_for_line(line: str, group: list[ThresholdOutcome]) -> TitledOutcomes:
    """Return the table rows for one line of the config's `thresholds`.

    Each measure gets a row, unless the line covers many, such as every label's recall.
    """
    if len(group) <= FEW_ROWS:
        return [(outcome.metric, outcome) for outcome in group]
    return _misses_and_the_rest(line, group)


def _brief_rows_for_line(line: str, group: list[ThresholdOutcome]) -> TitledOutcomes:
    """Return a few rows for one line of the config's `thresholds`, however many measures it covers."""
    missed = sum(outcome.passed is False for outcome in group)
    if missed <= MAX_BRIEF_MISSES:
        return _misses_and_the_rest(line, group)
    return [(f"{line} (worst of {len(group)}; {missed} missed)", min(group, key=_worst_first))]


def _misses_and_the_rest(line: str, group: list[ThresholdOutcome]) -> TitledOutcomes:
    """Return the table rows that sum up one line of `thresholds` that covers several measures.

    Each measure that missed gets a row. The undecided measures share one row and those that passed share
    another, each of which shows the worst of them.
    """
    ranked = sorted(group, key=_worst_first)
    listed = [(outcome.metric, outcome) for outcome in ranked if outcome.passed is False]
    for passed in (None, True):
        alike = [outcome for outcome in ranked if outcome.passed is passed]
        if alike:
            more = " more" if len(alike) < len(group) else ""
            title = f"{line} (worst of {len(alike)}{more})" if len(alike) > 1 else alike[0].metric
            listed.append((title, alike[0]))
    return listed


def _worst_first(outcome: ThresholdOutcome) -> tuple[int, float]:
    """Sort misses first, then outcomes with no verdict, then passes, each by its margin to the threshold."""
    return [False, None, True].index(outcome.passed), outcome.threshold.margin(outcome.value)


def _misses_first(listed: TitledOutcomes) -> TitledOutcomes:
    misses = sorted((row for row in listed if row[1].passed is False), key=lambda row: _worst_first(row[1]))
    return misses + [row for passed in (None, True) for row in listed if row[1].passed is passed]


def threshold_table(listed: TitledOutcomes) -> Table:
    """Build the table with each threshold's value, requirement and result."""
    return Table(
        title="",
        header=["threshold", "value", "needs", "result"],
        rows=[
            [name, outcome.shown_value, outcome.threshold.requirement, _RESULTS[outcome.passed]]
            for name, outcome in listed
        ],
        tones=[_TONES[outcome.passed] for _, outcome in listed],
        text_columns=(0, 2, 3),
        min_rows=FEW_ROWS,
        essential=True,
    )
