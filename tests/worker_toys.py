"""Envs for the tests of workers. They import no torch, so that a worker starts at once."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: sys.exit(3),
    "raise": lambda: 1 / 0,
    "hang": lambda: time.sleep(1000),
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "server": lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(1000)),
}
GRAVITY = 0.5
_SIMULATOR = {}


class Walk(gym.Env):
    """Its level rises from episode to episode. A file `faults/EPISODE-AGE-KIND` makes one copy fail there, once."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-1, 1, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, fails_always=None):
        self.render_mode, self.fails_always, self.level, self.sim = render_mode, fails_always, 0, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.level = 0, self.level + 1
        self._fail_if_due()
        self.sim["x"], self.length = self.np_random.uniform(-2, 2), int(self.np_random.integers(4, 12))
        return self._obs(), {}

    def step(self, action):
        self.age += 1
        self._fail_if_due()
        self.sim["x"] += GRAVITY * float(action[0])
        return self._obs(), -1 - abs(self.sim["x"]), False, self.age >= self.length, {"age": self.age}

    def render(self):
        return np.full((32, 32, 3), 20 * self.age, np.uint8)

    def _obs(self):
        return np.float32([self.sim["x"], self.level])

    def _fail_if_due(self):
        if self.fails_always and self.age == 3:
            FAULTS[self.fails_always]()
        for ticket in Path("faults").glob(f"{self.level}-{self.age}-*"):
            try:
                ticket.unlink()
            except FileNotFoundError:
                continue
            FAULTS[ticket.name.split("-")[2]]()


class SavedWalk(Walk):
    def state_dict(self):
        return {name: vars(self)[name] for name in ("age", "level", "length", "sim")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Unrepeatable(Walk):
    def _obs(self):
        return super()._obs() + np.float32([random.SystemRandom().random(), 0])


class Shared(Walk):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.sim = _SIMULATOR


class OnlyOnce(Walk):
    """A process can make one, ever. `how` is what a second does."""

    def __init__(self, how, render_mode=None):
        if "DPPO_TOY_IS_MADE" in os.environ:
            FAULTS[how]()
        os.environ["DPPO_TOY_IS_MADE"] = "1"
        super().__init__(render_mode)


class Waiting(Walk):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class Computing(Walk):
    def step(self, action):
        end = time.process_time() + 0.002
        while time.process_time() < end:
            pass
        return super().step(action)


class WithSimulator(Waiting):
    """It starts a process that would run for ever, and notes what its own has imported."""

    def __init__(self):
        super().__init__()
        self.simulator = subprocess.Popen(["sleep", "1000"])

    def step(self, action):
        heavy = sorted({"torch", "mpi4py", "scipy", "mujoco"} & sys.modules.keys())
        Path(f"pids/{os.getpid()}-{self.simulator.pid}").write_text(" ".join(heavy))
        return super().step(action)


class Relay(gym.Env):
    """Env 0 makes no step until another has made three, so lock-step would hang."""

    observation_space, action_space = Walk.observation_space, Walk.action_space

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.age += 1
        if Path("armed").exists():
            try:
                os.close(os.open("someone-waits", os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                Path(f"age-{self.age}").touch()
            else:
                while not Path("age-3").exists():
                    time.sleep(0.005)
        return np.zeros(2, np.float32), 0.0, False, False, {}


class Clocked(Walk):
    """Its copies share a clock, and one waits for ever for a time that another has passed."""

    def reset(self, *, seed=None, options=None):
        _SIMULATOR["time"] = 0
        return super().reset(seed=seed)

    def step(self, action):
        while _SIMULATOR["time"] != self.age:
            time.sleep(0.01)
        _SIMULATOR["time"] += 1
        return super().step(action)
