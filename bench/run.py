"""Times whole processes against a loopback server, and holds each result to its target.

Usage: run.py PEERS_PYTHON [JOB...]
"""

import json
import os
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

HERE = Path(__file__).resolve().parent
PEERS = {"pydantic-evals": "with_pydantic_evals.py", "DSPy": "with_dspy.py"}
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}
missed = []


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command):
    started = time.perf_counter()
    with open("log.txt", "w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | QUIET)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, Path("log.txt").read_text()[-2000:]
    return Cost(time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def medians(jobs, tries=3):
    """The jobs take turns, so that a slow spell of the machine falls on them all."""
    rounds, costs = [[once() for once in jobs.values()] for _ in range(tries)], []
    for name, own in zip(jobs, zip(*rounds, strict=True), strict=True):
        costs.append(cost := Cost(*map(statistics.median, zip(*own, strict=True))))
        print(f"  {name:<44}{cost.seconds:8.2f} s{cost.megabytes:7.0f} MB", flush=True)
    return costs


def median(name, once):
    return medians({name: once})[0]


def target(name, value, most):
    print(f"  {name:<44}{value:8.2f}   at most {most:.4g}: {'ok' if value <= most else 'MISSED'}", flush=True)
    missed.extend([name] * (value > most))


@contextmanager
def server(*settings):
    with subprocess.Popen(
        [sys.executable, HERE / "server.py", *map(str, settings)], stdout=subprocess.PIPE
    ) as process:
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


def evalrun(url, in_flight=64, keep=("prices",)):
    """With the cache and the run file on. Of the store, only what `keep` names is left from earlier runs."""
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
    return measure(sys.executable, "-m", "evalrun", "run", "bench.yaml")


def peers(url, in_flight):
    return {
        name: partial(measure, PEERS_PYTHON, HERE / "peers" / script, url, in_flight)
        for name, script in PEERS.items()
    }


def small():
    """20 rows, no latency"""
    dataset(20)
    with server(0) as url:
        own = {
            "evalrun, in a new folder": partial(evalrun, url, 16, ()),
            "evalrun": partial(evalrun, url, 16),
        }
        _, ours, *others = medians(own | peers(url, 16), tries=11)
    target("share of the fastest peer's time", ours.seconds / min(others).seconds, 0.75)


def typical():
    """1,920 rows, 200 ms, 64 in flight (limit 6 s)"""
    dataset(1920)
    with server(0.2) as url:
        ours, *others = medians({"evalrun": partial(evalrun, url)} | peers(url, 64))
    target("times the limit", ours.seconds / 6, 1.2)
    target("share of the fastest peer's time", ours.seconds / min(others).seconds, 1 / 1.5)


def wide():
    """7,680 rows, 500 ms, 256 in flight (limit 15 s)"""
    dataset(7680)
    with server(0.5) as url:
        target("times the limit", median("evalrun", lambda: evalrun(url, 256)).seconds / 15, 1.2)


def large():
    """100,000 rows, no latency"""
    with server(0) as url:
        dataset(10_000)
        tenth = median("10,000 rows", lambda: evalrun(url))
        dataset(100_000)
        cold = median("100,000 rows", lambda: evalrun(url))
        warm = median("100,000 rows, all cached", lambda: evalrun(url, keep=("prices", "cache")))
    target("peak MB", max(cold.megabytes, warm.megabytes), 300)
    target("times 10,000 rows", cold.seconds / tenth.seconds, 12)
    target("cached, as a share of cold", warm.seconds / cold.seconds, 1 / 5)


def throttled():
    """1,000 rows, 50 ms, 64 in flight; 50 calls a second allowed, 10% of them fail (limit 22.2 s)"""

    def once():
        with server(0.05, 50, 0.1) as url:
            return evalrun(url)  # max_errors is 0, so one error would fail the benchmark

    dataset(1000)
    target("times the limit", median("evalrun", once).seconds / (1000 / 0.9 / 50), 1.3)


def million():
    """1,000,000 recorded rows"""
    dataset(100_000)
    tenth = median("100,000 rows", lambda: evalrun(None))
    dataset(1_000_000)
    whole = median("1,000,000 rows", lambda: evalrun(None))
    target("peak MB", whole.megabytes, 2000)
    target("times 100,000 rows", whole.seconds / tenth.seconds, 12)


if __name__ == "__main__":
    PEERS_PYTHON, chosen = os.path.abspath(sys.argv[1]), sys.argv[2:]
    subprocess.run([sys.executable, "-m", "compileall", "-q", HERE.parent / "evalrun"], check=True)
    os.environ.pop("EVALRUN_HOME", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for job in (small, typical, wide, large, throttled, million):
            if job.__name__ in chosen or not chosen:
                print(f"{job.__name__}: {job.__doc__}")
                job()
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
