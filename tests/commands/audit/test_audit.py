"""Tests of `evalrun audit` for one classifier: reading the queue, the verdict, and what to do without one."""

import csv
import io
import re
import shlex

import pytest
from support import logs, queues
from support.logs import draw, fill, set_up, true_label
from support.server import failure


def audit(project, *thresholds, options=()):
    """Audit `queue.csv`, with each threshold given as `NAME=LIMIT`."""
    assignments = [word for threshold in thresholds for word in ("--set", f"thresholds.{threshold}")]
    return project.json("audit", "queue.csv", *assignments, *options)


@pytest.fixture
def labelled(project):
    """A project whose queue of 200 draws is filled in. The classifier's true accuracy is 0.9."""
    draw(set_up(project))
    return project


def test_the_intervals_hold_the_true_figures_and_no_threshold_gates_nothing(labelled):
    outcome = audit(labelled)
    assert outcome.code == 0
    assert re.fullmatch(r"DONE: accuracy 0\.\d+ \(95%: .*\); no thresholds are set, .*", outcome.last)
    pairs = [(true_label(row), row["prediction"]) for row in logs.logs()]
    hits = pairs.count(("billing", "billing"))
    truth = {
        "accuracy": sum(gold == answer for gold, answer in pairs) / len(pairs),
        "precision.billing": hits / sum(answer == "billing" for _, answer in pairs),
        "recall.billing": hits / sum(gold == "billing" for gold, _ in pairs),
        "share.billing": sum(gold == "billing" for gold, _ in pairs) / len(pairs),
    }
    for name, value in truth.items():
        measure = outcome.data["metrics"][name]
        assert measure["low"] < value < measure["high"] < measure["low"] + 0.2, name
    own = sum(answer == "billing" for _, answer in pairs) / len(pairs)
    assert f"billing {own:.3f} {outcome.values['share.billing']:.3f}" in outcome.said
    assert "A rare label's recall is wide" in outcome.said
    assert "a judge's pass rate" in outcome.said


def test_the_json_is_laid_out_as_a_runs(labelled):
    audited = audit(labelled, "accuracy=0.5", options=["--dataset", "labelled.csv"]).data
    ran = labelled.run("--set", "dataset.path=labelled.csv", "--set", "thresholds.accuracy=0.5").data
    assert audited["metrics"]["recall.bug"].keys() == ran["metrics"]["recall.bug"].keys()
    assert audited["thresholds"] == [
        ran["thresholds"][0] | {"value": audited["metrics"]["accuracy"]["value"]}
    ]


def test_a_threshold_holds_or_fails_only_where_the_interval_settles_it(labelled):
    accuracy = audit(labelled).data["metrics"]["accuracy"]
    below, just_in, nearly_out, above = (
        round(accuracy[end] + step, 5) for end in ("low", "high") for step in (-0.001, 0.001)
    )
    for limits, code in [
        ({"min": below}, 0),
        ({"min": just_in}, 3),
        ({"min": nearly_out}, 3),
        ({"min": above}, 1),
        ({"max": above}, 0),
        ({"max": nearly_out}, 3),
        ({"max": below}, 1),
        ({"min": below, "max": above}, 0),
        ({"min": below, "max": nearly_out}, 3),
        ({"min": 0.1, "max": below}, 1),
    ]:
        outcome = audit(labelled, f"accuracy={limits}")
        word = {0: "PASSED", 1: "FAILED", 3: "NO VERDICT"}[code]
        assert (outcome.code, outcome.last.partition(":")[0]) == (code, word), limits


def test_failing_one_of_several_thresholds_takes_more_room(labelled):
    just_missed = f"accuracy={audit(labelled).data['metrics']['accuracy']['high'] + 0.001:.5f}"
    outcome = audit(labelled, just_missed, "recall.billing=0.1")
    assert (outcome.code, "failing one takes more room" in outcome.said) == (3, True)


def test_a_threshold_that_cannot_be_estimated_gives_no_verdict_unless_another_fails(labelled):
    outcome = audit(labelled, "accuracy=0.5", "latency_p95=100")
    assert outcome.code == 3
    assert "cannot estimate latency_p95, so more labels will not help" in outcome.last
    assert "--more" not in outcome.said
    [option] = [line for line in outcome.out.splitlines() if line.startswith("--set")]
    passed = audit(labelled, "accuracy=0.5", "latency_p95=100", options=shlex.split(option))
    assert passed.last.endswith("1 threshold held")
    assert audit(labelled, "accuracy=0.99", "latency_p95=100", "recall.fraud=0.8").code == 1


def test_the_printed_command_draws_the_labels_that_settle_a_threshold(project):
    draw(set_up(project, thresholds={"accuracy": 0.86}), "--size", 60, name="my queue.csv")
    (project.folder / "evalrun.yaml").rename(project.folder / "moved.yaml")
    outcome = project.json("audit", "my queue.csv", "--config", "moved.yaml")
    more = outcome.data["needed"]["labels"]
    assert (outcome.code, outcome.last.endswith(f"about {more} more labels are needed")) == (3, True)
    [command] = [line for line in outcome.out.splitlines() if line.startswith("evalrun sample")]
    assert project.cli(*shlex.split(command)[1:]).code == 0
    assert len(fill(project, "my queue.csv")) == 60 + more
    outcome = project.cli("audit", "my queue.csv")
    assert outcome.code == 0
    assert "draw 2 on this pool, so each test's level is divided by 3" in outcome.said


def test_a_later_draw_needs_more_room_than_the_95_percent_interval(labelled):
    assert labelled.cli("sample", "--more", 10, "--csv", "queue.csv").code == 0
    fill(labelled)
    low = audit(labelled).data["metrics"]["accuracy"]["low"]
    assert audit(labelled, f"accuracy={low - 0.001:.5f}").code == 3


@pytest.mark.parametrize("how", ["", "(drop)", "deleted"])
def test_skipped_lines_are_taken_both_ways_and_asked_for(labelled, how):
    assert audit(labelled, "accuracy=0.83").code == 0
    wrong = {row["id"] for row in logs.logs() if row["prediction"] != true_label(row)}
    lines = queues.lines_of(labelled)
    skipped = [line for line in lines if line["id"] in wrong]
    kept = [line | {"decision": how} if line in skipped else line for line in lines]
    labelled.write("queue.csv", [line for line in kept if line["decision"] != "deleted"])
    assert audit(labelled, "accuracy=0.96").code == 3  # though every row that is left is right

    labelled.write(
        "queue.csv", [line | {"decision": how} for line in lines[:40] if how != "deleted"] + lines[40:]
    )
    outcome = audit(labelled, "accuracy=0.83", options=["--all"])
    assert (outcome.code, outcome.last.endswith("label the 40 lines that have no label")) == (3, True)
    assert "--more" not in outcome.said
    assert (lines[39]["key"] if how == "deleted" else "queue.csv:41") in outcome.said
    assert all(line["text"] in outcome.said for line in lines[:40])


def test_a_queue_with_no_labels_has_no_verdict(project):
    draw(set_up(project), decide=lambda line: "")
    for thresholds in ([], ["accuracy=0"]):
        outcome = audit(project, *thresholds)
        assert (outcome.code, outcome.last.startswith("NO VERDICT")) == (3, True)


def test_failed_calls_are_rerun_by_the_printed_command(project, api):
    rows = logs.logs(300)
    is_down = True
    api.answer = lambda call: failure(501) if is_down and call.text[-1] in "01" else call.text.split()[0]
    project.write("logs.csv", rows)
    sections = {"dataset": {"path": None}, "run": {"retries": 0, "max_errors": 300}}
    project.setup(None, "openai", classifier={"labels": logs.LABELS}, **sections)
    draw(project, "--size", 100)
    outcome = audit(project, "accuracy=0.85")
    assert (outcome.code, outcome.last.endswith("rerun the 60 calls that failed")) == (3, True)
    is_down = False
    assert project.cli(*shlex.split(outcome.data["needed"]["command"])[1:]).code == 0
    fill(project)
    calls = len(api.calls)
    assert (
        project.cli("audit", "queue.csv", "--set", "thresholds.accuracy=0.85", OPENAI_API_KEY=None).code == 0
    )
    assert len(api.calls) == calls


def test_rows_that_are_examples_are_shown_apart_and_earn_no_pass(project, api):
    rows = [{"id": f"e{number}", "text": "bug ticket seen"} for number in range(900)] + logs.logs(100)
    api.answer = lambda call: "bug" if call.text.endswith("seen") else "billing"
    project.write("logs.csv", [{"id": row["id"], "text": row["text"]} for row in rows])
    classifier = {"labels": logs.LABELS, "examples": [{"text": "bug ticket seen", "label": "bug"}]}
    draw(project.setup(None, "openai", dataset={"path": None}, classifier=classifier))
    outcome = audit(project, "accuracy=0.8")
    assert (outcome.code, outcome.values["accuracy"] < 0.7) == (1, True)
    assert "few-shot examples: 900 rows, with 900 right" in outcome.said


def test_decisions_are_read_as_a_spreadsheet_saves_them(project):
    labels = ["1.0", "02", "Very good", "=x"]
    lines = draw(set_up(project, labels=labels))
    before = audit(project).data["metrics"]
    typed = {"1.0": "1", "02": "2", "Very good": " very GOOD ", "'=x": "'=x"}
    writer = csv.writer(text := io.StringIO(), delimiter=";")
    writer.writerow(["Decision", "notes", "Key"])
    writer.writerows(
        [typed[line["decision"]], "ok", line["key"].upper()] for line in [*lines[::-1], lines[0]]
    )
    project.write("queue.csv", text.getvalue())
    assert audit(project).data["metrics"] == before


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (
            {"decision": "biling"},
            ["queue.csv:202", "not one of the labels or (drop). Did you mean 'billing'?"],
        ),
        ({"decision": "(keep)"}, ["queue.csv:202", "(keep) means nothing. Write its label"]),
        ({"decision": "bug; billing"}, ["queue.csv:202", "has 2 labels"]),
        ({"decision": "(drop)"}, ["queue.csv:202", "queue.csv:2 has another decision"]),
        ({"key": "k123"}, ["queue.csv:202", "unknown key 'k123'"]),
    ],
)
def test_a_bad_line_is_refused_and_no_earlier_report_still_says_passed(labelled, change, phrases):
    reports = ["--html", "r.html", "--markdown", "r.md", "--junit", "r.xml", "--json", "r.json"]
    command = ["audit", "queue.csv", "--set", "thresholds.accuracy=0.5", *reports]
    assert labelled.cli(*command).code == 0
    lines = queues.lines_of(labelled)
    labelled.write("queue.csv", [*lines, lines[0] | change])
    assert labelled.cli(*command).refused(*phrases)
    assert not (labelled.folder / "r.json").exists()
    assert all("NOT RUN" in labelled.read(name) for name in ("r.html", "r.md"))
    assert 'errors="1"' in labelled.read("r.xml")


def test_a_missing_or_mismatched_sample_file_is_refused(labelled):
    draw(labelled, "--seed", 1, name="other.csv")
    (labelled.folder / "other.sample.json").replace(labelled.folder / "queue.sample.json")
    assert labelled.cli("audit", "queue.csv").refused("queue.csv:2", "another draw")
    assert labelled.cli("audit", "other.csv").refused("has no other.sample.json beside it")
    assert labelled.cli("audit", "logs.csv").refused("logs.csv: is not a queue", "evalrun sample")
    assert labelled.cli("audit", "nowhere.csv").refused("nowhere.csv")


@pytest.mark.parametrize(
    "classifier", [{"output": "old"}, {"min_confidence": 0.7}, {"labels": [*logs.LABELS, "new"]}]
)
def test_a_changed_classifier_gets_no_verdict_from_the_old_ones_labels(labelled, classifier):
    set_up(labelled, classifier=classifier)
    assert "the classifier has changed since the draw" in audit(labelled).last
    for limit in (0.5, 0.99):
        outcome = audit(labelled, f"accuracy={limit}", options=["--junit", "r.xml"])
        assert (outcome.code, outcome.data["thresholds"][0]["passed"]) == (3, None)
        assert outcome.last.startswith("NO VERDICT: the classifier has changed since the draw")
        assert 'failures="0" errors="1"' in labelled.read("r.xml")


def test_todays_thresholds_apply_and_without_the_config_those_of_the_draw(project):
    draw(set_up(project, thresholds={"accuracy": 0.5}))
    set_up(project, thresholds={"accuracy": 0.99})
    assert audit(project).code == 1
    (project.folder / "evalrun.yaml").rename(project.folder / "moved.yaml")
    outcome = audit(project)
    assert (outcome.code, outcome.last.endswith("for the classifier as it was at the draw")) == (0, True)
    assert audit(project, options=["--config", "moved.yaml"]).code == 1
    assert audit(project, options=["--config", "typo.yaml"]).refused("typo.yaml")
    assert audit(project, options=["--require", "better"]).refused("drawn for one classifier")


def test_a_queue_that_was_moved_to_another_folder_still_meets_the_projects_config(project):
    draw(set_up(project, thresholds={"accuracy": 0.5}))
    (project.folder / "done").mkdir()
    for name in ("queue.csv", "queue.sample.json"):
        (project.folder / name).rename(project.folder / "done" / name)
    for sections, code in [
        ({"thresholds": {"accuracy": 0.99}}, 1),
        ({"thresholds": {"accuracy": 0.5}, "classifier": {"output": "old"}}, 3),
    ]:
        assert set_up(project, **sections).cli("audit", "done/queue.csv").code == code
