"""Review queues, read and filled in as a person would."""

import csv
import io


def lines_of(project, name="queue.csv"):
    return list(csv.DictReader(io.StringIO(project.read(name), newline="")))


def review(project, *arguments, to="queue.csv"):
    outcome = project.cli("review", *(arguments or ["last"]), "--csv", to)
    assert outcome.code == 0, outcome.said
    return lines_of(project, to)


def decide(project, decisions, name="queue.csv"):
    """`decisions` are by id."""
    lines = lines_of(project, name)
    assert decisions.keys() <= {line["id"] for line in lines}
    project.write(name, [line | {"decision": decisions.get(line["id"], "")} for line in lines])


def ids(lines):
    return [line["id"] for line in lines]
