"""Gymnasium's goal interface: the parts achieved_goal and desired_goal of an observation, and `compute_reward`."""

from typing import Any

import numpy as np

from dppo.envs.attributes import attribute_of
from dppo.errors import InputError, NonFiniteError
from dppo.plugins import explain
from dppo.spaces.interface import Interface

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def goal_columns(interface: Interface, key: str) -> slice:
    """Within the field `vector`."""
    if not (place := interface.observations.place_of((key,))) or place.field != "vector":
        raise InputError(
            f"--her needs a Dict observation whose {key!r} is a Box or a MultiBinary that the actor sees, and the "
            f"observation is {interface.observations.space}. For Reach, add --env-kwargs sparse=true."
        )
    return place.columns


def goal_rewards(env: Any, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """`[N, K]` each -> `[N]`"""
    if not (compute := attribute_of(env, "compute_reward")):
        raise InputError(
            f"--her needs the method compute_reward(achieved_goal, desired_goal, info), and {name} has none"
        )
    shape = (len(achieved), *env.observation_space[ACHIEVED].shape)
    try:
        rewards = np.asarray(
            compute(achieved.reshape(shape), desired.reshape(shape), np.full(shape[0], {})), float
        )
    except Exception as error:
        raise InputError(
            f"--her calls the compute_reward of {name} with goals of the shape {shape} and empty infos, and it "
            f"raised {explain(error)}"
        ) from error
    if rewards.shape not in (shape[:1], (shape[0], 1)):
        raise InputError(
            f"--her: the compute_reward of {name} must give one reward for each of a batch of goals. For goals of "
            f"the shape {shape} it gave the shape {rewards.shape}. Reduce over the last axis only."
        )
    if not np.isfinite(rewards).all():
        raise NonFiniteError(f"the compute_reward of {name} gave a NaN or an infinity")
    return rewards.ravel()


def check_goals(env: Any, name: str, interface: Interface, vector: np.ndarray) -> None:
    """`vector` is the field of that name from one observation."""
    achieved, desired = (vector[goal_columns(interface, key)] for key in (ACHIEVED, DESIRED))
    if len(achieved) != len(desired):
        raise InputError(
            f"--her: {name} achieves goals of {len(achieved)} numbers, and desires {len(desired)}"
        )
    count = len(achieved) + 2  # unlike the goal's size, so that a sum over the wrong axis shows
    goal_rewards(env, name, np.tile(achieved, (count, 1)), np.tile(desired, (count, 1)))


def doubts_about_goals(env: Any, name: str, interface: Interface, vectors: np.ndarray) -> list[str]:
    """`vectors` `[N, size]` are from the starts of N episodes, which hardly all begin at their goals."""
    achieved, desired = (vectors[:, goal_columns(interface, key)] for key in (ACHIEVED, DESIRED))
    if (goal_rewards(env, name, achieved, achieved) > goal_rewards(env, name, achieved, desired)).any():
        return []
    return [
        f"{name}: its compute_reward pays no more for a goal that is reached than for one that is not, so --her "
        "can't help. It must work from its two arguments, and give the reward that step gives."
    ]
