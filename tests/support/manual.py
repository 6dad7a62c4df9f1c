"""Runs the commands that the docs show, and holds them to the output that is shown."""

import re
import shlex
import subprocess
import sys

# What differs from one run to the next: ids, commits and times.
PASSING = re.compile(
    r"\d{8}-\d{6}-[0-9a-f]{6}|\b[0-9a-f]{7}(?=-dirty|:|  )|[\d.]+(?= s\b)|(?<=  )[\d.]+(?=  passed|  failed)"
)
FIGURES = re.compile(r" *[-+]?\d[\d.,e-]* *")
SKIP = "..."


def commands_in(text):
    """Each command of a console block, with the lines beneath it."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        yield command, shown.splitlines()


def run_command(project, line):
    """In a shell. A comment `# exit N` gives the exit code. Returns what a terminal would show."""
    _, _, code = line.partition("  # exit ")
    script = f'evalrun() {{ {shlex.quote(sys.executable)} -m evalrun "$@"; }}\n{line}'
    env = project.env
    if "--dry-run" in line:  # it calls nothing, so it can show the request that the vendor itself would get
        env = {name: value for name, value in env.items() if not name.endswith("_BASE_URL")}
    ran = subprocess.run(
        ["bash", "-c", script],
        cwd=project.folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert ran.returncode == int(code or 0), f"{line}\n{ran.stdout}"
    return ran.stdout


def shows(shown, output, *, figures=True):
    """Whether the output is these lines, where `...` stands for any number of others."""

    def steady(line):
        line = PASSING.sub("#", line)
        return line if figures else FIGURES.sub("#", line)

    pattern = "".join(r"(?:.*\n)*?" if line == SKIP else re.escape(steady(line)) + r"\n" for line in shown)
    return re.fullmatch(pattern, "".join(f"{steady(line)}\n" for line in output.splitlines())) is not None
