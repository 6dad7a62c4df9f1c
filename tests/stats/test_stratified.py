"""The score bounds for a stratified sample, and the division of draws among strata."""

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize_scalar
from statsmodels.stats.proportion import proportion_confint

from evalrun.stats.allocation import apportion
from evalrun.stats.basic import Z, corrected_wilson
from evalrun.stats.paired import tango_interval
from evalrun.stats.sample import Stratum
from evalrun.stats.stratified import (
    DesignEffects,
    StratumValues,
    score_lower_bound,
    score_upper_bound,
    stratified_mean,
)


def rate(hits, draws, weight):
    counts = {1: hits, 0: draws - hits}
    return StratumValues(Stratum(weight, 0, 1), {value: n for value, n in counts.items() if n})


def interval(strata, z=Z, lowest=0, **options):
    return score_lower_bound(strata, z, lowest, **options), score_upper_bound(strata, z, 1, **options)


@given(st.integers(10, 300), st.integers(10, 300), st.sampled_from([1, 2.5, 1000]))
def test_one_stratum_gives_wilsons_interval_however_much_of_the_pool_is_drawn(hits, misses, weight):
    expected = proportion_confint(hits, hits + misses, method="wilson")
    assert interval([rate(hits, hits + misses, weight)]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("hits", "draws"), [(0, 1), (1, 1), (0, 12), (5, 12), (12, 12)])
def test_few_draws_get_the_continuity_correction(hits, draws):
    assert interval([rate(hits, draws, 50)]) == pytest.approx(corrected_wilson(hits / draws, draws), abs=1e-6)


@given(st.integers(10, 80), st.integers(10, 80), st.integers(1, 200))
def test_one_stratum_of_gains_and_losses_gives_tangos_interval(gains, losses, ties):
    strata = [StratumValues(Stratum(7, -1, 1), {1: gains, -1: losses, 0: ties})]
    expected = tango_interval(gains, losses, gains + losses + ties)
    assert interval(strata, lowest=-1) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("hits", [(30, 38), (25, 40), (40, 40), (40, 22)])
def test_two_strata_agree_with_a_numerical_fit_under_the_constraint(hits):
    shares = numpy.array([0.2, 0.8])
    observed = numpy.array(hits) / 40

    def z_score(mean):
        def rates(first):
            return numpy.array([first, (mean - shares[0] * first) / shares[1]])

        def deviance(first):
            return -(observed * numpy.log(rates(first)) + (1 - observed) * numpy.log1p(-rates(first))).sum()

        feasible = max(0, (mean - shares[1]) / shares[0]) + 1e-10, min(1, mean / shares[0]) - 1e-10
        fitted = rates(minimize_scalar(deviance, bounds=feasible, options={"xatol": 1e-10}).x)
        return (shares @ observed - mean) / numpy.sqrt((shares**2 * fitted * (1 - fitted) / 39.5).sum())

    expected = brentq(lambda mean: z_score(mean) - Z, 0.3, shares @ observed - 1e-4)
    strata = [rate(count, 40, share * 1e9) for count, share in zip(hits, shares, strict=True)]
    assert score_lower_bound(strata, Z, 0) == pytest.approx(expected, abs=1e-5)


def test_a_large_sample_has_the_variance_of_two_phase_sampling():
    rates, draws, weights = numpy.array([[0.3, 0.7, 0.95], [40_000, 30_000, 20_000], [1, 2, 4]])
    rows = draws * weights
    shares = rows / rows.sum()
    within = (shares**2 * rates * (1 - rates) / draws).sum()
    between = (shares * (rates - shares @ rates) ** 2).sum() / rows.sum()
    low, high = interval([rate(*one) for one in zip(rates * draws, draws, weights, strict=True)])
    assert (high - low) / 2 == pytest.approx(Z * numpy.sqrt(within + between), rel=1e-3)


def test_a_heavy_stratum_with_no_misses_still_has_variance():
    low, _ = interval([rate(90, 100, 1), rate(20, 20, 1000)])
    assert low == pytest.approx(proportion_confint(20, 20, method="wilson")[0], abs=0.01)


def test_a_pool_that_never_varies_still_leaves_room_for_an_unseen_row():
    agreed = [StratumValues(Stratum(1, 0, 0), {0: 500})]
    assert interval(agreed, lowest=-1) == pytest.approx(tango_interval(0, 0, 500))


def test_clustering_divides_the_number_of_draws():
    clustered = interval([rate(120, 160, 9)], effects=DesignEffects(4, 4))
    assert clustered == pytest.approx(proportion_confint(30, 40, method="wilson"), abs=1e-6)


@given(
    st.lists(
        st.tuples(st.integers(0, 40), st.integers(0, 40), st.floats(1, 1e5)).filter(lambda s: s[0] + s[1]),
        min_size=1,
        max_size=6,
    )
)
def test_an_interval_holds_the_estimate_and_widens_at_a_stricter_level(shapes):
    strata = [rate(hits, hits + misses, weight) for hits, misses, weight in shapes]
    (low, high), (lower, higher) = interval(strata), interval(strata, z=3)
    assert 0 <= lower <= low + 1e-7 <= stratified_mean(strata) + 2e-7 <= high + 3e-7 <= higher + 4e-7
    assert higher <= 1
    assert low < high


@given(
    st.lists(st.tuples(st.floats(0.001, 1), st.integers(0, 20), st.integers(0, 99)), min_size=1),
    st.integers(0, 500),
)
def test_draws_add_up_and_keep_within_their_limits(strata, more):
    shares, floors, room = zip(*strata, strict=True)
    caps = numpy.add(floors, room).tolist()
    draws = apportion(shares, sum(floors) + more, floors, caps)
    assert sum(draws) == min(sum(floors) + more, sum(caps))
    assert all(floor <= n <= cap for floor, n, cap in zip(floors, draws, caps, strict=True))
