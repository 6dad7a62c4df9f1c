"""The stage after planning: gets the classifier's prediction for each example, and scores it."""

from collections.abc import Callable, Iterator

from evalrun.core.errors import count, listing
from evalrun.engine.early_stopping import build_early_verdict, early_stop_notes
from evalrun.engine.planning.plan import Plan
from evalrun.engine.run_log import build_counts, record_holdout_use
from evalrun.engine.workers import Workers, WorkOutcome
from evalrun.records import Example, Results, RunLog, Sample
from evalrun.verdict.early import gate
from evalrun.verdict.early.comparison import in_early_order


def predict_and_score(plan: Plan) -> Results:
    """Predict and score the plan's examples, and return their results with the run's log.

    A run that is cut short, as by the budget or Ctrl-C, returns the results so far with a `Stop` that says
    why.
    """
    provider = plan.provider

    async def run_batch(progress: Callable[[int, int], None]) -> None:
        await provider.run_batch(planned_attempts(plan), progress)

    holdout = record_holdout_use(plan)
    if not plan.options.batch:
        provider.warn_of_open_batches()
    examples = plan.selection.examples
    why_not_early = early_stop_notes(plan)
    stop_rule = None
    if plan.options.early and not why_not_early:
        stop_rule = build_early_verdict(plan)
        examples = in_early_order(examples, plan.setup)
    batch = run_batch if plan.options.batch else None
    work = Workers(
        plan, examples, plan.selection.set_aside, provider.predict_or_reject, stop_rule, batch
    ).run()

    if provider.capabilities.opaque and work.stop is None:
        holdout = record_holdout_use(plan, work.results)
    sample = plan.selection.sample
    notes = [*plan.notes, *why_not_early, *plan.caller.notes()]
    planned = len(examples)
    if work.settled is not None:
        sample = Sample("early", of=len(examples), calls_saved=len(examples) - work.started)
        notes += _early_notes(work, sample)
        planned = len(work.results)
    log = RunLog(
        counts=build_counts(plan, work.results, planned=planned),
        sample=sample,
        price=provider.price,
        spend=plan.caller.spend(),
        holdout=holdout,
        notes=notes,
        given_away=plan.selection.leaked_ids,
        served=tuple(provider.served_models),
    )
    return Results(work.results, log, work.stop, work.settled, set_aside=work.set_aside)


def planned_attempts(plan: Plan) -> Iterator[tuple[Example, int]]:
    """Yield each pair of an example and a repeat number that the provider will be asked to predict."""
    for example in plan.selection.asked:
        if example.row not in plan.rejected_rows:
            for repeat in range(plan.config.run.repeats):
                yield example, repeat


def _early_notes(work: WorkOutcome, sample: Sample) -> Iterator[str]:
    """Yield the report's notes on a run that `--early` stopped.

    They give the size of the random sample and the number of calls saved. They also list any failures among
    the extra rows that were asked, after that sample, to settle guards and thresholds.
    """
    further = f", and {len(work.further):,} more for the guards and thresholds still open"
    yield (
        f"Decided early, at {1 - gate.ALPHA:.0%} confidence, on a random {len(work.results):,} of "
        f"{sample.of:,} examples{further if work.further else ''}: "
        f"saved {count(sample.calls_saved or 0, 'call')}. "
        "The measures and the errors describe the random sample."
    )
    failed = [result.id for result in work.further if not result.passed]
    if failed:
        yield f"Of the further examples, {len(failed):,} failed: {listing(failed)}."
