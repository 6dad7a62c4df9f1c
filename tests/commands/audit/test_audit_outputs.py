"""Tests of the files that `evalrun audit` writes: its reports, and the labelled rows as a dataset."""

from xml.etree import ElementTree

import pytest
from support import files, logs, queues
from support.logs import draw, fill, set_up, true_label

REPORTS = {"json": "r.json", "html": "r.html", "markdown": "r.md", "junit": "r.xml", "csv": "r.csv"}
EVERY_REPORT = [word for kind, name in REPORTS.items() for word in (f"--{kind}", name)]
SLOW = pytest.mark.slow
DATASET = ["audit", "queue.csv", "--dataset", "labelled.csv"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--set", "thresholds.accuracy=0.5"], 0),
        (["--set", "thresholds.accuracy=0.99"], 1),
        (["--set", "thresholds.accuracy=0.9"], 3),
        (["--require", "better"], 0),
    ],
)
def test_every_format_has_the_verdict_and_replaces_its_own_file(project, options, code):
    draw(set_up(project), *(["--against", "old"] if "--require" in options else []))
    for _ in range(2):
        github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
        outcome = project.cli("audit", "queue.csv", *options, *EVERY_REPORT, **github)
        assert outcome.code == code, outcome.said
    word = outcome.last.partition(":")[0]
    assert all(
        word.split(" (")[0] in project.read(name) for name in ("r.json", "r.html", "r.md", "summary.md")
    )
    suites = ElementTree.fromstring(project.read("r.xml"))
    assert (suites.get("failures"), suites.get("errors")) == (str(int(code == 1)), str(int(code == 3)))
    assert ("::error " in outcome.out) == bool(code)
    assert len(queues.lines_of(project, "r.csv")) == len(queues.lines_of(project))


def test_no_report_shows_the_answer_to_a_line_that_is_still_to_be_labelled(project):
    lines = draw(set_up(project), decide=lambda line: "" if line["id"].endswith("1") else true_label(line))
    project.cli("audit", "queue.csv", "--csv", "r.csv")
    assert queues.ids(queues.lines_of(project, "r.csv")) == [line["id"] for line in lines if line["decision"]]


@pytest.mark.parametrize("labels", [pytest.param(2, marks=SLOW), pytest.param(10, marks=SLOW), 77])
@pytest.mark.parametrize("against", [[], ["--against", "old"]])
def test_the_terminal_report_fits_one_screen(project, labels, against):
    names = [f"a_rather_long_name_of_label_{number}" for number in range(labels)]
    set_up(project, labels=names, thresholds={"accuracy": 0.85, "recall": 0.5})
    draw(project, *against, decide=lambda line: "" if line["id"].endswith("1") else true_label(line))
    outcome = project.cli("audit", "queue.csv")
    assert outcome.code != 2
    assert len(outcome.out.splitlines()) <= 50


@pytest.mark.parametrize("option", ["--json", "--csv", "--dataset"])
def test_no_output_overwrites_the_queue_its_sample_the_pool_or_the_config(project, option):
    draw(set_up(project))
    for name in ("queue.csv", "queue.sample.json", "logs.csv", "evalrun.yaml"):
        before = project.read(name)
        assert project.cli("audit", "queue.csv", option, name).refused("is also an input")
        assert project.read(name) == before


def test_a_queue_saved_as_a_workbook_is_read(project):
    lines = draw(set_up(project, thresholds={"accuracy": 0.86}), "--size", 60)
    before = project.json("audit", "queue.csv").data
    project.write(
        "queue.xlsx", files.workbook(Sheet1=[list(lines[0]), *(list(one.values()) for one in lines)])
    )
    outcome = project.json("audit", "queue.xlsx")
    assert (outcome.data["metrics"], outcome.data["needed"]) == (before["metrics"], before["needed"])
    assert "save queue.xlsx as queue.csv" in outcome.said


@pytest.mark.parametrize("name", ["labelled.csv", pytest.param("labelled.jsonl", marks=SLOW)])
@pytest.mark.parametrize(
    "dataset",
    [
        {"expected": "gold", "slices": ["old"]},
        {"expected": {"label": "gold"}, "also_accept": "also", "id": None},
        {"expected": logs.LABELS},
        {"annotators": ["ann", "bo"]},
    ],
)
def test_run_reads_the_dataset_as_it_is_with_the_true_inputs(project, dataset, name):
    starts = ["@user ", "=1+1 ", "'quoted' ", '- "two"\nlines ', "007 "]
    rows = [row | {"body": starts[at % 5] + row["id"]} for at, row in enumerate(logs.logs(30))]
    truth = {row["body"]: true_label(row) for row in rows}
    set_up(project, rows, dataset={"input": ["body"], **dataset})
    by_ending = {body.split()[-1]: label for body, label in truth.items()}
    lines = draw(project, decide=lambda line: by_ending[line["body"].split()[-1]])
    # A spreadsheet has mangled the inputs, and one line is left blank.
    mangled = [line | {"body": "#NAME?"} for line in lines]
    project.write("queue.csv", [mangled[0] | {"decision": ""}, *mangled[1:]])
    outcome = project.cli("audit", "queue.csv", "--dataset", name)
    assert f"Wrote 29 labelled rows to {name}. Hard rows are over-represented" in outcome.said
    ran = project.run("--set", f"dataset.path={name}")
    assert ran.code == 0, ran.said
    read = {one["input"]["body"]: one["expected"]["label"] for one in ran.data["examples"]}
    assert (len(read), read.items() <= truth.items()) == (29, True)
    if name.endswith(".csv"):
        written = queues.lines_of(project, name)
        assert not [cell for row in written for cell in row.values() if cell.startswith(tuple("=+-@"))]


def test_the_dataset_grows_with_its_queue_but_an_edited_or_other_file_is_kept(project):
    set_up(project)
    draw(project, decide=lambda line: "" if line["id"].endswith("1") else true_label(line))
    assert project.cli(*DATASET).code == 0
    set_up(project, dataset={"path": "labelled.csv"})
    fill(project)
    assert project.cli(*DATASET).code == 0
    rows = queues.lines_of(project, "labelled.csv")
    assert len(rows) == 200

    draw(project, "--seed", 1, name="other.csv")
    assert project.cli("audit", "other.csv", "--dataset", "labelled.csv").refused("not from this queue")
    project.write("labelled.csv", rows[1:])
    assert project.cli(*DATASET).refused("has been edited")
    assert queues.lines_of(project, "labelled.csv") == rows[1:]


def test_the_dataset_holds_no_holdout_row(project):
    rows = logs.logs(40)
    known = [
        row | {"label": true_label(row), "split": "holdout" if at else "dev"} for at, row in enumerate(rows)
    ]
    project.write("data.csv", known[:11])
    draw(set_up(project, rows, dataset={"path": "data.csv", "split_column": "split"}))
    assert project.cli(*DATASET).code == 0
    written = queues.ids(queues.lines_of(project, "labelled.csv"))
    assert project.run("--set", "dataset.path=labelled.csv").data["counts"]["examples"] == 30
    assert sorted(written) == sorted(row["id"] for row in [rows[0], *rows[11:]])


def test_a_renamed_decision_column_is_refused_with_advice_for_a_queue(project):
    draw(set_up(project))
    project.write("queue.csv", project.read("queue.csv").replace("decision", "verdict", 1))
    assert project.cli("audit", "queue.csv").refused("no column 'decision'", "Put back the heading")
