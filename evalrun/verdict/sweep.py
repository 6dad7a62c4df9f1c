"""Ranks a config's variants, and names the cheapest one that passes."""

from typing import NamedTuple

from evalrun.core.errors import listing
from evalrun.measures import execution, labels, rejection
from evalrun.measures.values import Change
from evalrun.verdict.compare import Candidate, compare
from evalrun.verdict.run import Run


class LabelRecall(NamedTuple):
    label: str
    recall: float


class Standing(NamedTuple):
    """How one variant did."""

    run: Run
    cost_per_1000: float | None
    worst_label: LabelRecall | None

    @property
    def name(self) -> str:
        return self.run.setup.variant or "base"

    @property
    def quality(self) -> float:
        return self.run.headline.value or 0


class Ranking(NamedTuple):
    standings: list[Standing]  # the base first
    best: Standing | None
    cheapest: Standing | None
    gap: Change | None  # from the best to the cheapest
    advice: list[str]


def rank(runs: list[Run]) -> Ranking:
    standings = [Standing(run, _cost_per_1000(run), _worst_label(run)) for run in runs]
    complete = [one for one in standings if one.run.complete]
    passing = [one for one in standings if one.run.passed]
    priced = [one for one in passing if one.cost_per_1000 is not None]
    unpriced = [one.name for one in passing if one.cost_per_1000 is None]
    best = max(complete, key=lambda one: one.quality, default=None)
    cheapest = min(priced, key=lambda one: (one.cost_per_1000, -one.quality), default=None)

    advice = []
    gap = None
    if not passing:
        advice.append("No variant passes the thresholds.")
    if cheapest and best:
        gated = "that passes" if cheapest.run.setup.thresholds else "(nothing was gated)"
        advice.append(f"Cheapest variant {gated}: {cheapest.name}.")
        gap, against_best = _against_the_best(cheapest, best)
        advice += against_best
    if unpriced:
        advice.append(
            f"Passed, but not ranked since the cost is unknown: {listing(unpriced)}. A model takes `price`."
        )
    return Ranking(standings, best, cheapest, gap, advice)


def _cost_per_1000(run: Run) -> float | None:
    cost = run.measures.get(execution.COST).value
    if cost is None:
        return None
    return 1000 * cost / len(run.examples) / run.task.repeats


def _worst_label(run: Run) -> LabelRecall | None:
    recalls = [(rejection.REJECTION_RECALL.name, run.measures.get(rejection.REJECTION_RECALL))]
    recalls += run.measures.family(labels.RECALL).items()
    defined = [LabelRecall(label, recall.value) for label, recall in recalls if recall.value is not None]
    return min(defined, key=lambda one: one.recall, default=None)


def _against_the_best(cheapest: Standing, best: Standing) -> tuple[Change | None, list[str]]:
    headline = best.run.task.headline
    if cheapest is best:
        return None, [f"It also has the best {headline}."]
    comparison = compare(best.run, Candidate.of(cheapest.run), "not-worse", means_only=True)
    gap = comparison.delta.get(headline)
    advice = []
    if gap:
        advice.append(
            f"Against the best, {best.name}, its {headline} is {gap.value:+.3f} "
            f"(95% interval {gap.low:+.3f} to {gap.high:+.3f}, p = {comparison.p_value:.3g})."
        )
    if gap and comparison.status == "passed":
        advice.append(f"No drop is beyond noise, but a loss of {-(gap.low or 0):.3f} cannot be ruled out.")
    else:
        advice.append(f"It is not shown to match the best: {comparison.reason}.")
    return gap, advice
