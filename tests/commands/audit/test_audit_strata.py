"""How a pool is divided into strata, and how the draws are divided among them."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pools import Pool, Row

from evalrun.commands.audit.estimates import estimate
from evalrun.records.setup import Threshold


def shape(sample):
    return [(stratum.rows, len(stratum.draws)) for stratum in sample.strata]


def drawn(rows, size, **options):
    return Pool(rows, size, **options).draw(random.Random(0)).sample


def precision_of(*labels):
    return tuple(Threshold(f"precision.{label}", 0.9) for label in labels)


def answered(**rows):
    return [Row(label, label) for label, count in rows.items() for _ in range(count)]


GRADED = [Row("a", "a", rank / 1000) for rank in range(1000)]


def test_fifths_of_confidence_are_drawn_at_their_rates_from_the_lowest():
    assert shape(drawn(GRADED[::-1], 134)) == [(200, 40), (200, 30), (200, 24), (200, 20), (200, 20)]


def test_fifths_with_under_ten_draws_are_merged():
    sample = drawn(GRADED, 40)
    assert shape(sample) == [(200, 12), (400, 16), (400, 12)]
    assert sample.strata[1].name == "confidence, fifths 2 to 3"


def test_tied_confidences_stay_together_so_the_order_of_a_file_cannot_bias_a_fifth():
    rows = GRADED[:550] + [Row("a", "a", 1.0)] * 225 + [Row("b", "b", 1.0)] * 225
    assert [rows for rows, _ in shape(drawn(rows, 200))] == [200, 200, 150, 450]


def test_a_row_with_no_confidence_counts_as_the_least_confident():
    lowest = drawn(GRADED[:900] + [Row("a", None)] * 100, 200).strata[0]
    assert {count.answers.answer: count.rows for count in lowest.counts} == {"a": 100, None: 100}


@pytest.mark.parametrize("confidence", [None, 1.0])
def test_without_differing_confidences_the_strata_are_labels_and_small_ones_are_merged(confidence):
    sample = drawn([row._replace(confidence=confidence) for row in answered(a=600, b=300, c=60, d=40)], 100)
    assert shape(sample) == [(100, 10), (300, 30), (600, 60)]
    assert [stratum.name for stratum in sample.strata] == ["answer c, d", "answer b", "answer a"]


def test_labels_with_a_precision_threshold_share_40_percent_equally():
    sample = drawn(answered(a=5000, b=100, c=400), 200, thresholds=precision_of("b", "c", "never"))
    assert shape(sample) == [(100, 40), (400, 40), (5000, 120)]


def test_a_precision_threshold_never_costs_a_common_label_draws():
    assert shape(drawn(answered(a=900, b=100), 200, thresholds=precision_of("a"))) == [(900, 180), (100, 20)]


def test_a_label_with_a_handful_of_rows_is_drawn_whole():
    sample = drawn(answered(a=5000, b=3, c=400), 200, thresholds=precision_of("b", "c"))
    assert shape(sample) == [(3, 3), (400, 77), (5000, 120)]


def test_a_label_that_lost_half_its_answers_gets_draws_of_its_own():
    rows = [Row("a", "b", earlier="a")] * 5000 + [Row("a", "a", earlier="a")] * 5001
    rows += [Row("a", "a", earlier="rare")] * 50 + [Row("rare", "rare", earlier="rare")] * 50
    assert shape(drawn(rows, 100, compares=True)) == [(50, 40), (5000, 60)]


def test_an_extension_keeps_the_draws_and_the_rates():
    pool, chance = Pool(GRADED, 134), random.Random(0)
    first = pool.draw(chance)
    extended = pool.extend(first, 67, chance).sample
    assert [draws for _, draws in shape(extended)] == [60, 45, 36, 30, 30]
    assert set(first.sample.draws) < set(extended.draws)


def test_an_extension_gives_a_merged_rare_label_a_stratum_with_valid_weights():
    rows = answered(a=5000, b=2000) + [Row("a", "rare")] * 30
    pool, chance = Pool(rows, 30, thresholds=precision_of("b", "rare")), random.Random(0)
    first = pool.draw(chance)
    assert shape(first.sample) == [(2030, 12), (5000, 18)]
    extended = pool.extend(first, 70, chance)
    assert shape(extended.sample) == [(30, 20), (2000, 20), (5000, 60)]
    assert estimate(extended, "accuracy").value == pytest.approx(7000 / 7030)


ROWS = st.builds(
    Row,
    st.just("a"),
    st.sampled_from([*"abcdef", None]),
    st.sampled_from([None, 0.2, 0.5, 0.7, 0.9, 1.0]),
    st.sampled_from([*"abcdef", None]),
)


@given(
    st.lists(st.tuples(ROWS, st.integers(1, 60)), max_size=14),
    st.integers(1, 120),
    st.integers(1, 60),
    st.sets(st.sampled_from("abcdef")),
    st.booleans(),
)
def test_every_row_has_a_chance_and_a_draw_has_the_size_asked_for(kinds, size, more, focus, compares):
    rows = [row for row, count in kinds for _ in range(count)]
    pool, chance = Pool(rows, size, compares=compares, thresholds=precision_of(*focus)), random.Random(0)
    first = pool.draw(chance)
    for sample, asked in ((first.sample, size), (pool.extend(first, more, chance).sample, size + more)):
        assert sample.rows == len(rows)
        assert len({draw.key for draw in sample.draws}) == min(asked, len(pool.rows))
        for stratum in sample.strata:
            assert stratum.draws
            in_pool = Counter({count.answers: count.rows for count in stratum.counts})
            assert Counter(draw.answers for draw in stratum.draws) <= in_pool
