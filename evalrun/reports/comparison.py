"""The section that shows a comparison, and the report of `evalrun compare`."""

from collections.abc import Iterator
from typing import NamedTuple

from evalrun.core.errors import count, listing
from evalrun.core.jsontext import dumps
from evalrun.measures import extraction, fields, labels, rejection
from evalrun.measures.values import Change
from evalrun.records import MeasureKey
from evalrun.reports import examples
from evalrun.reports.blocks import (
    FEW,
    INTERVAL,
    TONES,
    Block,
    Cases,
    Check,
    Either,
    Table,
    Text,
    Tone,
    interval,
    number,
    showing,
)
from evalrun.reports.cases import case
from evalrun.reports.label_sections import label_rows
from evalrun.reports.report import Report, Section
from evalrun.reports.subject import subject
from evalrun.store.writing import comparison_json
from evalrun.verdict.outcomes import EXIT_CODES, Comparison
from evalrun.verdict.run import Run

_COLUMNS = ["before", "after", "change", INTERVAL]
# Recall has its own table, and the others would add nothing to it, to accuracy and to the fields' scores.
_LEFT_OUT = [
    labels.RECALL,
    rejection.REJECTION_RECALL,
    labels.PRECISION,
    labels.F1,
    labels.BASELINE,
    labels.LIFT,
    *extraction.SPECS,
]


class RowButtons(NamedTuple):
    """They set the page's list of examples to the broken or the fixed rows."""

    macro: str = "row_buttons"


def of_comparison(comparison: Comparison, after: Run, view: examples.View) -> Report:
    title = after.setup.title
    return Report(
        title=title,
        subject=f"run {after.id}, {subject(after)}",
        verdict=comparison.verdict,
        code=EXIT_CODES[comparison.status],
        tone=TONES[comparison.status],
        sections=[
            section(comparison, after, view),
            examples.every_example(after, comparison, in_text=[]),
            Section("thresholds", "", [check(title, comparison)]),
        ],
        json=lambda: [dumps(comparison_json(comparison)), "\n"],
        run=after,
    )


def check(title: str, comparison: Comparison) -> Check:
    name = f"comparison: {comparison.require}"
    if comparison.status == "passed":
        return Check(title, name, "passed", comparison.verdict)
    return Check(title, name, "failure" if comparison.status == "failed" else "error", comparison.verdict)


def section(comparison: Comparison, run: Run, view: examples.View) -> Section:
    blocks = [*_what_differs(comparison), *_measures(comparison, run), *_recalls(comparison, run)]
    if comparison.p_value is not None:
        flips = f"{len(comparison.rows.fixed):,} fixed, {len(comparison.rows.broken):,} broken"
        evidence = f"p = {comparison.p_value:.3g} for {comparison.headline}, two-sided"
        blocks.append(Text(f"{flips}; {evidence}", "strong", gap=True))
    blocks += [Text(note, "warn") for note in comparison.notes]
    flipped = Either(page=[RowButtons()], text=list(_flipped(comparison, run, view)))
    return Section("comparison", "Comparison", [*blocks, flipped])


def _what_differs(comparison: Comparison) -> Iterator[Block]:
    paired = count(comparison.paired, "row")
    yield Text(f"Against run {comparison.before}: {paired} paired", "strong", gap=True)
    for change in comparison.changes or ["the config is the same"]:
        yield Text(f"  {change}")
    rows = comparison.rows
    for kind, ids in (("added", rows.added), ("removed", rows.removed), ("edited", rows.edited)):
        if ids:
            yield Text(f"  {count(len(ids), 'row')} {kind}, and not paired: {listing(ids, 6)}", "warn")


def _measures(comparison: Comparison, run: Run) -> Iterator[Block]:
    delta = comparison.delta
    # For a plain label, the scores only repeat accuracy.
    specs_left_out = [*_LEFT_OUT, *fields.SPECS] if run.setup.plain else _LEFT_OUT
    left_out = {spec.key.family for spec in specs_left_out}
    others = [
        name
        for name, change in delta.items()
        if name != comparison.headline and MeasureKey.parse(name).family not in left_out
        if change.value is not None and (change.before or change.after)
    ]
    names = [comparison.headline, *others] if comparison.headline in delta else others
    if not names:
        return
    tones = [_tone(comparison, name) for name in names]
    yield Table("", ["measure", *_COLUMNS], [_row(name, name, delta[name]) for name in names], tones)


def _recalls(comparison: Comparison, run: Run) -> Iterator[Block]:
    delta = comparison.delta
    tested = [
        row for row in label_rows(run) if row.measure in delta and delta[row.measure].p_drop is not None
    ]
    if not tested:
        return
    if len(tested) > FEW:
        tested.sort(key=lambda row: delta[row.measure].value or 0)
    rows = []
    for row in tested:
        change = delta[row.measure]
        rows.append([*_row(row.label, row.measure, change), f"{change.p_drop:.2g}"])
    title = f"Recall by label (each is tested at p <= {comparison.alpha:.2g})"
    tones = [_tone(comparison, row.measure) for row in tested]
    yield Table(title, ["label", *_COLUMNS, "p of drop"], rows, tones)


def _row(title: str, name: str, change: Change) -> list[str]:
    before = number(change.before, name)
    after = number(change.after, name)
    return [title, before, after, number(change.value, name, signed=True), interval(change, name)]


def _tone(comparison: Comparison, name: str) -> Tone:
    return "bad" if name in comparison.fell else ""


def _flipped(comparison: Comparison, run: Run, view: examples.View) -> Iterator[Block]:
    if run.concealed:
        return
    results = {result.id: result for result in run.examples if result.id in comparison.was}
    for title, ids in (("Broken", comparison.rows.broken), ("Fixed", comparison.rows.fixed)):
        if ids:
            cases = [case(run.task, results[row], comparison.was[row]) for row in ids[: view.cap]]
            yield Cases(f"{title}: {len(ids):,}{showing(len(cases), len(ids))}", cases)
