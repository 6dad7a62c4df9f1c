"""Pools of unlabelled rows, and the queues that `evalrun sample` draws from them."""

from evalrun.store import sample_file
from support.queues import lines_of

RECORDED = {"output": {"label": "predicted", "confidence": "confidence"}}


def logged(rows, start=0):
    """Return rows of a log. Each text starts with its answer, and the confidence rises with the id.

    `old` is another classifier's answer, which differs in every tenth row.
    """
    made = []
    for index in range(start, start + rows):
        answer, other = ("a", "b") if index % 3 else ("b", "a")
        made.append(
            {
                "id": f"r{index}",
                "text": f"{answer} row {index}.",
                "predicted": answer,
                "confidence": (index - start) / rows,
                "old": answer if index % 10 else other,
            }
        )
    return made


def with_pool(project, rows, provider="recorded", *, dataset=None, classifier=None, **sections):
    """Write `logs.csv`, and a config that names no dataset."""
    project.write("logs.csv", rows)
    own = RECORDED if provider == "recorded" else {}
    dataset = {"path": None} | (dataset or {})
    return project.setup(provider=provider, dataset=dataset, classifier=own | (classifier or {}), **sections)


def stored(project, queue="queue.csv"):
    return sample_file.read_beside(project.folder / queue)


def draw(project, *options, queue="queue.csv", files=("logs.csv",), **env):
    """Run `evalrun sample`, which must succeed, and return the sample that it stored."""
    outcome = project.cli("sample", *files, "--csv", queue, *options, **env)
    assert outcome.code == 0, outcome.said
    assert outcome.last.startswith("QUEUED")
    return stored(project, queue)


def extend(project, more, *options, queue="queue.csv", **env):
    return draw(project, "--more", more, *options, queue=queue, files=(), **env)


def fill_in(project, queue="queue.csv", **columns):
    """Give each line of a queue the label that its text starts with, and any added `columns`."""
    lines = [line | {"decision": line["text"][0]} | columns for line in lines_of(project, queue)]
    project.write(queue, lines)
    return lines


def rows_in(counts):
    return sum(count.rows for count in counts)
