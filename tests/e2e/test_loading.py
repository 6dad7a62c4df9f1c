"""`evalrun.load`: its inputs, answers and errors, and how calls behave beside one another."""

import asyncio
import contextlib
import gc
import itertools
import pickle
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.files import picture
from support.project import rows, wait_until
from support.server import DROP, KEY, Raw, Said, envelope, failure
from support.servers import cap_of, vllm

import evalrun
from evalrun.calls import retries

pytestmark = pytest.mark.usefixtures("application")

RATED = {
    "type": "object",
    "properties": {"label": {"enum": ["a", "b"]}, "confidence": {"type": ["number", "null"]}},
    "required": ["label"],
}


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF", 0.001)


def config(run=None, dataset=None, variants=None, **keys):
    labels = {} if "schema" in keys else {"labels": ["a", "b"]}
    classifier = {"provider": "openai", "model": "m", "price": {"input": 1, "output": 10}, **labels, **keys}
    sections = {"classifier": classifier, "run": run, "dataset": dataset, "variants": variants}
    return {name: section for name, section in sections.items() if section}


def load(**keys):
    return evalrun.load(config(**keys))


def function(classify, **sections):
    return evalrun.load(
        {"classifier": {"provider": "python", "function": classify, "labels": ["a", "b"]}, **sections}
    )


def error_of(classify, **columns):
    with pytest.raises(evalrun.CallError) as caught:
        classify(**columns)
    return caught.value


def hang(api):
    """Make the server hold every call whose text says so, until the test ends or releases it."""
    api.answer = lambda call: ("hang" not in call.text or api.released.wait()) and "a"


# Answers


def test_an_answer_has_its_label_output_and_cost():
    cost = pytest.approx(100e-6 + 10 * 10e-6)
    assert load()(text="b one") == evalrun.Answer({"label": "b"}, label="b", cost=cost)


def test_an_unknown_price_is_an_unknown_cost():
    assert load(price=None)(text="b one").cost is None


def test_a_variant_is_loaded_by_name(api):
    evalrun.load(config(variants={"large": {"model": "l"}}), variant="large")(text="a")
    assert api.calls[0].body["model"] == "l"


@pytest.mark.parametrize("fallback", [None, "large"])
def test_covered_counts_what_the_coverage_measure_does(api, fallback):
    said = {"high": ("a", 0.8), "low": ("a", 0.79), "unknown": ("a", None), "rejected": ("other", None)}
    api.answer = lambda call: dict(zip(("label", "confidence"), said[call.text], strict=True))
    keys = {"schema": RATED, "min_confidence": 0.8, "reject_label": "other", "fallback": fallback}
    settings = config(**keys, variants={"large": {"model": "l", "price": {"input": 1, "output": 10}}})
    answers = {text: evalrun.load(settings)(text=text) for text in said}
    assert [text for text in said if answers[text].covered] == ["high", "rejected"]
    assert [text for text in said if answers[text].escalated] == (["low", "unknown"] if fallback else [])
    assert answers["low"].cost == pytest.approx(answers["high"].cost * (2 if fallback else 1))
    assert (answers["rejected"].rejected, answers["rejected"].label) == (True, "other")
    for text, answer in answers.items():
        run = evalrun.run(settings, data=[{"text": text, "label": "a"}])
        assert run.metrics["coverage"].value == answer.covered


def test_changing_an_answer_changes_no_later_one():
    classify = load()
    classify(text="a").output["label"] = "spoilt"
    assert classify(text="a").output == {"label": "a"}


def test_a_row_that_is_an_example_is_sent_with_it(api):
    load(examples=[{"text": "a same", "label": "a"}])(text="a same")
    assert [turn["role"] for turn in api.calls[0].turns][-3:] == ["user", "assistant", "user"]


# Loading


@pytest.mark.parametrize("variant", [None, "first"])
def test_recorded_answers_cannot_be_loaded_even_as_a_fallback(project, variant):
    first = {
        "provider": "openai",
        "model": "m",
        "confidence": "logprobs",
        "min_confidence": 0.5,
        "fallback": "base",
    }
    project.setup(rows(2), variants={"first": first})
    with pytest.raises(evalrun.UsageError, match="recorded answers are read from the dataset"):
        evalrun.load("evalrun.yaml", variant)


@pytest.mark.parametrize(
    ("variable", "value", "phrase"),
    [("OPENAI_API_KEY", "", "no API key"), ("HTTP_PROXY", "socks5://127.0.0.1:1", "SOCKS")],
)
def test_what_would_fail_every_call_fails_the_load(monkeypatch, variable, value, phrase):
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(evalrun.UsageError, match=phrase):
        load()


def test_it_needs_neither_the_dataset_nor_a_judges_key(project, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    judge = {"default": {"type": "judge", "config": {"provider": "anthropic", "model": "j"}}}
    project.setup(None, "openai", evaluators=judge, metrics=[{"name": "m", "function": "absent.py:m"}])
    assert evalrun.load(Path("evalrun.yaml"))(text="b").label == "b"


# Inputs


@pytest.mark.parametrize(
    ("columns", "phrase"),
    [
        ({"self": "a"}, "'data.text' is missing"),
        ({"self": "a", "data_text": "a", "slf": "a"}, "'slf' is not in dataset.input. Did you mean 'self'"),
        ({"self": "a", "data_text": "a", "data.text": "a"}, "are the same column"),
        ({"self": "a", "data_text": None}, "has no 'data.text'"),
        ({"self": b"a", "data_text": "a"}, "'self' holds bytes"),
    ],
)
def test_a_wrong_input_is_refused_before_any_call(api, columns, phrase):
    classify = load(dataset={"input": ["self", "data.text"]}, prompt="{{ data_text }}")
    with pytest.raises(evalrun.UsageError, match=phrase):
        classify(**columns)
    assert not api.calls
    assert classify(self="x", data_text="b").label == classify(**{"self": "x", "data.text": "b"}).label == "b"


def test_a_positional_argument_is_told_its_keyword():
    with pytest.raises(evalrun.UsageError, match=r"classify\(text=\.\.\.\)"):
        load()("a")


def test_a_conversation_is_checked_as_a_datasets_is():
    classify = load(dataset={"input": "turns"}, messages="turns")
    with pytest.raises(evalrun.UsageError, match="input: has no turn, file or text"):
        classify(turns=[{"role": "system", "content": "Only this."}])


@pytest.fixture
def with_files(project):
    project.write("uploads/one.png", picture("red"))
    project.write("private.png", picture("blue"))
    return load(dataset={"input": ["text", "file"], "files": "uploads"}, attachments="file")


def test_an_attachment_must_be_inside_the_folder(project, api, with_files):
    (project.folder / "uploads/link.png").symlink_to(project.folder / "private.png")
    for path in ("../private.png", project.folder / "private.png", "link.png"):
        with pytest.raises(evalrun.UsageError, match=r"leads outside dataset\.files"):
            with_files(text="a", file=path)
    assert not api.calls


def test_an_attachment_is_read_anew_from_the_folder_as_it_was_at_load(project, api, with_files, monkeypatch):
    with_files(text="a", file=project.folder / "uploads/one.png")
    project.write("uploads/one.png", picture("green"))
    monkeypatch.chdir(project.write("elsewhere/uploads/one.png", picture("blue")).parents[1])
    asyncio.run(with_files.aio(text="a", file="one.png"))
    assert [call.files for call in api.calls] == [[picture("red")], [picture("green")]]


# Errors


@pytest.mark.parametrize(
    ("reply", "kind", "tries"),
    [
        (failure(401, f"Incorrect API key provided: {KEY}"), "auth", 1),
        (failure(429, code="insufficient_quota"), "billing", 1),
        (failure(400, f"no, {KEY}"), "http", 1),
        (failure(503), "http", 3),
        (DROP, "connection", 3),
        (failure(429, "rate limit"), "rate_limit", 3),
        (failure(429, headers={"retry-after": "100"}), "rate_limit", 1),
        (failure(400, code="content_filter"), "refusal", 1),
        (Said('{"la', "cut"), "truncated", 1),
        (Said(f'{{"label": "{KEY}"}}'), "off_schema", 1),
    ],
)
def test_a_failure_is_a_typed_error_that_the_next_call_does_not_feel(api, reply, kind, tries):
    classify = load(run={"retries": 2, "patience": 3600})
    classify(text="a")  # A run would wait out an outage at a server that has answered.
    api.answer = lambda call: reply
    error = error_of(classify, text="a")
    assert (error.kind, len(api.calls)) == (kind, 1 + tries)
    assert isinstance(error, evalrun.UnusableAnswer) == (kind in ("refusal", "truncated", "off_schema"))

    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.kind, str(copy)) == (type(error), kind, str(error))
    as_a_tracker_sees_it = traceback.TracebackException.from_exception(error, capture_locals=True)
    assert KEY not in "".join(as_a_tracker_sees_it.format())

    api.answer = lambda call: "b"
    assert classify(text="a").label == "b"


def test_a_passing_failure_is_retried(api):
    replies = iter([failure(503), failure(429, headers={"retry-after-ms": "1"}), DROP, "b"])
    api.answer = lambda call: next(replies)
    assert load()(text="a").label == "b"


def test_a_timeout_is_retried_only_once(api):
    hang(api)
    assert error_of(load(run={"timeout": 0.2}), text="hang").kind == "timeout"
    assert len(api.calls) == 2


def test_one_callers_429_pauses_no_other(api):
    api.answer = lambda call: failure(429, headers={"retry-after": "25"}) if call.text == "slow" else "a"
    classify = load()

    async def both():
        waiting = asyncio.create_task(classify.aio(text="slow"))
        await asyncio.to_thread(wait_until, lambda: api.calls)
        for _ in range(5):
            await classify.aio(text="quick")
        waiting.cancel()

    asyncio.run(both())
    assert api.texts == ["slow", *["quick"] * 5]


def test_a_lowered_max_tokens_is_not_remembered(api):
    classify = load()
    api.answer = vllm(context=5000)
    assert classify(text="a").label == "a"
    tight = {"x-ratelimit-limit-tokens": "9000", "x-ratelimit-remaining-tokens": "1"}
    api.answer = lambda call: Raw(200, envelope("openai", "a"), tight)
    classify(text="a")
    classify(text="a")
    assert list(map(cap_of, api.calls)) == [8192, 4096, 8192, 8192]


def test_a_functions_exception_comes_with_its_traceback_and_no_key():
    def broken(text):
        raise ValueError(KEY)

    error = error_of(function(broken), text="a")
    assert (error.kind, error.message) == ("exception", "ValueError: [hidden]")
    assert "in broken" in error.__notes__[0]
    assert KEY not in error.__notes__[0]


# Calls beside one another


def test_no_reply_is_reused_even_by_calls_at_the_same_moment(api):
    together = threading.Barrier(40, timeout=30)  # more than a run's default, and including the first call
    api.answer = lambda call: "ab"[together.wait() % 2]
    classify = load()
    with ThreadPoolExecutor(40) as threads:
        labels = list(threads.map(lambda _: classify(text="same").label, range(40)))
    assert labels.count("a") == 20


def test_a_versioned_function_is_not_cached():
    labels = iter("ab")
    classifier = {"provider": "python", "function": lambda text: next(labels), "version": "${UNSET}"}
    classify = evalrun.load({"classifier": classifier | {"labels": ["a", "b"]}})
    assert [classify(text="same").label for _ in range(2)] == ["a", "b"]


def test_threads_and_event_loops_share_it_and_get_their_own_answers():
    classify = load()
    texts = [f"{label} {number}" for number in range(10) for label in "ab"]

    async def on_a_loop():
        answers = await asyncio.gather(*(classify.aio(text=text) for text in texts))
        return [*answers, classify(text="b blocking")]

    with ThreadPoolExecutor(4) as threads:
        for answers in threads.map(lambda _: asyncio.run(on_a_loop()), range(4)):
            assert "".join(answer.label for answer in answers) == "ab" * 10 + "b"


def test_a_configured_concurrency_is_kept():
    in_progress, seen = set(), set()

    async def counted(text):
        in_progress.add(text)
        await asyncio.sleep(0.02)
        seen.add(len(in_progress))
        in_progress.remove(text)
        return "a"

    classify = function(counted, run={"concurrency": 2})
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: classify(text=str(number)), range(8)))
    assert max(seen) == 2


def test_a_call_does_not_queue_for_longer_than_the_timeout(api):
    hang(api)
    classify = load(run={"concurrency": 1, "timeout": 0.2})

    async def two():
        return await asyncio.gather(classify.aio(text="hang"), classify.aio(text="a"), return_exceptions=True)

    assert "Raise run.concurrency" in str(asyncio.run(two())[1])
    assert classify(text="a").label == "a"


def test_requests_per_minute_is_kept(api):
    classify = load(run={"requests_per_minute": 0.1})
    classify(text="a")
    assert error_of(classify, text="a").kind == "rate_limit"
    assert len(api.calls) == 1


def test_cancelling_the_task_cancels_the_call(api):
    hang(api)

    async def cancel_one():
        async with load(run={"concurrency": 1}) as classify:
            call = asyncio.create_task(classify.aio(text="hang"))
            await asyncio.to_thread(wait_until, lambda: api.calls)
            call.cancel()
            return await asyncio.wait_for(classify.aio(text="a"), 30)  # which needs the only slot

    assert asyncio.run(cancel_one()).label == "a"
    assert api.texts == ["hang", "a"]


@pytest.fixture
def connections(api):
    """The server's end of each connection that it has accepted."""
    accepted, process = [], api.process_request
    api.process_request = lambda request, address: (accepted.append(request), process(request, address))
    return accepted


def test_it_keeps_its_connection_until_it_is_closed(connections):
    with load() as classify:
        classify(text="a")
        asyncio.run(classify.aio(text="b"))
        [connection] = connections
    wait_until(lambda: connection.fileno() == -1)
    classify.close()
    with pytest.raises(evalrun.UsageError, match="closed"):
        classify(text="a")


def test_one_that_is_dropped_closes_itself(connections):
    load()(text="a")
    wait_until(lambda: connections[0].fileno() == -1)


def test_closing_lets_a_call_in_progress_finish(api):
    hang(api)
    classify = load()
    with ThreadPoolExecutor(2) as threads:
        call = threads.submit(classify, text="hang")
        wait_until(lambda: api.calls)
        closing = threads.submit(classify.close)
        with pytest.raises(TimeoutError):
            closing.result(0.05)
        api.released.set()
    assert call.result().label == "a"


@pytest.mark.parametrize(
    "definition",
    [
        "def classify(text):\n    return inner(text=text)",
        "async def classify(text):\n    return await inner.aio(text=text)",
    ],
    ids=["sync", "async"],
)
def test_a_run_can_test_a_function_that_calls_one(project, definition):
    project.write("inner.yaml", config())
    project.write("user.py", f"import evalrun\ninner = evalrun.load('inner.yaml')\n{definition}")
    ran = project.setup(rows(3, 1), "python").run()
    assert ran.values["accuracy"] == 0.75
    assert ran.values["cost_usd"] == pytest.approx(4 * 200e-6)


def test_its_memory_does_not_grow(api):
    """Every input, opening system turn, reply and bill is new, and every other call fails."""
    schema = {"type": "object", "properties": {"label": {"enum": ["a"]}, "why": {"type": "string"}}}
    classify = load(dataset={"input": "turns"}, messages="turns", schema=schema)

    def reply(method, path, headers, content):
        number = next(numbers)
        usage = {"prompt_tokens": 100, "completion_tokens": number}
        body = envelope("openai", {"label": "a", "why": str(number)}) | {"usage": usage}
        return Raw(200, body) if number % 2 else failure(400, str(number))

    def blocks_after(calls):
        for _ in range(calls):
            turns = [{"role": role, "content": str(next(texts))} for role in ("system", "user")]
            with contextlib.suppress(evalrun.CallError):
                classify(turns=turns)
        gc.collect()
        # Python keeps thousands of the strings that were given to `getattr`. 3.13 renamed the function.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return sys.getallocatedblocks()

    api.route, numbers, texts = reply, itertools.count(1), itertools.count()
    settled = blocks_after(256)
    assert blocks_after(1024) - settled < 512  # Keeping anything of a call would take a block at least.
