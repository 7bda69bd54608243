"""Environments that dppo and its peers share, as in `dppo train benchmarks/tasks.py:minigrid_pixels`."""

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
    """A fixed 41x41 maze with no reward, seen as the agent's coordinates.

    `info["cells_seen"]` counts the cells that any copy in this process has entered.
    """

    SIDE = 41
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
    observation_space = gym.spaces.Box(0, SIDE, (2,))
    action_space = gym.spaces.Discrete(4)
    seen: ClassVar[set[tuple[int, int]]] = set()

    def __init__(self) -> None:
        rng, path, self.open = np.random.default_rng(0), [(1, 1)], {(1, 1)}
        while path:  # a depth-first walk over the odd cells, knocking through the walls between
            row, column = path[-1]
            ahead = [(row + 2 * down, column + 2 * right) for down, right in self.MOVES]
            ahead = [
                cell for cell in ahead if cell not in self.open and 0 < min(cell) and max(cell) < self.SIDE
            ]
            if ahead:
                path.append(cell := ahead[rng.integers(len(ahead))])
                self.open |= {cell, ((row + cell[0]) // 2, (column + cell[1]) // 2)}
            else:
                path.pop()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.cell, self.steps = (21, 21), 0
        return np.array(self.cell, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        down, right = self.MOVES[action]
        if (cell := (self.cell[0] + down, self.cell[1] + right)) in self.open:
            self.cell = cell
        self.seen.add(self.cell)
        self.steps += 1
        return np.array(self.cell, np.float32), 0.0, False, self.steps >= 200, {"cells_seen": len(self.seen)}
