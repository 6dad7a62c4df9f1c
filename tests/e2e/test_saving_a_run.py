"""`run.save` writes a run file by the rules of `--json`."""

import json

import pytest
from support.project import rows

import evalrun


def test_a_saved_run_is_read_by_every_command(project):
    project.setup(rows(40))
    run = evalrun.run("evalrun.yaml")
    run.save("runs/reference.json")
    assert json.loads(project.read("runs/reference.json"))["id"] == run.id
    assert evalrun.run("evalrun.yaml", against="runs/reference.json").passed
    for command in (["show"], ["rescore"], ["compare", "runs/reference.json"]):
        assert project.cli(*command, "runs/reference.json").code == 0
    project.setup([row | {"prediction": "a"} for row in rows(40)])
    assert evalrun.run("evalrun.yaml", against="runs/reference.json").status == "failed"


def test_it_replaces_only_a_run_file_that_it_was_not_compared_with(project, monkeypatch):
    project.setup(rows(40))
    project.write("notes.json", {"mine": 1})
    for _ in range(2):
        evalrun.run("evalrun.yaml").save("reference.json")
    run = evalrun.run("evalrun.yaml", against="reference.json")
    monkeypatch.chdir(project.write("elsewhere/empty", "").parent)
    for name in ("reference.json", "data.csv", "evalrun.yaml", "notes.json"):
        before = project.read(name)
        with pytest.raises(evalrun.UsageError, match=rf"^\S*{name}: (is also an input|exists)"):
            run.save(project.folder / name)
        assert project.read(name) == before


@pytest.mark.parametrize("reveal", [False, True])
def test_the_holdout_stays_concealed(project, reveal):
    project.setup(rows(40), dataset={"holdout": 0.5})
    evalrun.run("evalrun.yaml", split="holdout", reveal=reveal).save("holdout.json")
    assert ("a row " in project.read("holdout.json")) == reveal
