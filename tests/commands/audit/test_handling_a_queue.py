"""A sample's queue and its dataset as people handle them: saved again, renamed, moved and used at once."""

import shutil
from pathlib import Path

import pytest
from support import files
from support.queues import lines_of
from support.sampling import draw, extend, fill_in, logged, stored, with_pool

from evalrun import UsageError
from evalrun.commands.audit import extension, queue_file, sample_command
from evalrun.engine.options import RunOptions
from evalrun.store import sample_file

MORE = ("sample", "--csv", "queue.csv", "--more", 5)
DATASET = ("audit", "queue.csv", "--dataset", "labelled.csv")


def contents(project):
    return [project.read(name) for name in ("queue.csv", "queue.sample.json")]


def test_the_dataset_has_the_true_inputs_after_a_spreadsheet_has_saved_it(project):
    texts = ["=1+1", "@ann", "'@bo", "'plain", "-3", "- item", "'", "x;=2"]
    draw(with_pool(project, [row | {"text": text} for row, text in zip(logged(8), texts, strict=True)]))
    project.write("queue.csv", [line | {"decision": "a"} for line in lines_of(project)])
    project.cli(*DATASET)
    assert project.cli("predict", "logs.csv", "-o", "labelled.csv").refused("Choose another path")
    project.write("saved.csv", lines_of(project, "labelled.csv"))
    for name in ("labelled.csv", "saved.csv"):
        examples = project.run("--set", f"dataset.path={name}").data["examples"]
        assert sorted(one["input"]["text"] for one in examples) == sorted(texts)


def test_a_queue_with_fewer_labels_does_not_replace_the_dataset(project):
    draw(with_pool(project, logged(5)))
    first, *others = fill_in(project)
    project.cli(*DATASET)
    project.write("queue.csv", [first | {"decision": ""}, *others])
    assert project.cli(*DATASET).refused("has labels for 1 row with no decision in queue.csv")
    project.write("queue.csv", [first | {"decision": "(drop)"}, *others])
    assert "Wrote 4 labelled rows" in project.cli(*DATASET).said


def test_more_leads_from_a_workbook_back_to_the_queue(project):
    draw(with_pool(project, logged(20)), "--size", 10)
    blank = project.read("queue.csv")
    lines = fill_in(project)
    project.write("queue.xlsx", files.workbook(S=[list(lines[0]), *(list(one.values()) for one in lines)]))
    project.write("queue.csv", blank)
    assert project.cli("sample", "--csv", "queue.xlsx", "--more", 5).refused("run this with --csv queue.csv")
    assert project.cli(*MORE).refused("lacks 10 decisions that queue.xlsx has")
    project.write("queue.csv", lines)
    assert len(extend(project, 5).lines) == 15


def test_more_adds_to_a_queue_with_spaces_after_its_commas(project):
    draw(with_pool(project, logged(20)), "--size", 10)
    lines = [line | {"note": "fine, é"} for line in fill_in(project)]
    rows = [", ".join(lines[0]), *(", ".join(f'"{cell}"' for cell in line.values()) for line in lines)]
    project.write("queue.csv", "\n".join(rows))
    extend(project, 5)
    assert (lines_of(project)[:10], len(lines_of(project))) == (lines, 15)


def test_more_works_with_all_or_none_of_the_first_commands_arguments(project, api):
    api.answer = lambda call: call.text[0]
    with_pool(project, logged(30), "openai")
    project.write("more.parquet", files.parquet(logged(30, start=30)))
    example = "classifier.examples=[{text: one, label: a}]"  # which the sample file does not store
    options = ("--size", 10, "--seed", 3, "--limit", 50, "--model", "other", "--set", example)
    pool = ("logs.csv", "more.parquet")
    draw(project, *options, files=pool)
    draw(project, *options, "--more", 5, files=pool)
    assert (len(extend(project, 5).lines), len(api.calls)) == (20, 50)


def test_the_two_files_are_audited_alone_and_more_says_what_else_it_needs(project):
    draw(with_pool(project, logged(60), thresholds={"accuracy": 0.5}), "--size", 30)
    fill_in(project)
    (project.folder / "sent").mkdir()
    for name in ("queue.csv", "queue.sample.json"):
        shutil.move(project.folder / name, project.folder / "sent")
    assert project.cli("audit", "sent/queue.csv").code == 0
    more = ("sample", "--csv", "sent/queue.csv", "--more", 5)
    assert project.cli(*more).refused("name it with --config")
    assert project.cli(*more, "--config", "evalrun.yaml").refused("logs.csv", "name it as FILE...")
    assert project.cli(*more, "--config", "evalrun.yaml", "logs.csv").code == 0


def test_a_renamed_queue_and_the_sample_file_are_told_from_the_queue(project):
    draw(with_pool(project, logged(5)))
    shutil.copy(project.folder / "queue.csv", project.folder / "queue (1).csv")
    assert project.cli("audit", "queue (1).csv").refused("Its lines are from queue.sample.json")
    assert project.cli("audit", "queue.sample.json").refused("Name the queue itself, such as queue.csv")


def test_a_command_does_not_write_a_queue_that_another_is_writing(project):
    draw(with_pool(project, logged(20)), "--size", 10)
    before = contents(project)
    with queue_file.locked(project.folder / "queue.csv"):
        assert project.cli(*MORE).refused("another command is writing it")
        assert project.cli("sample", "logs.csv", "--csv", "queue.csv").refused("another command")
    assert contents(project) == before


@pytest.mark.parametrize("module", [extension, sample_command])
def test_a_note_saved_while_the_draw_is_logged_is_kept(project, monkeypatch, module):
    draw(with_pool(project, logged(20)), "--size", 10)
    lines = [line | {"note": "mine"} for line in lines_of(project)]
    numbered = module.numbered
    monkeypatch.setattr(module, "numbered", lambda *one: project.write("queue.csv", lines) and numbered(*one))
    monkeypatch.chdir(project.folder)
    request = sample_command.SampleRequest(Path("queue.csv"), [Path("logs.csv")])
    if module is extension:
        extension.extend_sample(request, 5, RunOptions())
    else:
        with pytest.raises(UsageError, match="is not a blank queue"):
            sample_command.draw_sample(request, Path("evalrun.yaml"), RunOptions())
    assert lines_of(project)[:10] == lines


def test_the_backup_of_an_extended_draw_outlasts_later_redraws(project):
    draw(with_pool(project, logged(30)), "--size", 10)
    extended = extend(project, 5)
    draw(project, "--size", 10)
    draw(project, "--seed", 1)
    assert stored(project).id != extended.id
    assert sample_file.read(project.folder / sample_file.backup_path(extended.id)) == extended
