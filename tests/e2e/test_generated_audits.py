"""Property tests of `predict`, `sample` and `audit`, on the generated projects of `test_promises.py`.

A failed call, or a line of the queue without a label, never turns a nonzero exit into 0. Every command is
also checked for unexpected file changes and for leaks, although the pool holds the holdout's rows.
`EVALRUN_SEEDS` runs other seeds, as it does there.
"""

import json
import os

import pytest
from support import queues
from support.generated_models import MARKER, NO_REPLY, UNUSABLE_REPLY, Fault
from support.generated_project import GeneratedProject, marker_of
from support.generator import features_of, generate, new_row

ALL_SEEDS = range(24)
QUICK_SEEDS = (0,)
NEW_ROWS = 60
QUEUE, SAMPLE_FILE = "audit.csv", "audit.sample.json"
REPORTS = ["--html", "r.html", "--markdown", "r.md", "--junit", "r.xml", "--csv", "r.csv", "--all"]
GATED = ("accuracy", "precision", "recall", "f1")


def add_a_pool(project, random):
    """Write a file of new rows, and a pool of those and the dataset's rows. Return their names."""
    fresh = []
    for model in random.choices(project.rows, k=NEW_ROWS):
        row = new_row(project, random, random.choice(project.labels))
        fresh.append(json.loads(json.dumps(model).replace(marker_of(model), marker_of(row))) | row)
    fresh += [row | {"id": f"again{number}"} for number, row in enumerate(random.choices(fresh, k=6))]
    project.unlabelled = {
        f"{name}.{project.dataset_file}": rows
        for name, rows in (("new", fresh), ("pool", fresh + project.rows))
    }
    return list(project.unlabelled)


def draw(project, pool, *options):
    """Draw every row of the pool, so that two draws differ only by their faults and not by luck."""
    for name in (QUEUE, SAMPLE_FILE):
        (project.folder / name).unlink(missing_ok=True)
    batch = [option for option in project.options if option == "--batch"]
    drawn = project.command(
        "sample", pool, "--csv", QUEUE, "--size", 999, *batch, *options, may_write=[SAMPLE_FILE]
    )
    assert drawn.code == 0, drawn.said


def audit(project, *options, skip=(), how=""):
    """Audit the queue with true labels. The lines of the rows in `skip` are blank, dropped or deleted."""
    lines = []
    for line in queues.lines_of(project.project, QUEUE):
        marker = MARKER.search(line["text"])[0]
        lines.append(line | {"decision": how if marker in skip else project.truth[marker]["label"]})
    if kept := [line for line in lines if line["decision"] != "deleted"]:
        project.project.write(QUEUE, kept)
    return project.json("audit", QUEUE, *options)


def worth_losing(project, random, model):
    """Return the markers of a few of the pool's rows, mostly ones that this model gets wrong."""
    markers = sorted(project.truth)
    wrong = [
        one for one in markers if project.models.answer(model, one)["label"] != project.truth[one]["label"]
    ]
    chosen = random.sample(wrong, min(len(wrong), random.choice([1, 3, 99])))
    return chosen + random.sample(markers, random.choice([0, 2]))


def held(outcome):
    return {line["metric"] for line in outcome.data["thresholds"] if line["passed"]}


def gaps_meet_no_threshold(project, pool, random):
    with project.undoing():
        draw(project, pool)
        metrics = audit(project).data["metrics"]
        just_missed = {
            name: round(measure["low"] + 1e-4, 6)
            for name, measure in metrics.items()
            if name.partition(".")[0] in GATED and name.partition(".")[2] != "other"
        }
        project.gate(just_missed)
        clean = audit(project, *REPORTS, "--dataset", "labelled.csv")
        assert (clean.code != 0, held(clean)) == (True, set())
        as_dataset = ["--set", "dataset.path=labelled.csv", "--dry-run"]
        if not project.has("dataset_url", "corrections"):  # which belong to the project's own dataset
            assert project.command("run", *as_dataset).code == 0
        skip = worth_losing(project, random, "base")
        skipped = audit(project, *REPORTS, skip=skip, how=random.choice(["", "(drop)", "deleted"]))
        assert (skipped.code != 0, held(skipped)) == (True, set())
    with project.failing(Fault(random.choice(NO_REPLY), "base", worth_losing(project, random, "base"))):
        project.gate({})  # A precision threshold would change the strata.
        draw(project, pool)
        project.gate(just_missed)
        failed = audit(project, *REPORTS)
        assert (failed.code != 0, held(failed)) == (True, set())


def gaps_pass_no_comparison(project, pool, random):
    against = ["--against", "before"]
    with project.undoing():
        draw(project, pool, *against)
        low = audit(project, *REPORTS).data["delta"]["accuracy"]["low"]
        rules = ["better", "not-worse", f"within:{min(0.9, max(0, -low - 0.001)):.4f}"]
        rules = [rule for rule in rules if audit(project, "--require", rule).code]
        skip, how = worth_losing(project, random, "base"), random.choice(["", "(drop)", "deleted"])
        assert all(audit(project, "--require", rule, skip=skip, how=how).code for rule in rules)
    # Without the rows that it gets wrong, the config's classifier would look better.
    fault = Fault(
        random.choice(NO_REPLY), random.choice(["base", "before"]), worth_losing(project, random, "base")
    )
    with project.failing(fault):
        draw(project, pool, *against)
        assert all(audit(project, "--require", rule, *REPORTS).code for rule in rules)


def predict_loses_no_row(project, name, random):
    rows = project.unlabelled[name]
    kind = random.choice([*NO_REPLY, *UNUSABLE_REPLY])
    with project.failing(Fault(kind, "base", [marker_of(random.choice(rows))])):
        outcome = project.command("predict", name, "-o", "answers.csv")
    assert outcome.code in ((3,) if kind in NO_REPLY else (0, 3)), outcome.said
    assert queues.ids(queues.lines_of(project.project, "answers.csv")) == queues.ids(rows)


def nothing_replaces_a_users_file(project, pool, random):
    commands = [["predict", pool, "-o"], ["sample", pool, "--csv"]]
    commands += [
        ["audit", QUEUE, option] for option in ("--dataset", random.choice(["--json", "--csv", "--html"]))
    ]
    project.write()  # as it is with no fault
    for command in commands:
        target = random.choice([*project.user_files, *[QUEUE, SAMPLE_FILE] * (command[0] != "sample")])
        content = project.project.read(target)
        assert project.command(*command, target).refused()
        assert project.project.read(target) == content


def seed_cases():
    first, _, last = os.environ.get("EVALRUN_SEEDS", "").partition("-")
    for seed in range(int(first), int(last or first) + 1) if first else ALL_SEEDS:
        yield pytest.param(seed, marks=[] if first or seed in QUICK_SEEDS else [pytest.mark.slow])


@pytest.mark.parametrize("seed", list(seed_cases()))
def test_a_generated_project_keeps_the_promises_on_unlabelled_rows(project, seed):
    # The fake models tell repeats apart by counting requests. The other two only slow a test down.
    excluded = ["repeats", "early", "fixed_latencies", *os.environ.get("EVALRUN_WITHOUT", "").split(",")]
    features = features_of(f"audits/{seed}", required=[{"one_label"}], excluded=excluded)
    generated = GeneratedProject(project, seed, features)
    random = generated.random("audits")
    try:
        generate(generated)
        generated.config["run"]["max_errors"] = 1000
        new, pool = add_a_pool(generated, random)
        (gaps_pass_no_comparison if seed % 2 else gaps_meet_no_threshold)(generated, pool, random)
        predict_loses_no_row(generated, new, random)
        nothing_replaces_a_users_file(generated, pool, random)
    except Exception as error:
        error.add_note(f"EVALRUN_SEEDS={seed} has the features {', '.join(features)}")
        error.add_note("\n".join([f"In {project.folder}:", *generated.commands]))
        raise
