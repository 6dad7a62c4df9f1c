"""The estimates and the tests of an audit, on samples that are small enough to work out by hand."""

import random
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint
from support.drawn import measures_of, result, task_of
from support.pools import Pool, Row, counts_of, sample_of

from evalrun.commands.audit.difference import (
    check_comparison,
    check_difference,
    difference,
    disagreement,
    label_losses,
    needs_no_labels,
)
from evalrun.commands.audit.estimates import check_threshold, estimate, estimate_all
from evalrun.commands.audit.evidence import AuditEvidence
from evalrun.commands.audit.labels_needed import labels_needed
from evalrun.records.pool_sample import AnswerCount, DrawnRow, PoolStratum, RowAnswers
from evalrun.records.setup import Threshold
from evalrun.stats.basic import corrected_wilson

RIGHT, WRONG, BLANK = Row("a", "a"), Row("b", "a"), Row(None, "a")
GAIN, LOSS = Row("b", "b", earlier="a"), Row("a", "b", earlier="a")
NEITHER, UNLABELLED = Row("c", "b", earlier="a"), Row(None, "b", earlier="a")


def evidence_of(*strata, task=None, **more):
    """Build evidence from strata that are each given as (drawn rows, weight)."""
    parts, labels = [], {}
    for place, (rows, weight) in enumerate(strata):
        keyed = {f"{place}-{at}": row for at, row in enumerate(rows)}
        draws = tuple(
            DrawnRow(key, RowAnswers(row.answer, row.earlier), row.group) for key, row in keyed.items()
        )
        counts = counts_of((row.answer, row.earlier) for row in rows * weight)
        parts.append(PoolStratum("", counts, len(rows), draws))
        labels |= {key: (row.gold,) for key, row in keyed.items() if row.gold}
    total = sum(part.share for part in parts)
    sample = sample_of([replace(part, share=part.share / total) for part in parts], **more)
    return AuditEvidence.of(replace(sample, task=task or sample.task), labels)


def compared(rows, weight=10, agreed=9000, **more):
    same = (AnswerCount(RowAnswers("a", "a"), agreed),)
    return evidence_of(*[(rows, weight)] * bool(rows), compares=True, **{"agreed": same, **more})


def failed(rows, **answers):
    return (AnswerCount(RowAnswers(failed=True, **answers), rows),)


def wilson(hits, rows, alpha=0.05):
    return proportion_confint(hits, rows, alpha, method="wilson")


def floor(limit, name="accuracy"):
    return partial(check_threshold, threshold=Threshold(name, limit))


def random_rows(chance, rows, labels="abc"):
    golds = chance.choices(labels, k=rows)
    return [Row(gold, chance.choice([gold, gold, *labels])) for gold in golds]


# One classifier


@pytest.mark.parametrize("seed", range(3))
def test_the_values_are_scikit_learns_with_each_draw_weighted(seed):
    chance = random.Random(seed)
    strata = [(random_rows(chance, 40), 3), (random_rows(chance, 25), 11)]
    evidence = evidence_of(*strata, task=task_of("abc"))
    golds, answers, weights = zip(*((r.gold, r.answer, w) for rows, w in strata for r in rows), strict=True)
    *scores, support = metrics.precision_recall_fscore_support(golds, answers, sample_weight=weights)
    expected = {"accuracy": metrics.accuracy_score(golds, answers, sample_weight=weights)}
    for family, values in zip(
        ["precision", "recall", "f1", "share"], [*scores, support / sum(weights)], strict=True
    ):
        expected |= {f"{family}.{label}": value for label, value in zip("abc", values, strict=True)}
    assert {name: one.value for name, one in estimate_all(evidence, "abc").items()} == pytest.approx(expected)
    for family, values in zip(["precision", "recall", "f1"], scores, strict=True):
        assert estimate(evidence, f"macro_{family}").value == pytest.approx(values.mean())


def test_with_a_reject_label_each_measure_means_what_it_does_in_a_run():
    rows = random_rows(random.Random(0), 90, "abx")
    task = replace(task_of("ab"), reject_label="x")
    of_run = measures_of(task, [result(at, row.gold, row.answer) for at, row in enumerate(rows)])
    evidence = evidence_of((rows, 4), task=task)
    for name in [
        "accuracy",
        "rejection_recall",
        "false_rejection_rate",
        "precision.a",
        "macro_f1",
        "error_rate",
    ]:
        assert estimate(evidence, name).value == pytest.approx(of_run[name].value), name


def test_the_true_shares_add_up_to_one_and_use_the_pools_answers():
    chance = random.Random(0)
    golds = chance.choices("ab", k=5000)
    rows = [Row(gold, gold if chance.random() < 0.95 else "a", chance.random()) for gold in golds]
    evidence = Pool(rows, 200).draw(chance)
    a, b = estimate(evidence, "share.a"), estimate(evidence, "share.b")
    assert a.value + b.value == pytest.approx(1)
    assert a.high - a.low < 0.1  # counting the gold labels alone would give 0.14


def test_a_pool_that_is_drawn_whole_gets_no_finite_population_correction():
    assert estimate(evidence_of(([RIGHT] * 80 + [WRONG] * 20, 1)), "accuracy") == pytest.approx(
        (0.8, *wilson(80, 100), 100)
    )


def test_a_blank_is_wrong_at_the_low_end_and_right_at_the_high_end():
    found = estimate(evidence_of(([RIGHT] * 72 + [WRONG] * 18 + [BLANK] * 10, 50)), "accuracy")
    assert found == pytest.approx((0.8, wilson(72, 100)[0], wilson(82, 100)[1], 90))


def test_a_refusal_is_wrong_with_or_without_its_label():
    found = estimate(
        evidence_of(([RIGHT] * 80 + [Row("a", None)] * 10 + [Row(None, None)] * 10, 50)), "accuracy"
    )
    assert found[:3] == pytest.approx((0.8, *wilson(80, 100)))


def test_failed_calls_are_taken_both_ways():
    found = estimate(evidence_of(([RIGHT] * 80 + [WRONG] * 20, 900), failed=failed(10_000)), "accuracy")
    low, high = wilson(80, 100)
    assert found[:3] == pytest.approx((0.8, 0.9 * low, 0.9 * high + 0.1), abs=1e-4)


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_whatever_the_blanks_and_the_failed_calls_hide_is_within_each_interval(chance):
    task = replace(task_of("abc"), reject_label=chance.choice([None, "x"]), min_confidence=0.5)
    light, heavy, unanswered = (random_rows(chance, rows, task.all_labels) for rows in (300, 200, 12))
    known = evidence_of((light, 2), (heavy, 9), (unanswered, 1), task=task)
    blanked = [
        [
            row._replace(gold=None) if chance.random() < (0.1 if row.gold == row.answer else 0.6) else row
            for row in rows
        ]
        for rows in (light, heavy)
    ]
    partly = evidence_of(*zip(blanked, (2, 9), strict=True), task=task, failed=failed(12))
    names = [*estimate_all(known, "a"), "covered_accuracy", "macro_f1"]
    for name in names + ["rejection_recall", "false_rejection_rate"] * bool(task.reject_label):
        whole, found = estimate(known, name), estimate(partly, name)
        assert found.low <= whole.low + 1e-9, name
        assert found.high >= whole.high - 1e-9, name


def test_recall_and_share_allow_for_an_unseen_miss_in_the_heaviest_stratum_but_precision_need_not():
    evidence = evidence_of(([Row("b", "b")] * 100, 1), ([RIGHT] * 100, 100))
    assert estimate(evidence, "precision.b").low == pytest.approx(corrected_wilson(1, 100)[0])
    assert estimate(evidence, "recall.b").low < 100 / (100 + 3 * 100)
    assert estimate(evidence, "share.b").high > (100 + 3 * 100) / 10_100


def test_an_accepted_answer_is_right():
    sample = evidence_of(([WRONG] * 4, 1)).sample
    evidence = AuditEvidence.of(sample, {draw.key: ("b", "a") for draw in sample.draws})
    assert estimate(evidence, "accuracy").value == estimate(evidence, "recall.b").value == 1


def test_holdout_rows_count_with_their_known_labels():
    held_out = (AnswerCount(RowAnswers("a"), 100, gold="b"),)
    assert estimate(evidence_of(([RIGHT] * 100, 9), held_out=held_out), "accuracy").value == pytest.approx(
        0.9
    )


def test_few_shot_examples_neither_earn_a_pass_nor_hide_a_failure():
    def with_examples(gold):
        return evidence_of(
            ([RIGHT] * 80 + [WRONG] * 20, 10), examples=(AnswerCount(RowAnswers("a"), 9000, gold),)
        )

    assert estimate(with_examples("a"), "accuracy").value == pytest.approx(0.8)
    assert floor(0.8)(with_examples("a")) is None
    assert floor(0.6)(with_examples("b")) is False


def test_draws_from_one_group_count_as_about_one_row():
    rows = [(RIGHT if group % 5 else WRONG)._replace(group=group) for group in range(20) for _ in range(10)]
    found = estimate(evidence_of((rows, 5), group_size=50), "accuracy")
    assert found.low == pytest.approx(wilson(16, 20)[0], abs=0.02)


def test_failed_calls_cannot_hide_that_a_groups_rows_go_together():
    mixed = [(WRONG if at == 0 else RIGHT)._replace(group=group) for group in range(18) for at in range(10)]
    broken = [WRONG._replace(group=group) for group in (18, 19) for _ in range(10)]
    answered = estimate(evidence_of((mixed + broken, 1), group_size=10), "precision.a")
    unanswered = estimate(evidence_of((mixed, 1), group_size=10, failed=failed(20)), "precision.a")
    assert unanswered.low <= answered.low


@pytest.mark.parametrize(("number", "divisor"), [(1, 1), (2, 3), (3, 6), (6, 21)])
def test_a_threshold_holds_only_up_to_the_bound_at_the_draws_level(number, divisor):
    evidence = evidence_of(([RIGHT] * 80 + [WRONG] * 20, 50), number=number)
    low, high = wilson(80, 100, 0.05 / divisor)
    limits = [low - 1e-4, low + 1e-4, high - 1e-4, high + 1e-4]
    assert [floor(limit)(evidence) for limit in limits] == [True, None, None, False]


def test_several_thresholds_share_the_chance_of_a_wrong_failure():
    evidence = evidence_of(([RIGHT] * 80 + [WRONG] * 20, 50))
    _, high = wilson(80, 100, 0.05 / 4)
    assert [check_threshold(evidence, Threshold("accuracy", high + gap), 4) for gap in (-1e-4, 1e-4)] == [
        None,
        False,
    ]


@pytest.mark.parametrize("name", ["precision.c", "recall.c", "kappa", "latency_p50", "macro_precision"])
def test_what_cannot_be_estimated_never_holds(name):
    assert floor(0, name)(evidence_of(([RIGHT] * 80 + [WRONG] * 20, 50))) is None


def test_a_pool_with_no_rows_to_draw_settles_nothing():
    for evidence in (evidence_of(), evidence_of(failed=failed(50))):
        assert {found[:3] for found in estimate_all(evidence, "a").values()} == {(None, 0, 1)}
        assert floor(0.01)(evidence) is None


# Two classifiers


def test_the_difference_comes_from_the_disagreeing_rows_where_both_may_be_wrong():
    evidence = compared([GAIN] * 50 + [LOSS] * 20 + [NEITHER] * 30)
    assert difference(evidence).value == pytest.approx(0.1 * 0.3)
    assert disagreement(evidence)[:3] == pytest.approx((0.1, *wilson(1000, 10_000)))


@pytest.mark.parametrize(
    ("gains", "losses", "blanks", "number", "better", "not_worse"),
    [
        (59, 41, 0, 1, True, True),  # the exact one-sided p-value is 0.044
        (58, 42, 0, 1, None, None),  # 0.067
        (59, 41, 0, 2, None, None),
        (62, 38, 0, 2, True, True),  # 0.010, against 0.05 / 3
        (58, 30, 12, 1, None, None),
        (50, 50, 0, 1, False, None),
        (49, 49, 2, 1, None, None),
        (40, 60, 0, 1, False, None),  # 0.028, against 0.025
        (39, 61, 0, 1, False, False),
        (30, 60, 10, 1, False, None),
    ],
)
def test_a_sample_passes_only_on_a_significant_rise(gains, losses, blanks, number, better, not_worse):
    evidence = compared([GAIN] * gains + [LOSS] * losses + [UNLABELLED] * blanks, number=number)
    assert [check_difference(evidence, require) for require in ("better", "not-worse")] == [better, not_worse]


def test_within_needs_the_interval_to_pass_and_the_loss_itself_to_fail():
    evidence = compared([GAIN] * 40 + [LOSS] * 60)
    low = -difference(evidence).low
    margins = [low + 1e-4, low - 1e-4, 0.0201, 0.0199]
    assert [check_difference(evidence, f"within:{margin}") for margin in margins] == [True, None, None, False]


def test_failed_calls_can_block_a_gain():
    rows = [GAIN] * 70 + [LOSS] * 30
    assert check_difference(compared(rows), "better") is True
    assert check_difference(compared(rows, failed=failed(300, earlier="a")), "better") is None


def test_rows_that_expect_a_rejection_neither_offset_nor_dilute_a_loss():
    task = replace(task_of("ab"), reject_label="x")
    agreed = (AnswerCount(RowAnswers("a", "a"), 900), AnswerCount(RowAnswers("x", "x"), 9000))
    rows = [LOSS] * 100 + [Row("x", "x", earlier="a")] * 200
    evidence = evidence_of((rows, 1), compares=True, agreed=agreed, task=task)
    assert difference(evidence).value == pytest.approx(-0.1)
    assert check_difference(evidence, "within:0.05") is False


def test_within_needs_no_label_if_the_bound_on_disagreement_is_under_the_margin():
    evidence = compared([UNLABELLED] * 100, weight=1, agreed=9900)
    _, high = wilson(100, 10_000)
    assert [check_comparison(evidence, f"within:{high + gap}") for gap in (1e-5, -1e-5)] == [True, None]
    assert not needs_no_labels(replace(evidence, number=2), high + 1e-5)


def test_nor_may_any_one_label_or_a_few_large_groups_hide_a_disagreement():
    agreed = (AnswerCount(RowAnswers("a", "a"), 9990), AnswerCount(RowAnswers("c", "c"), 7))
    rare = evidence_of(([Row(None, "a", earlier="c")] * 3, 1), compares=True, agreed=agreed)
    assert check_comparison(rare, "within:0.02") is None
    assert check_comparison(compared([]), "within:0.02") is True
    assert check_comparison(compared([], group_size=500), "within:0.02") is None


def with_halved_label(lost, weight=5):
    """A clear gain overall, in which the label `c` keeps 20 rows and loses the given ones."""
    agreed = (AnswerCount(RowAnswers("a", "a"), 9000), AnswerCount(RowAnswers("c", "c"), 20))
    rows = [Row(gold, "a", earlier="c") for gold in lost]
    return evidence_of(([GAIN] * 60, 20), (rows, weight), compares=True, agreed=agreed)


@pytest.mark.parametrize(
    ("lost", "harmless"),
    [
        (["a"] * 20, True),
        (["c"] * 20, False),
        (["a"] * 14 + ["c"] * 6, False),
        (["a"] * 5, None),
        (["c"] * 2 + ["a"] * 2, None),
        (["a"] * 10 + [None] * 10, None),
    ],
)
def test_a_label_that_loses_half_its_answers_blocks_until_rows_show_no_harm_or_it_is_accepted(lost, harmless):
    evidence = with_halved_label(lost)
    assert label_losses(evidence, "better") == [("c", 5 * len(lost) + 20, 5 * len(lost), True, harmless)]
    assert check_comparison(evidence, "better") is (harmless or None)
    assert check_comparison(evidence, "better", accepted=["c"]) is True


@pytest.mark.parametrize(("gold", "passes"), [("a", True), ("c", None)])
def test_a_label_that_loses_its_only_row_is_settled_by_that_row(gold, passes):
    agreed = (AnswerCount(RowAnswers("a", "a"), 9000),)
    evidence = evidence_of(
        ([GAIN] * 60, 20), ([Row(gold, "a", earlier="c")], 1), compares=True, agreed=agreed
    )
    assert check_comparison(evidence, "better") is passes


def test_a_label_that_loses_under_half_but_significantly_many_right_answers_blocks_too():
    evidence = compared([GAIN] * 70 + [LOSS] * 30)
    assert label_losses(evidence, "better") == [("a", 10_000, 1000, False, False)]
    assert check_comparison(evidence, "better") is None
    assert label_losses(evidence, "within:0.05") == []


# What would settle a verdict


def test_the_labels_needed_settle_a_threshold_at_the_next_draws_level():
    rows = [RIGHT] * 85 + [WRONG] * 15
    # 0.85 lies 2.39 standard errors above 0.8 on 367 rows, and 0.84 more with 80% power on about 600.
    assert labels_needed(evidence_of((rows, 100)), floor(0.8)) == ("more", 600)
    assert labels_needed(evidence_of((rows, 100), number=5), floor(0.8)) == ("more", 1000)
    assert labels_needed(evidence_of((rows, 4)), floor(0.8)) == ("more", 300)  # all that are left


@pytest.mark.parametrize(
    ("rows", "weight", "failures", "needed"),
    [
        ([RIGHT] * 85 + [WRONG] * 5 + [BLANK] * 10, 100, 0, ("blanks", 10)),
        ([BLANK] * 3, 100, 0, ("blanks", 3)),
        ([RIGHT] * 80 + [WRONG] * 20, 100, 0, ("too_close", 0)),
        ([RIGHT] * 85 + [WRONG] * 15, 2, 0, ("small_pool", 0)),
        ([RIGHT] * 85 + [WRONG] * 15, 1, 0, ("small_pool", 0)),
        ([RIGHT] * 95 + [WRONG] * 5, 100, 3000, ("failed_calls", 0)),
    ],
)
def test_where_more_labels_are_not_the_answer_the_reason_is_given(rows, weight, failures, needed):
    evidence = evidence_of((rows, weight), failed=failed(failures) if failures else ())
    assert floor(0.8)(evidence) is None
    assert labels_needed(evidence, floor(0.8)) == needed


def test_the_labels_needed_reach_a_rare_label_that_the_first_draw_missed():
    rows = [
        Row("a", "a", earlier=label)
        for label, count in {"b": 3000, "c": 2000, "rare": 25}.items()
        for _ in range(count)
    ]
    pool, chance = Pool(rows, 20, compares=True), random.Random(0)
    evidence = pool.draw(chance)
    check = partial(check_comparison, require="better")
    assert check(evidence) is None
    reason, more = labels_needed(evidence, check)
    assert (reason, more <= 150) == ("more", True)
    assert check(pool.extend(evidence, more, chance)) is True


def test_a_chance_loss_in_one_label_is_not_projected_into_a_dead_end():
    agreed = tuple(AnswerCount(RowAnswers(label, label), 90_000) for label in "abc")
    rows = [GAIN] * 54 + [Row("b", "a", earlier="b")] * 44 + [Row("c", "a", earlier="c")] * 2
    evidence = evidence_of((rows, 100), compares=True, agreed=agreed)
    assert labels_needed(evidence, partial(check_comparison, require="better")).reason == "more"
