"""The gate: whether a run's results allow a verdict at all, and how each threshold fares."""

import math

from evalrun.core.errors import count, listing
from evalrun.measures import catalog
from evalrun.measures.evidence import Evidence, Unknown
from evalrun.measures.measure import Measures
from evalrun.measures.values import Extent, Measure
from evalrun.records import Results, Setup, Stop, Threshold
from evalrun.verdict.doubt import holds, on_other_rows, on_these_rows
from evalrun.verdict.outcomes import ThresholdOutcome

SAMPLE_TAIL = 0.025  # the chance, at either end, that a sample misleads about the whole file
FEWEST_ERRORS_ALLOWED = 5
EXAMPLES_FOR_EACH_ERROR = 100
NOT_FROM_A_CALL = {"exception", "missing", "evaluator", "metric"}  # kinds of error that a rerun will not mend


def error_budget(max_errors: int | None, examples: int) -> int:
    """How many examples may have an error. `max_errors` is the config's choice, if it made one."""
    if max_errors is not None:
        return max_errors
    return max(FEWEST_ERRORS_ALLOWED, examples // EXAMPLES_FOR_EACH_ERROR)


def too_many_errors(budget: int) -> Stop:
    return Stop("max_errors", f"more than {count(budget, 'error')}, the limit of --max-errors.")


def reason_for_no_verdict(setup: Setup, results: Results) -> Stop | None:
    counts = results.log.counts
    if results.stop:
        return results.stop
    if counts.errors > setup.config.max_errors:
        return too_many_errors(setup.config.max_errors)
    if counts.examples < counts.planned:
        return Stop("unfinished", "some examples were not scored.")
    answered = any(attempt.answered for result in results.examples for attempt in result.attempts)
    if not answered and not setup.shard:  # one shard may well be empty
        return Stop("no_answers", "nothing was answered.")
    return None


def apply_thresholds(
    setup: Setup, results: Results, evidence: Evidence, measures: Measures, *, complete: bool
) -> list[ThresholdOutcome]:
    outcomes = []
    for threshold in setup.thresholds:
        measure = measures.metrics[threshold.metric]
        if not complete:
            passed = None
        elif results.settled is not None:
            # An early verdict is about the whole dataset, and the value only about the rows seen.
            passed = results.settled.thresholds[threshold.metric]
        else:
            extent = on_these_rows(threshold.metric, measure, evidence)
            if results.log.sample:
                share_seen = len(results.examples) / results.log.sample.of
                passed = _holds_in_the_file(threshold, measure, extent, share_seen, len(setup.thresholds))
            else:
                passed = holds(threshold, extent)
        outcomes.append(ThresholdOutcome(threshold, measure.value, passed))
    return outcomes


def _holds_in_the_file(
    threshold: Threshold, measure: Measure, extent: Extent | None, share_seen: float, thresholds: int
) -> bool | None:
    spec = catalog.spec_of(threshold.metric)
    if not all(map(math.isfinite, spec.bounds)):
        return None  # a single row that was not drawn could move it anywhere
    if holds(threshold, on_other_rows(spec, measure, extent, SAMPLE_TAIL, share_seen)):
        return True
    # Any one threshold can fail the run, so they share the chance of doing so wrongly.
    if holds(threshold, on_other_rows(spec, measure, extent, SAMPLE_TAIL / thresholds, share_seen)) is False:
        return False
    return None


def why_unsettled(outcomes: list[ThresholdOutcome], results: Results, evidence: Evidence) -> str | None:
    """For a complete run in which no threshold failed, but not all are known to hold."""
    unsettled = [outcome.metric for outcome in outcomes if outcome.passed is None]
    if not unsettled or any(outcome.passed is False for outcome in outcomes):
        return None
    names = listing(unsettled, 2)
    if results.log.sample:
        return f"this sample does not settle {names} for the whole file. Run more rows"
    if evidence.unknown:
        return f"{names} could go either way: {unknown_rows_decide(evidence.unknown)}"
    return f"{names} has no value for a false rejection, and 0 would flatter it. Gate a score instead"


def unknown_rows_decide(unknown: Unknown) -> str:
    rows = count(len({example.id for example, _ in unknown}), "row")
    kinds = {attempt.error.kind for _, attempt in unknown if attempt.error}
    if kinds & NOT_FROM_A_CALL:
        return f"it depends on {rows} with no answer or no score. Fix those errors, and run again"
    return f"it depends on {rows} with no reply. A rerun asks only for those, since the rest are cached"
