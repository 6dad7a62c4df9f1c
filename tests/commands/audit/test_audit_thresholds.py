"""Tests of an audit's thresholds on measures other than accuracy, and of those added after the draw."""

import shlex

import pytest
from support import logs
from support.logs import draw, fill, set_up, true_label


def audit(project, threshold):
    return project.json("audit", "queue.csv", "--set", f"thresholds.{threshold}")


def test_a_true_share_can_have_a_floor_or_a_ceiling(project):
    draw(set_up(project, thresholds={"share.billing": {"min": 0.3}}))
    outcome = project.json("audit", "queue.csv")
    share = outcome.data["metrics"]["share.billing"]
    assert (outcome.code, outcome.data["thresholds"][0]["value"]) == (0, share["value"])
    limits = [{"max": 0.9}, {"max": 0.3}, {"min": round(share["value"], 3)}]
    assert [audit(project, f"share.billing={limit}").code for limit in limits] == [0, 1, 3]


def test_a_threshold_on_a_share_that_is_unclear_is_refused(project):
    draw(set_up(project), "--size", 10)
    assert audit(project, "share.fraud=0.05").refused("could be a floor or a ceiling")
    assert audit(project, "share.fraud={max: 5}").refused("Did you mean 0.05?")
    assert audit(project, "share.frod={max: 0.05}").refused("Did you mean 'share.fraud'?")
    options = ["dataset.path=logs.csv", "dataset.expected=old", "thresholds.share.fraud={max: 0.05}"]
    ran = project.cli("run", *(word for option in options for word in ("--set", option)))
    assert ran.refused("only `evalrun audit` measures a true share")


@pytest.mark.parametrize("classifier", [{}, {"labels": logs.LABELS[1:], "reject_label": "billing"}])
def test_score_and_pass_rate_are_those_of_a_run(project, classifier):
    rows = [row | {"gold": true_label(row)} for row in logs.logs(100)]
    draw(set_up(project, rows, classifier=classifier, thresholds={"score": 0.7, "pass_rate": 0.7}))
    audited = project.json("audit", "queue.csv")
    ran = project.run("--set", "dataset.path=logs.csv", "--set", "dataset.expected=gold")
    assert audited.code == 0
    for name in ("accuracy", "score", "pass_rate"):
        assert audited.values[name] == pytest.approx(ran.values[name])


def test_a_score_by_other_evaluators_is_not_taken_for_the_accuracy(project):
    draw(set_up(project))
    set_up(project, evaluators={"default": {"type": "levenshtein"}})
    outcome = audit(project, "score={max: 0.99}")
    assert (outcome.code, "cannot estimate score" in outcome.last) == (3, True)


def test_more_rows_favour_a_label_whose_precision_threshold_came_after_the_draw(project):
    rows = logs.logs(5000, accuracy=0.995)
    draw(set_up(project, rows), "--size", 100)
    needed = audit(project, "precision.fraud=0.8").data["needed"]
    assert needed["labels"] <= 300  # Draws that favoured no label would take about 1,500.
    assert project.cli(*shlex.split(needed["command"])[1:]).code == 0
    fill(project)
    assert audit(project, "precision.fraud=0.8").code == 0


def test_a_precision_threshold_on_a_label_that_is_never_answered_is_explained(project):
    draw(set_up(project, logs.logs(), [*logs.LABELS, "other"]))
    outcome = audit(project, "precision.other=0.5")
    assert (outcome.code, "no row got the answer other" in outcome.last) == (3, True)
