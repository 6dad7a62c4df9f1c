"""The parts of a run's log that predicting and rescoring share."""

from evalrun.data.selection import input_key
from evalrun.engine.plan import Plan
from evalrun.records import Counts, DevScore, HoldoutUse, Result, Results, RunLog, Setup, Stop
from evalrun.store import holdout, saved
from evalrun.verdict import compare
from evalrun.verdict.run import Summary


def counts_of(plan: Plan, results: list[Result], *, planned: int) -> Counts:
    traffic = plan.caller.traffic
    return Counts(
        planned=planned,
        selected=plan.selection.selected,
        rows=plan.selection.rows,
        calls=traffic.calls,
        cached=traffic.cached,
        shared=traffic.shared,
        retries=traffic.retries,
        examples=len(results),
        errors=sum(result.error is not None for result in results),
    )


def futile_comparison(plan: Plan) -> Results | None:
    """Empty results that say why, if the comparison could have no verdict whatever the answers."""
    if plan.reference is None:
        return None
    selection = plan.selection
    reason = compare.obstacle(plan.reference, plan.setup, selection.examples, sampled=bool(selection.sample))
    if reason is None:
        return None
    log = RunLog(
        counts=counts_of(plan, [], planned=len(selection.examples)),
        sample=selection.sample,
        price=None,
        spend=plan.caller.spend(),
        holdout=None,
        notes=plan.notes,
    )
    return Results([], log, Stop("comparison", f"{reason}. Nothing was called."))


def record_holdout_use(plan: Plan) -> HoldoutUse | None:
    """Called before the first call, so that a try that is abandoned counts too."""
    if plan.setup.split != "holdout":
        return None
    dataset = plan.dataset
    keys = {input_key(example.input) for example in dataset.examples if dataset.holdout[example.row]}
    return HoldoutUse(holdout.record_try(keys, plan.setup.config.classifier), _dev_score(plan.setup))


def _dev_score(setup: Setup) -> DevScore | None:
    for other in saved.summaries():
        if _is_dev_run_of(other, setup) and other.headline.value is not None:
            return DevScore(other.id, other.headline.value)
    return None


def _is_dev_run_of(other: Summary, setup: Setup) -> bool:
    theirs = other.setup.config
    same_classifier = theirs.key == setup.config.key and theirs.classifier == setup.config.classifier
    whole_dev_run = other.setup.split == "dev" and other.whole
    return same_classifier and whole_dev_run and other.setup.scored_like(setup)
