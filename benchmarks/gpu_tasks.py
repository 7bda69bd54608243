"""An env of images that costs next to nothing to simulate, so that a benchmark times the networks."""

import numpy as np
from gymnasium import spaces

import dppo

SIZE, DOT = 84, 4
MOVES = DOT * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class Dots(dppo.BatchedEnv):
    """A dot is rewarded for being near the middle of the picture."""

    observation_space = spaces.Box(0, 255, (SIZE, SIZE, 4), np.uint8)
    action_space = spaces.Discrete(len(MOVES))
    independent, max_episode_steps = True, 50

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.corners, self.steps = np.zeros((num_envs, 2), int), np.zeros(num_envs, int)

    def reset(self, mask: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, dict]:
        self.corners[mask], self.steps[mask] = np.stack(divmod(seeds[mask] % 6400, 80), 1), 0
        return self._pictures(), {}

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> dppo.Step:
        moving = slice(None) if active is None else active
        self.corners[moving] = np.clip(self.corners + MOVES[actions], 0, SIZE - DOT)[moving]
        self.steps[moving] += 1
        reward = 1 - np.abs(self.corners - SIZE // 2).sum(1) / SIZE
        return dppo.Step(self._pictures(), reward, self.steps < 0, self.steps >= self.max_episode_steps)

    def _pictures(self) -> np.ndarray:
        pictures = np.zeros((self.num_envs, *self.observation_space.shape), np.uint8)
        for picture, (row, column) in zip(pictures, self.corners, strict=True):
            picture[row : row + DOT, column : column + DOT] = 255
        return pictures
