"""A loaded classifier leaves the application's process as it found it."""

import sys
import threading

import pytest
from support.application import run_script
from support.files import pdf
from support.project import wait_until
from support.server import failure

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="macOS's own libraries can crash in a fork")
EXAMPLES = [{"text": f"{label} example {number}", "label": label} for label in "ab" for number in range(5)]
WITH_EMBEDDINGS = [
    pytest.param("local", {"examples": EXAMPLES}, id="fitted", marks=pytest.mark.slow),
    pytest.param("openai", {"examples": EXAMPLES, "nearest": 2}, id="nearest", marks=pytest.mark.slow),
]

STATE = """
import csv, gc, logging, os, pathlib, resource, signal, sys, warnings
import evalrun

def state():
    return {
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "environment": dict(os.environ),
        "path": (list(sys.path), list(sys.meta_path), sys.dont_write_bytecode),
        "streams": (sys.stdout, sys.stderr),
        "gc": (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()),
        "logging": (list(logging.root.handlers), logging.getLogger("pypdf").level),
        "csv": csv.field_size_limit(),
        "files": sorted(pathlib.Path().rglob("*")),
    }

def check_unchanged(before):
    assert [name for name, value in state().items() if value != before[name]] == []
"""


def test_it_changes_writes_and_prints_nothing_and_needs_no_close(project, api):
    replies = iter([failure(429, "rate limit"), "a", failure(401), "b"])
    api.answer = lambda call: next(replies)
    project.write("one.pdf", pdf().replace(b"startxref\n", b"startxref\n1"))  # which pypdf warns of
    project.write("examples.csv", [{"text": "a", "file": "", "label": "a"}])
    keys = {"examples": "examples.csv", "attachments": "file", "price": None}
    project.setup(
        None,
        "openai",
        classifier=keys,
        dataset={"input": ["text", "file"], "files": "."},
        run={"concurrency": 4096},
    )
    script = """
import asyncio, contextlib
before = state()
classify = evalrun.load("evalrun.yaml")
assert classify(text="x", file="one.pdf").label == "a"
with contextlib.suppress(evalrun.CallError):
    classify(text="x", file=None)
assert asyncio.run(classify.aio(text="x", file=None)).label == "b"
check_unchanged(before)
"""
    run_script(project, STATE + script)


@pytest.mark.parametrize(("provider", "keys"), WITH_EMBEDDINGS)
def test_embedding_and_fitting_change_write_and_print_nothing(project, embeddings, provider, keys):
    project.setup(None, provider, classifier=keys)
    for name in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        project.env.pop(name, None)
    script = """
import sklearn.linear_model, threadpoolctl  # whose imports set variables of their own
before, pools = state(), threadpoolctl.threadpool_info()
assert evalrun.load("evalrun.yaml")(text="b example").label == "b"
check_unchanged(before)
assert all(pool in threadpoolctl.threadpool_info() for pool in pools)
"""
    run_script(project, STATE + script)


def function_in_a_folder(project, source, **files):
    for name, text in {"user": source, **files}.items():
        project.write(f"evals/{name}.py", text)
    project.setup(None, "python", name="evals/evalrun.yaml")


def test_a_function_imports_from_its_folder_without_joining_the_path(project):
    source = "import early\ndef classify(text):\n    import late\n    return early.A + late.B"
    function_in_a_folder(project, source, early="A = ''", late="B = 'b'", unrelated="")
    script = """
import importlib.util
before = state()
classify = evalrun.load("evals/evalrun.yaml")
assert (sys.path, state()["files"]) == (before["path"][0], before["files"])
os.chdir("/")
assert classify(text="x").label == "b"
assert importlib.util.find_spec("unrelated") is None
"""
    run_script(project, STATE + script)


def test_the_applications_modules_are_neither_run_again_nor_replaced(project):
    project.write("mine.py", "label = 'a'\ndef classify(text):\n    return label")
    project.setup(None, "python", classifier={"function": "mine.py:classify"})
    project.write("user.py", "WHOSE = 'the application'")
    project.write("helpers.py", "")
    function_in_a_folder(project, "def classify(text):\n    return 'a'", clash="import helpers", helpers="")
    project.setup(None, "python", name="evals/clash.yaml", classifier={"function": "clash.py:classify"})
    script = """
    import evalrun, mine
    mine.label = "b"
    assert evalrun.load("evalrun.yaml")(text="x").label == "b"

    assert evalrun.load("evals/evalrun.yaml")(text="x").label == "a"
    import user
    assert user.WHOSE == "the application"

    try:
        evalrun.load("evals/clash.yaml")
        raise SystemExit("it was given the application's helpers")
    except evalrun.UsageError as error:
        assert "in this application `import helpers` gives helpers.py" in str(error), error
    """
    run_script(project, script)


@pytest.mark.parametrize("reference", ["shop/models.py:Ticket", "shop.models:Ticket"])
def test_the_output_is_an_instance_of_the_applications_own_class(project, reference):
    model = "import pydantic, typing\nclass Ticket(pydantic.BaseModel):\n    label: typing.Literal['a', 'b']"
    project.write("shop/models.py", model)
    project.setup(None, "openai", classifier={"schema": reference})
    script = """
    import evalrun
    from shop.models import Ticket
    assert evalrun.load("evalrun.yaml")(text="b").output == Ticket(label="b")
    """
    run_script(project, script)


def test_a_module_that_failed_to_import_is_not_used_by_the_next_load(project):
    function_in_a_folder(project, "def classify(text):\n    return 'a'\nraise ValueError('not ready')")
    script = """
    import evalrun
    for _ in range(2):
        try:
            evalrun.load("evals/evalrun.yaml")
            raise SystemExit("it was loaded")
        except evalrun.UsageError as error:
            assert "not ready" in str(error)
    """
    run_script(project, script)


def test_a_thread_may_call_it_after_the_main_thread_has_ended(project):
    project.setup(None, "openai")
    project.env["OPENAI_BASE_URL"] = project.env["OPENAI_BASE_URL"].replace("127.0.0.1", "localhost")
    script = """
    import threading, evalrun
    classify = evalrun.load("evalrun.yaml")
    threading.Thread(target=lambda: (threading.main_thread().join(), classify(text="a late"))).start()
    """
    run_script(project, script)
    assert project.api.texts == ["a late"]


@needs_fork
def test_a_child_neither_uses_nor_disturbs_its_parents_connection(project, api):
    connections = {}

    def answer(call):
        connections[call.text] = threading.current_thread()  # The server has a thread for each connection.
        if call.text == "a held":
            project.write("arrived", "")
            wait_until((project.folder / "forked").exists)
        return call.text[0]

    api.answer = answer
    project.setup(None, "openai", run={"concurrency": 1, "retries": 0, "timeout": 20})
    script = """
    import gc, os, pathlib, sys, time, evalrun
    from evalrun.core.threads import run_in_thread
    classify = evalrun.load("evalrun.yaml")
    held = run_in_thread(lambda: classify(text="a held"))  # It has the only slot at each fork.
    while not os.path.exists("arrived"):
        time.sleep(0.01)
    for way in ("exits", "closes", "drops", "is idle"):
        if not os.fork():
            assert way == "is idle" or classify(text=f"b {way}").label == "b"
            if way == "closes":
                classify.close()
            if way == "drops":
                del classify
                gc.collect()
            sys.exit()
        assert os.wait()[1] == 0
    pathlib.Path("forked").touch()
    assert held.result().label == classify(text="a after").label == "a"
    """
    run_script(project, script)
    assert connections["a held"] is connections["a after"]
    assert len(set(connections.values())) == 4


@needs_fork
@pytest.mark.parametrize(("provider", "keys"), [pytest.param("openai", {}, id="chat"), *WITH_EMBEDDINGS])
def test_a_fork_in_the_midst_of_calls_gives_a_working_child(project, request, provider, keys):
    if keys:
        request.getfixturevalue("embeddings")
    project.setup(None, provider, classifier=keys)
    script = """
    import os, signal, threading, evalrun
    classify = evalrun.load("evalrun.yaml")
    expected = classify(text="b example")
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            assert classify(text="b example") == expected

    for _ in range(4):
        threading.Thread(target=keep_busy).start()
    try:
        for _ in range(10):
            if not os.fork():
                signal.alarm(20)
                os._exit(classify(text="b example") != expected)
            assert os.wait()[1] == 0
    finally:
        stop.set()
    """
    run_script(project, script)
