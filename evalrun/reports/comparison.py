"""The sections of a report that show a comparison."""

from collections.abc import Iterator

from evalrun.core.errors import count, listing
from evalrun.records import Change, Comparison, Run
from evalrun.reports import examples, sections
from evalrun.reports.blocks import Block, Cases, Table, Text, Tone, interval, number


def _tone(change: Change, alpha: float) -> Tone:
    return "bad" if change.p_drop is not None and change.p_drop <= alpha else ""


def _row(label: str, name: str, change: Change) -> list[str]:
    values = (number(change.before, name), number(change.after, name), number(change.value, name, "+"))
    return [label, *values, interval(change, name, "+")]


def numbers(comparison: Comparison, run: Run) -> Iterator[Block]:
    rows, delta = comparison.rows, comparison.delta
    yield Text(
        f"Against run {comparison.before}: {count(comparison.paired, 'row')} paired", "strong", gap=True
    )
    for change in comparison.changes or ["the config is the same"]:
        yield Text(f"  {change}")
    for kind in ("added", "removed", "edited"):
        if rows[kind]:
            yield Text(
                f"  {count(len(rows[kind]), 'row')} {kind}, and not paired: {listing(rows[kind], 6)}", "warn"
            )

    labels = [
        (label, name)
        for label, name, _ in sections.recalls(run)
        if name in delta and delta[name].p_drop is not None
    ]
    # Recall has its own table, and for a plain label the scores only repeat accuracy.
    left_out: tuple[str, ...] = ("recall.", "precision.", "f1.", "baseline", "lift", "rejection_recall")
    left_out += ("score", "pass_rate", "field.") * run.plain
    names = [
        name
        for name, change in sorted(delta.items(), key=lambda item: item[0] != comparison.headline)
        if change.value is not None and (change.before or change.after or name == comparison.headline)
        if not name.startswith(left_out) or name.partition(".")[0] in run.task.metrics
    ]
    columns = ["before", "after", "change", "95% interval"]
    if names:
        tones = [
            _tone(delta[name], comparison.alpha)
            if name in (comparison.headline, "score", "pass_rate")
            else ""
            for name in names
        ]
        yield Table("", ["measure", *columns], [_row(name, name, delta[name]) for name in names], tones)
    if len(labels) > sections.FEW:
        labels.sort(key=lambda pair: delta[pair[1]].value or 0)
    if labels:
        yield Table(
            f"Recall by label (a drop is beyond noise at p <= {comparison.alpha:.2g})",
            ["label", *columns, "p of drop"],
            [[*_row(label, name, delta[name]), f"{delta[name].p_drop:.2g}"] for label, name in labels],
            [_tone(delta[name], comparison.alpha) for _, name in labels],
        )
    if comparison.p_value is not None:
        counts = f"{len(rows['fixed']):,} fixed, {len(rows['broken']):,} broken"
        yield Text(
            f"{counts}; p = {comparison.p_value:.3g} for {comparison.headline}, two-sided", "strong", gap=True
        )
    yield from (Text(note, "warn") for note in comparison.notes)


def flipped(comparison: Comparison, run: Run, view: examples.View) -> Iterator[Block]:
    results = {result.id: result for result in run.examples if result.id in comparison.was}
    for kind in ("broken", "fixed") if not run.concealed else ():
        if ids := comparison.rows[kind]:
            more = f" (showing {view.cap:,})" if len(ids) > view.cap else ""
            cases = [examples.case(run.task, results[name], comparison.was[name]) for name in ids[: view.cap]]
            yield Cases(f"{kind.title()}: {len(ids):,}{more}", cases)
