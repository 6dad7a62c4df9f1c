"""Made-up production logs with recorded answers, and a stand-in for the people who label their queue."""

from random import Random

from support import queues

LABELS = ["billing", "shipping", "returns", "account", "bug", "fraud"]
CLASSIFIER = {"output": {"label": "prediction", "confidence": "confidence"}}


def logs(size=1000, labels=LABELS, accuracy=0.9, other_accuracy=0.8, seed=0):
    """Return rows with a classifier's `prediction` and `confidence`, and an `old` classifier's answer.

    Each label is rarer than the one before. A row's text starts with its true label, which is in no column.
    """
    random = Random(seed)
    weights = [1 / (place + 1) ** 1.5 for place in range(len(labels))]
    rows = []
    for number, truth in enumerate(random.choices(labels, weights, k=size)):
        mistake = random.choice([label for label in labels if label != truth])
        difficulty = random.random()
        is_right = difficulty < accuracy
        is_old_right = (difficulty if random.random() < 0.9 else random.random()) < other_accuracy
        rows.append(
            {
                "id": f"r{number}",
                "text": f"{truth} ticket {number}",
                "prediction": truth if is_right else mistake,
                "confidence": round(random.uniform(*((0.6, 1) if is_right else (0.3, 0.8))), 2),
                "old": truth if is_old_right else mistake,
            }
        )
    return rows


def true_label(line):
    return line["text"].split(" ticket ")[0]


def fill(project, name="queue.csv", decide=true_label):
    """Give every line of a queue the decision `decide(line)`, by default its true label. Return the lines."""
    lines = [line | {"decision": decide(line)} for line in queues.lines_of(project, name)]
    project.write(name, lines)
    return lines


def set_up(project, rows=None, labels=LABELS, **sections):
    """Write `logs.csv`, and a config that reads its answers and has the variant `old`."""
    project.write("logs.csv", rows or logs(labels=labels))
    sections["classifier"] = {"labels": labels, **CLASSIFIER, **sections.get("classifier", {})}
    sections["dataset"] = {"path": None, **sections.get("dataset", {})}
    return project.setup(None, **{"variants": {"old": {"output": "old"}}, **sections})


def draw(project, *options, decide=true_label, name="queue.csv"):
    """Run `evalrun sample` on `logs.csv` and fill in the queue. Return its lines."""
    outcome = project.cli("sample", "logs.csv", "--csv", name, *options)
    assert outcome.code in (0, 3), outcome.said
    return fill(project, name, decide)
