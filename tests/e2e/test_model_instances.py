"""From Python, a schema may be a Pydantic class, and `answer.output` is an instance of that very class."""

import subprocess
import sys
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from support.model_projects import IMPORTS, TICKET, with_validator
from support.project import rows
from support.server import KEY, Raw, Said, calling

import evalrun

RUNS = []


class Ticket(BaseModel):
    queue: Literal["a", "b"] = Field(alias="label")
    tags: list[str] = []

    @field_validator("queue")
    @classmethod
    def count(cls, queue):
        RUNS.append(queue)
        if queue == "b":
            raise LookupError("closed")
        return queue


class Row(BaseModel):
    text: str = Field(max_length=5)


@pytest.fixture
def chat(api, monkeypatch):
    RUNS.clear()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{api.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return {"provider": "openai", "model": "m"}


@pytest.mark.parametrize("kind", ["chat", "no stop reason", "http", "dict", "instance"])
def test_each_answer_is_its_own_instance_and_is_validated_once(api, chat, kind):
    api.pages["/classify"] = Raw(200, {"label": "a"})
    if kind == "no stop reason":
        api.answer = lambda call: Said('{"label": "a"}', stop="unheard of")
    keys = {
        "http": {"provider": "http", "url": f"{api.url}/classify"},
        "dict": {"provider": "python", "function": lambda text: {"queue": text}},
        "instance": {"provider": "python", "function": lambda text: Ticket(label=text), "version": "1"},
    }.get(kind, chat)
    with evalrun.load({"classifier": {**keys, "schema": Ticket}}) as classify:
        first, second = classify(text="a"), classify(text="a")
    assert RUNS == ["a", "a"]
    assert (type(first.output), first.output.queue, first.label) == (Ticket, "a", "a")
    assert first.output is not second.output


def test_a_failed_validator_raises_and_a_rejected_input_has_no_instance(chat):
    keys = {**chat, "schema": Ticket, "input_schema": Row, "reject_label": "none"}
    with evalrun.load({"classifier": keys}) as classify:
        with pytest.raises(evalrun.UnusableAnswer, match="LookupError: closed"):
            classify(text="b")
        answer = classify(text="a long text")
    assert (answer.label, answer.rejected, answer.output) == ("none", True, None)


def test_a_tools_arguments_are_an_instance(api, chat):
    api.answer = lambda call: calling("file", label="a")
    with evalrun.load({"classifier": {**chat, "tools": [{"name": "file", "schema": Ticket}]}}) as classify:
        assert classify(text="x").output == {"tool": "file", "arguments": Ticket(label="a")}


def test_a_cascades_answer_is_the_fallbacks_instance(chat):
    keys = {
        "provider": "python",
        "function": lambda text: {"label": "a", "tags": ["first"], "confidence": 0.1},
    }
    keys |= {"schema": Ticket, "min_confidence": 0.5, "fallback": "big"}
    with evalrun.load({"classifier": keys, "variants": {"big": chat}}) as classify:
        answer = classify(text="a")
    assert (answer.escalated, answer.output) == (True, Ticket(label="a"))


def test_a_class_serves_in_a_config_dict_and_in_overrides(project):
    project.setup(rows(4))
    in_overrides = evalrun.run("evalrun.yaml", overrides={"classifier.schema": Ticket})
    classifier = {"provider": "recorded", "output": "prediction", "schema": Ticket}
    in_a_dict = evalrun.run({"dataset": {"path": "data.csv"}, "classifier": classifier})
    assert [run.metrics["accuracy"].value for run in (in_overrides, in_a_dict)] == [0.5, 0.5]


def test_a_notebooks_class_is_identified_by_its_nested_validators_too(project):
    def identity(limit):
        cell = {"__name__": "notebook"}
        inner = with_validator(f"assert self.n < {limit}", "class Inner(BaseModel):\n    n: int\n")
        exec(IMPORTS + inner + TICKET + "    inner: Inner | None = None\n", cell)
        return evalrun.run(
            "evalrun.yaml", overrides={"classifier.schema": cell["Ticket"]}
        ).setup.config.classifier

    project.setup(rows(2))
    assert identity(1) == identity(1) != identity(2)


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize(
    ("file", "module"),
    [("models.py", "models"), ("app/models.py", "app.models"), ("src/models.py", "src.models")],
)
def test_the_instance_is_of_the_class_that_the_application_imports(project, file, module, order):
    project.write("app/__init__.py", "")
    project.write(file, IMPORTS + TICKET)
    project.write(
        "evals/evalrun.yaml",
        {"classifier": {"provider": "openai", "model": "m", "schema": f"../{file}:Ticket"}},
    )
    steps = [f"import {module}", "import evalrun; classify = evalrun.load('evals/evalrun.yaml')"]
    steps = steps if order == "before" else steps[::-1]
    project.write(
        "main.py", "\n".join([*steps, f"print(isinstance(classify(text='a').output, {module}.Ticket))"])
    )
    done = subprocess.run(
        [sys.executable, "main.py"], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.stdout == "True\n", done.stderr


def test_a_config_with_no_model_imports_none_of_their_code(project):
    script = "import sys, evalrun; evalrun.run('evalrun.yaml'); print('model_classes' in str(sys.modules))"
    project.setup(rows(2))
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.stdout == "False\n", done.stderr
