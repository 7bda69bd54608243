"""Environments that dppo and its peers share, as in `dppo train benchmarks/tasks.py:minigrid_pixels`."""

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
