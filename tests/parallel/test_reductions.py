import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dppo.maths import fixed_point
from dppo.maths.moments import Moments
from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import MetricAccumulator, Summarizer
from dppo.parallel.world import World


@given(st.integers(0, 999), st.integers(2, 300), st.integers(-280, 280))
def test_fixed_point_sums_ignore_order_and_grouping(seed, count, exponent):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, 3)) * 10.0 ** rng.integers(exponent - 9, exponent, (count, 3))
    scale = fixed_point.scale_for(np.abs(rows).max(0), count)
    groups = np.split(rng.permutation(rows), [rng.integers(1, count)])
    total = fixed_point.integer_sum(rows, scale)
    assert (sum(fixed_point.integer_sum(group, scale) for group in groups) == total).all()
    assert (np.abs(total / scale - [math.fsum(c) for c in rows.T]) <= 1e-13 * np.abs(rows).max(0)).all()


def test_the_largest_terms_dont_overflow():
    rows = np.full((1023, 1), np.nextafter(2.0, 0))
    assert Reducer(World(), 1023).sum(rows) == pytest.approx(2046)


def test_a_nan_spoils_only_its_own_column():
    total = Reducer(World(), 2).sum([[np.nan, 1, 0], [1, 2, 0]])
    assert np.isnan(total[0]) and total[1:].tolist() == [3, 0]


def test_gradients_are_divided_by_the_global_count():
    reducer = Reducer(World(), 2)
    mean, samples = reducer.mean_gradient(np.array([[1, 2], [3, -10]], np.float32), 4)
    assert (mean.tolist(), samples) == ([1, -2], 4)
    assert reducer.mean_gradient(np.array([[1, np.nan]], np.float32), 4)[0] is None


@given(st.integers(0, 999), st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any))
def test_merged_moments_are_those_of_all_samples_even_far_from_zero(seed, sizes):
    rng = np.random.default_rng(seed)
    parts = [1e8 + rng.normal(size=(size, 2)) for size in sizes]
    sequential = Moments()
    for part in parts:
        sequential = sequential.merge(Moments.of(part))
    for merged in (Reducer(World(), len(parts)).moments_of(parts), sequential):
        np.testing.assert_allclose(merged.mean, np.concatenate(parts).mean(0), rtol=1e-14)
        np.testing.assert_allclose(merged.std, np.concatenate(parts).std(0), atol=1e-6)


def test_blending_gives_the_mixtures_moments():
    mixture = Moments.of(np.array([0.0, 2])).blend(Moments.of(np.array([10.0])), 0.5)
    assert (mixture.mean, mixture.variance) == (5.5, np.var([0, 2, 10, 10]))


def test_summaries_span_shards_that_know_different_names():
    first, second, summarize = MetricAccumulator(), MetricAccumulator(), Summarizer(Reducer(World(), 2))
    first.add("x", [1, 2])
    first.add("x", [3])
    second.add("x", [10])
    second.add("y", [-1])
    x = {"x_mean": 4, "x_std": pytest.approx(np.std([1, 2, 3, 10])), "x_min": 1, "x_max": 10}
    assert summarize([first, second]) == x | {"y_mean": -1, "y_std": 0, "y_min": -1, "y_max": -1}
    assert summarize([first, second]) == {}
