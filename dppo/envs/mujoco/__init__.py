"""Gymnasium's MuJoCo v5 tasks on batched physics. Importing this package does not import MuJoCo."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium

from dppo.envs.adapters.wrappers import Env, step_limit
from dppo.envs.batched import BatchedEnv
from dppo.envs.mujoco.quiet import import_mujoco, why_too_old
from dppo.envs.mujoco.record import model_record
from dppo.envs.mujoco.velocity import require_velocity_cost


def is_mujoco(env: Env) -> bool:
    """Whether the env, under any wrappers, is built on Gymnasium's `MujocoEnv`."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


def why_not_batched(env: Env) -> str | None:
    """None if `batched_mujoco` takes the env."""
    if not is_mujoco(env):
        return (
            "it is a PettingZoo env"
            if hasattr(env.unwrapped, "possible_agents")
            else "it is an ordinary Gymnasium env"
        )
    if too_old := why_too_old():
        return too_old
    from dppo.envs.mujoco.recognition import obstacle

    return obstacle(env)


def are_alike(envs: Sequence[Env]) -> bool:
    """Whether clones of the first, which `batched_mujoco` takes, can stand in for them all."""
    from dppo.envs.mujoco.recognition import settings_of

    first = settings_of(envs[0])
    return all(is_mujoco(env) and settings_of(env) == first for env in envs[1:])


def own_model_record(env: Env) -> dict[str, Any] | None:
    """For a MuJoCo env whose model is not one that Gymnasium ships."""
    core: Any = env.unwrapped
    if not is_mujoco(env) or Path(core.fullpath).is_relative_to(Path(gymnasium.__file__).parent):
        return None
    try:  # the file's model, since an env may vary its own from copy to copy
        return model_record(import_mujoco().MjModel.from_xml_path(core.fullpath), core.fullpath)
    except ValueError:  # a subclass may load its model in some other way
        return None


def part_names(env: Env) -> dict[str, list[str]] | None:
    """A MuJoCo env's observations and actions follow the order of its joints and its actuators."""
    if not is_mujoco(env):
        return None
    model: Any = env.unwrapped.model  # type: ignore[attr-defined]
    joints = [model.joint(index).name for index in range(model.njnt)]
    actuators = [model.actuator(index) for index in range(model.nu)]
    drives_joint = import_mujoco().mjtTrn.mjTRN_JOINT.value
    driven = [joints[part.trnid[0]] if part.trntype[0] == drives_joint else part.name for part in actuators]
    return {"joints": joints, "actuators": driven}


def batched_mujoco(
    env: Env, num_envs: int, threads: int, velocity_cost: bool = False, velocity_limit: float | None = None
) -> BatchedEnv | None:
    """Copies of `env` that are stepped in one call, or None if they might behave unlike it.

    `env` gives the model, the settings and the time limit. It is left as it is and may be closed afterwards.
    """
    if why_not_batched(env):
        return None
    from dppo.envs.mujoco.env import BatchedMujoco
    from dppo.envs.mujoco.recognition import task_of

    task = task_of(env)
    assert task
    cost = require_velocity_cost(env, velocity_limit) if velocity_cost else None
    return BatchedMujoco(task(env.unwrapped, num_envs, threads), step_limit(env), cost)
