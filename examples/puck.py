"""The env of docs/tutorial.md: push a sliding puck to the middle of a table, and keep it there."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

STEP_SECONDS = 0.05


class Puck(gym.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 1 / STEP_SECONDS}

    def __init__(self, friction: float = 0.5, render_mode: str | None = None) -> None:
        self.friction, self.render_mode = friction, render_mode
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)  # position and velocity
        self.action_space = gym.spaces.Box(-3, 3, (2,), np.float32)  # force

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-1, 1, (2, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self.velocity += STEP_SECONDS * (action - self.friction * self.velocity)
        self.position += STEP_SECONDS * self.velocity
        self.steps += 1
        distance = float(np.linalg.norm(self.position))
        fell, out_of_time = bool(np.abs(self.position).max() > 2), self.steps >= 100
        return self.observe(), float(np.exp(-2 * distance)), fell, out_of_time, {"distance": distance}

    def observe(self) -> np.ndarray:
        return np.concatenate([self.position, self.velocity], dtype=np.float32)

    def render(self) -> np.ndarray:
        y, x = np.mgrid[2:-2:240j, -2:2:240j]
        picture = np.full((240, 240, 3), 235, np.uint8)
        picture[np.hypot(x, y) < 0.2] = (150, 210, 150)
        picture[np.hypot(x - self.position[0], y - self.position[1]) < 0.12] = (30, 60, 140)
        return picture
