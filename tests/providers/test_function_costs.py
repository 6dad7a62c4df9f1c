"""A function reports its cost and confidence by returning `evalrun.Answer`."""

import enum
import math
from decimal import Decimal
from typing import Literal

import numpy as np
import pydantic
import pytest
from support.project import rows
from support.repository import Repository

import evalrun
from evalrun import Answer

DATA = [{"text": "one", "label": "a"}, {"text": "two", "label": "a"}]
MODELS = """
from decimal import Decimal
from evalrun import Answer

def classify(text):
    return Answer(text.split()[0], cost=Decimal("0.01"))

def cheap(text):
    is_easy = not text.endswith("0")
    return Answer(text.split()[0] if is_easy else "b", cost=0.001, confidence=0.9 if is_easy else 0.3)
"""
# Running the validator a second time would undo it.
WITH_A_MODEL = """
from typing import Annotated, Literal
from pydantic import AfterValidator, BaseModel
from evalrun import Answer

class Ticket(BaseModel):
    label: Annotated[Literal["a", "b"], AfterValidator(lambda label: "b" if label == "a" else "a")]

def classify(text):
    return Answer(Ticket(label="b" if text.startswith("a") else "a"), cost=0.5)
"""


class Label(enum.Enum):
    A = "a"


class Ticket(pydantic.BaseModel):
    label: str


def run(function, classifier=None, **sections):
    config = {"classifier": classifier or {"labels": ["a", "b"]}, "run": {"max_errors": 2}, **sections}
    return evalrun.run(config, data=DATA, classifier=function)


@pytest.mark.parametrize("output", ["a", {"label": "a"}, Label.A, Ticket(label="a")])
@pytest.mark.parametrize("cost", [0.25, Decimal("0.25"), np.float32(0.25)])
def test_an_answer_holds_any_output_and_any_kind_of_number(output, cost):
    finished = run(lambda text: Answer(output, cost=cost), thresholds={"accuracy": 1, "cost_usd": 0.5})
    assert (finished.passed, finished.metrics["cost_usd"].value, finished.log.spend.usd) == (True, 0.5, 0.5)


@pytest.mark.parametrize(
    "cost", [-0.01, math.nan, math.inf, True, np.False_, "0.1", [0.1], Decimal("sNaN"), 10**400]
)
def test_a_cost_that_is_no_amount_of_money_is_an_error(cost):
    finished = run(lambda text: Answer("a", cost=cost), thresholds={"cost_usd": 100})
    assert "cost must be 0 or more" in finished.examples[0].error.message
    assert (finished.passed, finished.metrics["cost_usd"].value) == (False, None)


@pytest.mark.parametrize("other", ["a", Answer("a")])
def test_one_row_without_a_cost_makes_the_total_unknown(other):
    finished = run(lambda text: Answer("a", cost=0) if text == "one" else other, thresholds={"cost_usd": 100})
    assert (finished.passed, finished.metrics["cost_usd"].value, finished.log.spend.usd) == (
        False,
        None,
        None,
    )


@pytest.mark.parametrize(
    "answer",
    [
        Answer("c", cost=1),
        Answer(object(), cost=1),
        Answer("a", cost=1, confidence=75),
        Answer("a", cost=1, confidence=math.nan),
    ],
)
def test_an_off_schema_answer_still_cost_money(answer):
    finished = run(lambda text: answer, thresholds={"cost_usd": 1.5})
    assert finished.examples[0].error.kind == "off_schema"
    assert (finished.passed, finished.metrics["cost_usd"].value) == (False, 2)


def test_the_confidence_fills_the_schemas_field_on_its_scale():
    properties = {"label": {"enum": ["a", "b"]}, "confidence": {"type": "number", "maximum": 100}}
    schema = {"properties": properties, "required": list(properties)}
    [attempt] = run(lambda text: Answer("a", confidence=0.5), {"schema": schema}).examples[0].attempts
    assert (attempt.prediction.output, attempt.prediction.confidence) == (
        {"label": "a", "confidence": 50},
        0.5,
    )


def test_sweep_route_and_a_cascade_use_the_costs(project):
    project.write("user.py", MODELS)
    variants = {
        "cheap": {"function": "user.py:cheap"},
        "both": {"function": "user.py:cheap", "min_confidence": 0.5, "fallback": "base"},
    }
    project.setup(rows(300), "python", variants=variants, thresholds={"accuracy": 0.95})
    sweep = project.json("sweep")
    costs = {one["variant"]: one["cost_per_1000"] for one in sweep.data["variants"]}
    assert costs == pytest.approx({"base": 10, "cheap": 1, "both": 2})
    project.run(to="base.json")
    project.run("--variant", "cheap", to="cheap.json")
    route = project.cli("route", "cheap.json", "base.json", "--within", 0.05)
    assert (route.code, "saves 80" in route.said) == (0, True), route.said


def test_the_earlier_commits_function_reports_its_costs(project):
    repository = Repository(project)
    project.write("user.py", MODELS)
    project.setup(rows(40), "python")
    repository.commit()
    project.write("user.py", MODELS.replace("0.01", "0.02"))
    outcome = project.run("--against", "git:HEAD")
    assert (outcome.code, outcome.data["spend"]["usd"]) == (0, pytest.approx(1.2))


def test_max_cost_is_refused_since_a_cost_is_known_only_after_the_call(project):
    project.write("user.py", MODELS)
    project.setup(rows(4), "python", classifier={"version": "1"})
    assert project.run("--max-cost", 1).refused("--max-cost cannot see what a Python function spends")


def test_a_loaded_classifiers_answer_can_be_returned_as_it_is(project):
    class Strict(pydantic.BaseModel):
        label: Literal["a", "b"]

    def inner(text):
        return Answer("a", cost=1, confidence=0.5) if text == "one" else Answer(None, cost=2, rejected=True)

    classifier = {"schema": Strict, "reject_label": "none"}
    with evalrun.load({"classifier": classifier | {"provider": "python", "function": inner}}) as loaded:
        finished = run(lambda text: loaded(text=text), classifier)
    predictions = [result.attempts[0].prediction for result in finished.examples]
    assert [(one.output, one.rejected, one.confidence, one.cost) for one in predictions] == [
        ({"label": "a"}, False, 0.5, 1),
        ({"label": "none"}, True, None, 2),
    ]


def test_an_answer_may_hold_the_schemas_own_model_on_both_sides_and_in_the_cache(project):
    repository = Repository(project)
    project.write("user.py", WITH_A_MODEL)
    project.setup(rows(40), "python", classifier={"schema": "user.py:Ticket", "version": "1"})
    repository.commit()
    for calls in (80, 0):
        outcome = project.run("--against", "git:HEAD")
        assert (outcome.code, outcome.data["counts"]["calls"]) == (0, calls), outcome.said
        assert (outcome.values["accuracy"], outcome.values["cost_usd"]) == (1, 20)
        assert outcome.data["comparison"]["fixed"] == 0
