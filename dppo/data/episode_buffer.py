"""Holds back the steps of unfinished episodes, so that learning sees each episode whole and once."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dppo.data.rollout import Rollout
from dppo.errors import TrainingError

_LONGEST_EPISODE = 100_000
_PER_STEP = ("signals", "actions", "outputs", "log_probs", "actor_states")


@dataclass
class EpisodeBuffer:
    held: dict[str, Any] = field(default_factory=dict)
    """The waiting steps `[steps, B, ...]` by the names of a rollout's fields, and their signals as `streams`."""

    @property
    def steps(self) -> int:
        return len(self.held.get("valid", ()))

    def release(self, rollout: Rollout, signals: np.ndarray) -> tuple[Rollout, np.ndarray]:
        """The held steps and the new ones as one rollout that is valid only in finished episodes.

        `signals` `[T, B, streams]` are joined and returned alike.
        """
        most_steps = max(_LONGEST_EPISODE, len(rollout.valid))
        if held := self.held:
            never = np.zeros_like(held["valid"])
            held["valid"] = held["valid"] & ~rollout.starts[0]  # an episode that was lost has no end
            arrays: dict[str, Any] = {
                name: np.concatenate([held.get(name, never), new])
                for name in ("starts", "valid", "terminated", "ended", *_PER_STEP)
                if (new := getattr(rollout, name)) is not None
            }
            obs = {name: np.concatenate([held["obs"][name], new]) for name, new in rollout.obs.items()}
            rollout, signals = replace(rollout, obs=obs, **arrays), np.concatenate([held["streams"], signals])

        finished = np.logical_or.accumulate(rollout.ended[::-1])[::-1]
        waiting = rollout.valid & ~finished
        first = int(waiting.any(1).argmax()) if waiting.any() else len(waiting)
        if len(waiting) - first > most_steps:
            raise TrainingError(
                f"an episode has run for {_LONGEST_EPISODE:,} steps, and this run learns from whole episodes only. "
                "Start a run with --max-episode-steps."
            )
        self.held = {
            "obs": {name: values[first:-1] for name, values in rollout.obs.items()},
            "starts": rollout.starts[first:-1],
            "valid": waiting[first:],
            "streams": signals[first:],
            **{name: values[first:] for name in _PER_STEP if (values := getattr(rollout, name)) is not None},
        }
        valid = rollout.valid & finished
        return replace(rollout, valid=valid), signals * valid[..., None]
