"""What a shard's envs did in one iteration, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dppo.device.storage import HOST, Storage
from dppo.spaces.observations import Obs

_OF_THE_POLICY = ("actions", "outputs", "log_probs", "actor_states")
_PER_STEP = ("starts", "signals", "terminated", "ended", "valid", "goal_facts", *_OF_THE_POLICY)


@dataclass
class Rollout:
    """T steps of B envs. Steps that are not `valid`, such as one that only resets an env, hold zeros.

    On a device run, observations and the policy's arrays are there. Flags and signals steer the host, and stay on it.
    """

    obs: Obs
    """Raw fields `[T + 1, B, frames, ...]`: what each step saw, and what the next rollout will see first."""
    starts: np.ndarray
    """`[T + 1, B]`, true at an episode's first step."""
    actions: np.ndarray
    """`[T, B, size]`"""
    outputs: np.ndarray
    """`[T, B, outputs]`: the means or logits of the policy that acted."""
    signals: np.ndarray
    """`[T, B, 1 + costs]`: the env's reward, then each cost."""
    terminated: np.ndarray
    ended: np.ndarray
    """`[T, B]`: terminated, or cut by a time limit."""
    valid: np.ndarray
    final_obs: Obs
    """`[endings, frames, ...]`, in the order of `np.nonzero(ended)`."""
    episodes: np.ndarray
    """`[endings, 2 + costs]`: length, return and costs of those episodes. Zeros where staggering cut one."""
    log_probs: np.ndarray | None = None
    """`[T, B]`: of the actions, under the policy that took them. A Q network has none."""
    actor_states: np.ndarray | None = None
    """`[T, B, state_size]`: a recurrent actor's state before each step."""
    goal_facts: np.ndarray | None = None
    """`[T, B, size]`: for --her, what compute_reward needs of each step beyond the observation."""
    env_seconds: float = 0.0
    joint: "Rollout | None" = None
    """In that of a group of agents: the env's own rollout, from which it was cut."""
    later_costs: dict[str, np.ndarray] = field(default_factory=dict)
    """By a cost's name, `[T, B]`: where an agent terminated before its team, the discounted cost still to come."""

    @classmethod
    def blank(
        cls, steps: int, obs: Obs, action_size: int, outputs: int, costs: int, storage: Storage = HOST
    ) -> "Rollout":
        """With room for `steps` steps of envs whose observations are like `obs` `[B, frames, ...]`."""
        shape, zeros = (steps, len(next(iter(obs.values())))), partial(np.zeros, like=storage.like)
        return cls(
            obs={name: zeros((steps + 1, *values.shape), values.dtype) for name, values in obs.items()},
            starts=np.ones((steps + 1, shape[1]), bool),
            actions=zeros((*shape, action_size), np.float32),
            outputs=zeros((*shape, outputs), np.float32),
            signals=np.zeros((*shape, 1 + costs)),
            terminated=np.zeros(shape, bool),
            ended=np.zeros(shape, bool),
            valid=np.zeros(shape, bool),
            final_obs={name: values[:0] for name, values in obs.items()},
            episodes=np.zeros((0, 2 + costs)),
        )

    @classmethod
    def joined(cls, parts: Sequence["Rollout"]) -> "Rollout":
        """The rollouts of several shards, side by side."""
        if len(parts) == 1:
            return parts[0]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts], 1) for name in parts[0]._per_step()
        }
        obs = {name: np.concatenate([part.obs[name] for part in parts], 1) for name in parts[0].obs}
        finals, episodes = parts[0].final_obs, parts[0].episodes
        if arrays["ended"].any():
            order = np.argsort(np.concatenate([np.nonzero(part.ended)[0] for part in parts]), kind="stable")
            finals = {name: np.concatenate([part.final_obs[name] for part in parts])[order] for name in obs}
            episodes = np.concatenate([part.episodes for part in parts])[order]
        return cls(obs, final_obs=finals, episodes=episodes, **arrays)

    def split(self, columns: Sequence[slice]) -> list["Rollout"]:
        """The rollout of each run of envs, in arrays of its own."""
        if len(columns) == 1:
            return [self]
        envs, per_step, parts = np.nonzero(self.ended)[1], self._per_step(), []
        for span in columns:
            endings = (envs >= span.start) & (envs < span.stop) if len(envs) else slice(0)
            arrays: dict[str, Any] = {name: values[:, span].copy() for name, values in per_step.items()}
            arrays["obs"] = {name: values[:, span].copy() for name, values in self.obs.items()}
            arrays["final_obs"] = {name: values[endings] for name, values in self.final_obs.items()}
            seconds = self.env_seconds / len(columns)
            parts.append(Rollout(**arrays, episodes=self.episodes[endings], env_seconds=seconds))
        return parts

    def to(self, storage: Storage) -> "Rollout":
        """With its observations and the policy's arrays in that storage."""
        moved: dict[str, Any] = {
            name: storage.put(values) for name, values in self._per_step().items() if name in _OF_THE_POLICY
        }
        for name in ("obs", "final_obs"):
            moved[name] = {key: storage.put(values) for key, values in getattr(self, name).items()}
        return replace(self, **moved)

    def clear_invalid_steps(self) -> None:
        invalid = ~self.valid
        for values in (*self.obs.values(), *self._per_step().values()):
            values[: len(invalid)][invalid] = 0
        self.starts[:-1][invalid] = True

    @property
    def truncated(self) -> np.ndarray:
        return self.ended & ~self.terminated

    def next_obs(self, field: str) -> np.ndarray:
        """`[T, B, frames, ...]`: what followed each step. Where an episode ended, its final observation."""
        following = self.obs[field][1:].copy()
        following[self.ended] = self.final_obs[field]
        return following

    def _per_step(self) -> dict[str, np.ndarray]:
        return {name: values for name in _PER_STEP if (values := getattr(self, name)) is not None}
