"""The second stage: asks the provider about each example, and scores its answer."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from evalrun.core.errors import count
from evalrun.data.selection import shuffled
from evalrun.engine.logbook import counts_of, record_holdout_use
from evalrun.engine.plan import Plan
from evalrun.engine.workers import Work, Workers
from evalrun.providers.provider import rejection
from evalrun.records import Attempt, Example, Results, RunLog, Sample, Stop
from evalrun.verdict import early


def predict_and_score(plan: Plan) -> Results:
    provider = plan.provider
    turned_away = replace(rejection(plan.config.output), unasked=True)

    async def attempt(example: Example, repeat: int) -> Attempt:
        if example.row in plan.unasked:
            prediction = turned_away
        else:
            prediction = await provider.predict(example, repeat)
        return Attempt(prediction, await plan.scorer.score(example, prediction))

    async def buy_batch(progress: Callable[[int, int], None]) -> None:
        await provider.buy_batch(asks(plan), progress)

    holdout = record_holdout_use(plan)
    if not plan.options.batch:
        provider.warn_of_open_batches()
    examples = plan.selection.examples
    early_gate = None
    if plan.early:
        early_gate = early.EarlyGate(plan.setup, examples)
        examples = shuffled(examples, seed=plan.setup.config.classifier)
    work = Workers(plan, examples, attempt, early_gate, buy_batch if plan.options.batch else None).run()

    if provider.capabilities.opaque and work.stop is None:
        holdout = record_holdout_use(plan, work.results)
    sample = plan.selection.sample
    notes = plan.notes
    planned = len(examples)
    if work.settled is not None:
        sample = Sample("early", of=len(examples), calls_saved=len(examples) - work.started)
        notes = [*notes, _early_note(len(work.results), sample)]
        planned = len(work.results)
    counts = counts_of(plan, work.results, planned=planned)
    log = RunLog(
        counts, sample, provider.price, plan.caller.spend(), holdout, notes, plan.selection.given_away
    )
    return Results(work.results, log, _stop(plan, work), work.settled)


def asks(plan: Plan) -> Iterator[tuple[Example, int]]:
    """Each example and repeat that the provider will be asked about."""
    for example in plan.selection.examples:
        if example.row not in plan.unasked:
            for repeat in range(plan.config.run.repeats):
                yield example, repeat


def _stop(plan: Plan, work: Work) -> Stop | None:
    budget = plan.caller.traffic.budget
    if work.stop is None and budget.overspent:
        return Stop("max_cost", f"the replies cost more than --max-cost ${budget.limit:g}.")
    return work.stop


def _early_note(seen: int, sample: Sample) -> str:
    return (
        f"Decided early, at {1 - early.ALPHA:.0%} confidence, on {seen:,} of {sample.of:,} examples: "
        f"saved {count(sample.calls_saved or 0, 'call')}. The measures and the errors describe that sample."
    )
