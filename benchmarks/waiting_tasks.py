"""Envs that stand for an outside simulator. Their episodes follow from their seeds, whatever their steps take."""

import ctypes
import os
import random
import signal
import time
from typing import Any

import gymnasium as gym
import numpy as np

_CHANCE = random.SystemRandom()


class Drift(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.place, 0]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.simulate()
        self.place, self.time = self.place + 0.1 * float(action[0]), self.time + 1
        return np.float32([self.place, self.time / 50]), -abs(self.place), False, self.time >= 50, {}

    def simulate(self) -> None:
        raise NotImplementedError


class Waiting(Drift):
    def __init__(self, least: float = 0.002, most: float = 0.040) -> None:
        self.least, self.most = least, most

    def simulate(self) -> None:
        time.sleep(_CHANCE.uniform(self.least, self.most))


class Computing(Drift):
    def simulate(self) -> None:
        end = time.process_time() + 0.001
        while time.process_time() < end:
            sum(range(100))


class Flaky(Waiting):
    """At one step in `odds`, it crashes, is killed, raises or hangs."""

    def __init__(self, odds: int = 500) -> None:
        super().__init__(0.001, 0.003)
        self.odds = odds

    def simulate(self) -> None:
        super().simulate()
        if "CALM" not in os.environ and not _CHANCE.randrange(self.odds):
            faults = [
                (ctypes.string_at, 0),
                (signal.raise_signal, signal.SIGKILL),
                (int, "x"),
                (time.sleep, 1000),
            ]
            function, argument = _CHANCE.choice(faults)
            function(argument)
