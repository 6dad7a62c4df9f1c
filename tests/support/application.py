"""Runs a script that stands for an application which uses `evalrun.load`."""

import subprocess
import sys
import textwrap


def run_script(project, source, name="script.py"):
    """Run Python code in a new interpreter in the project's folder. It must succeed, and print nothing.

    Every warning is turned on, so that an unclosed connection would show.
    """
    project.write(name, textwrap.dedent(source))
    command = [sys.executable, "-W", "always", "-W", "ignore:This process", name]  # 3.12 warns of a fork
    environment = {key: value for key, value in project.env.items() if key != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        command, cwd=project.folder, env=environment, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stderr
