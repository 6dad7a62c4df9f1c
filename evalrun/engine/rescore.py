"""The second stage of a rescore: scores a saved run's answers by today's labels and evaluators."""

from dataclasses import replace

from evalrun.engine.logbook import counts_of, record_holdout_use
from evalrun.engine.plan import Plan
from evalrun.engine.workers import Workers
from evalrun.records import Attempt, Example, Prediction, Price, Results, RunLog, Sample
from evalrun.records.prices import cost_of
from evalrun.verdict.run import Run


def score_again(plan: Plan, earlier: Run) -> Results:
    """The plan must have a row for each of the saved run's. An incomplete or sampled run stays so."""
    attempts = {result.id: result.attempts for result in earlier.examples}
    new_price = plan.provider.configured_price

    async def attempt(example: Example, repeat: int) -> Attempt:
        prediction = _repriced(attempts[example.id][repeat].prediction, new_price)
        return Attempt(prediction, await plan.scorer.score(example, prediction))

    holdout = record_holdout_use(plan)
    todays = {example.id: example for example in plan.selection.examples}
    examples = [todays[result.id] for result in earlier.examples]
    work = Workers(plan, examples, attempt).run()  # a judge's calls still go many at a time

    # An early verdict was about the old thresholds. For new ones, its rows are a plain sample.
    sample = Sample("limit", earlier.log.sample.of) if earlier.log.sample else None
    log = RunLog(
        counts=counts_of(plan, work.results, planned=earlier.log.counts.planned),
        sample=sample,
        price=new_price or earlier.log.price,
        spend=plan.caller.spend(),
        holdout=holdout,
        notes=[*plan.notes, f"Rescored from the answers of run {earlier.id}."],
    )
    return Results(work.results, log, work.stop or earlier.decision.stop)


def _repriced(prediction: Prediction, price: Price | None) -> Prediction:
    if price is None:
        return prediction
    return replace(prediction, cost=cost_of(price, prediction.usage, failed=prediction.error is not None))
