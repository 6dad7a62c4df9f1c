"""A Pydantic model's validators run once for each answer, under the timeout, and hold up no other call."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.model_projects import TICKET, outputs, set_up, with_validator
from support.project import rows
from support.server import Raw

import evalrun

FIELDS = TICKET + "    cents: float\n    note: str | None = None\n"
# Running this twice gives another answer.
CONVERTS = with_validator("self.cents *= 100", FIELDS)
COLUMNS = {name: f"predicted.{name}" for name in ("label", "cents", "note")}


def read_back(project, name):
    recorded = ["classifier.provider=recorded", f"classifier.output={json.dumps(COLUMNS)}"]
    return project.run("--set", f"dataset.path={name}", "--set", recorded[0], "--set", recorded[1])


def predict(project, source, name):
    project.api.answer = lambda call: {"label": call.text[0], "cents": 2}
    set_up(project, source)
    assert project.cli("predict", "data.csv", "-o", name).code == 0


@pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl"])
@pytest.mark.parametrize("body", ["self.cents *= 100", "assert self.cents < 9; self.cents = 200.0"])
def test_predicts_answers_are_not_validated_a_second_time(project, name, body):
    predict(project, with_validator(body, FIELDS), name)
    assert outputs(read_back(project, name)) == outputs(project.run())
    assert outputs(project.run())[0] == {"label": "a", "cents": 200, "note": None}


def test_answers_that_validating_again_leaves_alone_get_no_extra_column(project):
    predict(project, with_validator("self.cents = 200", FIELDS), "answers.csv")
    assert "_validated" not in project.read("answers.csv")


def test_an_edited_answer_or_another_model_is_validated(project):
    predict(project, CONVERTS, "answers.csv")
    table = list(csv.DictReader(project.read("answers.csv").lstrip("\ufeff").splitlines()))
    table[0]["predicted.cents"] = "3"
    project.write("saved.csv", table)
    assert [output["cents"] for output in outputs(read_back(project, "saved.csv"))] == [300, 200, 200, 200]
    set_up(project, with_validator("assert self.cents < 9", FIELDS))
    assert [error["kind"] for error in read_back(project, "answers.csv").errors] == ["off_schema"] * 4


@pytest.mark.parametrize("provider", ["openai", "recorded"])
def test_a_validator_that_hangs_times_out(project, provider):
    source = "import time\n" + with_validator("time.sleep(3600 if self.label == 'b' else 0)")
    set_up(project, source, rows(2), provider, run={"timeout": 0.5}, thresholds={"accuracy": 0.9})
    outcome = project.run()
    assert (outcome.code, [error["kind"] for error in outcome.errors]) == (3, ["timeout"]), outcome.said


def test_a_validator_may_run_an_event_loop_of_its_own(project):
    set_up(project, "import asyncio\n" + with_validator("asyncio.run(asyncio.sleep(0))"))
    assert project.run().errors == []


@pytest.mark.parametrize("provider", ["openai", "python", "http"])
def test_a_slow_validator_holds_up_no_other_call(application, provider):
    # The validator returns only once two calls are in it.
    source = "import threading\nBOTH = threading.Barrier(2)\n" + with_validator("BOTH.wait(5)")
    application.write("user.py", "def classify(text):\n    return text[0]\n")
    application.api.pages["/classify"] = Raw(200, {"label": "a"})
    set_up(application, source, provider=provider)
    with evalrun.load("evalrun.yaml") as classify, ThreadPoolExecutor(2) as pool:
        assert [answer.label for answer in pool.map(lambda text: classify(text=text), "aa")] == ["a", "a"]
