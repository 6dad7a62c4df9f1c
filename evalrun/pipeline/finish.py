"""Runs a prepared job, and turns its results into a judged and saved run."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from evalrun.analysis import compare, gate
from evalrun.core.errors import count
from evalrun.core.files import home
from evalrun.data.selection import input_key
from evalrun.pipeline.execute import Execution
from evalrun.pipeline.options import Options
from evalrun.pipeline.prepare import Job
from evalrun.providers import offline
from evalrun.providers.model import Model
from evalrun.providers.session import Session
from evalrun.records import Json, Price, Run, Stop
from evalrun.stats.basic import at_least
from evalrun.store import holdout
from evalrun.store import saved as store

_COUNTS = ("calls", "cached", "shared", "retries")


def perform(job: Job, amend: Callable[[Run], Run] = lambda run: run) -> Run:
    """`amend` edits the run before it is judged."""
    session, run = job.session, job.outline
    spending = session.models or isinstance(job.provider, offline.Python)
    if job.before and spending and (reason := compare.obstacle(job.before, run, job.examples)):
        counts = run.counts | dict.fromkeys(_COUNTS, 0)
        run = replace(
            run,
            counts=counts,
            spend=_spend(session),
            stop=Stop("comparison", f"{reason}. Nothing was called."),
        )
        return conclude(gate.judge(run), None, job.options)
    if run.split == "holdout":  # on record before the first call, so that an abandoned try counts too
        run = replace(run, holdout=_holdout(job))
    session.started = time.time()
    for model in session.models:
        model.look_up_price()
    if isinstance(job.provider, Model) and not job.options.batch and (home() / "batches").exists():
        _warn_of_open_jobs(job.provider)
    execution = Execution(job)
    results = execution.run()

    counts = run.counts | {kind: session.counts[kind] for kind in _COUNTS}
    run = replace(
        run, examples=results, counts=counts, stop=execution.stop, price=_price(job), spend=_spend(session)
    )
    if not run.stop and session.max_cost is not None and not at_least(session.max_cost, session.spent):
        run = replace(
            run, stop=Stop("max_cost", f"the replies cost more than --max-cost ${session.max_cost:g}.")
        )
    settled = None
    if execution.gate and execution.settled:
        settled, saved = execution.gate.settled, len(job.examples) - execution.started
        note = (
            f"Decided early, at 99% confidence, on {len(results):,} of {len(job.examples):,} examples: "
            f"saved {count(saved, 'call')}. The measures and the errors describe that sample."
        )
        sample = {"kind": "early", "of": len(job.examples), "calls_saved": saved}
        run = replace(run, sample=sample, counts=counts | {"planned": len(results)}, notes=[*run.notes, note])
    return conclude(gate.judge(amend(run), settled), job.before, job.options)


def conclude(run: Run, before: Run | None, options: Options) -> Run:
    """Compares and saves a judged run, and returns it as the caller may see it."""
    run = replace(run, id=store.new_id(), created=datetime.now(UTC).isoformat(timespec="seconds"))
    run = compare.against(before, run, options.requirement)
    try:
        store.save(run)
    except OSError as error:
        options.notify(f"Warning: the run could not be saved in {home()} ({error.strerror}).")
    return holdout.guard(run, reveal=options.reveal)


def _holdout(job: Job) -> Json:
    outline, dataset = job.outline, job.dataset
    keys = {input_key(example.input) for example in dataset.examples if dataset.holdout[example.row]}
    tried = holdout.record_try(keys, outline.config["classifier"])
    for other in store.summaries():
        same = all(other.config[name] == outline.config[name] for name in ("key", "classifier"))
        if (
            same
            and other.scored_like(outline)
            and other.split == "dev"
            and other.complete
            and not other.sample
        ):
            measure = other.metrics.get(outline.task.headline)
            if measure and measure.value is not None:
                return {"tried": tried, "dev": {"run": other.id, "value": measure.value}}
    return {"tried": tried, "dev": None}


def _warn_of_open_jobs(model: Model) -> None:
    from evalrun.providers.batch import open_jobs

    if jobs := open_jobs(model):
        model.session.notify(
            f"Warning: {count(len(jobs), 'batch job')} on this server may hold some of these replies. "
            "Add --batch to collect them, and not pay twice."
        )


def _price(job: Job) -> Price | None:
    if isinstance(job.provider, Model):
        return job.provider.price
    return Price([]) if isinstance(job.provider, offline.Local) else None


def _spend(session: Session) -> Json:
    """What this run itself paid, to judges too. Unknown if any reply's cost is."""
    costs = [
        model.price.cost(usage) * times if model.price and usage else None
        for model in session.models
        for usage, times in list(model.paid.items())
    ]
    return {
        "usd": None if None in costs or not session.models else sum(filter(None, costs)),
        "seconds": round(time.time() - session.started, 3),
        "oldest_cached_seconds": session.oldest and round(session.started - session.oldest),
    }
