"""Tries a user's claim that a BatchedEnv's envs are independent. A wrong one would tie the weights to the ranks."""

from collections.abc import Iterator

import numpy as np

from dppo.envs.batched import BatchedEnv, closing_env
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.parts import cut
from dppo.envs.probe import random_actions
from dppo.errors import InputError
from dppo.spaces.interface import Interface

_ENVS, _STEPS = 5, 20


def check_independence(factory: EnvFactory, interface: Interface) -> None:
    """Raises InputError if an env plays otherwise alone than in a batch. One simulator is open at a time."""
    if factory.definition or not factory.is_batched or factory.why_not_independent:
        return
    with closing_env(factory.batched(_ENVS, 0)) as batch:
        together = [values[-1].tobytes() for values in _trace(batch, interface)]
        if hasattr(batch, "state_dict") and hasattr(batch, "load_state_dict"):
            cut(batch.state_dict(), [slice(0, 1), slice(1, _ENVS)])
    with closing_env(factory.batched(1, 1)) as one:
        alone = [values[-1].tobytes() for values in _trace(one, interface)]
    if together != alone:
        raise InputError(
            f"{factory.config.env} sets independent = True, but an env of it plays otherwise alone than beside others, "
            "from the same seed and actions. Draw each env's random numbers from its own seed, or leave that out."
        )


def _trace(simulator: BatchedEnv, interface: Interface) -> Iterator[np.ndarray]:
    """The last env gets the same seeds and actions in a batch of any size."""
    env, count = EncodedEnv(simulator, interface, (), "the env"), simulator.num_envs
    env.reset(env.everyone, np.arange(count)[::-1])
    for t in range(1, _STEPS):
        yield from env.obs.values()
        rngs = (np.random.default_rng([t, count - row]) for row in range(count))
        rows = ({name: values[row : row + 1] for name, values in env.obs.items()} for row in range(count))
        step = env.step(
            np.concatenate([random_actions(interface, *pair) for pair in zip(rows, rngs, strict=True)])
        )
        yield from (step.signals, step.ended)
        if step.ended.any():
            env.reset(step.ended, np.arange(count)[::-1] + t * _ENVS)
