"""What the batched tasks have in common."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium.envs.mujoco.mujoco_env import expand_model_path

from dppo.envs.batched import Info
from dppo.envs.mujoco.lean import lean_model
from dppo.envs.mujoco.physics import Physics

RewardStep = tuple[np.ndarray, np.ndarray, Info]
"""Rewards, terminations and info."""


class StockTask(ABC):
    """The rules of one Gymnasium task, over a batch. Every array that a method returns is a new one.

    Settings are read from `env`, an unwrapped instance of the task. The arithmetic keeps Gymnasium's
    order and types, so that the results round alike.
    """

    contact_forces = False
    """Whether the task reads `cfrc_ext`, which costs extra."""

    normal_velocity_noise = False

    def __init__(self, env: Any, size: int, threads: int) -> None:
        self.env = env
        self.dt = env.dt
        self.physics = Physics(lean_model(env.model, stock_file(env)), size, threads, self.contact_forces)
        self.qpos, self.qvel = self.physics.qpos, self.physics.qvel
        self.prepare()

    def prepare(self) -> None:  # noqa: B027
        """Binds the derived fields that the task reads, which must precede the first simulation."""

    def draw_start(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The first `qpos` and `qvel` of one episode."""
        env, scale = self.env, self.env._reset_noise_scale
        qpos = env.init_qpos + rng.uniform(-scale, scale, len(env.init_qpos))
        if self.normal_velocity_noise:
            return qpos, env.init_qvel + scale * rng.standard_normal(len(env.init_qvel))
        return qpos, env.init_qvel + rng.uniform(-scale, scale, len(env.init_qvel))

    def position(self) -> np.ndarray:
        """`[B, axes]`: the point whose velocity is rewarded, with no axes if there is none."""
        return np.empty((self.physics.size, 0))

    def info(self) -> Info:
        """The part of the info that a reset gives too."""
        return {}

    @abstractmethod
    def observe(self) -> np.ndarray: ...

    @abstractmethod
    def reward(self, actions: np.ndarray, velocity: np.ndarray) -> RewardStep:
        """Scores the step just taken, over which `position` changed at `velocity`."""

    def never(self) -> np.ndarray:
        return np.zeros(self.physics.size, bool)

    def body_positions(self, body: int | str) -> np.ndarray:
        """Live, `[B, 3]`."""
        return self.physics.bind("xpos")[:, self.physics.model.body(body).id]


def stock_file(env: Any) -> str:
    """The model that Gymnasium ships for an unwrapped env's class."""
    return expand_model_path(inspect.signature(type(env)).parameters["xml_file"].default)


def flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def sum_of_squares(rows: np.ndarray) -> np.ndarray:
    return np.add.reduce(np.square(rows), axis=1)


def norm(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(rows, rows))


def clip(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """`np.clip` without its overhead, which exceeds the work on arrays this small."""
    return np.minimum(np.maximum(values, low), high)
