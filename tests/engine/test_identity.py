"""The cache, `rescore`, `merge`, the holdout's count and comparisons agree on when a classifier has changed.

The same goes for evaluators and metrics.
"""

import json
import os
import py_compile
import sys

import pytest
from support.project import ROOT, rows
from support.server import KEY, Raw, envelope

import evalrun
from evalrun.core.user_code import hashing, loading

# How each config names the value, and the change that a report gives for it.
SETTINGS = {
    "a header": ({"headers": {"X-Routing-Key": "${CHOICE_KEY}"}}, "classifier.headers.x-routing-key: has"),
    "a query": ({"base_url": "${SERVER}/v1?lang_code=${CHOICE_KEY}"}, "classifier.base_url: the server's"),
    "an address": ({"base_url": "${SERVER}/${CHOICE_KEY}/v1"}, "classifier.base_url: the server's"),
}
FIRST, SECOND = {"CHOICE_KEY": "choice-one"}, {"CHOICE_KEY": "choice-two"}
WITH_A_HOLDOUT = [row | {"split": "holdout" if index > 5 else "dev"} for index, row in enumerate(rows(10))]
CLASSIFIER = "def classify(text):\n    from app.rules import label\n    return label(text)\n"
RULES = "from .words import FIRST\ndef label(text): return text[FIRST]\n"
GRADER = (
    "import lax\n"
    "class Lax:\n    def __init__(self, config): pass\n"
    "    def evaluate(self, got, want, row, path): return max(lax.FLOOR, got == want)\n"
)


@pytest.fixture
def gateway(api):
    """Serve any key at any path, and return the list to which each request's headers are added."""
    seen = []

    def route(method, path, headers, content):
        seen.append(headers)
        return Raw(200, envelope("openai", json.loads(content)["messages"][-1]["content"][0]))

    api.route = route
    return seen


def changes_against(project, reference, **env):
    return project.run("--against", reference, **env).data["comparison"]["changes"]


def holdout_tries(project, **env):
    return project.run("--split", "holdout", **env).data["holdout"]["tried"]


def is_seen_everywhere(project, change, words):
    """Check that every command notices a change of classifier, and reports it in `words`.

    `change` makes the change, and returns the environment variables that it needs.
    """
    project.run(to="before.json", **FIRST)
    project.run("--shard", "1/2", to="one.json", **FIRST)
    assert [holdout_tries(project, **FIRST), holdout_tries(project, **FIRST)] == [1, 1]
    assert project.cli("rescore", "before.json", **FIRST).code == 0

    env = change()
    [line] = changes_against(project, "before.json", **env)
    assert line.startswith(words)
    assert project.cli("rescore", "before.json", **env).refused(words)
    project.run("--shard", "2/2", to="two.json", **env)
    assert project.cli("merge", "one.json", "two.json").refused(words)
    assert holdout_tries(project, **env) == 2
    return True


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_value_that_chooses_the_model(project, api, gateway, setting):
    keys, words = SETTINGS[setting]
    project.env["SERVER"] = api.url
    project.setup(WITH_A_HOLDOUT, "openai", dataset={"split_column": "split"}, classifier=keys)
    assert is_seen_everywhere(project, lambda: SECOND, words)
    assert len(gateway) == 2 * len(WITH_A_HOLDOUT)
    assert b"choice-" not in project.everything_stored()


def test_a_module_that_the_classifier_imports(project):
    project.write("user.py", CLASSIFIER)
    project.write("app/rules.py", RULES)
    project.write("app/words.py", "FIRST = 0\n")
    project.setup(WITH_A_HOLDOUT, "python", dataset={"split_column": "split"})

    def edit():
        project.write("app/words.py", "FIRST = 1 - 1\n")
        return {}

    assert is_seen_everywhere(project, edit, "classifier: changed in what it loads: app.words")


def test_the_server_that_the_environment_names(project, api):
    project.setup(rows(4), "openai").run(to="before.json")
    elsewhere = f"{api.url}/v1?region=eu"
    assert project.cli("rescore", "before.json", OPENAI_BASE_URL=elsewhere).refused("classifier.base_url")


def test_a_services_header_and_a_fallbacks(project, api):
    api.route = lambda *_: Raw(200, {"label": "a", "confidence": 0.5})
    variants = {"big": {"headers": {"X-Size": "${CHOICE_KEY}"}}}
    classifier = {"headers": {"X-Size": "small"}, "min_confidence": 0.9, "fallback": "big"}
    project.setup(rows(4), "http", classifier=classifier, variants=variants)
    assert project.run(to="before.json", **FIRST).code == 0  # though only that value tells the two apart
    assert changes_against(project, "before.json", **SECOND) == [
        "classifier.fallback.headers.x-size: has another value"
    ]
    assert project.cli("rescore", "before.json").refused("x-size: needs an environment variable")


@pytest.mark.parametrize(
    ("keys", "header", "sent"),
    [
        ({"headers": {"Authorization": "Bearer ${K}"}}, "authorization", "Bearer {}"),
        ({"headers": {"api-key": "${K}"}}, "api-key", "{}"),
        ({"headers": {"X-Pass": "${K}"}, "api_key_header": "x-pass"}, "x-pass", "{}"),
        ({"api_key_env": "K", "api_key_header": "X-Pass"}, "x-pass", "{}"),
        ({"api_key_env": "K", "headers": {"X-Again": "${K}"}}, "x-again", "{}"),
    ],
)
def test_a_new_key_is_the_same_classifier(project, gateway, keys, header, sent):
    project.setup(rows(2), "openai", classifier=keys).run(to="before.json", K="first-key-0001")
    assert gateway[0][header] == sent.format("first-key-0001")
    assert changes_against(project, "before.json", K="second-key-002") == []
    assert len(gateway) == 2
    assert project.cli("rescore", "before.json").code == 0


def test_the_key_goes_only_in_the_header_that_is_named(project, gateway):
    project.setup(rows(1), "openai", classifier={"api_key_header": "X-Pass"}).run()
    assert [name for name, value in gateway[0].items() if KEY in value] == ["x-pass"]


@pytest.mark.parametrize("provider", ["openai", "http"])
def test_a_key_header_with_no_key(project, api, provider):
    keys = {"api_key_header": "X-Pass"} | ({"base_url": api.url} if provider == "openai" else {})
    assert project.setup(rows(1), provider, classifier=keys).run().refused("api_key_header", "X-Pass")


def test_a_judge_that_a_header_chooses_is_other_scoring(project, api):
    api.answer = lambda call: {"reason": "", "score": 1}
    judge = {
        "provider": "openai",
        "model": "j",
        "criteria": "Alike.",
        "headers": {"X-Judge": "${CHOICE_KEY}"},
    }
    project.setup(rows(4), evaluators={"default": {"type": "judge", "config": judge}})
    project.run(to="before.json", **FIRST)
    assert project.run("--against", "before.json", **FIRST).code == 0
    assert project.run("--against", "before.json", **SECOND).code == 3


def test_an_evaluator_changes_with_its_own_imports_and_not_the_classifiers(project):
    project.write("user.py", "import helper\ndef classify(text): return helper.label(text)\n")
    project.write("grader.py", GRADER)
    project.write("lax.py", "FLOOR = 0\n")
    project.write("helper.py", "def label(text): return text[0]\n")
    project.setup(
        rows(40, 0, "a"),
        "python",
        classifier={"schema": {"properties": {"word": {"type": "string"}}}},
        evaluators={"default": {"class": "grader.py:Lax"}},
    )
    project.run(to="before.json")
    project.run("--shard", "1/2", to="one.json")
    project.write("lax.py", "FLOOR = 1.0\n")
    project.run("--shard", "2/2", to="two.json")
    assert project.cli("merge", "one.json", "two.json").refused("changed in what it loads: lax")

    project.write("helper.py", "def label(text): return 'b'\n")
    ran = project.run("--against", "before.json")
    assert (ran.code, "the test was edited too (evaluators.default)" in ran.last) == (3, True)
    project.write("lax.py", "FLOOR = 0\n")
    assert project.run("--against", "before.json").code == 1


def with_evaluator(project, reference):
    project.write("lax.py", "FLOOR = 0\n")
    schema = {"properties": {"word": {"type": "string"}}}
    evaluators = {"default": {"class": reference}}
    return project.setup(rows(40, 0, "a"), "python", classifier={"schema": schema}, evaluators=evaluators)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (GRADER, GRADER + "vars(lax).update(FLOOR=1)\n"),
        ("from base import Lax\n", "from base import Lax, lax\nlax.FLOOR = 1\n"),
    ],
    ids=["a statement that assigns nothing", "a file that only imports the class"],
)
def test_any_edit_to_the_evaluators_file_is_an_edit_to_the_test(project, before, after):
    project.write("user.py", "def classify(text): return text[0]")
    project.write("base.py", GRADER)
    project.write("grader.py", before)
    with_evaluator(project, "grader.py:Lax").run(to="before.json")
    project.write("user.py", "def classify(text): return 'b'")
    project.write("grader.py", after)
    ran = project.run("--against", "before.json")
    assert (ran.code, ran.values["score"]) == (3, 1)
    assert "evaluators.default: changed in what it loads: grader.py" in ran.data["comparison"]["changes"]
    assert "a file of its own" not in ran.said


def test_two_metrics_from_one_file_are_told_apart(project):
    code = "class Floor:\n    def __init__(self, least): self.least = least\n"
    code += "    def __call__(self, example, prediction): return self.least\nlow, high = Floor(0), Floor(1)\n"
    project.write("metrics.py", code)
    for number, name in enumerate(["low", "high"], 1):
        project.setup(rows(4), metrics=[{"name": "floor", "function": f"metrics.py:{name}"}])
        project.run("--shard", f"{number}/2", to=f"{name}.json")
    assert project.cli("merge", "low.json", "high.json").refused("config differs")


def test_an_evaluator_in_the_classifiers_file_changes_with_it_and_the_report_says_what_to_do(project):
    project.write("user.py", GRADER + "def classify(text): return 'b'\n")
    with_evaluator(project, "user.py:Lax").run(to="shared.json")
    project.write("user.py", GRADER + "def classify(text): return text[0]\n")
    ran = project.run("--against", "shared.json", to="edited.json")
    assert "Give the evaluator a file of its own" in ran.said
    compared = project.cli("compare", "shared.json", "edited.json")
    assert (compared.code, "Move evaluators.default out of the classifier's" in compared.last) == (3, True)

    # The move passes as a change of its own, and then the classifier can be compared again.
    project.write("user.py", "def classify(text): return text[0]\n")
    project.write("grader.py", GRADER)
    assert with_evaluator(project, "grader.py:Lax").run("--against", "edited.json", to="moved.json").code == 0
    project.write("user.py", "def classify(text): return text[0] if text[-2:] != ' 0' else 'b'\n")
    assert project.run("--against", "moved.json").code == 0


def test_no_report_calls_the_users_code_unchanged(project):
    project.write("user.py", "def classify(text): return text[0]")
    project.setup(rows(4), "python").run(to="before.json")
    compared = project.run("--against", "before.json")
    assert "files that your code reads are not checked" in compared.said
    assert "is the same" not in compared.said
    assert "files that your code reads are not checked" in project.cli("rescore", "before.json").said


def test_a_run_file_with_no_digests_is_used_as_before(project):
    project.setup(rows(4), "openai", classifier=SETTINGS["a header"][0])
    for name, flags in {"whole": [], "one": ["--shard", "1/2"]}.items():
        stored = project.run(*flags, **FIRST).data
        del stored["config"]["digests"]
        project.write(f"{name}.json", stored)
    project.run("--shard", "2/2", to="two.json", **FIRST)
    assert project.cli("rescore", "whole.json", **FIRST).code == 0
    assert project.cli("merge", "one.json", "two.json").code == 0
    assert changes_against(project, "whole.json", **FIRST) == []


def test_an_older_line_of_the_holdout_record_is_not_counted_twice(project):
    project.setup(
        WITH_A_HOLDOUT, "openai", dataset={"split_column": "split"}, classifier=SETTINGS["a header"][0]
    )
    holdout_tries(project, **FIRST)
    line = json.loads(project.read(".evalrun/holdout.jsonl"))
    del line["digests"]
    project.write(".evalrun/holdout.jsonl", [line])
    assert [holdout_tries(project, **FIRST), holdout_tries(project, **SECOND)] == [1, 2]


def test_a_module_on_a_path_that_the_code_adds(project):
    code = "import sys\nsys.path.insert(0, 'src')\nfrom far import classify\n"
    project.write("user.py", code)
    project.write("src/far.py", "def classify(text): return text[0]\n")
    project.setup(rows(4), "python").run(to="before.json")
    assert project.cli("rescore", "before.json").code == 0
    project.write("src/far.py", "def classify(text): return 'b'\n")
    assert project.cli("rescore", "before.json").refused("far")


def test_a_quick_edit_is_not_hidden_by_pythons_bytecode_cache(project):
    project.write("user.py", "from helper import classify")
    helper = project.write("helper.py", "def classify(text): return text[0]")
    os.utime(helper, (1000.1, 1000.1))
    os.utime(
        py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP),
        (1000.2, 1000.2),
    )
    os.utime(project.write("helper.py", "def classify(text): return text[2]"), (1000.3, 1000.3))
    assert project.setup(rows(4), "python").run().values["accuracy"] == 0


def test_a_model_in_a_folder_that_is_trained_again(project):
    from evalrun.providers.local import embedding

    project.write("tuned/tokenizer.json", "{}")
    project.write("tuned/onnx/model.onnx", "first")
    before = embedding.digests("tuned", project.folder)
    project.write("tuned/onnx/model.onnx", "second")
    assert before.changed_files(embedding.digests("tuned", project.folder)) == ["model.onnx"]


@pytest.fixture
def own_modules(monkeypatch):
    """Let a test import its own modules into this process, and unload them afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.startswith(("user", "app", "shop")):
            del sys.modules[name]


def test_one_process_runs_a_module_afresh_once_it_is_edited(project, own_modules):
    project.write("user.py", CLASSIFIER)
    project.write("app/rules.py", RULES)
    project.write("app/words.py", "FIRST = 0\n")
    project.setup(rows(4), "python")
    assert evalrun.run("evalrun.yaml").headline.value == 1
    project.write("app/words.py", "FIRST = 2\n")
    assert evalrun.run("evalrun.yaml").headline.value == 0


def test_an_object_changes_with_its_whole_module(project, own_modules):
    project.write("user.py", "def classify(text): return text[0]\n")
    function = loading.load("user.py:classify", project.folder)
    project.setup(rows(4), "python")
    before = evalrun.run("evalrun.yaml", classifier=function).setup.config
    assert before.has_same_classifier(evalrun.run("evalrun.yaml", classifier=function).setup.config)
    project.write("user.py", "def classify(text): return text[0]\nprint\n")
    function = loading.load("user.py:classify", project.folder)
    assert not before.has_same_classifier(evalrun.run("evalrun.yaml", classifier=function).setup.config)


@pytest.mark.parametrize(
    ("statement", "found"),
    [
        ("import json, yaml, evalrun, no_such_module", []),
        ("import shop.rules", ["shop", "shop.prices", "shop.rules", "shop.words"]),
        ("from shop import words", ["shop", "shop.prices", "shop.words"]),
        (
            "try:\n    from shop.words import *\nexcept ImportError:\n    pass",
            ["shop", "shop.prices", "shop.words"],
        ),
        ("import importlib\nm = importlib.import_module('shop')", ["shop", "shop.prices"]),
        ("from . import nothing", []),
    ],
)
def test_the_modules_that_count_as_the_users(project, own_modules, statement, found):
    project.write("user.py", statement)
    project.write("shop/__init__.py", "from . import prices")
    project.write("shop/prices.py", "import shop")
    project.write("shop/rules.py", RULES)
    project.write("shop/words.py", "not Python (")
    assert list(hashing.imported_modules("user.py:classify", project.folder)) == found


@pytest.mark.parametrize(("origin", "found"), [(ROOT, ["shop"]), (ROOT / "built-elsewhere", [])])
def test_an_installed_package_is_the_users_if_it_came_from_a_folder_here(project, own_modules, origin, found):
    project.write("user.py", "import shop")
    project.write("site-packages/shop/__init__.py", "")
    project.write("site-packages/shop-1.dist-info/RECORD", "shop/__init__.py,,\n")
    project.write("site-packages/shop-1.dist-info/direct_url.json", {"url": origin.as_uri(), "dir_info": {}})
    sys.path.append(str(project.folder / "site-packages"))
    assert list(hashing.imported_modules("user.py:classify", project.folder)) == found


@pytest.mark.parametrize("edit", ["# a comment\n", "    unused = 1\n"], ids=["its file", "its class"])
def test_an_edit_to_the_evaluator_does_not_hide_a_model_that_drifted(project, api, edit):
    project.write("lax.py", "FLOOR = 0\n")
    project.write("grader.py", GRADER)
    project.setup(rows(40), "openai", evaluators={"default": {"class": "grader.py:Lax"}})
    project.run(to="before.json")
    project.write("grader.py", GRADER + edit)
    project.run(to="same.json")
    assert project.cli("compare", "before.json", "same.json").code == 0
    api.answer = lambda call: {"label": "a"}
    assert project.run("--no-cache", to="drifted.json").values["accuracy"] == 0.5
    assert project.cli("compare", "before.json", "drifted.json").code == 3
