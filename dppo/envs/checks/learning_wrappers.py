"""Refuses wrappers that show observations through statistics which the saved policy could not take along."""

from contextlib import suppress
from typing import Any

import numpy as np

from dppo.envs.adapters.multi_agent import has_agents
from dppo.envs.attributes import beside_first_env
from dppo.envs.batched import closing_env
from dppo.envs.factory import EnvFactory
from dppo.envs.normalizing import all_layers
from dppo.envs.resuming.carryover import leaving_no_trace
from dppo.errors import InputError
from dppo.objects import digest

_EPISODES, _STEPS = 4, 2
_CURE = "dppo standardizes observations itself."


def check_policy_can_observe(factory: EnvFactory) -> None:
    env = factory.config.env
    if not factory.policy_can_normalize:
        raise InputError(
            f"{env} changes its observations after NormalizeObservation, so the saved policy could not apply the "
            f"statistics. Make that wrapper the outermost, or drop it: {_CURE}"
        )
    is_in_doubt = factory.has_users_wrappers and not factory.wrapper_normalizes
    if is_in_doubt and factory.config.env_corrections and (wrapper := _learning_wrapper(factory)):
        raise InputError(
            f"the wrapper {wrapper} of {env} shows observations by what it saw in earlier episodes, which neither "
            f"validation nor the saved policy would know. If it normalizes them, drop it: {_CURE} If the policy "
            "is meant to see that, pass --no-env-corrections."
        )


def _learning_wrapper(factory: EnvFactory) -> str | None:
    """A curriculum that counts episodes or steps is none: it acts alike after any episodes of one length."""
    with suppress(Exception):  # training meets any fault of the env itself, and reports it
        first, again, other = (_views_after(factory, history) for history in (1, 1, 2))
        changed = [index for index, view in enumerate(first) if view != other[index]]
        if first == again and changed and changed[0] > 0:
            return first[changed[0]][0]
    return None


def _views_after(factory: EnvFactory, history: int) -> list[tuple[str, str]]:
    """From the env outwards, each layer's name and a digest of what it shows of one episode, after some others."""
    with closing_env(factory.batched(1)) as batch:
        return list(beside_first_env(batch, _views, history))


def _views(batch: Any, history: int) -> list[tuple[str, str]]:
    with leaving_no_trace(chain := all_layers(batch.first_env)):
        for episode in range(_EPISODES):
            _play(chain[0], _EPISODES * history + episode, steps=1)
        playable = [layer for layer in chain if not has_agents(layer)]
        return [(type(layer).__name__, _play(layer, 0, _STEPS)) for layer in playable[::-1]]


def _play(env: Any, seed: int, steps: int) -> str:
    env.action_space.seed(seed)
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        obs, *_, terminated, truncated, _ = env.step(env.action_space.sample())
        if np.any(terminated) or np.any(truncated):
            break
    return digest(obs)
