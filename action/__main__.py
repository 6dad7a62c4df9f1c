"""The steps of action.yml, run as `python action STEP`.

They use only the standard library, so that a job in which evalrun could not be installed still says so, and
so that no installed package runs in the step that has the token.
"""

import os
import shutil
import signal
import subprocess
import sys
import traceback
import venv
from pathlib import Path

import base
import comments
from inputs import Inputs, read
from runner import SetupError, annotate, set_output

# What costs money to get again, and the count of tries on the holdout. Saved runs are left out: they hold
# every row's text, the holdout's too, and a fork's pull request can read the base branch's caches.
CACHED = ["cache.sqlite*", "embeddings.sqlite*", "batches", "holdout.jsonl"]


def prepare(inputs: Inputs) -> int:
    """Tells the later steps their names and paths."""
    shutil.rmtree(inputs.reports, ignore_errors=True)  # an earlier use in this job may have left a pass
    set_output("key", inputs.key)
    set_output("reports", inputs.reports)
    set_output("cached", "\n".join(str(inputs.home / name) for name in CACHED) if inputs.cache else "")
    return 0


def install(inputs: Inputs) -> int:
    """Installs the evalrun that came with this action, so that the workflow's `@REF` pins both."""
    if not inputs.python:
        venv.create(_own_environment(), symlinks=True)
    package = os.environ["GITHUB_ACTION_PATH"] + (f"[{inputs.extras}]" if inputs.extras else "")
    pip = [sys.executable, "-I", "-m", "pip", "--python", _interpreter(inputs)]
    if _run([*pip, "install", "--quiet", "--disable-pip-version-check", package]):
        raise SetupError("evalrun could not be installed. It needs Python 3.11 or later. See pip's log.")
    return 0


def gate(inputs: Inputs) -> int:
    """Runs evalrun against the base, and returns its exit code."""
    options = [f"--html={inputs.reports / 'report.html'}", f"--markdown={inputs.reports / 'report.md'}"]
    revision = base.find(inputs.since)
    if revision:
        options.append(f"--against=git:{revision}" + (f":{inputs.reference}" if inputs.reference else ""))
    elif inputs.reference:
        options.append(f"--against=git:HEAD:{inputs.reference}")
    else:
        annotate("notice", "There is no earlier tag to compare with, so only the thresholds gate this run.")
    if inputs.cache:
        os.environ["EVALRUN_HOME"] = str(inputs.home)
    # Without -P, a file of the checkout could stand in for a module of evalrun's.
    evalrun = [_interpreter(inputs), "-P", "-m", "evalrun"]
    code = _run([*evalrun, "run", *options, *inputs.args, "--", *inputs.configs])
    set_output("exit-code", code)
    return code


def comment(inputs: Inputs) -> int:
    comments.update(inputs)
    return 0


def _own_environment() -> Path:
    return Path(os.environ["RUNNER_TEMP"], "evalrun-environment")


def _interpreter(inputs: Inputs) -> str:
    found = shutil.which(inputs.python or _own_environment() / "bin" / "python")
    if not found:
        raise SetupError(f"python: '{inputs.python}' was not found. Set it up in an earlier step.")
    return os.path.abspath(found)


def _run(command: list[str]) -> int:
    """Returns the exit code as a shell gives it. A cancellation is passed on, so that paid work is kept."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, frame: process.send_signal(received))
        code = process.wait()
    return code if code >= 0 else 128 - code


def main(step: str) -> int:
    try:
        inputs = read()
        if not os.path.isdir(inputs.working_directory):
            raise SetupError(f"working-directory: '{inputs.working_directory}' is not a folder.")
        os.chdir(inputs.working_directory)
        return {"prepare": prepare, "install": install, "gate": gate, "comment": comment}[step](inputs)
    except SetupError as error:
        annotate("error", str(error))
        return 2
    except Exception:  # Python's own exit code for this, 1, would read as a missed threshold
        traceback.print_exc()
        return 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
