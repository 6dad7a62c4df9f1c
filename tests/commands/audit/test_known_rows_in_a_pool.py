"""Rows of a pool that equal a few-shot example or a holdout row."""

import json

from support.queues import ids, lines_of
from support.sampling import draw, fill_in, logged, rows_in, stored, with_pool
from support.server import failure

from evalrun.data.selection import input_hash

SAMPLE = ("sample", "logs.csv", "--csv", "queue.csv")
HOLDOUT = {"path": "data.csv", "split_column": "split"}


def dataset(*held_out):
    rows = [
        {"id": f"h{index}", "text": text, "label": "b", "split": "holdout"}
        for index, text in enumerate(held_out)
    ]
    return [{"id": "dev", "text": "a row 1.", "label": "a", "split": "dev"}, *rows]


def by_gold(counts):
    return {(one.gold, one.answers.answer): one.rows for one in counts}


def test_a_row_that_is_an_example_of_either_side_is_scored_by_its_label(project):
    examples = [
        {"text": "A  ROW 1.", "label": "b"},
        {"text": "a row 2.", "label": "a"},
        {"text": "a row 2.", "label": "b"},
    ]
    other = {"examples": [{"text": "b row 3.", "label": "b"}]}
    with_pool(project, logged(10), "openai", classifier={"examples": examples}, variants={"other": other})
    assert "Scored apart, with no label needed: 2 rows" in project.cli(*SAMPLE).said
    assert by_gold(stored(project).examples) == {("b", "a"): 1, (None, "a"): 1}  # the second is disputed
    assert {"r1", "r2"}.isdisjoint(ids(lines_of(project)))
    assert by_gold(draw(project, "--against", "other").examples)["b", "b"] == 1


def test_a_holdout_row_is_scored_by_its_label_and_appears_nowhere(project, api):
    api.answer = lambda call: failure(501, call.text) if "gamma" in call.text else call.text[0]
    project.write("data.csv", dataset("a secret alpha", "b secret beta", "a secret gamma"))
    texts = ["a SECRET  alpha", "a secret alpha", "b secret beta", "a secret gamma"]
    hidden = [row | {"id": f"hush{index}", "text": texts[index]} for index, row in enumerate(logged(4))]
    with_pool(project, hidden + logged(10), "openai", dataset=HOLDOUT, run={"retries": 0})
    said = project.cli(*SAMPLE, "--dry-run").said + project.cli(*SAMPLE).said
    sample = stored(project)
    assert by_gold(sample.held_out) == {("b", "a"): 2, ("b", "b"): 1}
    assert (rows_in(sample.failed), len(sample.lines)) == (1, 10)  # A dev row is drawn like any other.
    said += project.cli(*SAMPLE, "--max-errors", 0).said
    written = (
        said
        + project.read("queue.csv")
        + project.read("queue.sample.json")
        + project.read(".evalrun/draws.jsonl")
    )
    assert not any(word in written.lower() for word in ("secret", "hush", input_hash({"text": texts[1]})))

    assert "a try on the holdout, which has had 1 classifier" in said
    assert project.run("--split", "holdout", "--model", "other").data["holdout"]["tried"] == 2


def test_a_holdout_row_that_is_also_an_example_stays_out_of_the_estimate_and_the_dry_run(project):
    project.write("data.csv", dataset("b row 3.", "a row 4."))
    examples = [{"text": "b row 3.", "label": "b"}, {"text": "a row 4.", "label": "a"}]
    with_pool(project, logged(6), "openai", dataset=HOLDOUT, classifier={"examples": examples})
    assert "row 3" not in project.cli(*SAMPLE, "--dry-run").said
    sample = draw(project)
    assert (sample.held_out, by_gold(sample.examples)) == ((), {("b", "b"): 1, (None, "a"): 1})


def test_a_row_that_the_prompt_cannot_tell_from_a_holdout_row_is_not_shown(project):
    project.write("data.csv", [row | {"user": "ann"} for row in dataset("a row 2.")])
    rows = [row | {"user": "bob"} for row in logged(5)]
    with_pool(
        project,
        rows,
        "openai",
        dataset=HOLDOUT | {"input": ["text", "user"]},
        classifier={"prompt": "{{ text }}"},
    )
    assert rows_in(draw(project).held_out) == 1
    assert "r2" not in ids(lines_of(project))


def test_a_holdout_by_hash_takes_no_row_that_the_dataset_lacks(project):
    project.write(
        "data.csv", [{"id": index, "text": f"labelled {index}", "label": "a"} for index in range(20)]
    )
    sample = draw(with_pool(project, logged(50), dataset={"path": "data.csv", "holdout": 0.5}))
    assert (sample.held_out, len(sample.lines)) == ((), 50)
    assert not (project.folder / ".evalrun/holdout.jsonl").exists()


def test_a_declared_holdout_must_be_readable_but_other_datasets_need_not(project):
    assert (
        with_pool(project, logged(5), dataset=HOLDOUT)
        .cli(*SAMPLE)
        .refused("must stay out of the queue", "data.csv")
    )
    assert (
        with_pool(project, logged(5), dataset={"holdout": 0.2})
        .cli(*SAMPLE)
        .refused("must stay out of the queue")
    )
    assert len(draw(with_pool(project, logged(5), dataset={"path": "logs.csv"})).lines) == 5


def test_more_does_not_show_a_row_that_has_since_been_held_out(project):
    draw(with_pool(project, logged(20)), "--size", 10)
    shown = {line["text"] for line in fill_in(project)}
    project.write("data.csv", dataset(*(row["text"] for row in logged(20) if row["text"] not in shown)))
    with_pool(project, logged(20), dataset=HOLDOUT)
    before = json.loads(project.read("queue.sample.json"))
    assert project.cli(*SAMPLE, "--more", 5).refused("the holdout has gained rows")
    assert (len(lines_of(project)), json.loads(project.read("queue.sample.json"))) == (10, before)


def test_known_rows_that_the_classifier_gets_wrong_prevent_a_pass(project):
    common = [row | {"text": "a common one"} for row in logged(300, start=100)]
    project.write("data.csv", dataset("a common one"))
    as_example = {"classifier": {"examples": [{"text": "a common one", "label": "b"}]}}
    for queue, pool, sections, passes in [
        ("plain.csv", logged(100), {}, True),
        ("example.csv", logged(100) + common, as_example, False),
        ("holdout.csv", logged(100) + common, {"dataset": HOLDOUT}, False),
    ]:
        draw(with_pool(project, pool, "openai", thresholds={"accuracy": 0.8}, **sections), queue=queue)
        fill_in(project, queue)
        assert project.cli("audit", queue).code in ((0,) if passes else (1, 3))
