"""How PPO's presets follow the number of envs. With no change, many envs would make few and large updates."""

import math
from collections.abc import Mapping
from typing import Any

from dppo.config.schema import OPTIONS

BATCH_SHAPE = ("rollout_steps", "minibatches")
"""A user who sets one of these has chosen the batch, and the preset stays as it is."""
_LEAST_GROWTH = 4
_SHORTEST_ROLLOUT = 16  # on shorter ones, Hopper learns to stand still
_MOST_RATE, _MOST_STEPS = 2.0, 2.9  # times the preset's


def for_many_envs(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every fourfold growth is split evenly: that of the envs with the rollouts, and the batch's with the minibatches.

    The rate grows with the root of a minibatch's size (Hilton et al. 2021), and the steps with that of the batch.
    """
    usual = {
        name: preset.get(name, OPTIONS[name].default) for name in (*BATCH_SHAPE, "num_envs", "lr", "steps")
    }
    envs = given.get("num_envs", 0)
    growth = envs / max(usual["num_envs"], OPTIONS["num_envs"].default)
    if growth < _LEAST_GROWTH or any(name in given for name in BATCH_SHAPE):
        return {}
    shortest = (
        usual["rollout_steps"] if given.get("memory") else min(usual["rollout_steps"], _SHORTEST_ROLLOUT)
    )
    rollout_steps = max(shortest, usual["rollout_steps"] // _root_in_doublings(growth))
    batch_growth = envs * rollout_steps / (usual["num_envs"] * usual["rollout_steps"])
    more_minibatches = _root_in_doublings(batch_growth)
    return {
        "rollout_steps": rollout_steps,
        "minibatches": usual["minibatches"] * more_minibatches,
        "lr": _rounded(usual["lr"] * min(math.sqrt(batch_growth / more_minibatches), _MOST_RATE)),
        "steps": int(_rounded(usual["steps"] * min(math.sqrt(batch_growth), _MOST_STEPS))),
    }


def _root_in_doublings(growth: float) -> int:
    return int(2 ** (math.log2(growth) // 2))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
