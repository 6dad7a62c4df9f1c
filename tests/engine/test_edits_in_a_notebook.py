"""A program that outlives an edit never tests, records or caches the old code as if it were the new."""

import importlib
import json
import sys

import pytest
from support.model_projects import IMPORTS, with_validator
from support.project import rows
from support.searches import SPLIT, split_rows

import evalrun

RULES = "RIGHT = {}\ndef fix(label):\n    return label if RIGHT else 'a'\n"
FUNCTION = "from desk import rules\ndef classify(text):\n    return rules.fix(text[0])\n"
MODEL = IMPORTS + "from desk.rules import fix\n" + with_validator("self.label = fix(self.label)")
NAMED = {
    "function's file": {"function": "desk/entry.py:classify"},
    "function's module": {"function": "desk.entry:classify"},
    "model's file": {"function": "desk/plain.py:classify", "schema": "desk/ticket.py:Ticket"},
    "model's module": {"function": "desk/plain.py:classify", "schema": "desk.ticket:Ticket"},
}


@pytest.fixture(params=["package", "folder"])
def desk(request, project, monkeypatch):
    """A project whose modules this process can import, as a notebook in its folder can."""
    monkeypatch.syspath_prepend(project.folder)
    project.python_path(project.folder)
    if request.param == "package":
        project.write("desk/__init__.py", "")
    project.write("desk/rules.py", RULES.format(1))
    project.write("desk/entry.py", FUNCTION)
    project.write("desk/ticket.py", MODEL)
    project.write("desk/plain.py", "def classify(text):\n    return text[0]\n")
    yield project
    for name in [
        name for name in sys.modules if name.partition(".")[0] in ("desk", "plain", "ticket", "entry")
    ]:
        del sys.modules[name]


def set_up(desk, named, name="evalrun.yaml"):
    keys = {"version": "1", **NAMED[named]}
    desk.setup(rows(6), "python", classifier=keys, thresholds={"accuracy": 0.9}, name=name)


@pytest.mark.parametrize("named", NAMED)
def test_a_module_that_was_imported_and_then_edited_is_imported_afresh(desk, named):
    set_up(desk, named)
    importlib.import_module("desk.entry")
    importlib.import_module("desk.ticket")
    desk.write("desk/rules.py", RULES.format(0))
    assert not evalrun.run("evalrun.yaml").passed
    assert (desk.cli("rescore", "last").code, desk.run().code) == (1, 1)


def test_a_module_that_was_not_edited_stays_the_programs_own(desk):
    set_up(desk, "model's module")
    models = importlib.import_module("desk.ticket")
    assert evalrun.run("evalrun.yaml").passed
    assert sys.modules["desk.ticket"] is models


def test_an_edit_that_was_reloaded_and_then_undone_is_not_run(desk):
    set_up(desk, "function's module")
    desk.write("desk/rules.py", RULES.format(0))
    assert not evalrun.run("evalrun.yaml").passed
    desk.write("desk/rules.py", RULES.format(1))
    importlib.reload(sys.modules["desk.rules"])
    desk.write("desk/rules.py", RULES.format(0))
    assert not evalrun.run("evalrun.yaml").passed


def test_an_edit_reaches_each_classifier_that_shares_the_module(desk):
    set_up(desk, "function's module", "function.yaml")
    set_up(desk, "model's module", "model.yaml")
    assert [evalrun.run(name).passed for name in ("function.yaml", "model.yaml")] == [True, True]
    desk.write("desk/rules.py", RULES.format(0))
    assert [evalrun.run(name).passed for name in ("function.yaml", "model.yaml")] == [False, False]


def test_answers_from_a_module_that_was_patched_between_runs_are_kept_apart(desk):
    set_up(desk, "function's module")
    desk.write("desk/rules.py", RULES.format(0))
    assert [evalrun.run("evalrun.yaml", limit=2).counts["cached"] for _ in range(2)] == [0, 2]
    importlib.import_module("desk.rules").RIGHT = 1
    assert evalrun.run("evalrun.yaml").counts["cached"] == 0
    later = desk.run()
    assert (later.code, later.data["counts"]["cached"]) == (1, 2)


def test_a_function_from_before_an_edit_is_not_recorded_as_the_edited_one(desk):
    desk.setup(split_rows(4, 20), "python", classifier=NAMED["function's module"], dataset=SPLIT)
    app = importlib.import_module("desk.entry")
    desk.write("desk/rules.py", RULES.format(0))

    def tried():
        evalrun.run("evalrun.yaml", classifier=app.classify, split="holdout").save("run.json")
        return json.loads(desk.read("run.json"))["holdout"]["tried"]

    assert (tried(), tried()) == (1, 1)
    importlib.reload(app.rules)
    assert tried() == 2


def test_only_the_function_that_the_config_names_keeps_its_version_when_it_is_passed(desk):
    set_up(desk, "function's file")
    for module, cached in (("desk.entry", 6), ("desk.plain", 0)):
        function = importlib.import_module(module).classify
        runs = [evalrun.run("evalrun.yaml", classifier=function) for _ in range(2)]
        assert runs[1].counts["cached"] == cached


def test_load_gives_the_edited_model_that_the_last_run_tested(desk):
    set_up(desk, "model's file")
    assert evalrun.run("evalrun.yaml").passed
    desk.write("desk/rules.py", RULES.format(0))
    assert not evalrun.run("evalrun.yaml").passed
    with evalrun.load("evalrun.yaml") as classify:
        assert classify(text="b").label == "a"
