"""Gymnasium's MuJoCo v5 tasks on batched physics. Importing this package does not import MuJoCo."""

import sys
from typing import Any

import gymnasium

from dppo.envs.batched import BatchedEnv
from dppo.envs.mujoco.quiet import import_mujoco
from dppo.envs.mujoco.velocity import require_velocity_cost, with_velocity_cost

__all__ = ["batched_mujoco", "import_mujoco", "is_mujoco", "with_velocity_cost"]


def is_mujoco(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether the env, under any wrappers, is built on Gymnasium's `MujocoEnv`."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


def batched_mujoco(
    env: gymnasium.Env[Any, Any],
    num_envs: int,
    threads: int,
    velocity_cost: bool = False,
    velocity_limit: float | None = None,
) -> BatchedEnv | None:
    """Copies of `env` that are stepped in one call, or None if they might behave unlike it.

    `env` gives the model, the settings and the time limit. It is left as it is and may be closed afterwards.
    """
    if not is_mujoco(env):
        return None
    import_mujoco()
    from dppo.envs.mujoco.env import BatchedMujoco
    from dppo.envs.mujoco.recognition import task_of, time_limit

    task = task_of(env)
    if task is None:
        return None
    cost = require_velocity_cost(env, velocity_limit) if velocity_cost else None
    return BatchedMujoco(task(env.unwrapped, num_envs, threads), time_limit(env), cost)
