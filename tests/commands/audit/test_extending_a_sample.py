"""`evalrun sample --more`, the count of draws on a pool, and the safety of what people have entered."""

import csv
import io
import json
import shutil
from collections import Counter

import pytest
from support.project import ROOT, rows
from support.queues import ids, lines_of, review
from support.sampling import draw, extend, fill_in, logged, rows_in, stored, with_pool
from support.server import failure

from evalrun import UsageError
from evalrun.store.sample_queue import read_queue

SAMPLE = ("sample", "logs.csv", "--csv", "queue.csv")
MORE = ("sample", "--csv", "queue.csv", "--more")
STORED = ROOT / "tests/stored/sample-format-1"


def content(project, name="queue.csv"):
    return (project.folder / name).read_bytes()


def test_more_appends_new_rows_in_proportion_with_no_call_in_a_fresh_clone(project, api):
    api.answer = lambda call: call.text[0]
    draw(with_pool(project, logged(90), "openai"), "--size", 30)
    fill_in(project, notes="mine")
    before = content(project)
    shutil.rmtree(project.folder / ".evalrun")
    project.write("logs.csv", logged(90)[::-1])
    sample = extend(project, 30, OPENAI_API_KEY=None)
    assert content(project).startswith(before)
    lines = lines_of(project)
    assert (len(set(ids(lines))), len(api.calls), sample.number) == (60, 90, 2)
    assert {(line["decision"], line["notes"]) for line in lines[30:]} == {("", "")}
    assert [line["key"] for line in lines[30:]] == sorted(line["key"] for line in lines[30:])
    assert {one.key: one.answers.answer for one in sample.draws} == {
        line["key"]: line["text"][0] for line in lines
    }
    assert Counter(one.answers.answer for one in sample.draws) == {"a": 40, "b": 20}


def test_more_gives_a_rare_label_its_own_stratum_and_keeps_each_rows_answer(project):
    labels = ["a", "b", "c", "d"]
    pool = [
        row | {"predicted": labels[n % 4], "text": f"{labels[n % 4]} {n}"}
        for n, row in enumerate(logged(400))
    ]
    with_pool(project, pool, classifier={"labels": labels}, thresholds={"precision": 0.5})
    assert len(draw(project, "--size", 20).strata) < 4
    extend(project, 60)
    sample = extend(project, 40)
    texts = {line.key: line.input["text"] for line in sample.lines}
    assert (len(sample.strata), len(texts)) == (4, 120)
    assert all(texts[one.key][0] == one.answers.answer for one in sample.draws)


@pytest.mark.parametrize(
    ("separator", "encoding", "text"),
    [(";", "utf-8", "é"), ("\t", "utf-16", "é"), (";", "cp1252", "e"), (",", "ascii", "é")],
)
def test_more_follows_a_queue_that_a_spreadsheet_has_saved(project, separator, encoding, text):
    pool = [row | {"text": f'{row["text"]}; "{text}",\nend'} for row in logged(20)]
    draw(with_pool(project, pool), "--size", 10)
    lines = sorted(fill_in(project), key=lambda line: line["id"])
    writer = csv.writer(saved := io.StringIO(), delimiter=separator)
    writer.writerow(["Decision", "note", "Text", "key"])
    note = "ok" if encoding == "ascii" else "vérifié"
    writer.writerows([line["decision"], note, "seen", line["key"]] for line in lines)
    before = project.write("queue.csv", saved.getvalue().rstrip().encode(encoding)).read_bytes()
    sample = extend(project, 5)
    assert content(project).removeprefix(b"\xef\xbb\xbf").startswith(before)
    _, read = read_queue(project.folder / "queue.csv")
    assert [line.cell for line in read] == [line["decision"] for line in lines] + [""] * 5
    decoded = content(project).decode("utf-8-sig" if encoding in ("ascii", "utf-8") else encoding)
    last = list(csv.reader(io.StringIO(decoded, newline=""), delimiter=separator))[-1]
    assert last == ["", "", sample.lines[-1].input["text"], sample.lines[-1].key]


def test_more_refuses_a_queue_that_it_cannot_add_to(project):
    draw(with_pool(project, [row | {"text": f"{row['text']} 好"} for row in logged(20)]), "--size", 10)
    keys = [line["key"] for line in lines_of(project)]
    before = content(project, "queue.sample.json")
    project.write(
        "queue.csv", "".join(["key,text,decision\n", *(f"{key},é,a\n" for key in keys)]).encode("cp1252")
    )
    assert project.cli(*MORE, 5).refused("is not UTF-8")
    project.write("queue.csv", [{"key": key, "decision": "a"} for key in keys])
    assert project.cli(*MORE, 5).refused("has no column 'text'")
    assert content(project, "queue.sample.json") == before
    assert len(project.read(".evalrun/draws.jsonl").splitlines()) == 1


def test_more_refuses_a_changed_pool_classifier_or_option(project):
    draw(with_pool(project, logged(30), variants={"old": {"output": "old"}}), "--size", 10)
    before = content(project)
    assert project.cli(*MORE, 5, "--seed", 2).refused("--seed: --more continues the first draw")
    assert project.cli(*MORE, 5, "--against", "old").refused("--against: --more continues")
    assert project.cli(*MORE, 5, "--set", "classifier.output=old").refused(
        "the classifier evalrun has changed"
    )
    for changed in (logged(31), [logged(30)[0] | {"predicted": "a"}, *logged(30)[1:]]):
        project.write("logs.csv", changed)
        assert project.cli(*MORE, 5).refused("logs.csv: its rows or recorded answers have changed")
    assert content(project) == before


def test_after_a_crash_between_the_two_writes_the_same_command_finishes_the_job(project):
    draw(with_pool(project, logged(60)), "--size", 20)
    fill_in(project)
    before = content(project)
    extended = extend(project, 10)
    after = content(project)
    project.write("queue.csv", before)
    assert extend(project, 10) == extended
    assert content(project) == after

    project.write("queue.csv", lines_of(project)[3:])  # A deleted line is put back, since it was drawn.
    assert len(extend(project, 5).lines) == len(lines_of(project)) == 35


def test_more_0_repeats_only_the_failed_calls(project, api):
    api.answer = lambda call: failure(501) if call.text.endswith(("0.", "1.")) else call.text[0]
    with_pool(project, logged(100), "openai", run={"retries": 0})
    assert "evalrun sample --more 0 --csv queue.csv" in project.cli(*SAMPLE, "--size", 40).said
    fill_in(project)
    before = content(project)
    assert extend(project, 0).number == 1  # They failed again, so nothing was learnt.
    api.answer = lambda call: failure(501) if call.text == "a row 1." else call.text[0]
    api.calls.clear()
    sample = extend(project, 0)
    assert (len(api.calls), rows_in(sample.failed), sample.rows, sample.number) == (20, 1, 100, 2)
    assert content(project).startswith(before)
    assert [name[-1] in "01" for name in ids(lines_of(project))[40:]] == [True] * 10
    assert len(extend(project, 100).lines) == 99


def test_every_redraw_counts_but_the_very_same_command_does_not(project):
    pool = logged(600)
    first = draw(with_pool(project, pool))
    queue = content(project)
    assert (draw(project), content(project), first.number) == (first, queue, 1)
    project.write("early.jsonl", pool[:60][::-1])
    project.write("late.csv", pool[60:])
    numbers = [
        draw(project, "--seed", 1).number,
        draw(project, "--size", 50).number,
        draw(project, "--limit", 30).number,
        draw(project, queue="other/queue.csv").number,
        draw(project, files=["late.csv", "early.jsonl"]).number,
        draw(project, files=["early.jsonl"]).number,
        extend(project, 0).number,
    ]
    assert numbers == [2, 3, 4, 5, 6, 7, 7]
    shutil.rmtree(project.folder / ".evalrun")
    assert (
        "draw 8 on this pool, so `audit` divides each test's level by 36"
        in project.cli(*SAMPLE[:3], "new.csv").said
    )
    project.write("next-week.csv", logged(600, start=590))
    assert draw(project, files=["next-week.csv"]).number == 1


def test_a_redraw_loses_no_decision_or_note(project):
    draw(with_pool(project, logged(20)), "--size", 10)
    blank = lines_of(project)
    note = dict.fromkeys(blank[0], "") | {"text": "ask Ann"}
    for lines in ([blank[0] | {"decision": "a"}], [line | {"note": "hm"} for line in blank], [*blank, note]):
        before = project.write("queue.csv", lines).read_bytes()
        assert project.cli(*SAMPLE, "--seed", 1).refused("--more N")
        assert content(project) == before
    project.write("queue.csv", blank)
    project.write("queue.jsonl", [blank[0] | {"decision": "a"}])
    assert project.cli(*SAMPLE, "--seed", 1).refused("the decisions in queue.jsonl need")


def test_a_decision_made_while_the_classifier_is_asked_is_kept(project, api):
    draw(with_pool(project, logged(3), "openai", run={"concurrency": 1}))
    api.answer = lambda call: fill_in(project) and "a"
    assert project.cli(*SAMPLE, "--no-cache").refused("may hold decisions")
    assert all(line["decision"] for line in lines_of(project))


def test_a_queue_from_a_replaced_draw_is_refused_and_its_sample_file_is_kept(project):
    first = draw(with_pool(project, logged(20)), "--size", 10)
    sent_away = fill_in(project)
    (project.folder / "queue.csv").unlink()
    draw(project, "--seed", 1)
    project.write("queue.csv", sent_away)
    backup = f".evalrun/withdrawn/{first.id}.sample.json"
    assert project.cli(*MORE, 5).refused("from another draw than queue.sample.json", backup)
    shutil.copy(project.folder / backup, project.folder / "queue.sample.json")
    assert len(extend(project, 5).lines) == 15


def test_no_other_command_replaces_the_two_files_or_takes_the_queue_for_its_own(project):
    project.setup(rows(3, 3), name="run.yaml")
    project.cli("run", "run.yaml")
    review(project, to="review.csv")
    draw(with_pool(project, logged(5)))
    before = content(project), content(project, "queue.sample.json"), content(project, "review.csv")
    assert project.cli("review", "last", "--csv", "queue.csv").refused(
        "not a blank queue from `evalrun review`"
    )
    assert project.cli(*SAMPLE[:3], "review.csv").refused("not a blank queue from `evalrun sample`")
    assert project.cli(*MORE[:2], "review.csv", "--more", 1).refused("is a queue from `evalrun review`")
    assert project.cli(*SAMPLE[:3], "logs.csv").refused("is also an input")
    assert project.cli("run", "run.yaml", "--csv", "queue.csv", "--json", "queue.sample.json").refused()
    assert (content(project), content(project, "queue.sample.json"), content(project, "review.csv")) == before
    project.write("mine.sample.json", {"mine": 1})
    assert project.cli(*SAMPLE[:3], "mine.csv").refused("is not a sample file")
    fill_in(project)
    outcome = project.cli("run", "run.yaml", "--set", "dataset.corrections=queue.csv")
    assert outcome.refused("from `evalrun sample`", "evalrun audit")


def test_a_damaged_or_newer_sample_file_is_refused(project):
    draw(with_pool(project, logged(30)), "--size", 10)
    whole = json.loads(project.read("queue.sample.json"))
    for damaged in ({}, whole | {"lines": []}, whole | {"pool": whole["pool"] | {"places": "x"}}):
        project.write("queue.sample.json", damaged)
        assert project.cli(*MORE, 5).refused("queue.sample.json: not a whole sample file")
    project.write("queue.sample.json", whole | {"format": 2})
    with pytest.raises(UsageError, match="in format 2"):
        stored(project)


def test_a_sample_in_format_1_can_still_be_read_and_extended(project):
    shutil.copytree(STORED, project.folder, dirs_exist_ok=True)
    sample, lines = read_queue(project.folder / "queue.csv")
    assert (sample.number, sample.rows, len(sample.draws), len(lines)) == (2, 60, 30, 30)
    assert [rows_in(part) for part in (sample.failed, sample.held_out)] == [1, 1]
    extended = extend(project, 10)
    answers = {line.key: line.cells["predicted"] for line in extended.lines}
    assert (extended.number, len(answers)) == (3, 40)
    assert {one.key: one.answers.answer for one in extended.draws} == answers
