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


def by_channel(project, data, examples, **sections):
    """The rows came by the web and the examples by chat, which the default prompt here does not show."""
    dataset = {"input": ["text", "channel"], **sections.pop("dataset", {})}
    examples = [example | {"channel": "chat"} for example in shots(examples)["examples"]]
    return project.setup(
        [row | {"channel": "web"} for row in data],
        "openai",
        dataset=dataset,
        classifier={"prompt": "{{ text }}", "examples": examples, **sections.pop("classifier", {})},
        **sections,
    )


def test_an_example_that_differs_only_in_what_the_prompt_leaves_out_gives_its_row_away(project):
    data = rows(15, 5)
    ran = by_channel(project, data, data[:10], thresholds={"accuracy": 0.7}).run()
    assert (ran.code, ran.values["accuracy"], ran.data["counts"]["given_away"]) == (1, 0.5, 10)
    assert project.json("rescore", "last").data["metrics"] == ran.data["metrics"]
    shown = project.run("--set", "classifier.prompt='{{ text }} by {{ channel }}'")
    assert (shown.code, shown.values["accuracy"]) == (0, 0.75)


def test_rows_that_differ_only_in_what_the_prompt_leaves_out_are_one_cluster(project):
    data = [row | {"id": f"{row['id']}{way}", "channel": way} for row in rows(8, 2) for way in "wxyz"]
    project.setup(data, "openai", dataset={"input": ["text", "channel"]}, classifier={"prompt": "{{ text }}"})
    omitted = project.run().data["metrics"]["accuracy"]
    assert project.json("rescore", "last").data["metrics"]["accuracy"] == omitted
    assert project.run("--set", "dataset.input=[text]").data["metrics"]["accuracy"] == omitted
    shown = project.run("--set", "classifier.prompt='{{ text }} by {{ channel }}'")
    assert shown.data["metrics"]["accuracy"]["low"] > omitted["low"]


def test_such_an_example_may_not_be_of_a_holdout_row(project):
    data = [row | {"split": "dev" if int(row["id"]) < 10 else "holdout"} for row in rows(20)]
    by_channel(project, data, data[15:16], dataset={"split_column": "split"})
    assert project.run().refused("is in the holdout", "data.csv:17")


def test_such_an_example_leaves_in_a_row_that_the_input_schema_turns_away(project):
    schema = {"type": "object", "properties": {"channel": {"const": "chat"}}}
    classifier = {"input_schema": schema, "reject_label": "none"}
    ran = by_channel(project, rows(4), rows(2), classifier=classifier).run()
    assert ran.data["counts"]["examples"] == 4


@pytest.mark.parametrize("command", [["run"], ["rescore", "last"]])
@pytest.mark.parametrize("prompt", ["{{ txet }}", "{{ text.nothing }}"])
def test_a_broken_prompt_beside_examples_is_still_a_plain_refusal(project, command, prompt):
    by_channel(project, rows(6), rows(2)).run()
    by_channel(project, rows(6), rows(2), classifier={"prompt": prompt})
    assert project.cli(*command).refused("prompt")
