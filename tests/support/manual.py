"""Runs the commands that the docs show, and holds them to the output that is shown."""

import operator
import re
import shlex
import subprocess
import sys

# What differs from one run to the next: ids, commits and times.
PASSING = re.compile(
    r"\d{8}-\d{6}-[0-9a-f]{6}|\b[0-9a-f]{7}(?=-dirty|:|  )|[\d.]+(?= s\b)|(?<=  )[\d.]+(?=  passed|  failed)"
)
FIGURE = re.compile(r" *([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e-\d+)?%?) *")
# On another processor, an embedding model gives a row or two another answer. A label has about 20 rows.
COUNT_TOLERANCE = 2
RATE_TOLERANCE = 0.12
ACCURACY_TOLERANCE = 0.06  # on a line about all the rows, of which a holdout has 36
# Figures that no answer decides: limits, levels of confidence and sizes.
EXACT_FIGURES = re.compile(
    r"(?:[<>]= |within:)[\d.]+|(?<![\d.])9[059]%|\d+ thresholds?|, \d+ examples|\d+ rows (?:paired|are)"
)
# Parts of the output that one changed answer can move beyond any tolerance. They are not compared.
UNSTABLE = re.compile(
    "|".join(
        [
            r"(?<=^  )\d+(?=: expected )",  # which examples are listed: the id,
            r"(?:(?<=expected )|(?<=got |was |now ))\w+(?=,)",  # the labels,
            r"(?<=, confidence )[\d.]+",  # the confidence
            r'(?<=^    ")(?s:.*?)(?="$)',  # and the text
            r"(; fell most, within [\w ]*noise: [^;]*)?; (?=these rows)",  # which labels dipped, if any
            r"(?<=; p = )[\d.e-]+|(?<= to [-+]\d\.\d{3}) +[\d.e-]+$",  # p-values, in a line and in a table
            r"[\d,]+(?= are needed)",  # an estimate of the rows that would settle a comparison
        ]
    ),
    re.MULTILINE,
)
SKIP = "..."
# A call of evalrun in which a shell would do nothing but split the words and drop the comment.
PLAIN_COMMAND = re.compile(r"""evalrun(?: +(?:[\w./:=~,-]+|"[^"$`\\]*"|'[^']*'))*(?:  # .*)?""")


def commands_in(text):
    """Each command of a console block, with the lines beneath it."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        yield command, shown.splitlines()


def run_command(project, line):
    """Runs a line as a shell would. A comment `# exit N` gives the exit code. Returns all its output."""
    _, _, code = line.partition("  # exit ")
    env = project.env
    if "--dry-run" in line:  # it calls nothing, so it can show the request that the vendor itself would get
        env = {name: value for name, value in env.items() if not name.endswith("_BASE_URL")}
    if project.forks and PLAIN_COMMAND.fullmatch(line):
        arguments = shlex.split(line, comments=True)[1:]
        exit_code, output, _ = project.forks.run(arguments, project.folder, env, merge_output=True)
    else:
        script = f'evalrun() {{ {shlex.quote(sys.executable)} -m evalrun "$@"; }}\n{line}'
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        ran = subprocess.run(["bash", "-c", script], cwd=project.folder, env=env, **pipes)
        exit_code, output = ran.returncode, ran.stdout
    assert exit_code == int(code or 0), f"{line}\n{output}"
    return output


def shows(shown, output, *, exactly=True):
    """Whether the output is these lines, where `...` stands for any number of others.

    Unless it must be so `exactly`, each figure need only be near the one that is shown.
    """

    def steady(text):
        text = PASSING.sub("#", text)
        return (text if exactly else UNSTABLE.sub("#", text)).splitlines()

    lines = steady(output)
    matches = operator.eq if exactly else nearly_equal
    reached = {0}  # how many lines of the output may have been used so far
    for line in steady("".join(f"{line}\n" for line in shown)):
        if line == SKIP:
            reached = set(range(min(reached), len(lines) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(lines) and matches(line, lines[at])}
        if not reached:
            return False
    return len(lines) in reached


def nearly_equal(shown, line):
    """Whether the words are the same and the figures are near. The padding around a figure may differ."""
    ours, theirs = FIGURE.split(shown), FIGURE.split(line)
    if ours[::2] != theirs[::2] or EXACT_FIGURES.findall(shown) != EXACT_FIGURES.findall(line):
        return False
    tolerance = ACCURACY_TOLERANCE if shown.startswith("accuracy") else RATE_TOLERANCE
    return all(_is_near(*figures, tolerance) for figures in zip(ours[1::2], theirs[1::2], strict=True))


def _is_near(shown, found, tolerance):
    one, other = (float(figure.replace(",", "").rstrip("%")) for figure in (shown, found))
    if shown.endswith("%"):
        return abs(one - other) <= 100 * tolerance
    if "." in shown:
        return abs(one - other) <= tolerance
    return abs(one - other) <= COUNT_TOLERANCE
