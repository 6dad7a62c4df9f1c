"""The gate: whether a run's results allow a verdict at all, and how each threshold fares."""

from evalrun.core.errors import count
from evalrun.measures.measure import Measures
from evalrun.records import Results, Setup, Stop, Threshold
from evalrun.stats.basic import at_least
from evalrun.verdict.outcomes import ThresholdOutcome

FEWEST_ERRORS_ALLOWED = 5
EXAMPLES_FOR_EACH_ERROR = 100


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


def holds(threshold: Threshold, value: float | None) -> bool:
    """A value equal to its limit holds, and an undefined one does not."""
    if value is None:
        return False
    high_enough = threshold.min is None or at_least(value, threshold.min)
    low_enough = threshold.max is None or at_least(threshold.max, value)
    return high_enough and low_enough


def apply_thresholds(
    setup: Setup, results: Results, measures: Measures, *, complete: bool
) -> list[ThresholdOutcome]:
    outcomes = []
    for threshold in setup.thresholds:
        value = measures.metrics[threshold.metric].value
        if not complete:
            passed = None
        elif results.settled is not None:
            # An early verdict is about the whole dataset, and the value only about the rows seen.
            passed = results.settled[threshold.metric]
        else:
            passed = holds(threshold, value)
        outcomes.append(ThresholdOutcome(threshold, value, passed))
    return outcomes
