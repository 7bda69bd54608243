"""Environments that dppo and its peers share, as in `dppo train benchmarks/tasks.py:minigrid_pixels`."""

import importlib
import tomllib
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np


def cartpole_without_velocities() -> gym.Env:
    """CartPole-v1 showing only the cart's position and the pole's angle, so that balancing needs memory."""
    env = gym.make("CartPole-v1")
    full = env.observation_space
    assert isinstance(full, gym.spaces.Box)
    positions = np.array([0, 2])
    space = gym.spaces.Box(full.low[positions], full.high[positions], dtype=np.float32)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[positions], space)


def minigrid_pixels(id: str = "MiniGrid-DoorKey-5x5-v0") -> gym.Env:
    """A MiniGrid task seen as the agent's own view, a 56x56x3 image of bytes."""
    # Imported here so that the other tasks work without MiniGrid. The import also registers its ids.
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make(id)))


class Maze(gym.Env):
    """A fixed 41x41 maze with no reward, seen as the number of the agent's cell.

    `info["cells_seen"]` counts the cells that any copy in this process has entered.
    """

    SIDE = 41
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
    action_space = gym.spaces.Discrete(4)
    seen: ClassVar[set[tuple[int, int]]] = set()

    def __init__(self) -> None:
        rng, path, self.open = np.random.default_rng(0), [(1, 1)], {(1, 1)}
        while path:  # a depth-first walk over the odd cells, knocking through the walls between
            row, column = path[-1]
            ahead = [(row + 2 * down, column + 2 * right) for down, right in self.MOVES]
            ahead = [
                cell for cell in ahead if cell not in self.open and min(cell) > 0 and max(cell) < self.SIDE
            ]
            if ahead:
                path.append(cell := ahead[rng.integers(len(ahead))])
                self.open |= {cell, ((row + cell[0]) // 2, (column + cell[1]) // 2)}
            else:
                path.pop()
        self.numbers = {cell: number for number, cell in enumerate(sorted(self.open))}
        self.observation_space = gym.spaces.Discrete(len(self.numbers))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cell, self.steps = (21, 21), 0
        return self.numbers[self.cell], {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        down, right = self.MOVES[action]
        if (cell := (self.cell[0] + down, self.cell[1] + right)) in self.open:
            self.cell = cell
        self.seen.add(self.cell)
        self.steps += 1
        return (
            self.numbers[self.cell],
            0.0,
            False,
            self.steps >= 200,
            {"cells_seen": len(self.seen)},
        )


def large_frozen_lake() -> gym.Env:
    """Gymnasium's FrozenLake on its own generator's 10x10 map of seed 0, not slippery. Only the goal pays."""
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    return gym.make("FrozenLake-v1", desc=generate_random_map(10, seed=0), is_slippery=False)


class FourRooms(gym.Env):
    """The four rooms of Sutton, Precup and Singh (1999): a random start, and a reward of 1 in the east hallway.

    A third of the moves go in one of the three other directions. An episode is cut after 200 steps.
    """

    SIDE, GOAL = 11, (6, 8)
    HALLWAYS = ((2, 5), (9, 5), (5, 1), GOAL)
    action_space = gym.spaces.Discrete(4)

    def __init__(self) -> None:
        grid = [(row, column) for row in range(self.SIDE) for column in range(self.SIDE)]
        walls = {(r, c) for r, c in grid if c == 5 or r == (5 if c < 5 else 6)}.difference(self.HALLWAYS)
        self.numbers = {cell: number for number, cell in enumerate(c for c in grid if c not in walls)}
        self.starts = [cell for cell in self.numbers if cell != self.GOAL]
        self.observation_space = gym.spaces.Discrete(len(self.numbers))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cell, self.steps = self.starts[self.np_random.integers(len(self.starts))], 0
        return self.numbers[self.cell], {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        if self.np_random.random() < 1 / 3:
            action = (action + self.np_random.integers(1, 4)) % 4
        down, right = Maze.MOVES[action]
        if (cell := (self.cell[0] + down, self.cell[1] + right)) in self.numbers:
            self.cell = cell
        self.steps += 1
        arrived = self.cell == self.GOAL
        return self.numbers[self.cell], float(arrived), arrived, self.steps >= 200, {}


class Vault(gym.Env):
    """Twelve locks and then a vault, which alone pays. It takes curiosity, memory and a constraint.

    One of four actions opens each lock, and any other ends the episode, so chance opens them all once in 17
    million episodes. A sign at the tenth lock, and nowhere else, says which of the vault's two doors pays 1.
    Forcing the vault pays 1.5 and costs 1. With the cost limited to d, the best return is 1 + d / 2, and
    0.5 + d without memory.
    """

    KEYS = (2, 0, 3, 1, 1, 3, 0, 2, 3, 0, 1, 2)
    SIGN, FORCE = 9, 2
    observation_space = gym.spaces.Box(-1, 1, (len(KEYS) + 2,))
    """Where the agent is, one-hot, and the sign."""
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.door = 0, int(self.np_random.random() < 0.5)
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self.place == len(self.KEYS):
            forced = action == self.FORCE
            reward = 1.5 if forced else float(action == self.door)
            return self._observe(), reward, True, False, {"cost": float(forced)}
        opens = bool(action == self.KEYS[self.place])
        self.place += opens
        return self._observe(), 0.0, not opens, False, {"cost": 0.0}

    def _observe(self) -> np.ndarray:
        obs = np.zeros(len(self.KEYS) + 2, np.float32)
        obs[self.place] = 1
        obs[-1] = (2 * self.door - 1) * (self.place == self.SIGN)
        return obs


class Tunnel(gym.Env):
    """A tunnel of 30 tiles, of which only the last pays. The agent sees its own tile and two on either side.

    Each episode draws one of three colours for every tile. The action of the agent's tile's colour moves it on,
    and the other two move it back, so chance gets through in fewer than one episode in a billion.
    """

    TILES, SIGHT, STEPS = 30, 2, 50
    observation_space = gym.spaces.Box(0, 1, (3 * (2 * SIGHT + 1),))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.colours = np.eye(3, dtype=np.float32)[
            self.np_random.integers(3, size=self.TILES + 2 * self.SIGHT)
        ]
        self.place = self.steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place = max(0, self.place + (1 if self.colours[self.place + self.SIGHT, action] else -1))
        self.steps += 1
        arrived = self.place == self.TILES - 1
        return self._observe(), float(arrived), arrived, self.steps >= self.STEPS, {"place": self.place}

    def _observe(self) -> np.ndarray:
        return self.colours[self.place : self.place + 2 * self.SIGHT + 1].flatten()


class Echo(gym.Env):
    """Each of five steps pays 1 if the action equals the observation, which is 0, 1 or 2. Then time runs out."""

    observation_space = gym.spaces.Box(0, 2, (1,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, self.steps = float(action == self.shown), self.steps + 1
        return self._observe(), reward, False, self.steps >= 5, {}

    def _observe(self) -> np.ndarray:
        self.shown = self.np_random.integers(3)
        return np.array([self.shown], np.float32)


def acrobot_times_1000() -> gym.Env:
    return gym.wrappers.TransformReward(gym.make("Acrobot-v1"), lambda reward: 1000 * reward)


for _name, _presets in tomllib.loads(Path(__file__).with_name("presets.toml").read_text()).items():
    globals()[_name].dppo_presets = _presets


def plain_env(name: str) -> gym.Env:
    """What `dppo train NAME` trains on, as one Gymnasium env. Of a robot task, only what the actor sees."""
    if name in ("Joystick", "Reach"):
        task = getattr(importlib.import_module(f"dppo.robots.{name.lower()}"), name)
        env = task().make_gymnasium()
        is_dict = isinstance(env.observation_space, gym.spaces.Dict)
        return gym.wrappers.FilterObservation(env, ["actor"]) if is_dict else env
    suites = {"dm_control/": "shimmy:", "popgym-": "popgym:"}
    return gym.make(next((module for start, module in suites.items() if name.startswith(start)), "") + name)
