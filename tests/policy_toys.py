"""Envs and encoders for the tests of eval and export. Files name them by this module's path."""

import copy
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from dppo.spaces.actions import ActionLayout
from tests.toys import OBSERVATIONS, SPACES


def named(name):
    return f"{__file__}:{name}"


class Everything(gym.Env):
    """Every kind of space at once, or those named, with masks. Its reward tells actions apart."""

    def __init__(self, obs=tuple(OBSERVATIONS), actions=tuple(SPACES)):
        self.observation_space = spaces.Dict({name: copy.deepcopy(OBSERVATIONS[name]) for name in obs})
        self.action_space = spaces.Dict({name: SPACES[name] for name in actions})
        self.choices = sum(ActionLayout(self.action_space).categories)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), self.info()

    def step(self, action):
        self.steps += 1
        reward = float(np.sin(spaces.flatten(self.action_space, action).astype(float)).sum())
        return (
            self.observation_space.sample(),
            reward,
            self.np_random.random() < 0.1,
            self.steps >= 15,
            self.info(),
        )

    def info(self):
        return {"action_mask": self.np_random.random(self.choices) < 0.7, "cost": self.np_random.random()}


class Lamp(gym.Env):
    """A picture in one colour. It notes its steps in a file, and closes the window at the step `closes_at`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 20}
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    COLOUR = (200, 120, 40)

    def __init__(self, render_mode=None, closes_at=None):
        self.render_mode, self.closes_at = render_mode, closes_at

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.render_mode:
            with open("shown", "a") as file:
                print(time.monotonic(), file=file)
            if self.steps == self.closes_at:
                import pygame

                pygame.event.post(pygame.event.Event(pygame.QUIT))
        return np.zeros(1, np.float32), 1.0, self.steps >= 10, False, {}

    def render(self):
        return np.full((30, 40, 3), self.COLOUR, np.uint8)


class Branching(torch.nn.Module):
    """An encoder that no graph can express."""

    def __init__(self, spec):
        super().__init__()

    def forward(self, inputs):
        return inputs["vector"] if inputs["vector"].sum() > 0 else -inputs["vector"]


class TwoFaced(Branching):
    """An encoder that is traced as another function than it computes."""

    def forward(self, inputs):
        return -inputs["vector"] if torch.compiler.is_compiling() else inputs["vector"]
