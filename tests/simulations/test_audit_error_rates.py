"""Simulates `evalrun sample` and `evalrun audit` on public data, for docs/reference/audit.md.

A dataset stands for production. A trial draws from a pool that was resampled from it, and compares what
the audit says with the whole dataset's figures.
"""

import csv
import json
import random
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import combinations, islice
from statistics import fmean, median

import pytest
from scipy.optimize import brentq
from support.pools import Pool, Row
from support.project import SHARED

from evalrun.commands.audit.difference import check_comparison, check_difference, difference
from evalrun.commands.audit.estimates import check_threshold, estimate
from evalrun.commands.audit.labels_needed import labels_needed
from evalrun.records.setup import Threshold
from evalrun.stats.basic import wilson
from evalrun.stats.paired import tango_interval

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("public_data")]

POOL = 2000  # rows, about as many as mmlu-9-models.csv has


@pytest.fixture
def chance():
    return random.Random(0)


@cache
def table(name):
    with open(SHARED / name, encoding="utf-8", newline="") as file:
        return list(map(json.loads, file) if name.endswith(".jsonl") else csv.DictReader(file))


@cache
def mmlu():
    """Return the rows of each of the nine models, by its name."""
    rows = table("mmlu-9-models.csv")
    models = [column.removesuffix("_answer") for column in rows[0] if column.endswith("_answer")]
    return {
        model: [Row(row["label"], row[f"{model}_answer"], float(row[f"{model}_confidence"])) for row in rows]
        for model in models
    }


def paired(earlier, later):
    return [Row(new.gold, new.answer, earlier=old.answer) for old, new in zip(earlier, later, strict=True)]


@cache
def classified(name, column):
    """Return a dataset's rows with the answers of a naive Bayes model that was fitted on its other rows."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import cross_val_predict
    from sklearn.naive_bayes import MultinomialNB

    golds = [row[column] for row in table(name)]
    words = TfidfVectorizer().fit_transform(row["text"] for row in table(name))
    chances = cross_val_predict(
        MultinomialNB(alpha=0.03, fit_prior=False), words, golds, method="predict_proba"
    )
    labels = sorted(set(golds))
    return [
        Row(gold, labels[row.argmax()], float(row.max())) for gold, row in zip(golds, chances, strict=True)
    ]


def tweets(name):
    return [Row(row["label"], row["prediction"]) for row in table(f"tweeteval-{name}.csv")]


def without_confidence(rows):
    return [row._replace(confidence=None) for row in rows]


def with_heavy_duplicates(rows):
    """Repeat the rows by Zipf's law, so that one is a ninth of them and ten are a third."""
    shuffled = random.Random(0).sample(rows, len(rows))
    return [row for rank, row in enumerate(shuffled, 1) for _ in range(len(rows) // rank)]


def accuracy(rows):
    return fmean(row.answer == row.gold for row in rows)


def true_values(rows, labels):
    golds, answers = Counter(row.gold for row in rows), Counter(row.answer for row in rows)
    hits = Counter(row.gold for row in rows if row.answer == row.gold)
    values = {"accuracy": accuracy(rows)}
    for label in labels:
        values[f"share.{label}"] = golds[label] / len(rows)
        values[f"recall.{label}"] = hits[label] / golds[label]
        values[f"f1.{label}"] = 2 * hits[label] / (golds[label] + answers[label])
        if answers[label]:
            values[f"precision.{label}"] = hits[label] / answers[label]
    return values


def audits(rows, size, trials, chance, *, pool=POOL, **options):
    """Yield `trials` labelled draws, each with its pool. A pool is reused only if it dwarfs the draw."""
    for trial in range(trials):
        if trial % max(1, pool // size // 4) == 0:
            made = Pool(chance.choices(rows, k=pool), size, **options)
        yield made, made.draw(chance)


def covers(found, value):
    return found.low - 1e-9 <= value <= found.high + 1e-9


def labels_saved(size, estimates, uniform_interval):
    """Return the share of labels saved against a uniform sample whose interval is as wide as their mean.

    `uniform_interval` gives the interval that `run` or `compare` reports for so many typical rows.
    """
    width = fmean(one.high - one.low for one in estimates)
    return 1 - size / brentq(lambda n: uniform_interval(n)[1] - uniform_interval(n)[0] - width, 10, 1e6)


def coverage(found, value, more):
    """Return the share of the intervals that cover a value.

    Among dozens of cases one will look low by chance, so a low one gets the further estimates in `more` too.
    """
    share = fmean(covers(one, value) for one in found)
    return share if share >= 0.935 else fmean(covers(one, value) for one in [*found, *more])


def assert_covered(coverages):
    print(f"coverage {fmean(coverages):.3f} on average, {min(coverages):.3f} at worst")
    assert fmean(coverages) >= 0.94
    assert min(coverages) >= 0.92


def test_labels_on_disagreements_save_72_percent_for_two_classifiers(chance):
    saved, coverages = [], []
    for earlier, later in combinations(mmlu().values(), 2):
        rows = paired(earlier, later)
        gains = fmean(row.gold == row.answer != row.earlier for row in rows)
        losses = fmean(row.gold == row.earlier != row.answer for row in rows)
        trials = (difference(one) for _, one in audits(rows, 100, 2000, chance, compares=True))
        found = list(islice(trials, 300))
        saved.append(
            labels_saved(100, found, lambda n, g=gains, lost=losses: tango_interval(g * n, lost * n, n))
        )
        coverages.append(coverage(found, gains - losses, trials))
    print(f"saved {median(saved):.3f}, from {min(saved):.3f} to {max(saved):.3f}")
    assert median(saved) >= 0.72
    assert_covered(coverages)


def test_strata_of_confidence_save_24_percent_for_one_classifier(chance):
    saved, coverages = [], []
    for rows in mmlu().values():
        truth = accuracy(rows)
        trials = (estimate(one, "accuracy") for _, one in audits(rows, 200, 2000, chance))
        found = list(islice(trials, 400))
        saved.append(labels_saved(200, found, partial(wilson, truth)))
        coverages.append(coverage(found, truth, trials))
    print(f"saved {median(saved):.3f}, from {min(saved):.3f} to {max(saved):.3f}")
    assert median(saved) >= 0.24
    assert_covered(coverages)


def test_the_precision_of_a_rare_label_is_known_to_a_tenth(chance):
    rows = classified("clinc150.jsonl", "label")
    half_widths, coverages = [], []
    for label in chance.sample(sorted({row.gold for row in rows} - {"oos"}), 8):
        own, others = [row for row in rows if row.gold == label], [row for row in rows if row.gold != label]
        hits = 0.01 * fmean(row.answer == label for row in own)
        truth = hits / (hits + 0.99 * fmean(row.answer == label for row in others))
        name = f"precision.{label}"
        pool = Pool(
            chance.choices(own, k=1000) + chance.choices(others, k=99_000), 300, thresholds=(Threshold(name),)
        )
        found = [estimate(pool.draw(chance), name) for _ in range(200)]
        half_widths.append(fmean(one.high - one.low for one in found) / 2)
        coverages.append(fmean(covers(one, truth) for one in found))
    print(f"half-width {median(half_widths):.3f}, {max(half_widths):.3f} at most")
    assert max(half_widths) <= 0.10
    assert_covered(coverages)


SHAPES = {
    "tied confidences": (lambda: mmlu()["gpt-4o-mini"], POOL),
    "heavy duplicates": (lambda: with_heavy_duplicates(mmlu()["llama3.1-70b"]), POOL),
    "a pool that is drawn whole": (lambda: mmlu()["qwen2.5-72b-instruct"], 150),
    "no confidence": (lambda: tweets("sentiment"), POOL),
    "77 labels": (lambda: classified("banking77.csv", "category"), POOL),
    "77 labels and no confidence": (
        lambda: without_confidence(classified("banking77.csv", "category")),
        POOL,
    ),
}


def coverage_by_measure(rows, pool, chance):
    """Return the coverage of the accuracy, and of the measures of three labels."""
    truth = true_values(rows, chance.sample(sorted({row.gold for row in rows}), 3))
    draws = [evidence for _, evidence in audits(rows, 200, 400, chance, pool=pool)]

    def estimates(name, draws):
        """Leave out the draws that do not define the measure, whose interval is from 0 to 1."""
        return (found for one in draws if (found := estimate(one, name)).value is not None)

    more = partial(audits, rows, 200, 1600, chance, pool=pool)
    return {
        name: coverage(list(estimates(name, draws)), value, estimates(name, (one for _, one in more())))
        for name, value in truth.items()
    }


def test_every_measure_is_covered(chance):
    by_family = defaultdict(list)
    for shape, (make_rows, pool) in SHAPES.items():
        found = coverage_by_measure(make_rows(), pool, chance)
        print(f"{shape}: accuracy {found['accuracy']:.3f}, worst {min(found.values()):.3f}")
        for name, share in found.items():
            by_family[name.partition(".")[0]].append(share)
    for family, coverages in by_family.items():
        print(family, end=" ")
        assert_covered(coverages)


def test_copies_that_are_an_accident_leave_the_pools_own_accuracy_covered(chance):
    """Copies count as traffic, so if a log repeats each row ten times, the interval is about that log."""
    rows = mmlu()["gpt-4o-mini"]
    own, production = [], []
    for _ in range(500):
        logged = chance.choices(rows, k=200)
        found = estimate(Pool(logged * 10, 200).draw(chance), "accuracy")
        own.append(covers(found, accuracy(logged)))
        production.append(covers(found, accuracy(rows)))
    print(f"production's accuracy is covered in {fmean(production):.3f}")
    assert_covered([fmean(own)])


def test_rows_in_groups_are_covered(chance):
    """Each pool holds 40 groups of 25 rows. A group's rows are all of one subject, and half are one row."""
    subjects = defaultdict(list)
    for cells, row in zip(table("mmlu-9-models.csv"), mmlu()["llama3.1-8b"], strict=True):
        subjects[cells["subject"]].append(row)
    groups = list(subjects.values())
    truth = fmean(map(accuracy, groups))

    def trial():
        rows = [
            row._replace(group=number)
            for number, group in enumerate(chance.choices(groups, k=40))
            for row in [chance.choice(group)] * 12 + chance.choices(group, k=13)
        ]
        return covers(estimate(Pool(rows, 200, group_size=25).draw(chance), "accuracy"), truth)

    assert_covered([fmean(trial() for _ in range(800))])


def passes_by_draw(check, rows, size, trials, chance, **options):
    """Return how often a check passes at the first draw, and by the fifth extension of the same size."""
    first = ever = 0
    for pool, evidence in audits(rows, size, trials, chance, **options):
        passed = bool(check(evidence))
        first += passed
        for _ in range(5):
            evidence = pool.extend(evidence, size, chance)
            passed = passed or bool(check(evidence))
        ever += passed
    print(f"passed {first / trials:.3f} at first, {ever / trials:.3f} with five extensions")
    return first / trials, ever / trials


@pytest.mark.parametrize("models", [("gpt-4o", "llama3.1-405b"), ("llama3.2-1b", "llama3.2-3b")])
def test_an_equal_classifier_seldom_passes_better(models, chance):
    one, other = (mmlu()[name] for name in models)
    rows = paired(one, other) + paired(other, one)
    check = partial(check_difference, require="better")  # The rule for labels can only block more.
    first, ever = passes_by_draw(check, rows, 100, 600, chance, pool=5000, compares=True)
    assert first <= 0.06
    assert ever <= 0.10


def test_a_threshold_just_above_the_truth_seldom_passes_even_if_hard_rows_are_skipped(chance):
    rows = mmlu()["gpt-4o-mini"]
    check = partial(check_threshold, threshold=Threshold("accuracy", accuracy(rows) + 0.001))
    rows = [
        row._replace(gold=None) if row.gold != row.answer and chance.random() < 0.3 else row for row in rows
    ]
    first, ever = passes_by_draw(check, rows, 200, 300, chance, pool=5000)
    assert first <= 0.04
    assert ever <= 0.07


def test_a_rare_label_that_breaks_blocks_a_gain_and_one_that_is_mended_does_not(chance):
    rows = paired(mmlu()["llama3.1-8b"], mmlu()["gpt-4o"])
    broken = rows + [Row("rare", "A", earlier="rare")] * 9 + [Row("A", "A", earlier="rare")] * 9
    mended = rows + [Row("rare", "rare", earlier="rare")] * 6 + [Row("A", "A", earlier="rare")] * 12
    broken_passes, mended_passes = (
        fmean(
            bool(check_comparison(one, "better")) for _, one in audits(case, 100, 200, chance, compares=True)
        )
        for case in (broken, mended)
    )
    print(f"passed {broken_passes:.3f} if broken, {mended_passes:.3f} if mended")
    assert broken_passes <= 0.01
    assert mended_passes >= 0.8


@pytest.mark.parametrize("compares", [False, True])
def test_the_advised_number_of_labels_usually_settles_the_verdict(compares, chance):
    if compares:
        rows = paired(mmlu()["llama3.1-70b"], mmlu()["gpt-4o"])
        check = partial(check_difference, require="better")
    else:
        rows = mmlu()["gpt-4o"]
        check = partial(check_threshold, threshold=Threshold("accuracy", accuracy(rows) - 0.04))
    settled = []
    for pool, evidence in audits(rows, 100 if compares else 200, 200, chance, pool=20_000, compares=compares):
        if check(evidence) is None and (needed := labels_needed(evidence, check)).reason == "more":
            settled.append(check(pool.extend(evidence, needed.rows, chance)) is not None)
    print(f"settled {fmean(settled):.3f} of {len(settled)}")
    assert fmean(settled) >= 0.6
