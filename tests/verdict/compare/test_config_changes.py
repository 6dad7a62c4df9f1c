"""A comparison lists every edit to the config, under the key that the user wrote."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import ROOT, rows

from evalrun.config.output import label_schema, labels_from_schema

FILLER = "and so on " * 20


def changes(project, *assignments):
    ran = project.run("--against", "first.json", *(f"--set={one}" for one in assignments))
    comparison = ran.data["comparison"]
    quoting = {line for text in comparison.get("edited_texts", ()) for line in text["changes"]}
    printed = "".join(ran.out.split())
    for position, line in enumerate(comparison["changes"]):
        shown = line.split()[0] if position in quoting else line  # a long value is drawn as one edit
        assert "".join(shown.split()) in printed
    assert ("the config is the same" in ran.said) == (not ran.data["comparison"]["changes"])
    return ran.data["comparison"]["changes"]


def test_labels_thresholds_and_the_other_keys(project):
    labels = {"a": f"first {FILLER}", "b": "second:\nb: on two lines"}
    project.setup(
        rows(6), "openai", classifier={"labels": labels}, thresholds={"accuracy": 0.9, "recall": 0.5}
    )
    project.run(to="first.json")
    assert changes(project) == []
    assert changes(project, f"classifier.labels.a=1st {FILLER}", "classifier.labels.b=2nd") == [
        'classifier.labels.a: "first and so on and... -> "1st and so on and...',
        'classifier.labels.b: "second:\\nb: on two lines" -> "2nd"',
    ]
    assert changes(project, "thresholds.accuracy=0.8") == ["thresholds.accuracy: >= 0.9 -> >= 0.8"]
    others = ["thresholds.recall=0.4", "run.repeats=2", "run.max_errors=9", "classifier.price.input=2"]
    assert changes(project, *others) == [
        "thresholds.recall: >= 0.5 -> >= 0.4",
        "run.repeats: 1 -> 2",
        "classifier.price.input: 1.0 -> 2.0",
        "run.max_errors: (unset) -> 9",
    ]
    project.setup(provider="openai", classifier={"labels": dict(reversed(labels.items()))})
    assert changes(project)[-1] == "classifier.labels: the order differs"


def test_each_edit_in_a_prompts_file_and_a_schema_that_was_written_out(project):
    def write(first, last, meaning):
        project.write("system.txt", f"{first} {FILLER}\nThen {FILLER}{last}")
        label = {"type": "string", "enum": ["a", "b"], "description": f"a: {meaning}"}
        schema = {"type": "object", "properties": {"label": label}, "required": ["label"]}
        project.setup(rows(4), "openai", classifier={"schema": schema, "system_file": "system.txt"})

    write("Always", "quickly.", "one")
    project.run(to="first.json")
    write("Never", "slowly.", "two")
    assert changes(project) == [
        'classifier.system_file: "Always and so on and... -> "Never and so on and...',
        'classifier.system_file: ...on and so on quickly." -> ...on and so on slowly."',
        'classifier.schema.properties.label.description: "a: one" -> "a: two"',
    ]


@pytest.mark.parametrize(
    "filler", ["请仔细阅读这条消息" * 30, "then six more words go by "], ids=["chinese", "close"]
)
def test_no_edit_in_a_long_prompt_is_hidden(project, filler):
    def prompt(word):
        return "".join(f"{filler}{word}{number} " for number in range(9))

    project.setup(rows(2), "openai", classifier={"system": prompt("old")}).run(to="first.json")
    listed = " ".join(changes(project, f"classifier.system={prompt('new')}"))
    assert all(f"{word}{number}" in listed for word in ("old", "new") for number in range(9))
    printed = "".join(project.cli("show", "last", "--all").out.split())
    assert all(f"old{number}-]" in printed and f"new{number}+}}" in printed for number in range(9))


def test_the_order_of_a_schemas_properties(project):
    properties = {"label": {"enum": ["a", "b"]}, "why": {"type": "string"}}
    project.setup(rows(2), classifier={"schema": {"properties": properties}}).run(to="first.json")
    project.setup(classifier={"schema": {"properties": dict(reversed(properties.items()))}})
    assert changes(project) == ["classifier.schema.properties: the order differs"]


def test_code_and_evaluators(project):
    project.write("user.py", "def classify(text): return text[0]")
    project.setup(rows(4), "python").run(to="first.json")
    project.write("user.py", "def classify(text): return text[:1]")
    assert changes(project) == ["classifier.function: user.py:classify was edited"]
    project.run("--set", "evaluators.field_overrides.label.type=contains")
    line = project.json("compare", "first.json", "last").data["changes"][0]
    assert line.startswith('evaluators.field_overrides.label: (unset) -> {"type": "contains"')


def test_rescore_refuses_a_param_that_is_newly_removed(project):
    project.setup(rows(4), "openai", classifier={"params": {"seed": 1}}).run()
    refused = project.cli(
        "rescore", "last", "--set", "classifier.params={seed: 1, max_completion_tokens: null}"
    )
    assert refused.refused("classifier.params.max_completion_tokens: (unset) -> null")


def test_a_released_file_differs_from_itself_in_nothing(project):
    path = ROOT / "tests/stored/run-format-1.json"
    assert project.json("compare", path, path).data["changes"] == []


@given(st.dictionaries(st.text("ab", min_size=1, max_size=3), st.text("xy: \n", max_size=8), min_size=1))
def test_the_labels_are_read_back_from_their_schema(meanings):
    assert labels_from_schema(label_schema(meanings)) == meanings


@pytest.mark.parametrize(
    "schema", [None, {}, {"properties": {"label": {"enum": [1, 2], "description": "1: a"}}}]
)
def test_another_schema_has_no_labels(schema):
    assert labels_from_schema(schema) is None
