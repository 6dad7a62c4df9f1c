"""A function that has a `version` is cached like a model, and an old answer never stands in for a new one."""

import functools
import importlib
import json
import sys
import threading

import pytest
from support.files import picture
from support.project import rows, wait_until
from support.repository import Repository

import evalrun

ROWS = rows(6)
LOG = "import os, evalrun\ndef log(text):\n    open(os.environ['CALLS'], 'a').write(text + '\\n')\n"
RIGHT = "text.split()[0]"
# Its answers depend on a file that evalrun does not see.
BY_FILE = f"{RIGHT} if open(os.path.dirname(__file__) + '/mode.txt').read() == 'right' else 'a'"
CONFIG = {"classifier": {"labels": ["a", "b"], "version": "1"}, "thresholds": {"accuracy": 0.9}}


def code(expression=RIGHT, before=""):
    return f"{LOG}def classify(text):\n    log(text)\n{before}    return {expression}\n"


def set_up(project, source=None, version="1", data=ROWS, **sections):
    project.env["CALLS"] = str(project.write("calls.log", ""))
    project.write("user.py", source or code())
    classifier = {"version": version, **sections.pop("classifier", {})}
    return project.setup(data, "python", classifier=classifier, thresholds={"accuracy": 0.9}, **sections)


def new_calls(project):
    """Return how often the function was called since this was last asked."""
    made = len(project.read("calls.log").splitlines())
    project.write("calls.log", "")
    return made


def test_answers_are_cached_with_their_latency_and_cost(project):
    set_up(project, code(f"evalrun.Answer({RIGHT}, cost=0.5, confidence=0.75)"))
    assert "Calls needed: 6 (0 cached)" in project.cli("run", "--dry-run").said
    first, second = project.run(), project.run()
    assert (first.code, second.code, new_calls(project)) == (0, 0, 6)
    assert (second.data["counts"]["calls"], second.data["counts"]["cached"]) == (0, 6)
    assert second.data["calls"] == first.data["calls"]
    assert second.data["examples"] == first.data["examples"]
    assert second.values["cost_usd"] == 3
    assert "this run spent $3" in first.said
    assert "this run spent $3" not in second.said
    assert "Calls needed: 0 (6 cached)" in project.cli("run", "--dry-run").said


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        (["--no-cache"], 6),
        (["--set", "run.cache_ttl=0"], 6),
        (["--set", "classifier.version=2"], 6),
        (["--set", "classifier.version=null"], 6),
        (["--set", "run.repeats=3"], 12),
        (["--retry-errors"], 0),
    ],
)
def test_what_asks_again(project, flags, calls):
    set_up(project).run()
    new_calls(project)
    assert project.run(*flags).code == 0
    assert new_calls(project) == calls


def test_clearing_the_cache_asks_again(project):
    set_up(project).run()
    assert project.cli("cache", "clear").code == 0
    project.run()
    assert new_calls(project) == 12


def test_an_edit_to_an_imported_module_asks_again_without_a_new_version(project):
    set_up(project, code("rules.label(text)", "    import rules\n"))
    project.write("rules.py", f"def label(text):\n    return {RIGHT}\n")
    assert project.run().code == 0
    project.write("rules.py", "def label(text):\n    return 'a'\n")
    assert project.run().code == 1


def test_equal_code_in_another_folder_has_answers_of_its_own(project):
    set_up(project, code(BY_FILE))
    for name in ("user.py", "evalrun.yaml", "data.csv"):
        project.write(f"other/{name}", project.read(name))
    project.write("mode.txt", "right")
    project.write("other/mode.txt", "wrong")
    assert (project.run().code, project.run("other/evalrun.yaml").code) == (0, 1)


def test_a_changed_attachment_asks_again(project):
    data = [{"id": "1", "text": "x.png", "label": "a"}]
    set_up(project, code("'a'"), data=data, classifier={"attachments": "text"}, dataset={"files": "."})
    for colour, calls in (("red", 1), ("red", 0), ("blue", 1)):
        project.write("x.png", picture(colour))
        assert (project.run().code, new_calls(project)) == (0, calls)


def test_an_answer_to_an_attachment_that_changed_during_the_call_is_not_cached(project):
    data = [{"id": "1", "text": "x.png", "label": "a"}]
    source = code("'a'", "    open(text, 'ab').write(b'more')\n")
    set_up(project, source, data=data, classifier={"attachments": "text"}, dataset={"files": "."})
    for _ in range(2):
        project.write("x.png", picture("red"))
        assert (project.run().code, new_calls(project)) == (3, 1)


@pytest.mark.parametrize("failure", ["1 / 0", "__import__('time').sleep(0.6)"])
def test_an_exception_or_a_timeout_is_not_cached(project, failure):
    source = code(before=f"    if text.endswith('0') and os.environ.get('FAIL'):\n        {failure}\n")
    set_up(project, source, run={"max_errors": 3})
    assert len(project.run("--set", "run.timeout=0.3", FAIL="1").errors) == 1
    new_calls(project)
    assert (project.run().errors, new_calls(project)) == ([], 1)


@pytest.mark.parametrize("unusable", ["'c'", "object()"])
def test_an_unusable_answer_is_cached_until_errors_are_retried(project, unusable):
    set_up(project, code(f"{unusable} if text.endswith('0') else {RIGHT}"), run={"max_errors": 3})
    errors = project.run().errors
    assert [error["kind"] for error in errors] == ["off_schema"]
    assert (project.run().errors, new_calls(project)) == (errors, 6)
    project.run("--retry-errors")
    assert new_calls(project) == 1


def test_a_cached_answer_is_held_to_the_current_schema(project):
    set_up(project, code(f"'c' if text.endswith('0') else {RIGHT}"), run={"max_errors": 3})
    assert project.run("--set", "classifier.labels=[a, b, c]").errors == []
    assert [error["kind"] for error in project.run().errors] == ["off_schema"]
    assert new_calls(project) == 6


def test_a_rejection_is_cached(project):
    set_up(project, code(before="    raise evalrun.Rejected\n"), classifier={"reject_label": "none"})
    first, second = project.run(), project.run()
    assert (second.data["examples"], new_calls(project)) == (first.data["examples"], 6)
    assert second.data["examples"][0]["output"] == {"label": "none"}


@pytest.mark.parametrize("value", [None, " "])
def test_a_version_from_an_unset_or_empty_variable_is_refused(project, value):
    set_up(project, version="v-${RELEASE}")
    assert project.run(RELEASE=value).refused("classifier.version", "RELEASE is not set")
    assert "RELEASE is not set" in project.cli("run", "--dry-run", RELEASE=value).said


def test_no_key_is_stored_from_the_version_or_an_answer(project):
    key = "sk-0123456789abcdefghij"
    source = code(f"{{'label': {RIGHT}, 'note': os.environ['MY_TOKEN']}}")
    set_up(project, source, version="${MY_TOKEN}")
    assert project.run(MY_TOKEN=key).code == 0
    assert key.encode() not in project.everything_stored()


def test_another_function_or_provider_does_not_inherit_the_version(project):
    variants = {
        "other": {"function": "user.py:other"},
        "service": {"provider": "http", "url": f"{project.api.url}/classify"},
    }
    set_up(project, code() + "other = classify\n", variants=variants)
    assert project.run().data["config"]["settings"]["classifier"]["version"] == "1"
    for name in variants:
        assert "version" not in project.run("--variant", name).data["config"]["settings"]["classifier"]
    function = {"provider": "python", "function": "user.py:classify"}
    project.setup(None, "http", classifier={"version": "1"}, variants={"function": function})
    assert "version" not in project.run("--variant", "function").data["config"]["settings"]["classifier"]


def test_a_new_version_is_another_classifier(project):
    set_up(project, version="${RELEASE}")
    project.run(RELEASE="1", to="first.json")
    assert project.cli("rescore", "first.json", RELEASE="1").code == 0
    assert project.cli("rescore", "first.json", RELEASE="2").refused("classifier.version")
    for shard, release in (("1/2", "1"), ("2/2", "2")):
        project.run("--shard", shard, RELEASE=release, to=f"shard{release}.json")
    assert project.cli("merge", "shard1.json", "shard2.json", RELEASE="1").code == 2
    holdout = ["--split", "holdout", "--set", "dataset.holdout=0.5"]
    tries = [project.run(*holdout, RELEASE=release).data["holdout"] for release in "112"]
    assert [one["tried"] for one in tries] == [1, 1, 2]


@pytest.mark.new_interpreter
def test_a_killed_run_resumes_and_two_commands_share_their_calls(project):
    wait = (
        "    while text.endswith('3') and not os.path.exists('go'):\n        __import__('time').sleep(0.02)\n"
    )
    set_up(project, code(before=wait), run={"concurrency": 1})
    killed = project.start("run")
    wait_until(lambda: "row 3" in project.read("calls.log"))
    killed.kill()
    project.finish(killed)
    new_calls(project)
    both = [project.start("run"), project.start("run")]
    wait_until(lambda: "row 3" in project.read("calls.log"))
    project.write("go", "")
    assert [project.finish(one).code for one in both] == [0, 0]
    assert new_calls(project) == 3


def test_predict_shares_the_cache_and_load_needs_neither_it_nor_the_version(project, monkeypatch):
    set_up(project, version="${RELEASE}").run(RELEASE="1")
    assert project.cli("predict", "data.csv", "-o", "answers.csv", RELEASE="1").code == 0
    assert new_calls(project) == 6
    monkeypatch.setenv("CALLS", project.env["CALLS"])
    with evalrun.load("evalrun.yaml") as classify:
        assert [classify(text=ROWS[0]["text"]).label for _ in range(2)] == ["a", "a"]
    assert new_calls(project) == 2


# Functions that are given as objects


class Model:
    def __init__(self, settings):
        self.settings = settings
        self.lock = threading.Lock()
        self.calls = []

    def __call__(self, text):
        self.calls.append(text)
        return by_settings(text, self.settings)


def by_settings(text, settings):
    return text.split()[0] if settings["right"] else "a"


def closure(settings):
    return lambda text: by_settings(text, settings)


def default_argument(settings):
    return lambda text, settings=settings: by_settings(text, settings)


def in_a_notebook(settings):
    cell = {"__name__": "__main__", "SETTINGS": settings}
    exec("def classify(text):\n    return text.split()[0] if SETTINGS['right'] else 'a'", cell)
    return cell["classify"]


def run(classifier):
    return evalrun.run(
        CONFIG, data=[{"text": r["text"], "label": r["label"]} for r in ROWS], classifier=classifier
    )


@pytest.mark.parametrize(
    "build",
    [
        closure,
        default_argument,
        in_a_notebook,
        Model,
        lambda settings: Model(settings).__call__,
        lambda settings: functools.partial(by_settings, settings=settings),
        lambda settings: functools.cache(closure(settings)),
    ],
)
def test_objects_with_one_name_and_version_share_answers_only_if_they_hold_the_same_values(build):
    runs = [run(build({"right": right})) for right in (True, False, True)]
    assert [(one.passed, one.counts["cached"]) for one in runs] == [(True, 0), (False, 0), (True, 6)]


def test_two_lambdas_on_one_line_do_not_share_answers():
    right, wrong = (lambda text: text.split()[0]), (lambda text: "a")
    assert (run(right).passed, run(wrong).passed) == (True, False)


def test_an_object_keeps_its_answers_when_its_own_calls_change_it_but_not_when_the_user_does():
    model = Model({"right": True})
    assert (run(model).passed, run(model).passed, len(model.calls)) == (True, True, 6)
    model.settings["right"] = False
    assert not run(model).passed


def test_an_object_whose_values_cannot_be_read_is_not_cached():
    model = Model({"right": True, "deep": functools.reduce(lambda inner, _: [inner], range(50_000), [])})
    assert "not cached" in " ".join(run(model).log.notes)
    assert run(model).counts["calls"] == 6


def test_a_module_imported_before_an_edit_leaves_no_answers_for_the_edited_code(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project.setup(ROWS, "python", classifier={"function": "edited_later:classify", "version": "1"})
    project.write("edited_later.py", f"def classify(text):\n    return {RIGHT}\n")
    importlib.import_module("edited_later")
    project.write("edited_later.py", "def classify(text):\n    return 'a'\n")
    evalrun.run("evalrun.yaml")
    del sys.modules["edited_later"]
    assert project.run().values["accuracy"] == 0.5


# Against a commit


@pytest.fixture
def committed(project):
    """A repository in which the function is right, because of `mode.txt`."""
    repository = Repository(project)
    project.write(".gitignore", "out.json\n__pycache__/\ncalls.log\nweights\n")
    project.write("mode.txt", "right")
    set_up(project, code(f"evalrun.Answer({BY_FILE}, cost=0.25)"), version="${GIT_SHA}", data=rows(40))
    project.setup(None, "python", classifier={"version": "${GIT_SHA}"})
    project.env["GIT_SHA"] = repository.commit()
    return repository


def test_the_two_sides_never_share_answers(project, committed):
    project.run()  # caches the committed function's answers under the same code and version
    project.write("mode.txt", "wrong")
    new_calls(project)
    for calls in (80, 0):
        outcome = project.run("--against", "git:HEAD")
        assert (outcome.code, outcome.values["accuracy"], new_calls(project)) == (1, 0.5, calls)


def test_the_current_side_asks_again_after_an_edit_to_a_config_that_the_function_reads(project, committed):
    project.write("user.py", code(f"'a' if 'worse' in open('evalrun.yaml').read() else {RIGHT}"))
    committed.commit()
    project.run()
    project.write("evalrun.yaml", project.read("evalrun.yaml") + "name: worse\n")
    assert project.run("--against", "git:HEAD").code == 1


def test_a_plain_run_never_reads_the_earlier_sides_answers(project, committed):
    project.write("mode.txt", "wrong")
    assert "this run spent $20" in project.run("--against", "git:HEAD").said
    assert project.run().values["accuracy"] == 0.5


def test_the_current_side_reuses_a_plain_run_if_only_the_code_changed(project, committed):
    project.write("user.py", project.read("user.py") + "# A comment\n")
    project.run()
    new_calls(project)
    assert (project.run("--against", "git:HEAD").code, new_calls(project)) == (0, 40)


def test_earlier_code_that_missed_an_ignored_file_gets_no_verdict_a_second_time(project, committed):
    optional = "    try:\n        open('weights')\n    except OSError:\n        return 'a'\n"
    project.write("user.py", code(before=optional))
    project.write("weights", "")
    committed.commit()
    for _ in range(2):
        outcome = project.run("--against", "git:HEAD")
        assert outcome.code == 3
        assert "looked for weights" in json.dumps(outcome.data)


def test_the_current_side_asks_again_when_the_same_edit_is_made_to_another_commit(project, committed):
    for mode, accuracy in (("right", 1), ("wrong", 0.5)):
        project.write("mode.txt", mode)
        project.write("notes.txt", "As committed.")
        committed.commit()
        project.write("notes.txt", "The only edit.")
        assert project.run("--against", "git:HEAD").values["accuracy"] == accuracy


def test_the_current_side_asks_again_for_an_untracked_file_that_its_code_names(project, committed):
    project.write("user.py", code(f"'a' if __import__('glob').glob('rules/*.txt') else {RIGHT}"))
    committed.commit()
    project.run()
    project.write("rules/new.txt", "")
    assert project.run("--against", "git:HEAD").code == 1
    project.write("report.html", "")
    new_calls(project)
    assert (project.run("--against", "git:HEAD").code, new_calls(project)) == (1, 0)
