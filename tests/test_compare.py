"""Comparing two runs."""

import random
from dataclasses import replace

import pytest
from support.project import rows

import evalrun
from evalrun.verdict.compare import Candidate, compare


def flip(data, chosen):
    return [
        row | {"prediction": "ab"[row["prediction"] == "a"]} if int(row["id"]) in chosen else row
        for row in data
    ]


def compared(project, before, after, *flags, **sections):
    project.setup(before, **sections).run(to="before.json")
    project.setup(after, **sections).run(to="after.json")
    return project.json("compare", "before.json", "after.json", *flags)


def test_one_fixed_and_seven_broken(project):
    ran = compared(project, flip(rows(21), {0}), flip(rows(21), range(1, 8)))
    assert (ran.data["fixed"], ran.data["broken"], round(ran.data["p_value"], 4)) == (1, 7, 0.0391)
    change = ran.data["delta"]["accuracy"]
    assert change["low"] < change["value"] == pytest.approx(-6 / 21)
    assert change["high"] < 0
    assert ran.data["delta"]["macro_f1"]["low"] < ran.data["delta"]["macro_f1"]["value"] < 0
    assert (ran.code, ran.data["passed"]) == (3, False)
    assert "cannot tell" in ran.last
    assert "Broken: 7" in ran.out
    assert "0: expected a, was b, now a" in ran.out


@pytest.mark.parametrize(
    ("size", "fixed", "broken", "require", "code"),
    [
        (100, [], [], "not-worse", 0),
        (100, [0], [1, 2], "not-worse", 0),
        (100, [], range(10), "not-worse", 1),
        (100, range(0, 20, 2), range(1, 21, 2), "not-worse", 1),  # one label pays for the other's gain
        (20, [], [0], "not-worse", 3),
        (100, [0], [], "better", 0),
        (100, [], [], "better", 1),
        (100, [0, 2], [1], "better", 1),
        (1000, [0, 1], [2, 3, 4], "within:0.02", 0),
        (50, [], [], "within:0.02", 1),
    ],
)
def test_requirements(project, size, fixed, broken, require, code):
    assert (
        compared(project, flip(rows(size), fixed), flip(rows(size), broken), "--require", require).code
        == code
    )


@pytest.mark.parametrize("require", ["not-worse", "better", "within:0.05"])
@pytest.mark.parametrize("reject", [None, "c"])
def test_a_small_label_that_is_lost_is_no_pass(project, require, reject):
    rare = [{"id": f"c{at}", "text": f"c{at}", "label": "c", "prediction": "c"} for at in range(3)]
    before, after = flip(rows(400), range(6)) + rare, rows(400) + [row | {"prediction": "a"} for row in rare]
    ran = compared(
        project,
        before,
        after,
        "--require",
        require,
        classifier={"labels": list("abc"), "reject_label": reject},
    )
    assert ran.code == {"not-worse": 3, "better": 1, "within:0.05": 1 if reject else 0}[require]


def test_rows_are_joined_on_id_and_differences_are_reported(project):
    after = [*rows(30)[::-1][1:], {"id": "new", "text": "a", "label": "a", "prediction": "b"}]
    after[0] |= {"text": "reworded"}
    after[1] |= {"label": "a"}
    ran = compared(project, rows(30), after)
    assert ran.data["rows"] == {
        "added": ["new"],
        "removed": ["29"],
        "edited": ["28", "27"],
        "fixed": [],
        "broken": [],
    }
    assert ran.code == 0
    assert "1 row added, and not paired: new" in ran.said
    assert "smallest change" in ran.said


def test_too_little_overlap_or_an_incomplete_run_gives_no_verdict(project):
    assert compared(project, rows(40), rows(10)).code == 3
    assert (
        compared(
            project, rows(40), [row | {"prediction": "?"} if int(row["id"]) > 30 else row for row in rows(40)]
        ).code
        == 3
    )


def test_a_field_that_breaks_behind_a_right_label_is_caught(project):
    schema = {"properties": {"label": {"enum": ["a", "b"]}, "n": {"type": "number"}}}
    before, after = (
        [row | {"label": {"label": "a", "n": 1}, "prediction": {"label": "a", "n": n}} for row in rows(40)]
        for n in (1, 2)
    )
    ran = compared(project, before, after, file="data.jsonl", classifier={"schema": schema})
    assert ran.code == 1
    assert "score, pass_rate fell" in ran.last
    project.run("--set", "evaluators.field_overrides.n.pass_at=0", to="lax.json")
    assert "scored differently" in project.cli("compare", "before.json", "lax.json").last


def test_against_needs_both_the_thresholds_and_the_requirement(project, api):
    project.setup(rows(100), "openai", thresholds={"accuracy": 0.5})
    assert project.run("--against", "last").refused("no such complete")
    assert not api.requests
    first = project.run(to="first.json")
    project.run("--limit", 5)
    project.setup(None, "openai", name="other.yaml").run("other.yaml")
    api.answer = lambda call: "a" if call.text.endswith("1") else call.text[0]
    worse = project.run("--against", "last", "--set", "classifier.system=New")
    assert (worse.code, worse.data["status"], worse.data["comparison"]["before"]) == (
        1,
        "failed",
        first.data["id"],
    )
    assert 'classifier.system: (unset) -> "New"' in worse.said
    assert project.run("--against", "first.json").code == 0
    assert project.run("--against", "first.json", "--set", "thresholds.accuracy={max: 0.5}").code == 1
    assert project.run("--require", "better").refused("--against")
    assert project.run("--against", "first.json", "--require", "within:2").refused("within:0.02")


def simulated(project, trials, accuracy, flips):
    """The share of trials that `not-worse` stops. `flips` gives a label's (broken, fixed) rates."""
    labels = list("abc")
    right, wrong = (
        evalrun.run(
            project.setup(rows(*counts, labels), classifier={"labels": labels}).folder / "evalrun.yaml"
        )
        for counts in ((300, 0), (0, 300))
    )
    pairs = [
        (replace(bad, example=good.example), good)
        for bad, good in zip(wrong.examples, right.examples, strict=True)
    ]
    generator, nonzero = random.Random(5), 0
    for _ in range(trials):
        before, after = [], []
        for pair in pairs:
            broken, fixed = flips.get(pair[0].expected["label"], (0.05, 0.05))
            draw = generator.random()
            was = draw < accuracy
            before.append(pair[was])
            after.append(pair[was != (draw < broken or draw > 1 - fixed)])
        later = Candidate.of(replace(right, examples=after))
        verdict = compare(replace(right, examples=before), later, "not-worse", means_only=True)
        nonzero += verdict.status != "passed"
    return nonzero / trials


def test_not_worse_rarely_stops_an_equally_good_prompt(project):
    print(share := simulated(project, 2000, 0.8, {}))
    assert share <= 0.05


def test_not_worse_catches_a_20_point_drop_in_one_label(project):
    print(share := simulated(project, 500, 0.8, {"a": (0.25, 0.05)}))
    assert share >= 0.9


@pytest.mark.parametrize("require", ["not-worse", "within:0.02"])
@pytest.mark.parametrize("schema", [{"type": "number"}, {"enum": [100, 102, 900]}], ids=["field", "label"])
def test_examples_that_stop_passing_are_caught_at_an_unchanged_score(project, require, schema):
    before, after = ([row | {"label": 100, "prediction": said} for row in rows(300)] for said in (102, 900))
    rules = {"default": {"type": "numeric", "config": {"tolerance": 5}}}
    ran = compared(
        project,
        before,
        after,
        "--require",
        require,
        classifier={"schema": {"properties": {"n": schema}}},
        evaluators=rules,
    )
    assert ran.code == 1
    assert "pass_rate fell" in ran.last


def test_a_looser_constant_is_other_scoring_but_an_edited_classifier_is_not(project):
    code = (
        "FLOOR = {}\nSAYS = '{}'\ndef classify(text): return SAYS\ndef floor(): return FLOOR\n"
        "class Lax:\n    def __init__(self, config): pass\n"
        "    def evaluate(self, got, want, row, path): return max(floor(), got == want)"
    )
    project.write("user.py", code.format(0, "a"))
    project.setup(rows(40, 0, "a"), "python", evaluators={"default": {"class": "user.py:Lax"}}).run(
        to="ref.json"
    )
    project.write("user.py", code.format(0, "b"))
    assert project.run("--against", "ref.json").code == 1
    project.write("user.py", code.format(1, "a"))
    ran = project.run("--against", "ref.json")
    assert (ran.code, ran.data["counts"]["calls"]) == (3, 0)
    assert "scored differently" in ran.last


def test_a_few_paired_rows_do_not_speak_for_the_rest(project):
    data = rows(200, 0, "a") + [row | {"id": f"b{row['id']}"} for row in rows(30, 0, "b")]
    edited = [
        row | {"text": row["text"] + " ", "prediction": "a"} if row["label"] == "b" else row for row in data
    ]
    assert "0 of 30 rows of 'b'" in compared(project, data, edited).last
    project.run("--limit", 2, to="sample.json")
    assert project.cli("compare", "sample.json", "after.json").code == 3
    assert project.cli("compare", "after.json", "sample.json").code == 0
