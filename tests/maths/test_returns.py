import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dppo.maths import returns

REWARDS, VALUES, FOLLOWING = np.array([1.0, 2, 3]), np.array([4.0, 2, 8]), np.array([2.0, 6, 10])
NEVER, AT_SECOND = np.zeros(3, bool), np.array([False, True, False])


@pytest.mark.parametrize(
    ("terminated", "ended", "advantages", "discounted"),
    [
        (NEVER, NEVER, [-1.25, 3, 0], [4, 6, 8]),  # deltas -2, 3, 0
        (AT_SECOND, AT_SECOND, [-2, 0, 0], [2, 2, 8]),  # a terminal doesn't bootstrap
        (NEVER, AT_SECOND, [-1.25, 3, 0], [3.5, 5, 8]),  # a time limit does, from the final observation
    ],
)
def test_worked_numbers(terminated, ended, advantages, discounted):
    assert returns.gae(REWARDS, VALUES, FOLLOWING, terminated, ended, 0.5, 0.5).tolist() == advantages
    assert returns.discounted_returns(REWARDS, FOLLOWING, terminated, ended, 0.5).tolist() == discounted


def trajectory(seed, steps):
    rng = np.random.default_rng(seed)
    rewards, values, finals = rng.normal(size=(3, steps + 1, 2))
    ended = rng.random((steps, 2)) < 0.3
    terminated = ended & (rng.random((steps, 2)) < 0.5)
    arrays = rewards[:-1], values[:-1], np.where(ended, finals[1:], values[1:]), terminated, ended
    for array in arrays:
        array.flags.writeable = False
    return arrays


@given(st.integers(0, 999), st.integers(1, 12), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_the_weighted_sum_of_its_episodes_deltas(seed, steps, gamma, lam):
    rewards, values, following, terminated, ended = arrays = trajectory(seed, steps)
    expected = np.zeros_like(rewards)
    for t, env in np.ndindex(rewards.shape):
        for k in range(t, steps):
            delta = rewards[k, env] + gamma * following[k, env] * (not terminated[k, env]) - values[k, env]
            expected[t, env] += (gamma * lam) ** (k - t) * delta
            if ended[k, env]:
                break
    np.testing.assert_allclose(returns.gae(*arrays, gamma, lam), expected, atol=1e-12)


@given(st.integers(0, 999), st.integers(1, 12), st.floats(0, 1))
def test_the_lambda_return_at_one_is_the_discounted_return(seed, steps, gamma):
    rewards, values, following, terminated, ended = arrays = trajectory(seed, steps)
    discounted = returns.discounted_returns(rewards, following, terminated, ended, gamma)
    np.testing.assert_allclose(returns.gae(*arrays, gamma, 1.0) + values, discounted, atol=1e-12)


def test_an_n_step_target_has_n_rewards_and_then_a_value():
    assert returns.n_step_returns(REWARDS, FOLLOWING, NEVER, NEVER, 0.5, 2).tolist() == [3.5, 6, 8]
    assert returns.n_step_returns(REWARDS, FOLLOWING, AT_SECOND, AT_SECOND, 0.5, 2).tolist() == [2, 2, 8]


@given(st.integers(0, 999), st.integers(1, 12), st.floats(0, 1))
def test_n_step_returns_run_from_one_step_to_the_discounted_return(seed, steps, gamma):
    rewards, values, *rest = trajectory(seed, steps)
    one_step = returns.gae(rewards, values, *rest, gamma, 0.0) + values
    np.testing.assert_allclose(returns.n_step_returns(rewards, *rest, gamma, 1), one_step, atol=1e-12)
    whole = returns.discounted_returns(rewards, *rest, gamma)
    np.testing.assert_allclose(returns.n_step_returns(rewards, *rest, gamma, 99), whole, atol=1e-12)


def test_running_returns_carry_on_and_restart_after_an_ending():
    assert returns.running_returns(REWARDS, AT_SECOND, 0.5, np.array(4.0)).tolist() == [3, 3.5, 3]
