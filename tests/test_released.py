"""What the first release stored, and how it named rows, classifiers and requests, still holds.

The files in `stored/` were written by release 0.1.0. `released.json` has a project and what it gave.
"""

import json
import sqlite3
import time

import pytest
from support.project import ROOT

import evalrun
from evalrun.calls.cache import Cache
from evalrun.config.source import Source
from evalrun.engine.experiment import Experiment
from evalrun.engine.options import RunOptions
from evalrun.store import reading, writing

STORED = ROOT / "tests/stored"
RELEASED = json.loads((STORED / "released.json").read_text("utf-8"))
RUN_FILES = pytest.mark.parametrize(
    "path", sorted(STORED.glob("run-format-1*.json")), ids=lambda path: path.stem
)


@pytest.fixture
def released(project):
    for name, text in RELEASED["files"].items():
        project.write(name, text)
    return project


@RUN_FILES
def test_a_run_file_is_written_back_whole_with_its_calls_apart(project, path):
    stored = json.loads(path.read_text("utf-8"))
    calls = []
    for line in stored["examples"]:
        for attempt in [*line.get("repeats", ()), line]:
            calls.append({key: attempt.pop(key) for key in ("latency", "cost", "usage") if key in attempt})
        if "repeats" in line:
            calls.pop()  # the line's own only repeated those of its worst attempt
    written = "".join(writing.encode(reading.read(path)))
    assert json.loads(written) == stored | ({"calls": calls} if any(calls) else {})
    assert reading.read(project.write("again.json", written)) == reading.read(path)


def test_keys_from_a_later_release_are_passed_over(project):
    stored = json.loads((STORED / "run-format-1.json").read_text("utf-8"))
    sections = [stored[name] for name in ("config", "task", "counts", "details", "spend", "comparison")]
    for record in (stored, *sections, stored["metrics"]["accuracy"], stored["examples"][0]):
        record["later"] = 1
    assert reading.read(project.write("later.json", stored)) == reading.read(STORED / "run-format-1.json")


@pytest.mark.parametrize("split", ["dev", "holdout"])
def test_rows_keep_their_ids_fingerprints_and_split(released, split):
    run = evalrun.run("evalrun.yaml", split=split, reveal=True)
    assert {result.id: result.example.fingerprint for result in run.examples} == RELEASED["rows"][split]


@pytest.mark.parametrize("variant", RELEASED["classifiers"])
def test_a_classifier_keeps_the_digest_by_which_the_holdout_record_knows_it(released, variant):
    plan = Experiment(Source.read("evalrun.yaml"), RunOptions(variant=variant)).plan("preview")
    assert plan.setup.config.classifier == RELEASED["classifiers"][variant]


@pytest.mark.parametrize("variant", RELEASED["cache"])
def test_cached_replies_are_still_found(released, variant):
    Cache(durable=True, ttl=0, warn=pytest.fail).open().close()
    keys, body = RELEASED["cache"][variant]
    with sqlite3.connect(released.folder / ".evalrun/cache.sqlite") as db:
        replies = [(key, body, 0.1, time.time() - 60, time.time() + 600) for key in keys]
        db.executemany("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", replies)
    vendors = {"ANTHROPIC_BASE_URL": None, "OPENAI_BASE_URL": None}  # a key covers the server's address
    ran = released.cli("run", "--dry-run", "--variant", variant, **vendors)
    assert "Calls needed: 0 " in ran.said


@pytest.fixture
def extractor(project):
    """The project of `run-format-1-extraction.json`, with that file as its reference."""
    text = (STORED / "run-format-1-extraction.json").read_text("utf-8")
    project.write("old.json", text)
    stored = json.loads(text)
    data = [
        one["input"] | {"label": one["expected"], "prediction": one["output"]} for one in stored["examples"]
    ]
    schema = stored["config"]["settings"]["classifier"]["schema"]
    return project.setup(
        data, file="x.jsonl", name="x.yaml", dataset={"id": None}, classifier={"schema": schema}
    )


def test_a_reference_under_the_old_scoring_is_rescored_for_a_run(extractor):
    ran = extractor.run("x.yaml", "--against", "old.json")
    comparison = ran.data["comparison"]
    assert (ran.code, comparison["paired"], comparison["delta"]["score"]["value"]) == (0, 3, 0)
    assert (
        comparison["delta"]["score"]["before"] != reading.read(extractor.folder / "old.json").headline.value
    )
    assert "its saved answers were rescored" in ran.said


def test_compare_refuses_the_old_scoring_with_a_command_that_mends_it(extractor):
    extractor.run("x.yaml", to="new.json")
    refused = extractor.cli("compare", "old.json", "new.json")
    assert refused.code == 3
    assert extractor.cli("compare", "new.json", "old.json").code == 3
    command = refused.last.split("`")[1]
    assert command == "evalrun rescore old.json x.yaml --json rescored.json"
    assert extractor.cli(*command.split()[1:]).code == 0
    assert extractor.cli("compare", "rescored.json", "new.json").code == 0


def test_shards_under_the_old_scoring_are_not_merged_into_a_verdict(extractor):
    extractor.write("shard.json", json.loads(extractor.read("old.json")) | {"shard": [1, 1]})
    assert extractor.cli("merge", "shard.json").refused("shard.json", "older release")
