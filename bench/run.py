"""The benchmark: times whole processes against a loopback server, and checks each result against its target.

Usage: run.py PEERS_PYTHON [JOB...]
"""

import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

HERE = Path(__file__).resolve().parent
PEERS = {"pydantic-evals": "with_pydantic_evals.py", "DSPy": "with_dspy.py"}
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}
EVALRUN = (sys.executable, "-m", "evalrun")
SLOW_MACHINE = 1.06  # where even floor.py takes this many times the API's limit
missed = []


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def measure(*command, exits=(0,)):
    """Run a command, and return its wall time, peak memory and CPU time."""
    started = time.perf_counter()
    with open("log.txt", "w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | QUIET)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in exits, Path("log.txt").read_text()[-2000:]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Cost(time.perf_counter() - started, megabytes, usage.ru_utime + usage.ru_stime)


def medians(jobs, tries=3):
    """Run each job several times, and print and return its median cost.

    The jobs take turns, so that a slow spell of the machine affects them all alike.
    """
    rounds, costs = [[once() for once in jobs.values()] for _ in range(tries)], []
    for name, own in zip(jobs, zip(*rounds, strict=True), strict=True):
        costs.append(cost := Cost(*map(statistics.median, zip(*own, strict=True))))
        print(f"  {name:<44}{cost.seconds:8.2f} s{cost.megabytes:7.0f} MB", flush=True)
    return costs


def median(name, once):
    return medians({name: once})[0]


def target(name, value, most=math.inf, least=-math.inf):
    """Print a figure beside its target, and record a miss."""
    holds = least <= value <= most
    limit = f"at most {most:.4g}" if most < math.inf else f"at least {least:.4g}"
    print(f"  {name:<44}{value:8.2f}   {limit}: {'ok' if holds else 'MISSED'}", flush=True)
    if not holds:
        missed.append(name)


@contextmanager
def server(**settings):
    command = [sys.executable, HERE / "server.py", json.dumps(settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def dataset(size):
    with open("data.csv", "w") as file:
        file.write("id,text,label,prediction\n")
        for row in range(size):
            file.write(
                f"{row},Review number {row} is short.,{'positive' if row % 10 else 'mixed'},positive\n"
            )


def evalrun(url, in_flight=64, keep=(), flags=(), command=("run",)):
    """Measure `evalrun run`, or another `command`, on data.csv, with the cache and the run file on.

    Whatever earlier runs stored is deleted first, except the files that `keep` names.
    """
    classifier = {
        "provider": "openai",
        "model": "gpt-6-luna",
        "base_url": url,
        "system": "Classify the review.",
    }
    config = {
        "dataset": {"path": "data.csv", "id": "id"},
        "classifier": classifier if url else {"provider": "recorded", "output": "prediction"},
        "thresholds": {"accuracy": 0.9},
        "run": {"concurrency": in_flight, "max_errors": 0},
    }
    config["classifier"]["labels"] = ["positive", "negative", "mixed"]
    Path("bench.yaml").write_text(json.dumps(config))
    for path in Path(".evalrun").glob("*"):
        if path.stem not in keep:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return measure(*EVALRUN, *command, "bench.yaml", *flags)


def peers(url, in_flight):
    return {
        name: partial(measure, PEERS_PYTHON, HERE / "peers" / script, url, in_flight)
        for name, script in PEERS.items()
    }


def small():
    """20 rows, no latency"""
    dataset(20)
    with server() as url:
        ours, *others = medians({"evalrun": partial(evalrun, url, 16)} | peers(url, 16), tries=11)
    target("share of the fastest peer's time", ours.seconds / min(others).seconds, 1)


def typical():
    """1,920 rows, 200 ms, 64 in flight (limit 6 s)"""
    dataset(1920)
    with server(latency=0.2) as url:
        floor = partial(measure, sys.executable, HERE / "floor.py", url, 1920, 64)
        jobs = {"evalrun": partial(evalrun, url), "floor.py: imports and calls alone": floor}
        ours, least, *_ = medians(jobs | peers(url, 64))
    is_slow_machine = least.seconds / 6 > SLOW_MACHINE
    target("times floor.py", ours.seconds / least.seconds, 1.12 if is_slow_machine else 1.05)
    target("peak MB", ours.megabytes, 100)


def against_the_peers(url, in_flight, speedup):
    """Check that evalrun is `speedup` times as fast as the fastest peer."""
    jobs = peers(url, in_flight)
    slow_peer = jobs.pop("pydantic-evals")  # It takes minutes on these jobs, so it runs only once.
    ours, *others = medians({"evalrun": partial(evalrun, url, in_flight)} | jobs)
    others += medians({"pydantic-evals": slow_peer}, tries=1)
    target("times as fast as the fastest peer", min(others).seconds / ours.seconds, least=speedup)


def wide():
    """7,680 rows, 500 ms, 256 in flight (limit 15 s)"""
    dataset(7680)
    with server(latency=0.5) as url:
        against_the_peers(url, 256, speedup=2.5)


def instant():
    """5,000 rows, no latency, 64 in flight"""
    dataset(5000)
    with server() as url:
        against_the_peers(url, 64, speedup=10)


def comparison():
    """a comparison of 3,000 recorded rows and 77 labels, with confidences"""
    chance = random.Random(0)
    labels = [f"intent_{number}" for number in range(77)]

    def answer(gold):
        is_right = chance.random() < 0.8
        confidence = chance.betavariate(*((6, 1.5) if is_right else (3, 2.5)))
        return gold if is_right else chance.choice(labels), confidence

    with open("intents.csv", "w") as file:
        file.write("text,label,before,before_confidence,after,after_confidence\n")
        for row in range(3000):
            gold = chance.choice(labels)
            before = answer(gold)
            after = (
                answer(gold) if chance.random() < 0.3 else (before[0], before[1] ** chance.uniform(0.8, 1.2))
            )
            file.write(f"Question {row},{gold},{before[0]},{before[1]:.6f},{after[0]},{after[1]:.6f}\n")
    for side in ("before", "after"):
        output = {"label": side, "confidence": f"{side}_confidence"}
        classifier = {"provider": "recorded", "labels": labels, "output": output}
        config = {"dataset": {"path": "intents.csv"}, "classifier": classifier}
        Path(f"{side}.yaml").write_text(json.dumps(config))
    measure(*EVALRUN, "run", "before.yaml", "--json", "reference.json")
    run = partial(measure, *EVALRUN, "run", "after.yaml", exits=(0, 1))
    compared = partial(run, "--against", "reference.json")
    plain, both = medians({"the plain run": run, "with --against": compared}, tries=5)
    target("times the plain run's CPU", both.cpu_seconds / plain.cpu_seconds, 3)


def large():
    """100,000 rows, no latency"""
    with server() as url:
        dataset(10_000)
        tenth = median("10,000 rows", lambda: evalrun(url))
        dataset(100_000)
        cold = median("100,000 rows", lambda: evalrun(url))
        warm = median("100,000 rows, all cached", lambda: evalrun(url, keep=("cache",)))
    target("peak MB", max(cold.megabytes, warm.megabytes), 300)
    target("times 10,000 rows", cold.seconds / tenth.seconds, 12)
    target("cached, as a share of cold", warm.seconds / cold.seconds, 1 / 5)


def predict():
    """labelling 100,000 rows, no latency"""
    dataset(100_000)
    command = ("predict", "data.csv", "-o", "answers.csv", "--config")
    with server() as url:
        run, cold = medians({"run": partial(evalrun, url), "predict": partial(evalrun, url, command=command)})
        warm = median("predict, all cached", partial(evalrun, url, keep=("cache",), command=command))
    target("peak MB", max(cold.megabytes, warm.megabytes), 300)
    target("times run", cold.seconds / run.seconds, 1.1)
    target("times run's CPU", cold.cpu_seconds / run.cpu_seconds, 1.1)


def loaded():
    """100,000 distinct calls to a classifier from `evalrun.load`, one at a time"""
    with server() as url:
        figures = {}
        for way in ("bare", "sync", "async"):
            measure(sys.executable, HERE / "loaded.py", url, way, 100_000)
            figures[way] = json.loads(Path("log.txt").read_text())
    for way in ("sync", "async"):
        target(f"{way}: ms of CPU more than aiohttp", figures[way]["ms"] - figures["bare"]["ms"], 1)
        target(f"{way}: MB of growth", figures[way]["mb"], 1)


def throttled():
    """1,000 rows, 50 ms, 64 in flight; 50 calls a second allowed, 10% of them fail (limit 22.2 s)"""
    dataset(1000)
    against_a_limit(1000 / 0.9 / 50, 1.3, latency=0.05, rate=50, burst=50, failing=0.1)


def against_a_limit(seconds, most, workers=64, **settings):
    def once():
        with server(**settings) as url:
            return evalrun(url, workers)  # max_errors is 0, so one error would fail the benchmark

    target("times the limit", median("evalrun", once).seconds / seconds, most)


def bursts():
    """1,000 rows, 200 ms, 64 in flight; 50 calls a second allowed, in bursts of 5 (limit 20 s)"""
    dataset(1000)
    against_a_limit(20, 1.15, latency=0.2, rate=50, burst=5, headers=True)


def tokens():
    """1,000 rows, 200 ms, 16 in flight; 600,000 tokens a minute allowed, 5 s of it at once (limit 20.6 s)"""
    dataset(1000)
    # The limit is that of a run whose max_tokens was tuned to 256, less what the bucket starts with.
    against_a_limit(
        (1000 * 256 - 50_000) / 10_000,
        1.15,
        workers=16,
        latency=0.2,
        limit="tokens",
        rate=10_000,
        burst=50_000,
        headers=True,
    )


def capped():
    """1,000 rows, 200 ms, 64 workers; 8 calls in flight allowed (limit 25 s)"""
    dataset(1000)
    against_a_limit(25, 1.15, latency=0.2, in_flight=8)


def lists():
    """one row of 1,000 list items, of which a tenth are wrong and a fifth misspelt"""
    chance = random.Random(0)
    words = ["red", "steel", "oak", "bolt", "panel", "hinge", "cable", "screw", "lamp", "valve", "pump"]

    def item():
        name = f"{' '.join(chance.sample(words, 3))} {chance.randrange(1000)}"
        return {"name": name, "quantity": chance.randrange(1, 10), "price": chance.randrange(50_000) / 100}

    gold = [item() for _ in range(1000)]
    answer = [item() for _ in range(100)] + [one | {"name": one["name"] + "s"} for one in gold[100:300]]
    row = {"text": "An invoice.", "label": {"items": gold}, "prediction": {"items": answer + gold[300:]}}
    Path("lists.jsonl").write_text(json.dumps(row))
    kinds = {"name": {"type": "string"}, "quantity": {"type": "integer"}, "price": {"type": "number"}}
    schema = {"properties": {"items": {"type": "array", "items": {"type": "object", "properties": kinds}}}}
    overrides = {
        "items.name": {"type": "levenshtein", "pass_at": 0.8},
        "items.price": {"type": "numeric", "config": {"relative_tolerance": 0.01}},
    }
    config = {
        "dataset": {"path": "lists.jsonl"},
        "classifier": {"provider": "recorded", "output": "prediction", "schema": schema},
        "evaluators": {"field_overrides": overrides},
    }
    Path("lists.yaml").write_text(json.dumps(config))
    cost = median("evalrun", lambda: measure(*EVALRUN, "run", "lists.yaml"))
    target("CPU seconds", cost.cpu_seconds, 3)
    target("peak MB", cost.megabytes, 200)


def repeats():
    """a comparison of 200 rows at 100 repeats, where a fifth of the answers are random"""
    dataset(200)
    with server(wrong=0.2) as url:
        for name in ("before.json", "after.json"):
            evalrun(url, flags=["--set", "run.repeats=100", "--set", "thresholds.accuracy=0", "--json", name])
    cost = median("evalrun", lambda: measure(*EVALRUN, "compare", "before.json", "after.json", exits=(0, 1)))
    target("CPU seconds", cost.cpu_seconds, 3)


def images():
    """1,000 rows, each with its own image of 1 MB; 200 ms, 16 in flight"""
    chance = random.Random(0)
    Path("scans").mkdir()
    for row in range(1000):
        noise = Image.frombytes("RGB", (580, 580), chance.randbytes(580 * 580 * 3))
        noise.save(f"scans/{row}.png", compress_level=0)
    Path("images.csv").write_text("scan,label\n" + "".join(f"{row}.png,positive\n" for row in range(1000)))
    with server(latency=0.2) as url:
        classifier = {"provider": "openai", "model": "gpt-6-luna", "base_url": url, "attachments": "scan"}
        config = {
            "dataset": {"path": "images.csv", "input": "scan", "files": "scans"},
            "classifier": classifier | {"labels": ["positive", "negative"]},
            "thresholds": {"accuracy": 1},
        }
        Path("images.yaml").write_text(json.dumps(config))
        cost = median("evalrun", lambda: measure(*EVALRUN, "run", "images.yaml", "--no-cache"))
    target("peak MB", cost.megabytes, 300)


def million():
    """1,000,000 recorded rows"""
    dataset(100_000)
    tenth = median("100,000 rows", lambda: evalrun(None))
    dataset(1_000_000)
    whole = median("1,000,000 rows", lambda: evalrun(None))
    target("peak MB", whole.megabytes, 2000)
    target("times 100,000 rows", whole.seconds / tenth.seconds, 12)


def review():
    """a queue from 5 runs on 100,000 rows, with a confidence for each answer"""
    chance = random.Random(0)
    labels = ["positive", "negative", "mixed"]
    with open("voters.csv", "w") as file:
        file.write("text,label," + ",".join(f"answer{n},confidence{n}" for n in range(5)) + "\n")
        for row in range(100_000):
            gold = chance.choice(labels)
            answers = [gold if chance.random() < 0.7 else chance.choice(labels) for _ in range(5)]
            votes = ",".join(f"{answer},{chance.random():.6f}" for answer in answers)
            file.write(f"Review number {row} is {'rather ' * 25}long.,{gold},{votes}\n")
    runs = [f"voter{n}.json" for n in range(5)]
    for n, run in enumerate(runs):
        output = {"label": f"answer{n}", "confidence": f"confidence{n}"}
        classifier = {"provider": "recorded", "labels": labels, "output": output}
        Path("voter.yaml").write_text(
            json.dumps({"dataset": {"path": "voters.csv"}, "classifier": classifier})
        )
        measure(*EVALRUN, "run", "voter.yaml", "--json", run)
    cost = median("evalrun", lambda: measure(*EVALRUN, "review", *runs, "--csv", "queue.csv"))
    target("peak MB", cost.megabytes, 1000)


JOBS = [small, typical, wide, instant, comparison, large, predict, throttled, bursts, tokens, capped]
JOBS += [lists, repeats, images, million, review, loaded]

if __name__ == "__main__":
    PEERS_PYTHON, chosen = os.path.abspath(sys.argv[1]), sys.argv[2:]
    subprocess.run([sys.executable, "-m", "compileall", "-q", HERE.parent / "evalrun"], check=True)
    os.environ.pop("EVALRUN_HOME", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for job in JOBS:
            if job.__name__ in chosen or not chosen:
                print(f"{job.__name__}: {job.__doc__}")
                job()
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
