"""Holds batched physics against Gymnasium's own env, for a model that the tests have never seen."""

from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from dppo.envs.mujoco import batched_mujoco, import_mujoco

_STEPS = 30


def difference(env: gymnasium.Env[Any, Any]) -> str | None:
    """How a batched copy of the env differs from it under random actions, or None. It steps the env."""
    mujoco, model = import_mujoco(), env.get_wrapper_attr("model")
    if model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP.value:
        return "its model enables sleep, which keeps state that a checkpoint can't hold"
    rng, everyone, ended = np.random.default_rng(0), np.ones(1, bool), True
    try:
        batch = batched_mujoco(env, 1, 1)
    except (ValueError, KeyError) as error:
        return f"its model can't be batched ({error})"
    assert batch
    space: Any = env.action_space
    with closing(batch):
        for seed in range(_STEPS):
            if ended:
                batch.reset(everyone, np.array([seed]))
                env.reset(seed=seed)
            action = rng.uniform(space.low, space.high).astype(space.dtype)
            step, (obs, reward, terminated, truncated, _) = batch.step(action[None]), env.step(action)
            ended = terminated or truncated or step.info["diverged"][0]
            ours = np.concatenate([step.obs[0], step.reward, step.terminated])
            theirs = np.concatenate([obs, np.array([reward, terminated], float)])
            is_same = ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-9, atol=1e-9)
            if not (is_same or step.info["diverged"][0]):
                return "with this model, batched physics did not match Gymnasium's in a trial"
    return None
