"""The verdict on a change: two runs, joined on id, held to a requirement."""

import re
from collections import Counter
from dataclasses import replace

from evalrun.analysis import changes
from evalrun.analysis.changes import Pair
from evalrun.core.errors import UsageError, listing
from evalrun.records import Change, Comparison, Example, Run, Status
from evalrun.stats import paired
from evalrun.stats.basic import at_least

ALPHA = 0.05
LARGE_DROP = 0.05
MIN_OVERLAP = 0.5
FEW_ROWS = 3  # a label with fewer says nothing either way
Verdict = tuple[Status, str]


def check_requirement(require: str) -> str:
    margin = re.fullmatch(r"within:(0|0?\.\d+)", require)
    if not margin and require not in ("not-worse", "better"):
        raise UsageError(
            f"--require: '{require}' is not known. Use not-worse, better, or such as within:0.02."
        )
    return require


def compare(before: Run, after: Run, require: str, *, pooled: bool = True) -> Comparison:
    """Without `pooled`, the measures that need a bootstrap are left out. No verdict depends on them."""
    pairs, rows = _join(before, after)
    task, moved = after.task, changes.moves(before, after, pairs)
    delta = changes.pooled_changes(before, after, pairs) if pairs and pooled else {}
    delta |= {name: changes.rate_change(name, found) for name, found in moved.items()}
    delta = {name: delta[name] for name in after.metrics if name in delta}

    overall = _overall(after)
    labels = [name for name in delta if name in moved and re.match(r"recall\.|rejection_recall$", name)]
    alpha = ALPHA / (len(labels) + 1)
    steps = changes.differences(moved[task.headline]) if task.headline in moved else None
    notes = [
        f"The {side} run is a sample: {run.counts['planned']:,} of {run.sample['of']:,} rows."
        for side, run in (("earlier", before), ("later", after))
        if run.sample
    ]
    if before.comparison and before.comparison.status != "passed":
        notes.append(f"The earlier run did not pass its own comparison with {before.comparison.before}.")
    if steps and (delta[task.headline].low or 0) <= 0 <= (delta[task.headline].high or 0):
        notes.append(
            f"These rows cannot tell the two runs' {task.headline} apart. "
            f"The smallest change that they could detect is about {paired.detectable(steps, alpha):.3f}."
        )

    verdict: Verdict
    if reason := obstacle(before, after, [result.example for result in after.examples]):
        verdict = "incomplete", reason
    elif steps is None:
        verdict = "incomplete", "no row can be compared"
    elif require == "not-worse":
        verdict = _not_worse(delta, overall, labels, alpha)
    elif require == "better":
        verdict = _better(delta, overall, labels)
    else:
        verdict = _within(delta, overall, float(require.partition(":")[2]))
    flipped = {*rows["fixed"], *rows["broken"]}
    return Comparison(
        before=before.id,
        after=after.id,
        require=require,
        status=verdict[0],
        reason=verdict[1],
        headline=task.headline,
        changes=list(changes.settings_changed(before.config["settings"], after.config["settings"])),
        rows=rows,
        paired=len(pairs),
        delta=delta,
        p_value=paired.p_two_sided(steps) if steps else None,
        was={was.id: before.task.describe(was.worst) for was, _ in pairs if was.id in flipped},
        notes=notes,
        alpha=alpha,
        sampled=bool(before.sample or after.sample),
    )


def against(before: Run | None, after: Run, require: str) -> Run:
    return replace(after, comparison=compare(before, after, require)) if before else after


def _join(before: Run, after: Run) -> tuple[list[Pair], dict[str, list[str]]]:
    earlier, pairs = {result.id: result for result in before.examples}, []
    rows: dict[str, list[str]] = {kind: [] for kind in ("added", "removed", "edited", "fixed", "broken")}
    for now in after.examples:
        if (was := earlier.pop(now.id, None)) is None:
            rows["added"].append(now.id)
        elif was.example.fingerprint != now.example.fingerprint:
            rows["edited"].append(now.id)
        else:
            pairs.append((was, now))
            if was.pass_rate != now.pass_rate:
                rows["fixed" if now.pass_rate > was.pass_rate else "broken"].append(now.id)
    rows["removed"] = list(earlier)
    return pairs, rows


def _overall(run: Run) -> list[str]:
    """The headline, and the scores too unless they would only repeat accuracy."""
    return list(dict.fromkeys([run.task.headline, *(() if run.plain else ("score", "pass_rate"))]))


def obstacle(before: Run, after: Run, examples: list[Example]) -> str | None:
    """Why there can be no verdict. It needs only the later run's `examples`, and none of its answers."""
    for side, run in (("earlier", before), ("later", after)):
        if not run.complete:
            return f"the {side} run is {'incomplete' if run.stop else 'one shard'}"
    if not before.scored_like(after):
        return "the runs are scored differently; rescore the earlier one"
    earlier = {result.id: result.example for result in before.examples}
    shared = [one for one in examples if one.id in earlier and earlier[one.id].fingerprint == one.fingerprint]
    # A sample was meant to leave out rows of the earlier run.
    size = len(examples) if after.sample else max(len(examples), len(earlier))
    if len(shared) < MIN_OVERLAP * size:
        return f"too little overlap: {len(shared):,} of {size:,} rows are the same"
    old, new, both = (Counter(map(after.task.gold, rows)) for rows in (earlier.values(), examples, shared))
    for label, rows in (old & new).items():
        if rows >= FEW_ROWS and both[label] < MIN_OVERLAP * rows:
            return f"too little overlap: {both[label]:,} of {rows:,} rows of '{label}' are the same"
    return None


def _names(names: list[str]) -> str:
    return listing(names, 2)


def _not_worse(delta: dict[str, Change], overall: list[str], labels: list[str], alpha: float) -> Verdict:
    if fell := [name for name in overall + labels if (p := delta[name].p_drop) is not None and p <= alpha]:
        return "failed", f"{_names(fell)} fell beyond noise"
    doubtful = [name for name in overall if at_least(-(delta[name].value or 0), LARGE_DROP)]
    for name in labels:
        change = delta[name]
        if change.n >= FEW_ROWS and change.before and at_least(change.before / 2, change.after or 0):
            doubtful.append(name)
    if doubtful:
        return "incomplete", f"cannot tell: {_names(doubtful)} fell a lot, on too few rows"
    return "passed", "no drop beyond noise"


def _better(delta: dict[str, Change], overall: list[str], labels: list[str]) -> Verdict:
    if at_least(0, delta[overall[0]].value or 0):
        return "failed", f"{overall[0]} did not rise"
    if fell := [name for name in overall + labels if not at_least(delta[name].value or 0, 0)]:
        return "failed", f"{_names(fell)} fell"
    return "passed", f"{overall[0]} rose and no label fell"


def _within(delta: dict[str, Change], overall: list[str], margin: float) -> Verdict:
    for name in overall:
        if name != "pass_rate" and not at_least(low := delta[name].low or 0, -margin):
            return "failed", f"the loss in {name} could be as large as {-low:.3f}"
    # What the headline cannot see. Their intervals are too wide to hold to the margin.
    for name in ("pass_rate", "rejection_recall"):
        if name in delta and not at_least(change := delta[name].value or 0, -margin):
            return "failed", f"{name} fell by {-change:.3f}"
    return "passed", f"any loss in {overall[0]} is under the margin"
