"""Sums within episodes. `valid` and `ended` are `[T, B]`."""

import numpy as np


def ages(valid: np.ndarray, ended: np.ndarray, first: np.ndarray) -> np.ndarray:
    """How many steps each step's episode had made before it; `first` `[B]` is that at the first step."""
    made = first + valid.cumsum(0)
    at_last_ending = np.maximum.accumulate(made * ended)
    return made - valid - np.concatenate([np.zeros_like(made[:1]), at_last_ending[:-1]])


def episode_totals(
    values: np.ndarray, ended: np.ndarray, running: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Adds values `[T, B, K]` to the running totals `[B, K]`.

    Returns the totals of the episodes that ended, in the order of `np.nonzero(ended)`, and the new running ones.
    """
    steps, width = ended.shape
    # Each env's row gets the past in front, and a blank step behind for an episode that has only begun.
    rows = np.zeros((width, steps + 2, running.shape[1]))
    rows[:, 0], rows[:, 1:-1] = running, values.transpose(1, 0, 2)
    is_last = np.zeros((width, steps + 2), bool)
    is_last[:, 1:-1], is_last[:, -1] = ended.T, True
    firsts = np.append(0, np.flatnonzero(is_last)[:-1] + 1)
    rows[is_last] = np.add.reduceat(rows.reshape(is_last.size, -1), firsts)
    return rows[:, 1:-1].transpose(1, 0, 2)[ended], rows[:, -1].copy()


def standardized_by_episode(values: np.ndarray, valid: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """values `[T, B]`. An episode of one step is left as it is: centring would erase it."""
    numbers = (ended.cumsum(0) - ended) * ended.shape[1] + np.arange(ended.shape[1])
    counts = np.bincount(numbers.ravel(), valid.ravel())

    def mean(of: np.ndarray) -> np.ndarray:
        return (np.bincount(numbers.ravel(), (of * valid).ravel()) / np.maximum(counts, 1))[numbers]

    centred = values - mean(values)
    return np.where(counts[numbers] > 1, centred / np.maximum(np.sqrt(mean(centred**2)), 1e-8), values)
