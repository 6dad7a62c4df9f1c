"""`--dry-run`: what a plan would send, and what that would cost."""

import json
from collections.abc import Iterator

from evalrun.core.errors import count
from evalrun.engine.plan import Plan
from evalrun.engine.predict import asks
from evalrun.engine.stopping import why_not_early
from evalrun.providers.provider import Forecast
from evalrun.reports import console
from evalrun.reports.blocks import Block, Code, Text, dollars


def show(plans: list[Plan]) -> None:
    for plan in plans:
        console.show([*opening(plan), *_calls(plan)])
        console.blank_line()
    console.say("DRY RUN: nothing was called, and nothing was gated")


def opening(plan: Plan) -> Iterator[Block]:
    """What the plan covers, and anything that would stop it."""
    setup = plan.setup
    size = count(len(plan.selection.examples), "example")
    split = f" of the {setup.split} split" if setup.split else ""
    yield Text(f"{setup.title}: {size}{split}, from {plan.dataset.name}", "strong")
    for note in (*plan.notes, *why_not_early(plan), *plan.caller.notes()):
        yield Text(note, "warn")
    for reason in plan.caller.missing_credentials:
        yield Text(f"Before a run: {reason}", "warn")


def _calls(plan: Plan) -> Iterator[Block]:
    forecast, *fallback = (one.forecast(asks(plan), batch=plan.options.batch) for one in plan.provider.stages)
    plan.caller.traffic.cache.close()
    if forecast:
        yield from _first_request(plan, forecast)
        yield from _totals(plan, forecast)
    else:
        yield Text(f"The {plan.config.classifier.provider} provider makes no API call of evalrun's.")
    for more in filter(None, fallback):
        yield Text(
            "The fallback is asked wherever the first answer is unsure. If that were every row, it would add "
            f"{count(more.needed, 'call')} ({more.cached:,} cached), and cost {dollars(more.cost)}."
        )
    if plan.judged:
        yield Text("A judge adds a call for each value that it grades, which depends on the answers.")


def _first_request(plan: Plan, forecast: Forecast) -> Iterator[Block]:
    if plan.setup.split == "holdout" and not plan.options.reveal:
        yield Text("The first request holds holdout text. --reveal shows it.")
    elif forecast.first_body is not None:
        body = json.dumps(json.loads(forecast.first_body), indent=2, ensure_ascii=False)
        yield Code(f"First request: POST {forecast.url}", body)


def _totals(plan: Plan, forecast: Forecast) -> Iterator[Block]:
    if forecast.submitted:
        yield Text(f"Already submitted in a batch: {forecast.submitted:,}", gap=True)
    at_most = "at most " if plan.options.early and not why_not_early(plan) else ""
    yield Text(f"Calls needed: {at_most}{forecast.needed:,} ({forecast.cached:,} cached)", gap=True)
    if forecast.cost is None:
        yield Text(f"Estimated cost: unknown, since {forecast.assumption}.")
    else:
        yield Text(
            f"Estimated cost: {dollars(forecast.cost)}, at {forecast.assumption}. Thinking costs more."
        )
