"""What `evalrun sample` draws from a pool, and what it writes."""

import json
import signal
from collections import Counter

import pytest
from support.files import picture
from support.project import wait_until
from support.queues import ids, lines_of
from support.sampling import draw, logged, rows_in, stored, with_pool
from support.server import KEY, Said, failure

SAMPLE = ("sample", "logs.csv", "--csv", "queue.csv")


def number_of(line):
    return int(line["id"][1:])


def test_the_least_confident_rows_are_drawn_most_and_the_queue_does_not_show_it(project):
    sample = draw(with_pool(project, logged(2000)))
    lines = lines_of(project)
    assert list(lines[0]) == ["key", "id", "text", "decision"]
    assert {line["decision"] for line in lines} == {""}
    fifths = [number_of(line) // 400 for line in lines]
    assert [Counter(fifths)[fifth] for fifth in range(5)] == [len(one.draws) for one in sample.strata]
    assert [len(one.draws) for one in sample.strata] == pytest.approx([60, 45, 36, 30, 30], abs=1)
    # Only the keys, which are hashes, decide the order, so the last lines are no harder than the first.
    assert [line["key"] for line in lines] == sorted(line["key"] for line in lines)
    assert len(set(fifths[:25])) == len(set(fifths[-25:])) == 5

    answer_of = {row["id"]: row["predicted"] for row in logged(2000)}
    answers = {line["key"]: answer_of[line["id"]] for line in lines}
    assert {one.key: one.answers.answer for one in sample.draws} == answers
    assert project.read("queue.sample.json").count(" row ") == 200  # no text of a row that was not drawn


def test_a_label_with_a_precision_threshold_gets_two_fifths_of_the_draw(project):
    rows = [row | {"predicted": "c"} if index % 20 == 0 else row for index, row in enumerate(logged(2000))]
    with_pool(project, rows, classifier={"labels": ["a", "b", "c"]}, thresholds={"precision.c": 0.5})
    assert Counter(one.answers.answer for one in draw(project).draws)["c"] == 80


def test_without_a_confidence_the_strata_are_the_labels_and_a_missing_one_is_the_lowest(project):
    sample = draw(with_pool(project, logged(300), classifier={"output": "predicted"}), "--size", 60)
    assert {one.name: len(one.draws) for one in sample.strata} == {"answer a": 40, "answer b": 20}
    rows = [row | {"confidence": ""} if index >= 400 else row for index, row in enumerate(logged(500))]
    lowest = draw(with_pool(project, rows)).strata[0]
    assert {
        line.id[:2] for line in stored(project).lines if line.key in {one.key for one in lowest.draws}
    } == {"r4"}


def test_copies_share_a_line_and_each_draw_keeps_its_own_answer(project):
    spellings = ["Thanks  a lot", "thanks a lot"]
    copies = [row | {"text": spellings[index % 2]} for index, row in enumerate(logged(30))]
    sample = draw(with_pool(project, copies + logged(10, start=30)))
    assert (len(sample.draws), len(lines_of(project))) == (40, 11)  # the whole of a small pool
    [(key, times)] = Counter(one.key for one in sample.draws).most_common(1)
    assert times == 30
    assert Counter(one.answers.answer for one in sample.draws if one.key == key) == {"a": 20, "b": 10}


def test_limit_asks_about_a_random_part_of_the_pool(project, api):
    sample = draw(with_pool(project, logged(400), "openai"), "--limit", 40, "--size", 20)
    asked = [int(text.split()[2].rstrip(".")) for text in api.texts]
    assert (len(asked), sample.rows, sample.rows_read, len(sample.draws)) == (40, 40, 400, 20)
    assert {number // 100 for number in asked} == {0, 1, 2, 3}
    assert {line["text"] for line in lines_of(project)} <= set(api.texts)


def test_a_failed_call_is_unknown_and_a_refusal_is_wrong(project, api):
    def answer(call):
        number = int(call.text.split()[2].rstrip("."))
        return [failure(501), Said(None, "refused"), "z"][number % 5] if number % 5 < 3 else call.text[0]

    api.answer = answer
    with_pool(
        project,
        logged(20) + [row | {"text": f"a row {5 * n + 4}."} for n, row in enumerate(logged(20, 20))],
        "openai",
    )
    sample = draw(project, "--set", "run.retries=0")
    assert rows_in(sample.failed) == 4
    assert Counter(one.answers.answer for one in sample.draws)[None] == 8
    assert not any(one.answers.failed for one in sample.draws)


def test_a_pool_that_the_budget_cut_short_is_not_drawn_from_and_then_resumes(project, api):
    with_pool(project, logged(40), "openai", classifier={"max_tokens": 10}, run={"concurrency": 1})
    outcome = project.cli(*SAMPLE, "--max-cost", 0.004)
    assert (outcome.code, outcome.last) == (3, "INCOMPLETE: nothing was drawn")
    assert 0 < len(api.calls) < 40
    assert not list(project.folder.glob("queue*"))
    sample = draw(project)
    assert (len(api.calls), sample.rows, sample.number) == (40, 40, 1)


def test_a_classifier_that_never_answers_gives_no_queue(project):
    project.write("user.py", "def classify(text):\n    raise OSError('down')\n")
    outcome = with_pool(project, logged(4), "python").cli(*SAMPLE)
    assert outcome.code == 3
    assert "OSError: down" in outcome.said
    assert not list(project.folder.glob("queue*"))


@pytest.mark.slow
@pytest.mark.new_interpreter
def test_ctrl_c_draws_nothing(project, api):
    api.answer = lambda call: "a" if len(api.calls) < 10 else api.released.wait(30) and "a"
    process = with_pool(project, logged(100), "openai").start(*SAMPLE)
    wait_until(lambda: len(api.calls) >= 12)
    process.send_signal(signal.SIGINT)
    assert project.finish(process).code == 130
    assert not list(project.folder.glob("queue*"))


def test_a_dry_run_needs_no_key_and_writes_nothing(project, api):
    with_pool(project, logged(50), "openai", variants={"small": {"model": "s"}})
    outcome = project.cli(*SAMPLE, "--dry-run", "--limit", 30, "--against", "small", OPENAI_API_KEY=None)
    assert (outcome.code, api.calls, outcome.out.count("Calls needed: 30")) == (0, [], 2)
    assert not list(project.folder.glob("queue*"))
    assert not (project.folder / ".evalrun/draws.jsonl").exists()


def test_a_batch_gives_the_answers(project, api):
    sample = draw(with_pool(project, logged(12), "openai"), "--batch")
    assert any("/batches" in path for _, path, _ in api.requests)
    assert Counter(one.answers.answer for one in sample.draws) == {"a": 8, "b": 4}


def test_the_output_of_predict_can_be_sampled_with_its_errors(project, api):
    api.answer = lambda call: {"a row 1.": failure(501), "a row 2.": Said(None, "refused")}.get(
        call.text, "a"
    )
    rows = [{"id": row["id"], "text": row["text"]} for row in logged(10)] + [{"id": "at", "text": "@you"}]
    with_pool(project, rows, "openai", run={"retries": 0})
    assert project.cli("predict", "logs.csv", "-o", "answers.csv").code == 3
    with_pool(project, rows, classifier={"output": "predicted"})
    sample = draw(project, files=["answers.csv"])
    assert (rows_in(sample.failed), Counter(one.answers.answer for one in sample.draws)) == (
        1,
        {"a": 9, None: 1},
    )
    assert {line.id: line.input for line in sample.lines}["at"] == {"text": "@you"}


def test_a_cascade_and_a_rejection_are_recorded_by_their_final_answer(project):
    rows = [row | {"old": "none"} for row in logged(50)]
    classifier = {"min_confidence": 0.2, "fallback": "second", "reject_label": "none"}
    sample = draw(with_pool(project, rows, classifier=classifier, variants={"second": {"output": "old"}}))
    seen = Counter((one.answers.answer == "none", one.answers.covered) for one in sample.draws)
    assert seen == {(True, False): 10, (False, True): 40}
    assert sample.options == ["a", "b", "none"]
    assert sample.lines[0].cells["old"] == "none"  # so that `run` can read the labelled rows


def test_groups_are_stored_and_the_mix_is_not_used(project):
    rows = [row | {"customer": f"c{index % 4}"} for index, row in enumerate(logged(40))]
    with_pool(project, rows, dataset={"group": "customer", "mix": {"a": 0.1}})
    assert "dataset.mix is not used" in project.cli(*SAMPLE).said
    sample = stored(project)
    assert sorted(Counter(one.group for one in sample.draws).values()) == [10] * 4
    assert (sample.task.mix, sample.group_size) == (None, 10)
    assert set(sample.lines[0].cells) == {"predicted", "confidence", "customer"}


def test_cells_are_safe_in_a_spreadsheet_and_the_sample_file_has_the_true_inputs(project):
    rows = [{"id": "-1", "text": "=1+1", "decision": "@x" + "y" * 40_000, "predicted": "a", "confidence": 1}]
    sample = draw(with_pool(project, rows, dataset={"input": ["text", "decision"]}))
    [line] = lines_of(project)
    assert (line["id"], line["text"], line["decision"]) == ("'-1", "'=1+1", "")
    assert line["input.decision"].startswith("'@xy")
    assert len(line["input.decision"]) < 32_767
    assert sample.lines[0].input == {"text": "=1+1", "decision": rows[0]["decision"]}


def test_a_conversation_is_shown_turn_by_turn_and_an_attachment_by_its_name(project):
    project.write("scans/one.png", picture("red"))
    chat = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Help"},
    ]
    project.write(
        "logs.jsonl", [{"id": 1, "chat": chat, "scan": "one.png", "predicted": "a", "confidence": 1}]
    )
    dataset = {"input": ["chat", "scan"], "files": "scans"}
    with_pool(project, "", dataset=dataset, classifier={"messages": "chat", "attachments": ["scan"]})
    sample = draw(project, files=["logs.jsonl"])
    [line] = lines_of(project)
    assert (line["chat"], line["scan"]) == ("user: Hi\nassistant: Yes?\nuser: Help", "one.png")
    assert sample.lines[0].input == {"chat": chat, "scan": "one.png"}


def test_no_key_and_no_example_is_stored(project):
    secret = "sk-inline-9f8e7d6c5b4a"
    with_pool(project, logged(5), "openai", classifier={"examples": [{"text": "an example", "label": "a"}]})
    settings = [f"classifier.params={json.dumps({'user': secret})}", "thresholds.accuracy=0.9"]
    sample = draw(project, *(word for one in settings for word in ("--set", one)), "--model", "other")
    assert sample.command.overrides == ("thresholds.accuracy=0.9", "classifier.model=other")
    assert sample.command.unstored_overrides == ("classifier.params",)
    assert not any(text in project.read("queue.sample.json") for text in (secret, KEY, "an example"))


ENUM = {"enum": ["a", "b"]}


@pytest.mark.parametrize(
    "classifier",
    [
        {"schema": {"type": "object", "properties": {"tags": {"type": "array", "items": ENUM}}}},
        {"schema": {"type": "object", "properties": {"label": ENUM, "total": {"type": "number"}}}},
        {"tools": [{"name": "a", "schema": {"type": "object", "properties": {"city": {"type": "string"}}}}]},
    ],
)
def test_an_answer_that_is_not_one_label_is_refused_before_any_call(project, api, classifier):
    assert (
        with_pool(project, logged(3), "openai", classifier=classifier)
        .cli(*SAMPLE)
        .refused("one label to a row")
    )
    assert api.calls == []


def test_a_reason_beside_the_label_is_allowed(project, api):
    api.answer = lambda call: {"label": "a", "why": "because"}
    schema = {"type": "object", "properties": {"label": ENUM, "why": {"type": "string"}}}
    outcome = with_pool(project, logged(3), "openai", classifier={"schema": schema}).cli(*SAMPLE)
    assert "Only 'label' is measured, and not why" in outcome.said
    assert len(ids(lines_of(project))) == 3


def test_bad_arguments_are_refused(project):
    with_pool(project, logged(3))
    project.write("copy.csv", project.read("logs.csv").replace("\n", "\r\n"))
    assert project.cli(*SAMPLE, "copy.csv").refused("copy.csv: is the same as logs.csv")
    assert project.cli("sample", "--csv", "queue.csv").refused("FILE is missing")
    assert project.cli("sample", "logs.csv", "--csv", "queue.xlsx").refused("ends in .csv")
    assert project.cli(*SAMPLE, "--set", "thresholds.acuracy=0.5").refused("Did you mean 'accuracy'")
