"""Holds back the steps of unfinished episodes, so that learning sees each episode whole and once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dppo.errors import TrainingError
from dppo.rollout.batch import Batch
from dppo.rollout.collector import Rollout

_KEY = "backlog"
_LONGEST_EPISODE = 100_000
_TENSORS = ("actions", "outputs", "log_probs", "actor_states")


def release_finished(rollout: Rollout, signals: np.ndarray) -> tuple[Rollout, np.ndarray]:
    """The backlog and the rollout as one, valid only in finished episodes; and its signals `[T, B, streams]`."""
    shard, steps = rollout.shard, len(rollout.valid)
    if held := shard.carry.get(_KEY):
        never = np.zeros_like(held["valid"])
        own = {name: getattr(rollout, name) for name in _TENSORS if name in held}
        tensors: dict[str, Any] = {
            name: torch.cat([held[name].to(new.device), new]) for name, new in own.items()
        }
        arrays: dict[str, Any] = {
            name: np.concatenate([held.get(name, never), getattr(rollout, name)])
            for name in ("starts", "valid", "signals", "terminated", "ended")
        }
        obs = {name: np.concatenate([held["obs"][name], new]) for name, new in rollout.obs.items()}
        rollout, signals = (
            replace(rollout, obs=obs, **arrays, **tensors),
            np.concatenate([held["streams"], signals]),
        )

    finished = np.logical_or.accumulate(rollout.ended[::-1])[::-1]
    waiting = rollout.valid & ~finished
    first = int(waiting.any(1).argmax()) if waiting.any() else len(waiting)
    if len(waiting) - first > max(_LONGEST_EPISODE, steps):
        raise TrainingError(
            f"an episode has run for {_LONGEST_EPISODE:,} steps, and this run learns from whole episodes only. "
            "Start a run with --max-episode-steps."
        )
    shard.carry[_KEY] = {
        "obs": {name: values[first:-1] for name, values in rollout.obs.items()},
        "starts": rollout.starts[first:-1],
        "valid": waiting[first:],
        "signals": rollout.signals[first:],
        "streams": signals[first:],
        **{name: tensor[first:] for name in _TENSORS if (tensor := getattr(rollout, name)) is not None},
    }
    valid = rollout.valid & finished
    return replace(rollout, valid=valid), signals * valid[..., None]


def rewind_critics(batch: Batch) -> None:
    """Recurrent critics will go over the backlog again, so their memory returns to its first step."""
    if held := len(batch.shard.carry[_KEY]["valid"]):
        for name in batch.model.critic_memories:
            batch.shard.states[name] = batch.states[name].view(batch.steps, batch.width, -1)[-held].clone()
