"""Ranks a config's variants, and names the cheapest one that passes."""

from dataclasses import dataclass

from evalrun.analysis.compare import compare
from evalrun.core.errors import listing
from evalrun.records import Change, Run


@dataclass(frozen=True)
class Entry:
    run: Run
    cost_per_1000: float | None
    worst_label: tuple[str, float] | None

    @property
    def name(self) -> str:
        return self.run.variant or "base"

    @property
    def quality(self) -> float | None:
        return self.run.metrics[self.run.task.headline].value


@dataclass(frozen=True)
class Sweep:
    entries: list[Entry]  # the base first
    best: Entry | None
    cheapest: Entry | None
    gap: Change | None  # from the best to the cheapest
    advice: list[str]


def entry(run: Run) -> Entry:
    cost = run.metrics["cost_usd"].value
    recalls = [
        (name.removeprefix("recall."), measure.value)
        for name, measure in run.metrics.items()
        if (name.startswith("recall.") or name == "rejection_recall") and measure.value is not None
    ]
    each = None if cost is None else 1000 * cost / len(run.examples) / run.task.repeats
    return Entry(run, each, min(recalls, key=lambda pair: pair[1], default=None))


def rank(runs: list[Run]) -> Sweep:
    entries = [entry(run) for run in runs]
    best = max((one for one in entries if one.run.complete), key=lambda one: one.quality or 0, default=None)
    passing = [one for one in entries if one.run.passed]
    priced = [one for one in passing if one.cost_per_1000 is not None]
    cheapest = min(priced, key=lambda one: (one.cost_per_1000, -(one.quality or 0)), default=None)
    advice, gap = [], None
    if not passing:
        advice.append("No variant passes the thresholds.")
    if cheapest and best:
        gated = "that passes" if cheapest.run.thresholds else "(nothing was gated)"
        advice.append(f"Cheapest variant {gated}: {cheapest.name}.")
        headline = best.run.task.headline
        if cheapest is best:
            advice.append(f"It also has the best {headline}.")
        else:
            comparison = compare(best.run, cheapest.run, "not-worse", pooled=False)
            if gap := comparison.delta.get(headline):
                advice.append(
                    f"Against the best, {best.name}, its {headline} is {gap.value:+.3f} "
                    f"(95% interval {gap.low:+.3f} to {gap.high:+.3f}, p = {comparison.p_value:.3g})."
                )
            if comparison.status == "passed" and gap:
                advice.append(
                    f"No drop is beyond noise, but a loss of {-(gap.low or 0):.3f} cannot be ruled out."
                )
            else:
                advice.append(f"It is not shown to match the best: {comparison.reason}.")
    if unpriced := [one.name for one in passing if one.cost_per_1000 is None]:
        advice.append(
            f"Passed, but not ranked since the cost is unknown: {listing(unpriced)}. A model takes `price`."
        )
    return Sweep(entries, best, cheapest, gap, advice)
