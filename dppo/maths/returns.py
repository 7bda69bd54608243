"""Return and advantage estimators. Arrays are `[T, ...]`, time first; inputs are never written to."""

import numpy as np


def reverse_scan(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """y[t] = terms[t] + factors[t] * y[t + 1], with y[T] = 0."""
    result = terms.astype(np.result_type(terms.dtype, np.float32))
    factors = np.asarray(factors, result.dtype, like=result)
    for t in range(len(result) - 2, -1, -1):
        result[t] += factors[t] * result[t + 1]
    return result


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float | np.ndarray,
    lam: float | np.ndarray,
) -> np.ndarray:
    """Generalized advantage estimates (Schulman et al. 2016).

        delta[t] = r[t] + gamma * (1 - terminated[t]) * next_values[t] - values[t]
        A[t]     = delta[t] + gamma * lam * (1 - ended[t]) * A[t + 1]

    `next_values[t]` is the value of the observation that step t produced, before any reset.
    `ended` marks terminals and time limits alike, so a time limit bootstraps and nothing leaks
    into the next episode. `A + values` is the lambda-return.
    """
    deltas = rewards + gamma * np.where(terminated, 0, next_values) - values
    return reverse_scan(deltas, gamma * lam * ~ended)


def discounted_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float | np.ndarray,
) -> np.ndarray:
    """G[t] = r[t] + gamma * G[t + 1], bootstrapped at time limits and at the last step."""
    cut = ended.copy()
    cut[-1] = True
    return reverse_scan(rewards + gamma * np.where(cut & ~terminated, next_values, 0), gamma * ~ended)


def running_returns(rewards: np.ndarray, ended: np.ndarray, gamma: float, carry: np.ndarray) -> np.ndarray:
    """R[t] = gamma * R[t - 1] + r[t], restarted after each ending. `carry` is R[-1], zero if it ended."""
    result = np.empty(rewards.shape)
    keep = gamma * ~ended
    carry = gamma * carry
    for t in range(len(rewards)):
        result[t] = carry + rewards[t]
        carry = result[t] * keep[t]
    return result


def n_step_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float | np.ndarray,
    n: int,
) -> np.ndarray:
    """n rewards, then V(s[t + n]); fewer where the episode or the batch ends sooner."""
    result = one_step = rewards + gamma * np.where(terminated, 0, next_values)
    for _ in range(min(n, len(rewards)) - 1):
        longer = one_step.copy()
        longer[:-1] = np.where(ended[:-1], one_step[:-1], (rewards + gamma * np.roll(result, -1, 0))[:-1])
        result = longer
    return result
