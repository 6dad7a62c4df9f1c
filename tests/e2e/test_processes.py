"""Tests of what forked commands would hide: each command's own imports, and the interpreter's exit."""

import pytest
from support.manual import FIGURE, VOLATILE
from support.project import Project, rows

from evalrun.cli.app import COMMANDS

CLASSIFIER = {"output": {"label": "prediction", "confidence": "confidence"}}
HEAVY = {"aiohttp", "genai_prices", "gepa", "httpx", "jinja2", "numpy", "pydantic", "pypdf", "sklearn"}
REPORTS = "--html r.html --markdown r.md --junit r.xml --csv r.csv"
# In this order, each with its exit code.
LINES = [
    (f"run --json first.json {REPORTS}", 0),
    ("run --shard 1/2 --json 1.json", 0),
    ("run --shard 2/2 --json 2.json", 0),
    ("merge 1.json 2.json", 0),
    ("run --variant model --against first.json", 0),
    ("run --set thresholds.accuracy=1", 1),
    ("run missing.yaml", 2),
    ("run --limit 2", 3),
    ("sweep", 0),
    ("runs", 0),
    ("show first.json --failed", 0),
    ("compare first.json first.json", 0),
    ("rescore first.json", 0),
    ("route first.json --accuracy 0.5", 0),
    ("review first.json --csv queue.csv", 0),
    ("predict data.csv -o answers.csv", 0),
    ("sample data.csv --csv drawn.csv --against model", 0),
    ("audit drawn.csv --require within:0.2", 0),
    ("init data.csv -o other.yaml --provider openai --input text --expected label", 0),
    ("improve model.yaml --keep nearest", 1),
    ("check", 0),
    ("schema", 0),
    ("cache clear", 0),
]


def words_of(outcome):
    """Return a command's output with its ids and figures masked, since some of the figures are timings."""
    return FIGURE.sub("#", VOLATILE.sub("#", outcome.said))


def test_every_command_does_the_same_in_a_new_interpreter_as_in_a_fork(tmp_path, api, forks):
    assert {line.split()[0] for line, _ in LINES} == set(COMMANDS)
    data = [row | {"confidence": 0.9} for row in rows(36, 4)]
    variants = {"model": {"provider": "openai", "model": "m", "price": {"input": 1, "output": 1}}}
    new, forked = Project(tmp_path / "new", api, None), Project(tmp_path / "forked", api, forks)
    for project in (new, forked):
        project.setup(data, classifier=CLASSIFIER, thresholds={"accuracy": 0.7}, variants=variants)
        project.setup(None, "openai", name="model.yaml", dataset={"holdout": 0.25})
    for line, code in LINES:
        one, other = (project.cli(*line.split()) for project in (new, forked))
        assert (one.code, other.code) == (code, code), f"{line}\n{one.said}"
        assert words_of(one) == words_of(other), line


@pytest.mark.parametrize(
    ("line", "needed"),
    [("check", {"pydantic"}), ("run", {"pydantic"}), ("run --html r.html", {"pydantic", "jinja2"})],
)
def test_a_command_imports_only_the_heavy_libraries_that_it_needs(project, line, needed):
    ran = project.setup(rows(4)).cli(*line.split(), PYTHONPROFILEIMPORTTIME="1")
    imported = {entry.rpartition("|")[2].strip() for entry in ran.err.splitlines()}
    assert (ran.code, imported & HEAVY) == (0, needed)
