"""A row that is also a few-shot example says nothing about the classifier."""

import json

import pytest
from support.project import rows


def shots(data):
    return {"examples": [{"text": row["text"].upper(), "label": row["label"]} for row in data]}


def test_such_rows_are_not_asked_or_measured_but_counted(project, api):
    data = rows(15, 5)
    ran = project.setup(data, "openai", classifier=shots(data[:10])).run()
    assert (ran.values["accuracy"], len(api.calls)) == (0.5, 10)
    assert (ran.data["counts"]["given_away"], ran.data["given_away"]) == (10, list(map(str, range(10))))
    assert "give away the answer to 10 rows, left out of the measures: data.csv:2, 3" in ran.said
    assert project.json("rescore", "last").data["metrics"] == ran.data["metrics"]
    for number in (1, 2):
        project.run("--shard", f"{number}/2", to=f"{number}.json")
    merged = project.json("merge", "1.json", "2.json").data
    assert (merged["counts"]["given_away"], merged["given_away"]) == (10, ran.data["given_away"])


def test_a_clean_holdout_has_no_note(project):
    data = [row | {"split": "dev" if int(row["id"]) < 10 else "holdout"} for row in rows(20)]
    project.setup(data, "openai", dataset={"split_column": "split"}, classifier=shots(data[:3]))
    assert "give away" in project.run().said
    assert "give away" not in project.run("--split", "holdout").said


def test_examples_that_give_away_every_row_are_refused(project):
    assert (
        project.setup(rows(3), "openai", classifier=shots(rows(3)))
        .run()
        .refused("classifier.examples", "every row")
    )


@pytest.mark.parametrize(("taken", "code"), [(2, 0), (12, 3)])
def test_a_regression_cannot_be_hidden_in_the_examples(project, taken, code):
    project.setup(rows(200), "openai").run(to="reference.json")
    project.setup(None, "openai", classifier=shots(rows(taken)))
    ran = project.run("--against", "reference.json", to="second.json")
    assert (ran.code, ran.data["comparison"]["paired"], ran.data["comparison"]["removed"]) == (
        code,
        200 - taken,
        0,
    )
    assert (f"newly give away {taken} rows" in ran.last) == bool(code)
    assert project.cli("compare", "reference.json", "second.json").code == code
    assert project.run("--against", "second.json").code == 0


def test_rows_that_an_old_reference_scored_though_given_away_are_no_news(project):
    """The first release kept them in, and wrote no `scoring`."""
    classifier = shots(rows(12))
    old = project.setup(rows(200), "openai").run().data
    new = project.setup(None, "openai", classifier=classifier).run().data
    old["config"] = new["config"]
    del old["task"]["scoring"]
    project.write("old.json", json.dumps(old))
    assert project.run("--against", "old.json").code == 0
    rescored = project.json("rescore", "old.json")
    assert (rescored.code, rescored.data["metrics"]["accuracy"]["n"]) == (0, 188)


def test_rows_that_a_reference_scored_with_their_examples_withheld_are_news(project, embeddings):
    project.setup(rows(60), "openai", classifier=shots(rows(12)) | {"nearest": 2})
    assert project.run(to="reference.json").data["counts"]["examples"] == 60
    ran = project.run("--against", "reference.json", "--set", "classifier.nearest=null")
    assert (ran.code, "newly give away 12 rows" in ran.last) == (3, True)


def test_a_row_that_an_edit_brings_back_cannot_be_rescored(project):
    data = rows(right=10)
    project.setup(data, "openai", classifier={"examples": [{"text": data[0]["text"], "label": "a"}]}).run()
    project.write("data.csv", [data[0] | {"text": "a edited"}, *data[1:]])
    assert project.cli("rescore", "last").refused("no answer for: 0")
