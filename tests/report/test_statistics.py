import math

import numpy as np
import pytest
from scipy import stats

from dppo.report.curves import POINTS, curve_of, smoothed
from dppo.report.statistics import compare, estimate, holm, interquartile_mean, mean_band

NAN = np.nan


@pytest.mark.parametrize(
    ("values", "expected"),
    [([7], 7), ([1, 2, 6], 3), ([100, 2, 4, -50], 3), ([0, 1, 2, 3, 4, 9, 50, 99], 4.5)],
)
def test_the_interquartile_mean_drops_a_quarter_at_each_end(values, expected):
    assert interquartile_mean(np.array(values)) == expected


def test_intervals_are_the_quantiles_of_the_exact_bootstrap_distribution():
    """Resampling five zeros and five ones gives Binomial(10, 1/2) / 10: 1.1% lies below 0.2 and 5.5% up to it."""
    values = np.repeat([0.0, 1.0], 5)
    found = estimate(np.mean, values)
    assert (found.value, found.low, found.high) == (0.5, 0.2, 0.8)
    np.testing.assert_allclose(mean_band(np.outer(values, [1, 10])), [[0.2, 2], [0.8, 8]])


def test_a_band_has_the_width_that_the_normal_limit_gives():
    values = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    np.testing.assert_allclose(mean_band(values[:, None])[:, 0], [-1.96 / 20, 1.96 / 20], rtol=0.06)


def test_one_seed_has_no_interval():
    found = estimate(interquartile_mean, np.array([3.0]))
    assert found.value == 3 and np.isnan([found.low, found.high]).all()


def test_a_comparison_matches_values_worked_out_on_paper():
    """Both variances are 2, so t = 2 / sqrt(2) on 2 degrees of freedom, where p = 1 - t / sqrt(2 + t^2)."""
    found = compare(np.array([2.0, 4.0]), np.array([0.0, 2.0]))
    assert (found.difference.value, found.difference.low, found.difference.high) == (2, 0, 4)
    assert found.chance_higher == 3.5 / 4
    assert found.p_value == pytest.approx(1 - math.sqrt(2) / 2)


@pytest.mark.filterwarnings("error")
def test_seeds_that_do_not_vary_give_no_p_value():
    found = compare(np.full(3, 500.0), np.full(3, 500.0))
    assert (found.difference.high, found.chance_higher) == (0, 0.5) and np.isnan(found.p_value)


def test_holm_steps_down_and_counts_the_tests_that_are_not_shown():
    np.testing.assert_allclose(holm([0.04, 0.01, 0.03], 3), [0.06, 0.03, 0.06])
    np.testing.assert_allclose(holm([NAN, 0.01, 0.5], 10), [NAN, 0.1, 1])


def test_smoothing_is_centred_and_measured_along_x():
    x, y = np.array([0.0, 1, 2, 10]), np.array([0.0, 3, 9, 5])
    assert smoothed(x, y, 2).tolist() == [1.5, 4, 6, 5]
    assert smoothed(x, y, 0).tolist() == y.tolist()


def test_a_curve_joins_gaps_and_extends_no_seed():
    x = np.array([1.0, 2, 3, 4])
    curve = curve_of([(x, np.array([0, NAN, 4, 6])), (x[:3], np.array([NAN, 4, 8]))], 0)
    assert (curve.mean.tolist(), curve.seeds.tolist()) == ([0, 3, 6, 6], [1, 2, 2, 1])
    np.testing.assert_array_equal([curve.low, curve.high], [[NAN, 2, 4, NAN], [NAN, 4, 8, NAN]])
    assert curve_of([(x, np.full(4, NAN))], 0) is None


def test_seeds_logged_at_other_places_are_averaged_at_the_same_x():
    fine, coarse = np.linspace(0, 10, 5000), np.linspace(0, 10, 7)
    curve = curve_of([(fine, fine), (coarse, 3 * coarse)], 0)
    assert (len(curve.x), curve.x[-1]) == (POINTS, 10)
    np.testing.assert_allclose(curve.mean, 2 * curve.x)
