"""Decides whether an env is one that the batched tasks reproduce exactly."""

import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.mujoco.mujoco_env import expand_model_path
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from dppo.envs.mujoco import arms, humanoids, locomotion, pendulums
from dppo.envs.mujoco.task import Task

_TASKS: dict[str, type[Task]] = {
    "ant_v5.AntEnv": locomotion.Ant,
    "half_cheetah_v5.HalfCheetahEnv": locomotion.HalfCheetah,
    "hopper_v5.HopperEnv": locomotion.Hopper,
    "humanoid_v5.HumanoidEnv": humanoids.Humanoid,
    "humanoidstandup_v5.HumanoidStandupEnv": humanoids.HumanoidStandup,
    "inverted_double_pendulum_v5.InvertedDoublePendulumEnv": pendulums.InvertedDoublePendulum,
    "inverted_pendulum_v5.InvertedPendulumEnv": pendulums.InvertedPendulum,
    "pusher_v5.PusherEnv": arms.Pusher,
    "reacher_v5.ReacherEnv": arms.Reacher,
    "swimmer_v5.SwimmerEnv": locomotion.Swimmer,
    "walker2d_v5.Walker2dEnv": locomotion.Walker2d,
}
_BY_CLASS_PATH = {f"gymnasium.envs.mujoco.{name}": task for name, task in _TASKS.items()}
_DEFAULT_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, TimeLimit)


def task_of(env: gymnasium.Env[Any, Any]) -> type[Task] | None:
    core: Any = env.unwrapped
    cls = type(core)
    task = _BY_CLASS_PATH.get(f"{cls.__module__}.{cls.__name__}")
    if task is None or core.render_mode == "human":
        return None
    if any(type(wrapper) not in _DEFAULT_WRAPPERS for wrapper in _wrappers(env)):
        return None
    if any(_has_replaced_method(layer) for layer in (core, *_wrappers(env))):
        return None
    stock_model = expand_model_path(inspect.signature(cls).parameters["xml_file"].default)
    return task if core.fullpath == stock_model else None


def time_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    limits = [wrapper._max_episode_steps for wrapper in _wrappers(env) if isinstance(wrapper, TimeLimit)]
    return min(limits, default=None)


def _wrappers(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _has_replaced_method(layer: object) -> bool:
    return any(inspect.isfunction(getattr(type(layer), name, None)) for name in vars(layer))
