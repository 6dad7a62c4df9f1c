"""Ranks a config's variants, and recommends the cheapest one that passes by more than chance.

When many variants are tried, one may pass by luck. So a pass is confirmed only if the one-sided confidence
bounds of its measures also clear the thresholds, with a Bonferroni correction for the number of variants.
"""

import math
import shlex
from typing import Literal, NamedTuple

from evalrun.config.overrides import BASE
from evalrun.core.errors import count, listing
from evalrun.measures import catalog
from evalrun.measures.evidence import Evidence
from evalrun.measures.families import execution, labels, rejection
from evalrun.measures.values import Change
from evalrun.reports.blocks import format_dollars, format_interval, format_number
from evalrun.verdict.bounds import bounds_given_missing, holds_throughout, widen_to_population
from evalrun.verdict.compare.comparison import compare
from evalrun.verdict.compare.pairing import LaterRun
from evalrun.verdict.run import Run

# The largest allowed chance of recommending a variant that would miss a threshold on new rows.
ALPHA = 0.05
SIMILAR_COST = 0.1  # a better variant is named if it costs at most this share more than the recommended one
_RUN_AGAIN = "Fix what left a variant with no verdict, and sweep again."

Outcome = Literal["recommended", "passed", "narrow pass", "not gated", "failed", "no verdict"]


class LabelRecall(NamedTuple):
    """A label and its recall."""

    label: str
    recall: float

    def __str__(self) -> str:
        return f"{self.label} {self.recall:.2f}"


class VariantResult(NamedTuple):
    """One variant's run, with the figures that it is ranked by."""

    run: Run
    cost_per_1000: float | None
    worst_label: LabelRecall | None
    unconfirmed_measures: list[str]  # those whose threshold may have been met by chance

    @property
    def name(self) -> str:
        return self.run.setup.variant or BASE

    @property
    def quality(self) -> float:
        """The value of the headline measure, or 0 if it is undefined."""
        return self.run.headline.value or 0

    @property
    def confirmed(self) -> bool:
        """Whether the variant passed its thresholds by more than chance could explain."""
        return self.run.passed and self.run.gated and not self.unconfirmed_measures

    @property
    def shortfall(self) -> str:
        """Why the variant did not clearly pass its thresholds, or "" if it did or has none."""
        decision = self.run.decision
        if decision.stop:
            return decision.stop.message
        if decision.missed:
            more = f"; {len(decision.missed) - 1:,} more missed" if len(decision.missed) > 1 else ""
            return f"{decision.missed[0]}{more}"
        if self.unconfirmed_measures:
            return f"could be luck in {listing(self.unconfirmed_measures, 2)}"
        return decision.unsettled or ""


class Ranking(NamedTuple):
    """The outcome of a sweep: every variant's result, and the recommendation."""

    variants: list[VariantResult]  # the base first
    best: VariantResult | None  # the complete run with the highest headline measure
    cheapest: VariantResult | None  # the recommendation: the cheapest confirmed variant
    gap: Change | None  # the change in the headline measure, from the best to the cheapest
    advice: list[str]  # the recommendation or why there is none, and then what supports it
    cut_short: str | None = None  # why the sweep ended before every variant had finished

    @property
    def base(self) -> VariantResult:
        return self.variants[0]

    @property
    def by_cost(self) -> list[VariantResult]:
        """The variants, cheapest first."""
        return sorted(self.variants, key=_cheapest_first)

    def outcome_of(self, variant: VariantResult) -> Outcome:
        """Return a variant's entry in the table's `result` column, such as "narrow pass"."""
        if variant is self.cheapest:
            return "recommended"
        if not variant.run.passed:
            return "failed" if variant.run.status == "failed" else "no verdict"
        if not variant.run.gated:
            return "not gated"
        return "passed" if variant.confirmed else "narrow pass"


def _cheapest_first(variant: VariantResult) -> tuple[float, float]:
    return math.inf if variant.cost_per_1000 is None else variant.cost_per_1000, -variant.quality


def rank_variants(runs: list[Run]) -> Ranking:
    """Rank the runs of a sweep, which start with the base, and word the advice on which variant to use."""
    variants = [
        VariantResult(run, cost_per_1000(run), _worst_label(run), _unconfirmed_measures(run, len(runs)))
        for run in runs
    ]
    best = max(
        (variant for variant in variants if variant.run.complete),
        key=lambda variant: variant.quality,
        default=None,
    )
    stops = [run.decision.stop for run in runs]
    cut_short = next((stop.message for stop in stops if stop and stop.by_budget_or_cache), None)
    if cut_short:
        advice = ["No variant is recommended, since some did not finish.", _RUN_AGAIN]
        return Ranking(variants, best, None, None, advice, cut_short)
    passing = [variant for variant in variants if variant.run.passed]
    priced = [variant for variant in passing if variant.cost_per_1000 is not None]
    priced.sort(key=_cheapest_first)
    cheapest = next((variant for variant in priced if variant.confirmed), None)

    advice = []
    gap = None
    if cheapest and best:
        gap, against_best = _compare_with_best(cheapest, best)
        advice += [*_recommend(cheapest, variants), *against_best]
    else:
        advice += _why_no_recommendation(variants, best)
        if priced and best and not best.run.gated:
            gap, against_best = _compare_with_best(priced[0], best)
            advice += [f"The lowest cost is that of {priced[0].name}.", *against_best]
    # The variant worth confirming is the cheapest that passes or, if no cost is known, the best that passes.
    to_confirm = priced[0] if priced else max(passing, key=lambda variant: variant.quality, default=None)
    if to_confirm and to_confirm.unconfirmed_measures:
        advice.append(_how_to_confirm(to_confirm, len(runs)))
    unpriced = [variant.name for variant in passing if variant.cost_per_1000 is None]
    if unpriced:
        advice.append(
            f"Passed, but not ranked since the cost is unknown: {listing(unpriced)}. "
            "Set the model's `price`, or have a function return its `cost`."
        )
    return Ranking(variants, best, cheapest, gap, advice)


def _unconfirmed_measures(run: Run, tried: int) -> list[str]:
    """Return the measures whose thresholds a passing run may have met by chance, among `tried` variants.

    Measures of the calls, such as cost and latency, are taken as measured.
    """
    if not run.passed:
        return []
    evidence = Evidence.of(run.task, run.examples)
    names = []
    for threshold in run.setup.thresholds:
        spec = catalog.spec_of(threshold.metric)
        if spec.quality:
            measure = run.metrics[threshold.metric]
            bounds = bounds_given_missing(threshold.metric, measure, evidence)
            if not holds_throughout(threshold, widen_to_population(spec, measure, bounds, ALPHA / tried)):
                names.append(threshold.metric)
    return names


def _recommend(chosen: VariantResult, variants: list[VariantResult]) -> list[str]:
    """Name the recommended variant, and give its quality and cost beside the base's."""
    base = variants[0]
    alternative = _better_at_a_similar_cost(chosen, variants)
    figures = (
        f"{chosen.name} has {chosen.run.task.headline} {format_number(chosen.run.headline.value)} "
        f"at {format_dollars(chosen.cost_per_1000)} per 1,000 rows"
    )
    if chosen is base:
        return ["Keep the base, the cheapest variant that clearly passes.", f"{figures}.{alternative}"]
    figures += f", against the base's {format_number(base.run.headline.value)}"
    if base.cost_per_1000 is not None:
        figures += f" at {format_dollars(base.cost_per_1000)}"
    return [f"Use {chosen.name}, the cheapest variant that clearly passes.", f"{figures}.{alternative}"]


def _better_at_a_similar_cost(chosen: VariantResult, variants: list[VariantResult]) -> str:
    """Return a sentence on the best clear pass that beats `chosen` for almost the same cost, or else ""."""
    most = (chosen.cost_per_1000 or 0) * (1 + SIMILAR_COST)
    similar = [
        one
        for one in variants
        if one.confirmed and one.cost_per_1000 is not None and one.cost_per_1000 <= most
    ]
    better = max(similar, key=lambda one: one.quality, default=chosen)
    if better.quality <= chosen.quality:
        return ""
    return (
        f" For almost the same cost, {format_dollars(better.cost_per_1000)}, {better.name} also clearly "
        f"passes, with {better.run.task.headline} {format_number(better.quality)}."
    )


def _why_no_recommendation(variants: list[VariantResult], best: VariantResult | None) -> list[str]:
    """Return the sentences that say why no variant is recommended, and what to do about it.

    The next step is left out for a narrow pass or an unknown cost, since `rank_variants` adds those steps.
    """
    none = "No variant is recommended, since"
    runs = [variant.run for variant in variants]
    if not any(run.setup.thresholds for run in runs):
        return [f"{none} nothing was gated.", "Set thresholds, to say what is good enough."]
    if any(variant.confirmed for variant in variants):
        return [f"{none} none that clearly passes has a known cost."]
    if any(run.passed for run in runs):
        return [f"{none} none passes by more than luck could explain."]
    if any(run.decision.unsettled and run.log.sample for run in runs):
        return [f"{none} this sample is too small to show a pass.", "Sweep more rows."]
    undecided = sum(run.status != "failed" for run in runs)
    if undecided or best is None:
        have = "has" if undecided == 1 else "have"
        return [f"{none} none passed, and {count(undecided, 'variant')} {have} no verdict.", _RUN_AGAIN]
    return [
        f"{none} none passes the thresholds.",
        f"Even the best, {best.name}, falls short: {best.shortfall}. "
        f"To see its mistakes: `evalrun show {best.run.id}`",
    ]


def _how_to_confirm(variant: VariantResult, tried: int) -> str:
    """Say how to confirm a pass that could be luck. Only rows that the sweep did not see can do that."""
    setup = variant.run.setup
    advice = (
        f"{variant.name} passes, but with {tried} variants tried that could be luck in "
        f"{listing(variant.unconfirmed_measures, 4)}. To confirm it, sweep more rows"
    )
    if setup.split != "dev":
        return f"{advice}. Running it again on these rows would confirm nothing."
    which = ["--variant", setup.variant] if setup.variant else []
    command = shlex.join(["evalrun", "run", setup.config.file, *which, "--split", "holdout"])
    overrides = ", with this sweep's overrides" if setup.origin and setup.origin.overrides else ""
    return f"{advice}, or run it alone on the holdout{overrides}: `{command}`"


def cost_per_1000(run: Run) -> float | None:
    """Return the cost of 1,000 predictions in US dollars, or None if it is unknown."""
    cost = run.measures.get(execution.COST).value
    if cost is None:
        return None
    return 1000 * cost / len(run.examples) / run.task.repeats


def _worst_label(run: Run) -> LabelRecall | None:
    """Return the label with the lowest recall. Rejection counts as a label."""
    recalls = [(rejection.REJECTION_RECALL.name, run.measures.get(rejection.REJECTION_RECALL))]
    recalls += run.measures.family(labels.RECALL).items()
    defined = [LabelRecall(label, recall.value) for label, recall in recalls if recall.value is not None]
    return min(defined, key=lambda entry: entry.recall, default=None)


def _compare_with_best(cheapest: VariantResult, best: VariantResult) -> tuple[Change | None, list[str]]:
    """Compare the cheapest variant with the one that scores highest, on the same rows.

    Returns the difference in the headline measure, and sentences on whether that difference could be noise.
    """
    headline = best.run.task.headline
    if cheapest is best:
        return None, [f"It also has the best {headline}."]
    comparison = compare(best.run, LaterRun.of(cheapest.run), "not-worse", means_only=True)
    gap = comparison.delta.get(headline)
    advice = []
    if gap:
        # Test the gap as the best variant's gain, so that the p-value agrees with the printed interval.
        lead = compare(cheapest.run, LaterRun.of(best.run), "not-worse", means_only=True)
        p_value = comparison.p_value if lead.p_value is None else lead.p_value
        difference = format_number(gap.value, signed=True)
        advice.append(
            f"Against the best, {best.name}, {cheapest.name}'s {headline} differs by {difference} "
            f"(95% interval {format_interval(gap)}, p = {p_value:.3g})."
        )
    if gap and comparison.status == "passed":
        advice.append(_describe_unproven_loss(gap))
    else:
        advice.append(f"It is not shown to match the best: {comparison.reason}.")
    if gap and headline in comparison.fell and (gap.high or 0) >= 0:
        advice.append(f"Nor is {best.name} shown to be better, since the interval includes 0.")
    return gap, advice


def _describe_unproven_loss(gap: Change) -> str:
    """Say how large a loss could be, although it is not statistically significant."""
    loss = format_number(-(gap.low or 0))
    # An interval that ends at zero looks significant, so "within noise" would seem to contradict it.
    if gap.value and round(gap.high or 0, 3) <= 0:
        return f"That is borderline: the loss may well be real, and as large as {loss}."
    return f"No drop is beyond noise, but a loss of {loss} cannot be ruled out."
