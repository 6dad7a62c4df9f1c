"""What `evalrun predict` writes is safe in a spreadsheet, and evalrun reads it back with no loss."""

import csv
import io
import json
import random
import re

import pytest
from support.files import workbook
from support.project import seeds
from support.server import Said, calling, failure

from evalrun.data.escaping import unescape

FORMATS = pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl"])
PIECES = [
    "'",
    "'",
    "@",
    "=",
    "+",
    "-",
    "\uff1d",
    " ",
    "\t",
    "\r",
    "\n",
    '"',
    ",",
    ";",
    "1",
    "x",
    "é",
    "\u2028",
]
AWKWARD = ["@user", "-5 degrees", "=1+1", "'tis", "'@x", "''=y", "'", "-5", "'-5"]


def outcomes(run):
    """Return what a run says of each row: its id and input, and its answer or its kind of error."""
    return [
        (row["id"], row["input"], row["error"] and row["error"]["kind"], row.get("confidence"), fields(row))
        for row in run.data["examples"]
    ]


def fields(row):
    return {key: value for key, value in (row["output"] or {}).items() if key != "confidence"}


def check_read_back(project, name, output, source="data.jsonl"):
    """Assert that `recorded` on the file of answers gives what a run on the source gives. Return that."""
    direct = project.run()
    project.cli("predict", source, "-o", name)
    recorded = ["--set", "classifier.provider=recorded", "--set", f"classifier.output={json.dumps(output)}"]
    read_back = project.run("--set", f"dataset.path={name}", *recorded)
    assert read_back.data, read_back.said
    assert outcomes(read_back) == outcomes(direct)
    return outcomes(direct)


@seeds(20, quick=[0, 1])
def test_any_text_survives_a_csv_in_which_no_formula_runs(project, seed):
    chance = random.Random(seed)
    texts = AWKWARD + ["".join(chance.choices(PIECES, k=chance.randint(1, 5))) for _ in range(150)]
    labels = ["-1", "+", "'+", "@a"]
    column = chance.choice(["=text", "'@text", 'a "text",\n']).strip()
    data = [{column: text, "label": chance.choice(labels)} for text in texts if text.strip()]
    project.write("user.py", f"def classify(**row):\n    return {labels}[len(*row.values()) % 4]\n")
    dataset = {"id": None, "input": column}
    project.setup(data, "python", file="data.jsonl", dataset=dataset, classifier={"labels": labels})
    read = check_read_back(project, "answers.csv", "predicted")
    assert [row[1][column] for row in read] == [row[column] for row in data]

    written = (project.folder / "answers.csv").read_bytes()
    for line in csv.reader(io.StringIO(written.decode("utf-8-sig"), newline="")):
        for cell in line:
            assert re.fullmatch(r"-\d+(,\d+)?", cell) or not re.match(r"[\t\r]|\s*[-=+@\uff1d]", cell)


def test_the_file_of_answers_gives_the_same_requests_again(project):
    project.setup(None, "openai").write("new.csv", [{"text": text} for text in AWKWARD])
    project.api.answer = lambda call: "a"
    project.cli("predict", "new.csv", "-o", "answers.csv")
    assert project.cli("predict", "answers.csv", "-o", "again.csv").code == 0
    assert sorted(project.api.texts) == sorted(AWKWARD)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
def test_an_apostrophe_in_anyone_elses_csv_is_data(project, quoting):
    header = ["a, b", "text", "label", "predicted", "confidence", "error"]
    lines = [header, *(["x", text, "a", "a", 1, "note: fine"] for text in AWKWARD)]
    csv.writer(buffer := io.StringIO(), quoting=quoting).writerows(lines)
    project.setup(None, dataset={"id": None}, classifier={"output": "predicted"})
    project.write("data.csv", "\ufeff" + buffer.getvalue())
    run = project.run()
    assert [row["input"]["text"] for row in run.data["examples"]] == AWKWARD
    assert run.values["accuracy"] == 1


def test_a_header_that_ends_in_a_number_is_not_taken_for_evalruns(project):
    project.setup(None, dataset={"id": None}, classifier={"output": "label"})
    project.write("data.csv", '\ufeff"text","label",0\r\n"\'@x","a",1\r\n')  # as pandas may write it
    assert project.run().data["examples"][0]["input"] == {"text": "'@x"}


@pytest.mark.parametrize("saved_as", ["commas", "semicolons", "workbook", "without apostrophes"])
def test_the_answers_are_read_back_after_another_program_has_added_gold_labels(project, saved_as):
    schema = {"properties": {"phone": {"type": "string"}}}
    project.setup(None, "openai", classifier={"schema": schema})
    project.write("new.jsonl", [{"id": f"-x{at}", "text": text} for at, text in enumerate(AWKWARD)])
    project.api.answer = lambda call: {"phone": "+44 1"}
    project.cli("predict", "new.jsonl", "-o", "answers.csv")
    with (project.folder / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *lines = csv.reader(file)
    if saved_as == "without apostrophes":  # as a spreadsheet that takes them to mean text does
        lines = [[unescape(cell) for cell in line] for line in lines]
    lines = [[*header, "label"], *([*line, "+44 1"] for line in lines)]
    csv.writer(buffer := io.StringIO(), delimiter=";" if saved_as == "semicolons" else ",").writerows(lines)
    name = "gold.xlsx" if saved_as == "workbook" else "gold.csv"
    project.write(name, workbook(rows=lines) if saved_as == "workbook" else buffer.getvalue())

    project.setup(
        None, dataset={"path": name}, classifier={"labels": None, "schema": schema, "output": "predicted"}
    )
    run = project.run()
    read = [(row["id"], row["input"]["text"], row["passed"]) for row in run.data["examples"]]
    assert read == [(f"-x{at}", text, True) for at, text in enumerate(AWKWARD)]
    assert ("apostrophes are kept" if saved_as == "without apostrophes" else "are removed") in run.said


def with_replies(project, gold, replies, **classifier):
    """Set up a model that gives these replies in turn, to rows whose nested input is their number."""
    data = [{"id": at, "data": {"text": f"@{at}"}, "label": gold} for at in range(len(replies))]
    project.setup(data, "openai", file="data.jsonl", dataset={"input": "data.text"}, classifier=classifier)
    project.api.answer = lambda call: replies[int(call.text[1:])]


@FORMATS
def test_several_fields_rejections_and_failures_are_read_back(project, name):
    properties = {
        "topic": {"enum": ["a", "b"]},
        "note": {"type": ["string", "null"]},
        "sum": {"type": "number"},
        "place": {"type": "object", "properties": {"city": {"type": "string"}}},
        "confidence": {"type": "integer", "maximum": 100},
    }
    answer = {"topic": "a", "note": "=1", "sum": -1.125, "place": {"city": "@x"}, "confidence": 57}
    rejection = dict.fromkeys(properties) | {"topic": "other", "confidence": 90}
    replies = [answer, answer | {"note": ""}, answer | {"note": None}, rejection]
    replies += [Said("No.", stop="refused"), {"topic": "c"}, failure(501)]
    schema = {"properties": properties, "required": list(properties)}
    with_replies(project, {"topic": "a"}, replies, schema=schema, reject_label="other")
    output = {field: f"predicted.{field}" for field in properties} | {"confidence": "confidence"}
    read = check_read_back(project, name, output)
    assert [row[2] for row in read] == [None] * 4 + ["refusal", "off_schema", "http"]
    assert read[0][3] == 0.57


@FORMATS
def test_a_failed_row_is_not_read_back_as_an_empty_set_of_labels(project, name):
    tags = {"type": "array", "items": {"enum": ["a", "b; c"]}}
    replies = [{"tags": ["b; c", "a"]}, {"tags": []}, failure(501)]
    with_replies(project, {"tags": []}, replies, schema={"properties": {"tags": tags}, "required": ["tags"]})
    read = check_read_back(project, name, {"tags": "predicted"})
    assert [(row[2], row[4]) for row in read] == [(None, replies[0]), (None, replies[1]), ("http", {})]


def test_a_number_keeps_its_decimal_point_beside_gold_with_a_decimal_comma(project):
    schema = {"properties": {"sum": {"type": "number"}}}
    project.setup("id;text;label\n1;x;1,5\n", "openai", classifier={"schema": schema})
    project.api.answer = lambda call: {"sum": 1.125}
    assert check_read_back(project, "answers.csv", "predicted", "data.csv")[0][4] == {"sum": 1.125}


@FORMATS
def test_tool_calls_are_read_back(project, name):
    tools = [{"name": "find", "schema": {"properties": {"city": {"type": "string"}}}}, {"name": "stop"}]
    with_replies(project, {"tool": "stop"}, [calling("find", city="=Oslo"), calling("stop")], tools=tools)
    read = check_read_back(project, name, {"tool": "predicted.tool", "arguments": "predicted.arguments"})
    assert read[0][4] == {"tool": "find", "arguments": {"city": "=Oslo"}}


@FORMATS
def test_a_confidence_from_logprobs_is_read_back_under_a_closed_schema(project, name):
    tokens = [{"token": token, "logprob": -0.25} for token in ('{"label": "', "a", '"}')]
    schema = {"properties": {"label": {"enum": ["a", "b"]}}, "additionalProperties": False}
    logprobs = {"confidence": "logprobs", "params": {"reasoning_effort": "none"}}
    with_replies(project, "a", [Said('{"label": "a"}', tokens=tokens)], schema=schema, **logprobs)
    [row] = check_read_back(project, name, {"label": "predicted", "confidence": "confidence"})
    assert row[3] == pytest.approx(0.6065, abs=1e-4)
