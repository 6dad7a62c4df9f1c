"""Tests of `evalrun audit` for two classifiers: `--require`, the guard on each label, and `accept`."""

import shlex

import pytest
import yaml
from support import logs
from support.logs import draw, fill, set_up, true_label
from support.repository import Repository

LABELS = ["a", "b", "c"]


def pool(fixed=0, broken=0, lost=0, agreed=2000):
    """Return rows that the config's classifier fixes, breaks, or gets right along with the `old` one.

    It breaks `lost` further rows, which are all that have the label `c`.
    """
    kinds = [("a", "b", "a"), ("b", "a", "b")] * (fixed // 2) + [("a", "a", "b"), ("b", "b", "a")] * (
        broken // 2
    )
    kinds += [("c", "c", "a")] * lost + [("a", "a", "a"), ("b", "b", "b")] * (agreed // 2)
    return rows_of(kinds)


def rows_of(kinds):
    """Return a row for each (gold label, earlier answer, later answer)."""
    return [
        {"id": f"r{at}", "text": f"{gold} ticket {at}", "old": old, "prediction": new, "confidence": 0.9}
        for at, (gold, old, new) in enumerate(kinds)
    ]


def compare(project, rows, *options, decide=true_label, name="queue.csv", **sections):
    set_up(project, rows, LABELS, **sections)
    return draw(project, "--against", "old", *options, decide=decide, name=name)


def codes(project, *rules):
    return [project.cli("audit", "queue.csv", "--require", rule).code for rule in rules]


@pytest.mark.parametrize(
    ("fixed", "broken", "expected"),
    [(80, 20, [0, 0, 0]), (52, 48, [3, 3, 0]), (48, 52, [1, 3, 0]), (36, 64, [1, 1, 3]), (10, 90, [1, 1, 1])],
)
def test_each_requirement_follows_the_rules_for_a_sample(project, fixed, broken, expected):
    compare(project, pool(fixed, broken), thresholds={"accuracy": 1})  # No threshold applies.
    assert codes(project, "better", "not-worse", "within:0.02") == expected


def test_the_delta_is_the_configs_classifier_less_the_other_laid_out_as_a_comparisons(project):
    compare(project, pool(80, 20, agreed=900))
    outcome = project.json("audit", "queue.csv")
    delta = outcome.data["delta"]["accuracy"]
    assert (delta["value"], delta["n"], outcome.data["passed"]) == (pytest.approx(0.06), 100, True)
    assert outcome.last.startswith("PASSED: accuracy +0.060 (95%: +0.0")
    assert "was now rows labelled fixed broken" in outcome.said
    project.setup(logs.logs(20), classifier={"labels": logs.LABELS}, dataset={"expected": "old"}).run()
    assert project.json("compare", "last", "last").data["delta"]["accuracy"].keys() == delta.keys()


def test_the_report_says_what_a_run_would_have_compared_differently(project):
    compare(project, pool(80, 20), "--set", "classifier.min_confidence=0.5")
    said = project.cli("audit", "queue.csv").said
    assert "Every answer counts, whatever its confidence" in said
    assert "in scope" not in said
    draw(project, "--against", "old", "--set", "classifier.reject_label=c", name="other.csv")
    said = project.cli("audit", "other.csv").said
    assert "all but those that both reject, or that are labelled 'c'" in said


# Accuracy rises and no label loses a right answer, but one cheap mistake becomes an expensive one.
MORE_EXPENSIVE = [("b", "a", "b")] * 60 + [("a", "b", "c")] * 40 + [("a", "a", "a"), ("b", "b", "b")] * 1000
COSTS = "costs={default: 1, a: {c: 50}}"


def test_a_rise_in_the_cost_of_mistakes_fails_a_more_accurate_classifier(project):
    compare(project, rows_of(MORE_EXPENSIVE))
    assert codes(project, "better") == [0]
    outcome = project.json("audit", "queue.csv", "--require", "better", "--set", COSTS)
    assert (outcome.code, outcome.data["cost_held"]) == (1, False)
    assert outcome.last.startswith("FAILED (better): mistake_cost rose beyond noise; accuracy +0.029")
    assert project.cli("audit", "queue.csv", "--set", "costs={default: 1, b: 50}").code == 0


def test_skipping_the_expensive_mistakes_earns_no_pass(project):
    compare(project, rows_of(MORE_EXPENSIVE), decide=lambda line: "b" * (true_label(line) == "b"))
    assert codes(project, "within:0.2") == [0]
    outcome = project.cli("audit", "queue.csv", "--require", "within:0.2", "--set", COSTS)
    assert outcome.code == 3
    assert "mistake_cost may have risen" in outcome.last
    assert outcome.last.endswith("label the 40 lines that have no label")


def test_strict_and_unknown_requirements_are_refused(project):
    compare(project, pool(8, 2))
    assert project.cli("audit", "queue.csv", "--require", "strict").refused("cannot pass strict")
    assert project.cli("audit", "queue.csv", "--require", "best").refused("'best' is not known")


@pytest.mark.parametrize("disagreements", [0, 10])
def test_within_needs_no_label_if_the_two_seldom_disagree(project, disagreements):
    set_up(project, pool(broken=disagreements), LABELS)
    assert project.cli("sample", "logs.csv", "--csv", "queue.csv", "--against", "old").code == 0
    outcome = project.cli("audit", "queue.csv", "--require", "within:0.02")
    assert (outcome.code, "they disagree on at most" in outcome.last) == (0, True)
    assert 0 not in codes(project, "within:0.001", "not-worse", "better")


def test_within_needs_labels_if_one_labels_answers_change(project):
    compare(project, pool(lost=6), decide=lambda line: "")
    outcome = project.cli("audit", "queue.csv", "--require", "within:0.02")
    assert (outcome.code, outcome.last.endswith("label the 6 lines that have no label")) == (3, True)
    assert "but some label could lose more than the margin" in outcome.last
    fill(project, decide=lambda line: "a")  # The earlier answers were wrong, so losing them does no harm.
    assert codes(project, "within:0.02") == [0]


def test_skipping_the_broken_rows_earns_no_pass(project):
    rows = pool(50, 50)
    broken = {row["id"] for row in rows if row["prediction"] != true_label(row)}
    compare(project, rows, decide=lambda line: "(drop)" if line["id"] in broken else true_label(line))
    outcome = project.cli("audit", "queue.csv")
    assert (outcome.code, outcome.last.endswith("label the 50 lines that have no label")) == (3, True)


def test_the_printed_command_draws_the_labels_that_show_a_gain(project):
    compare(project, pool(700, 300, agreed=1600), "--size", 10)
    outcome = project.json("audit", "queue.csv", "--require", "better")
    assert outcome.code == 3
    assert project.cli(*shlex.split(outcome.data["needed"]["command"])[1:]).code == 0
    fill(project)
    assert codes(project, "better") == [0]


def paste_accept(project, outcome):
    """Replace the config's `accept` with the lines that a report printed."""
    lines = outcome.out[outcome.out.index("\naccept:") :].partition("\n\n")[0]
    project.write("evalrun.yaml", yaml.safe_load(project.read("evalrun.yaml")) | yaml.safe_load(lines))


def test_a_label_that_loses_its_answers_blocks_until_accept_names_it_for_this_change(project):
    compare(project, pool(fixed=120, lost=20), accept={"recall.c": 0, "answers.c": 0})
    blocked = project.cli("audit", "queue.csv")
    assert (blocked.code, "c loses earlier answers" in blocked.last) == (3, True)
    paste_accept(project, blocked)
    passed = project.cli("audit", "queue.csv")
    assert (passed.code, passed.last.endswith("accepted: answers.c")) == (0, True)
    accept = yaml.safe_load(project.read("evalrun.yaml"))["accept"]
    assert accept["recall.c"] == 0

    # The same config reads the answers of a later change from the same columns.
    compare(project, pool(fixed=140, lost=30), name="later.csv", accept=accept)
    stale = project.cli("audit", "later.csv")
    assert stale.code == 3
    paste_accept(project, stale)
    assert project.cli("audit", "later.csv").code == 0


def test_the_rows_that_kept_a_label_are_not_taken_to_be_right(project):
    """The recall of `c` falls from 1 to 0, since all the rows that still get that answer are wrong."""
    kinds = [("c", "c", "a")] * 3 + [("a", "c", "a")] * 77 + [("a", "c", "c")] * 60
    compare(project, rows_of(kinds + [("a", "a", "a")] * 500))
    for rule in ("better", "within:0.02"):
        outcome = project.json("audit", "queue.csv", "--require", rule)
        assert (outcome.code, outcome.data["losses"][0]["harmless"]) == (3, None)


def test_a_label_whose_earlier_calls_all_failed_cannot_vanish_unseen(project):
    set_up(project, rows_of([("c", "", "a")] * 10 + [("a", "a", "a"), ("b", "b", "b")] * 2000), LABELS)
    project.cli("sample", "logs.csv", "--csv", "queue.csv", "--against", "old")
    outcome = project.cli("audit", "queue.csv", "--require", "within:0.02")
    assert (outcome.code, "recorded answers that are missing in 10 rows" in outcome.last) == (3, True)
    assert "--more" not in outcome.said


def test_a_new_limit_of_0_on_a_recall_accepts_the_loss_and_any_other_is_explained(project):
    rows = pool(fixed=120, lost=20)
    compare(project, rows)
    unknown = project.cli("audit", "queue.csv", "--set", "accept={recall.c: 0.2}")
    assert (unknown.code, "has recall.c, but a recall is unknown here" in unknown.said) == (3, True)
    set_up(project, rows, LABELS, accept={"recall.c": 0})
    passed = project.cli("audit", "queue.csv")
    assert (passed.code, passed.last.endswith("accepted: recall.c")) == (0, True)
    draw(project, "--against", "old", name="later.csv")
    stale = project.cli("audit", "later.csv")
    assert (stale.code, "has recall.c, but that may be left from another change" in stale.said) == (3, True)


@pytest.mark.parametrize(("committed", "code"), [({}, 0), ({"recall.c": 0}, 3)])
def test_against_a_commit_a_limit_on_a_recall_counts_unless_the_commit_has_it(project, api, committed, code):
    rows = pool(fixed=20, lost=10, agreed=20)
    by_text = {row["text"]: row for row in rows}
    api.answer = lambda call: by_text[call.text]["old" if "Old." in str(call.body) else "prediction"]
    project.write("logs.csv", rows)

    def configure(system, accept):
        classifier = {"labels": LABELS, "system": system}
        project.setup(None, "openai", dataset={"path": None}, classifier=classifier, accept=accept)

    repository = Repository(project)
    configure("Old.", committed)
    repository.commit()
    configure("New.", {"recall.c": 0})
    draw(project, "--against", "git:HEAD")
    assert codes(project, "within:0.2") == [code]


def test_two_classifiers_that_are_as_good_are_pointed_to_a_margin(project):
    compare(project, pool(50, 50))
    assert "--require within:0.02" in project.cli("audit", "queue.csv").said


def test_accept_excuses_no_loss_in_accuracy(project):
    compare(project, pool(fixed=24, lost=20))
    blocked = project.cli("audit", "queue.csv")
    assert "That is not enough to pass" in blocked.said
    paste_accept(project, blocked)
    assert codes(project, "not-worse") == [3]


@pytest.mark.parametrize(
    "edit", [{"classifier": {"output": "old"}}, {"variants": {"old": {"output": "prediction"}}}]
)
def test_a_change_to_either_classifier_gives_no_verdict(project, edit):
    compare(project, pool(80, 20))
    set_up(project, pool(80, 20), LABELS, **edit)
    outcome = project.json("audit", "queue.csv")
    assert (outcome.code, outcome.data["passed"], "has changed" in outcome.last) == (3, False, True)
