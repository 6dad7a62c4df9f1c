"""`evalrun predict`: every row comes out in order, with an answer or with the reason why it has none."""

import csv
import io
import json
import signal

import pytest
from support.files import parquet, picture, workbook
from support.project import WIRES, rows, wait_until
from support.server import Said, failure

PREDICT = ("predict", "new.csv", "-o", "answers.csv")
SERIAL = ("--concurrency", "1")


def unlabelled(count):
    return [{"text": row["text"]} for row in rows(count)]


def answers(project, name="answers.csv"):
    text = (project.folder / name).read_bytes().decode("utf-8-sig")
    if name.endswith(".jsonl"):
        return [json.loads(line) for line in text.split("\n") if line]
    return list(csv.DictReader(io.StringIO(text, newline="")))


def kinds(project):
    return [row["error"].partition(":")[0] for row in answers(project)]


@pytest.fixture
def model(project):
    """A project with a model, no dataset file, and four rows to label."""
    project.write("new.csv", unlabelled(4))
    return project.setup(None, "openai", dataset={"path": None})


def test_each_row_is_written_with_its_own_columns_and_then_its_answer(model):
    model.write("new.csv", "zip,text\n007,a one\n010,b two\n007,a one\n")
    outcome = model.cli(*PREDICT)
    assert (outcome.code, outcome.last) == (0, "DONE: 3 of 3 rows labelled, written to answers.csv")
    assert [list(row.items()) for row in answers(model)] == [
        [("zip", code), ("text", text), ("predicted", text[0]), ("confidence", ""), ("error", "")]
        for code, text in [("007", "a one"), ("010", "b two"), ("007", "a one")]
    ]
    assert "a 2 66.7% b 1 33.3%" in outcome.said
    assert "2 calls, 1 shared, this run spent $0.000400" in outcome.said


def test_the_cache_is_shared_with_run_both_ways_and_no_run_is_saved(project):
    project.setup(rows(4), "openai")
    project.write("new.csv", unlabelled(6))
    run_id = project.run().data["id"]
    assert "2 calls, 4 cached" in project.cli(*PREDICT, "--set", "run.repeats=3").said
    assert project.json("show", "last").data["id"] == run_id
    project.write("data.csv", rows(6))
    assert project.run("--against", "last").code == 0
    assert len(project.api.calls) == 6
    project.cli(*PREDICT, "--no-cache")
    assert len(project.api.calls) == 12


def test_a_row_that_is_a_few_shot_example_is_asked_with_all_the_examples(model):
    examples = [{"text": "a row 0", "label": "a"}, {"text": "b other", "label": "b"}]
    model.setup(None, "openai", classifier={"examples": examples})
    assert model.cli(*PREDICT).code == 0
    assert [len(call.turns) for call in model.api.calls] == [len(model.api.calls[0].turns)] * 4
    assert all("a row 0" in json.dumps(call.turns[:-1]) for call in model.api.calls)


def test_files_of_every_format_need_none_of_the_datasets_other_columns(project):
    keys = {"slices": ["lang"], "group": "user", "where": {"lang": "en"}, "split_column": "split"}
    project.setup(None, "openai", dataset=keys | {"records": "rows", "sheet": "Gold", "encoding": "cp1252"})
    files = {
        "utf8.csv": "id;Text;lang\n1;a café;fr\n",
        "old.tsv": "id\ttext\n1\tb café\n".encode("cp1252"),
        "list.json": [{"text": "a list"}],
        "under.json": {"rows": [{"text": "b under"}], "others": [{"text": "no"}]},
        "one.jsonl": [{"text": "a line", "lang": "de"}],
        "rows.yaml": "- {text: b yaml, id: 010}\n",
        "book.xlsx": workbook(Log=[["text", "n"], ["a sheet", 3]]),
        "table.parquet": parquet([{"text": "b parquet", "n": 4}]),
    }
    for name, content in files.items():
        project.write(name, content)
    assert project.cli("predict", *files, "-o", "answers.csv").code == 0
    header, *lines = csv.reader(io.StringIO(project.read("answers.csv")))
    assert header == ["id", "Text", "lang", "n", "predicted", "confidence", "error"]
    assert [line[:5] for line in lines] == [
        ["1", "a café", "fr", "", "a"],
        ["1", "b café", "", "", "b"],
        ["", "a list", "", "", "a"],
        ["", "b under", "", "", "b"],
        ["", "a line", "de", "", "a"],
        ["010", "b yaml", "", "", "b"],
        ["", "a sheet", "", "3", "a"],
        ["", "b parquet", "", "4", "b"],
    ]


@pytest.mark.parametrize("content", ["a one,x\nb two,y\n", "source,text\nx,a one\ny,b two\n"])
def test_the_names_for_a_dataset_with_no_header_serve_only_a_file_with_none(model, content):
    model.setup(None, "openai", dataset={"columns": ["text", "source"]})
    model.write("new.csv", content)
    assert model.cli(*PREDICT).code == 0
    assert [(row["text"], row["source"]) for row in answers(model)] == [("a one", "x"), ("b two", "y")]


def test_json_values_arrive_unchanged(model):
    line = (
        '{"text": "a é", "zip": "007", "big": 123456789012345678901234567890, "none": null, '
        '"deep": {"sum": [0.12345678901234567890123, true, {}]}'
    )
    model.write("new.jsonl", line + "}\n")
    assert model.cli("predict", "new.jsonl", "-o", "answers.jsonl").code == 0
    assert model.read("answers.jsonl") == line + ', "predicted": "a", "confidence": null, "error":null}\n'
    assert model.cli("predict", "new.jsonl", "-o", "answers.csv").code == 0
    [row] = answers(model)
    assert (row["big"], row["none"]) == ("123456789012345678901234567890", "")
    assert row["deep"] == '{"sum": [0.12345678901234567890123, true, {}]}'


def test_columns_with_repeated_missing_or_reserved_names_are_all_kept(model):
    model.write("new.csv", ",text,note, note,predicted,Error,input.predicted,\n0,a one,x,y,b,late,older,\n")
    assert "predicted as input.predicted" in model.cli(*PREDICT).said
    own = {
        "": "0",
        "text": "a one",
        "note": "x",
        "note.1": "y",
        "input.predicted": "b",
        "input.Error": "late",
    }
    assert answers(model) == [
        own | {"input.input.predicted": "older", "predicted": "a", "confidence": "", "error": ""}
    ]


def test_a_row_that_cannot_be_sent_keeps_its_place_and_gives_exit_3(model):
    model.write("new.csv", 'text\na one\n""\nb two\n" "\n')
    model.write("more.jsonl", [{"text": None}, {"other": 1}, {"text": "a three"}])
    outcome = model.cli(*PREDICT, "more.jsonl", "--max-errors", "0")
    assert (outcome.code, len(model.api.calls)) == (3, 3)
    assert outcome.last == "INCOMPLETE: 3 of 7 rows labelled, 4 with no reply, written to answers.csv"
    assert [row["predicted"] for row in answers(model)] == ["a", "", "b", "", "", "", "a"]
    assert answers(model)[4]["error"].startswith("bad_input: more.jsonl:1: has no 'text'.")


@pytest.mark.parametrize("name", ["data.csv", "data.jsonl"])
def test_a_blank_input_is_asked_as_a_run_asks_it(project, name):
    data = [{"id": at, "text": text, "label": "a"} for at, text in enumerate(["", " ", "a one"])]
    project.setup(data, "openai", file=name)
    project.api.answer = lambda call: "a"
    assert project.run().code == 0
    outcome = project.cli("predict", name, "-o", "answers.csv")
    assert (outcome.code, kinds(project), len(project.api.calls)) == (0, [""] * 3, 3)


def test_a_bad_conversation_or_attachment_costs_only_its_own_row(project):
    project.write("scans/a.png", picture("red"))
    classifier = {"messages": "chat", "attachments": "scan"}
    project.setup(
        None, "openai", dataset={"input": ["chat", "scan"], "files": "scans"}, classifier=classifier
    )
    chat = [{"role": "user", "content": "a one"}]
    cells = [(chat, "a.png"), (chat, "gone.png"), ("not a chat", None), ([], None)]
    project.write("new.jsonl", [{"chat": turns, "scan": scan} for turns, scan in cells])
    project.api.answer = lambda call: "a"
    assert project.cli("predict", "new.jsonl", "-o", "answers.csv").code == 3
    assert kinds(project) == ["", "bad_input", "bad_input", "bad_input"]
    assert [call.files for call in project.api.calls] == [[picture("red")]]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("body\na one\n", "new.csv:1: no column 'text'"),
        ("text,n\na one,1\na, two,2\n", "new.csv:3: 3 cells, but the header has 2"),
        ("a one,1\ntext,n\nb two,2\n", "new.csv:1: these look like rows"),
        ("text\n", "new.csv: has no rows"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_refused_and_the_old_answers_are_withdrawn(
    model, content, phrase
):
    model.cli(*PREDICT)
    model.write("new.csv", content)
    assert model.cli(*PREDICT).refused(phrase, "The earlier answers.csv is kept as")
    assert not (model.folder / "answers.csv").exists()
    assert len(model.api.calls) == 4


def test_a_refusal_or_an_off_schema_answer_is_a_reply_and_can_be_retried(model):
    replies = {"a row 0": Said("No.", stop="refused"), "b row 1": "c"}
    model.api.answer = lambda call: replies.get(call.text, "a")
    outcome = model.cli(*PREDICT)
    assert (outcome.code, kinds(model)) == (0, ["refusal", "off_schema", "", ""])
    assert "DONE: 2 of 4 rows labelled, 2 refused or unusable" in outcome.last
    replies.clear()
    model.cli(*PREDICT, "--retry-errors")
    assert (kinds(model), len(model.api.calls)) == ([""] * 4, 6)


def test_a_call_with_no_reply_gives_exit_3_and_only_it_is_repeated(model):
    model.api.answer = lambda call: failure(501) if call.text == "b row 1" else "a"
    assert (model.cli(*PREDICT).code, kinds(model)) == (3, ["", "http", "", ""])
    model.api.answer = lambda call: "b"
    assert model.cli(*PREDICT).code == 0
    assert [row["predicted"] for row in answers(model)] == ["a", "b", "a", "a"]


def test_too_many_errors_stop_the_calls_but_lose_no_row(model):
    model.api.answer = lambda call: "a" if call.text == "a row 0" else "c"
    outcome = model.cli(*PREDICT, *SERIAL, "--max-errors", "1")
    assert (outcome.code, kinds(model)) == (3, ["", "off_schema", "off_schema", "not_asked"])
    assert "--max-errors" in outcome.said


@pytest.mark.parametrize(("usable", "code", "calls"), [(4, 0, 40), (1, 3, 9)], ids=["few", "most"])
def test_unusable_replies_stop_the_calls_only_if_they_outnumber_the_answers(model, usable, code, calls):
    model.write("new.csv", [{"text": str(number)} for number in range(40)])
    model.api.answer = lambda call: "a" if int(call.text) % 5 < usable else "c"
    assert (model.cli(*PREDICT, *SERIAL).code, len(model.api.calls)) == (code, calls)


def test_the_budget_stops_the_calls_and_every_paid_answer_is_written(model):
    model.write("new.csv", unlabelled(40))
    model.setup(None, "openai", classifier={"max_tokens": 20})
    assert model.cli(*PREDICT, "--max-cost", "0.006").code == 3
    paid = len(model.api.calls)
    assert 0 < paid < 30
    assert sorted(kinds(model)) == [""] * paid + ["not_asked"] * (40 - paid)
    assert (model.cli(*PREDICT).code, len(model.api.calls)) == (0, 40)


def test_a_refused_key_leaves_every_row_with_an_error_and_is_not_stored(model):
    outcome = model.cli(*PREDICT, OPENAI_API_KEY="sk-wrong-0123456789abcdef")
    assert (outcome.code, kinds(model)) == (3, ["not_asked"] * 4)
    assert b"sk-wrong-0123456789abcdef" not in model.everything_stored() + outcome.said.encode()


@pytest.mark.new_interpreter
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_after_a_signal_and_leaves_no_stale_answers(model, sent):
    model.write("answers.csv", '\ufeff"text","predicted","confidence",error\r\n"old","a","",""\r\n')
    model.api.answer = lambda call: model.api.released.wait() if call.text == "a row 2" else call.text[0]
    process = model.start(*PREDICT, *SERIAL)
    wait_until(lambda: len(model.api.calls) == 3)
    process.send_signal(sent)
    code = model.finish(process).code
    if sent == signal.SIGINT:
        assert (code, kinds(model)) == (130, ["", "", "not_asked", "not_asked"])
    else:
        assert not (model.folder / "answers.csv").exists()
    model.api.answer = lambda call: call.text[0]
    assert model.cli(*PREDICT, *SERIAL).code == 0
    assert model.api.texts[3:] == ["a row 2", "b row 3"]
    assert [row["predicted"] for row in answers(model)] == ["a", "b", "a", "b"]


@WIRES
def test_a_batch_answers_the_rows(model, wire):
    model.setup(None, wire)
    assert model.cli(*PREDICT, "--batch").code == 0
    assert [row["predicted"] for row in answers(model)] == ["a", "b", "a", "b"]
    assert len(model.api.batches.jobs) == 1


def test_a_dry_run_needs_no_key_and_changes_nothing(model):
    model.cli(*PREDICT)
    before = model.read("answers.csv")
    model.write("new.csv", [*unlabelled(6), {"text": " "}])
    outcome = model.cli(*PREDICT, "--dry-run", OPENAI_API_KEY=None)
    assert (outcome.code, len(model.api.calls), model.read("answers.csv")) == (0, 4, before)
    for phrase in ('"a row 0"', "Calls needed: 2 (4 cached)", "cannot be sent: 1. new.csv:8: is blank"):
        assert phrase in outcome.said


def test_the_output_replaces_only_an_unedited_file_of_answers(model):
    model.write("shots.csv", rows(2))
    model.setup(None, "openai", classifier={"examples": "shots.csv"})
    for name in ("answers.csv", "answers.jsonl") * 2:
        assert model.cli("predict", "new.csv", "-o", name).code == 0
    model.write("saved.csv", answers(model))
    model.write("saved.jsonl", answers(model, "answers.jsonl"))
    before = {path: path.read_bytes() for path in model.folder.glob("*.*") if path.is_file()}
    for name in ("saved.csv", "saved.jsonl"):
        assert model.cli("predict", "new.csv", "-o", name).refused("is not as `evalrun predict` wrote it")
    for name in ("new.csv", "shots.csv", "answers.csv"):
        assert model.cli("predict", "new.csv", "answers.csv", "-o", name).refused("is also an input")
    for name in ("evalrun.yaml", "answers.xlsx"):
        assert model.cli("predict", "new.csv", "-o", name).refused("must end in .csv or .jsonl")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl"])
def test_a_label_typed_into_the_answers_in_a_text_editor_is_not_overwritten(model, name):
    model.write("new.csv", "text,label\na one,todo\n")
    model.cli("predict", "new.csv", "-o", name)
    path = model.folder / name
    path.write_bytes(edited := path.read_bytes().replace(b"todo", b"b"))
    assert model.cli("predict", "new.csv", "-o", name).refused("is not as `evalrun predict` wrote it")
    assert path.read_bytes() == edited
    path.unlink()
    assert [model.cli("predict", "new.csv", "-o", name).code for _ in range(2)] == [0, 0]


def test_a_mistyped_option_withdraws_the_old_answers(model):
    model.cli(*PREDICT)
    assert model.cli(*PREDICT, "--varient", "x").code == 2
    assert not (model.folder / "answers.csv").exists()


def test_many_labels_fit_a_screen_with_the_commonest_first(model):
    labels = [f"intent_{number}" for number in range(150)]
    model.setup(None, classifier={"labels": labels, "output": "text"}, dataset={"input": "id"})
    model.write("new.csv", [{"id": 1, "text": label} for label in [*labels, *["intent_99"] * 50]])
    outcome = model.cli(*PREDICT)
    assert len(outcome.out.splitlines()) <= 50
    assert "label rows share intent_99 51 25.5% intent_0 1 0.5%" in outcome.said
    assert "intent_149" in model.cli(*PREDICT, "--all").out


def test_it_says_what_was_not_covered_or_was_escalated(model):
    variants = {"big": {"model": "big"}, "cascade": {"fallback": "big"}}
    model.setup(None, "openai", name="other.yaml", classifier={"min_confidence": 0.8}, variants=variants)
    schema = {"properties": {"label": {"enum": ["a", "b"]}, "confidence": {"type": "number"}}}
    flags = ["--config", "other.yaml", "--set", "classifier.labels=null"]
    flags += ["--set", f"classifier.schema={json.dumps(schema)}"]
    model.api.answer = lambda call: {
        "label": "b" if call.body["model"] == "big" else "a",
        "confidence": 0.5 if call.text == "a row 0" else 0.8,
    }
    assert "Not covered: 1 row (25.0%)" in model.cli(*PREDICT, *flags).said
    assert "Escalated to big: 1 row (25.0%)" in model.cli(*PREDICT, *flags, "--variant", "cascade").said
    assert [row["predicted"] for row in answers(model)] == ["b", "a", "a", "a"]


def test_holdout_rows_count_as_a_try_and_are_never_printed(project):
    data = [row | {"split": "holdout" if int(row["id"]) < 2 else "dev"} for row in rows(4)]
    project.setup(data, "openai", dataset={"split_column": "split"})
    project.write("new.csv", unlabelled(4)[2:])
    assert "holdout" not in project.cli(*PREDICT, "--model", "dev-only").said
    project.write("new.csv", unlabelled(4))
    preview = project.cli(*PREDICT, "--dry-run", "--model", "unused").said
    assert "a row 2" in preview
    assert "a row 0" not in preview
    project.api.answer = lambda call: failure(501, call.text) if call.text == "a row 0" else "a"
    assert "a row 0" not in project.cli(*PREDICT).said
    assert "which has had 2 classifiers" in project.cli(*PREDICT, "--model", "second").said
    assert len(answers(project)) == 4
    assert project.run("--split", "holdout").data["holdout"]["tried"] == 2
