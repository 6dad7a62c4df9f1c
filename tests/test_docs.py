"""Runs each page's configs, commands and Python against the loopback API.

A block whose first line or info string names a file is written there. Any other YAML block is laid over a
base config and checked. A command's `# exit N` gives its exit code.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from support.project import ROOT, code_blocks, need
from support.server import Raw

from evalrun.config.reference import config_schema
from evalrun.providers.registry import PROVIDER_KEYS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SECTIONS = {
    "Settings": "Top level",
    "DatasetSettings": "dataset",
    "ClassifierSettings": "classifier",
    "ToolSettings": "An item of classifier.tools",
    "PriceSettings": "classifier.price",
    "EvaluatorsSettings": "evaluators",
    "EvaluatorSettings": "An evaluator",
    "MetricSettings": "An item of metrics",
    "Bounds": "A threshold",
    "RunSettings": "run",
}


@pytest.fixture
def reader(project, api):
    """A clone's example files, and a model that gets them all right."""
    for folder in ("configs", "datasets"):
        shutil.copytree(ROOT / folder, project.folder / folder)
    answers = {
        row["text"]: row["expected"]
        for row in map(json.loads, project.read("datasets/restaurants.jsonl").splitlines())
    }
    reviews, tweets = (
        list(csv.DictReader(project.read(f"datasets/{name}.csv").splitlines(True)))
        for name in ("reviews", "tweets")
    )
    answers |= {row["text"]: row["label"] for row in reviews}
    for row in filter(lambda row: row["confidence"], tweets):
        answers[row["text"]] = {
            "label": row["label"],
            "confidence": float(row["confidence"]),
            "explanation": "So.",
        }
    api.answer = lambda call: answers[call.text.removeprefix("Review: ")]
    api.pages["/export"] = Raw(200, {"data": reviews})
    project.write("answered.csv", [row | {"prediction": row["label"], "probability": 1} for row in reviews])
    return project


def check_fragment(project, text):
    classifier = {"provider": "anthropic", "model": "m", "labels": ["positive", "negative", "mixed"]}
    config = {"dataset": {"path": "answered.csv"}, "classifier": classifier}
    for key, value in yaml.safe_load(text.replace("https://labels.example.com", project.api.url)).items():
        config[key] = classifier | value if key == "classifier" else value
    project.write("fragment.yaml", config)
    checked = project.cli("check", "fragment.yaml", LABELS_TOKEN="a-token-1")
    assert checked.code == 0, text + checked.said


def run_command(project, line):
    command, _, code = line.partition("  # exit ")
    command, _, target = command.partition(" > ")
    ran = project.cli(*shlex.split(command, comments=True)[1:])
    assert ran.code == int(code or 0), line + ran.said
    if target:
        project.write(target, ran.out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_work(reader, page, request):
    if page.name == "decisions.md":
        request.getfixturevalue("embeddings")
    for language, name, text in code_blocks(page):
        if name:
            reader.write(name, text)
        elif language == "yaml":
            check_fragment(reader, text)
        elif language == "python":
            reader.write("test_example.py", text)
            assert (
                subprocess.run(
                    [sys.executable, "-m", "pytest", "-q", "test_example.py"], env=reader.env
                ).returncode
                == 0
            )
        for line in re.findall(r"^(?: *- (?:run: )?)?(evalrun \w.*)", text, re.M):
            run_command(reader, line.replace("labelled.csv", "datasets/reviews.csv"))
    for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_the_readme_shows_the_demo_as_it_is(project, embeddings):
    found = {language: text for language, _, text in reversed(list(code_blocks(PAGES[0])))}
    assert found["yaml"] == "# configs/tickets.yaml\n" + (ROOT / "configs/tickets.yaml").read_text()
    ran = project.run(ROOT / "configs/tickets.yaml")
    # A quantized model differs a little between processors.
    shown = float(re.search(r"accuracy (\S+)", found["text"])[1])
    assert ran.last == found["text"].splitlines()[-1]
    assert ran.values["accuracy"] == pytest.approx(shown, abs=0.03)


def test_the_github_workflow_passes_actionlint(project):
    program = need(shutil.which("actionlint"), "actionlint")
    name, text = next((name, text) for _, name, text in code_blocks(ROOT / "docs/ci.md") if name)
    assert subprocess.run([program, project.write(name, text)]).returncode == 0


def test_the_config_reference_matches_the_schema():
    schema, lines = config_schema(PROVIDER_KEYS), []
    assert SECTIONS.keys() == {"Settings", *schema["$defs"]}
    for name, title in SECTIONS.items():
        section = schema["$defs"].get(name, schema)
        lines += [f"### {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, about in section["properties"].items():
            default = "required" if key in section.get("required", ()) else about.get("default")
            default = f"`{json.dumps(default)}`" if default and default != "required" else default or ""
            lines.append(f"| `{key}` | {default} | {about['description']} |")
        lines.append("")
    page = ROOT / "docs/config.md"
    wanted = page.read_text("utf-8").partition("<!-- keys -->")[0] + "\n".join(
        ["<!-- keys -->", *lines, "<!-- /keys -->\n"]
    )
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(wanted, "utf-8")
    assert page.read_text("utf-8") == wanted, "Run: UPDATE_DOCS=1 make test"


def test_the_page_shows_the_image_example_as_it_is():
    [shown] = (
        text for _, name, text in code_blocks(ROOT / "docs/requests.md") if name == "configs/charts.yaml"
    )
    assert shown == "# configs/charts.yaml\n" + (ROOT / "configs/charts.yaml").read_text()
