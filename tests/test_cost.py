"""Prices, dry runs and the spending limit. The loopback model uses 100 tokens in and 10 out."""

import pytest
from genai_prices import Usage, calc_price
from support.project import rows
from support.server import Raw, envelope

from evalrun import records
from evalrun.providers import price_list

EACH = (100 * 1 + 10 * 10) / 1e6


def test_cost_is_reported_and_gated(project):
    ran = project.setup(rows(10), "openai", thresholds={"cost_usd": 9 * EACH}).run()
    assert ran.code == 1
    assert ran.values["cost_usd"] == pytest.approx(10 * EACH) == ran.data["spend"]["usd"]
    assert "1,000 tokens in, 100 out" in ran.said


@pytest.mark.parametrize(("provider", "model"), [("anthropic", "claude-haiku-5-5"), ("openai", "gpt-6-luna")])
@pytest.mark.parametrize("size", [1000, 400_000])
@pytest.mark.parametrize("batch", [False, True])
def test_remembered_prices_agree_with_the_price_list(provider, model, size, batch):
    usage = Usage(input_tokens=size + 500, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200)
    context = {"processing": "batch"} if batch else None
    wanted = calc_price(usage, model, provider_id=provider, price_context=context).total_price
    for _ in ("looked up", "remembered"):
        price = price_list.listed(provider, model, "http://127.0.0.1")
        assert price.cost(records.Usage(size, 70, 300, 200, batch)) == pytest.approx(float(wanted))


def test_an_unknown_price_is_null_and_cannot_be_limited(project, api):
    project.setup(rows(2), "openai", classifier={"price": None}, thresholds={"cost_usd": 100})
    assert project.run("--max-cost", 1).refused("price")
    assert not api.requests
    ran = project.run()
    assert (ran.code, ran.values["cost_usd"], ran.data["spend"]["usd"]) == (1, None, None)


def test_a_reply_with_no_token_counts_has_an_unknown_cost(project, api):
    api.answer = lambda call: Raw(200, envelope("openai", "a") | {"usage": None})
    assert project.setup(rows(5), "openai").run("--max-cost", 1).code == 3
    assert len(api.calls) == 1
    assert project.run().values["cost_usd"] is None


def test_max_cost_stops_the_run_before_it_is_passed(project, api):
    ran = project.setup(rows(100), "openai", thresholds={"accuracy": 0.1}).run("--max-cost", 10.5 * EACH)
    assert (ran.code, len(api.calls)) == (3, 10)
    assert "--max-cost" in ran.last


def test_max_cost_is_shared_by_a_sweeps_variants(project, api):
    project.setup(rows(10), "openai", variants={"other": {"system": "Other."}})
    project.cli("sweep", "--max-cost", 15.5 * EACH)
    assert len(api.calls) == 15


def test_a_dry_run_needs_no_key_and_calls_nothing(project, api):
    project.setup(rows(4), "anthropic").run()
    ran = project.setup(rows(10), "anthropic").cli("run", "--dry-run", ANTHROPIC_API_KEY=None)
    assert (ran.code, len(api.requests)) == (0, 4)
    for phrase in ('"content": "a row 0"', "Calls needed: 6 (4 cached)", "Estimated cost: $0.00"):
        assert phrase in ran.said


def test_a_cheap_first_reply_does_not_let_many_dear_ones_through(project, api):
    dear = Raw(200, envelope("openai", "a") | {"usage": {"prompt_tokens": 100, "completion_tokens": 4000}})
    api.answer = lambda call: "a" if len(api.calls) == 1 else dear
    assert project.setup(rows(50), "openai").run("--max-cost", 0.01).code == 3
    assert len(api.calls) == 2
    assert project.setup(rows(1), "openai").run("--max-cost", 0.01, "--no-cache").code == 3


def test_requests_that_time_out_count_toward_max_cost(project, api):
    api.answer = lambda call: api.released.wait() and "a"
    ran = project.setup(rows(50), "openai", run={"timeout": 0.3}).run("--max-cost", 0.001)
    assert "--max-cost" in ran.last
    assert len(api.calls) <= 2
