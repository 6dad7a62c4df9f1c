"""A config needs no dataset file unless a command reads the labelled rows."""

import json

import pytest

CLASSIFIER = {"provider": "openai", "model": "m", "labels": ["a", "b"]}


@pytest.mark.parametrize("sections", [{}, {"dataset": {"input": "text"}}])
def test_predict_needs_no_dataset_and_run_says_that_it_does(project, sections):
    project.write("evalrun.yaml", {**sections, "classifier": CLASSIFIER})
    project.write("new.csv", [{"text": "b row"}])
    assert project.cli("predict", "new.csv", "-o", "answers.jsonl").code == 0
    assert json.loads(project.read("answers.jsonl"))["predicted"] == "b"
    for command in ("run", "check"):
        assert project.cli(command).refused("dataset: needs `path` or `url`")
