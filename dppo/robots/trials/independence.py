"""Tries whether a task's terms give an env the same bits in a batch of any size, so that shards may share one.

A matrix product over the envs doesn't, and neither does a long sum in a batch of one, which a reset may have.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dppo.robots.env import MujocoTaskEnv
from dppo.robots.terms.calls import call_for_numbers

_ENVS, _STEPS, _STEPS_BETWEEN_EVENTS = 13, 9, 3


def is_independent(make: Callable[[int], MujocoTaskEnv]) -> bool:
    """Plays a batch whole, and in small batches whose envs start their episodes and meet their events alone."""
    traces = []
    for sizes in ([_ENVS], [2, 2, 2, 2, 5]):
        parts = []
        for ids in np.split(np.arange(_ENVS), np.cumsum(sizes)[:-1]):
            env = make(len(ids))
            actions = np.random.default_rng(0).uniform(-1, 1, (_STEPS, _ENVS, env.scene.action_size))
            with np.errstate(all="ignore"):
                parts.append(np.column_stack(list(_trace(env, ids, actions[:, ids], len(sizes) > 1))))
        traces.append(np.concatenate(parts))
    return np.array_equal(traces[0], traces[1], equal_nan=True)


def _trace(env: MujocoTaskEnv, seeds: np.ndarray, actions: np.ndarray, singly: bool) -> Iterator[np.ndarray]:
    """Arrays `[B, ...]` in double precision, where an observation in float32 would hide a difference."""
    everyone = np.arange(env.num_envs)
    subsets = np.split(everyone, env.num_envs) if singly else [everyone]
    env.has_diverged = True  # silences the warning of divergence
    for ids in subsets:
        env.reset(np.isin(everyone, ids), seeds)
    for group in env.groups.values():
        yield np.concatenate([group.measure(env.state(ids, is_reset=True)) for ids in subsets])
    for t, action in enumerate(actions):
        step = env.step(action)
        yield from (step.reward, *step.info.values())
        yield from (group.measure(env.state()) for group in env.groups.values())
        sim = env.state()
        sim.terminated = step.terminated
        yield call_for_numbers(env.curricula, sim).T
        if t % _STEPS_BETWEEN_EVENTS == 0:
            for ids in subsets:
                env.fire_now(ids)
    state = env.state_dict()
    for _, values in sorted((state.pop("memory") | state.pop("derived", {}) | state).items()):
        yield values.reshape(env.num_envs, -1)
