"""What a shard's envs did in one iteration, as plain arrays."""

from dataclasses import dataclass

import numpy as np

from dppo.spaces.observations import Obs


@dataclass
class Rollout:
    """T steps of B envs. Steps that are not `valid`, such as one that only resets an env, hold zeros."""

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
    """`[endings, 2 + costs]`: length, return and costs of those episodes."""
    log_probs: np.ndarray | None = None
    """`[T, B]`: of the actions, under the policy that took them. A Q network has none."""
    actor_states: np.ndarray | None = None
    """`[T, B, state_size]`: a recurrent actor's state before each step."""
    env_seconds: float = 0.0

    @classmethod
    def blank(cls, steps: int, obs: Obs, action_size: int, outputs: int, costs: int) -> "Rollout":
        """With room for `steps` steps of envs whose observations are like `obs` `[B, frames, ...]`."""
        shape = steps, len(next(iter(obs.values())))
        return cls(
            obs={name: np.zeros((steps + 1, *values.shape), values.dtype) for name, values in obs.items()},
            starts=np.ones((steps + 1, shape[1]), bool),
            actions=np.zeros((*shape, action_size), np.float32),
            outputs=np.zeros((*shape, outputs), np.float32),
            signals=np.zeros((*shape, 1 + costs)),
            terminated=np.zeros(shape, bool),
            ended=np.zeros(shape, bool),
            valid=np.zeros(shape, bool),
            final_obs={name: values[:0] for name, values in obs.items()},
            episodes=np.zeros((0, 2 + costs)),
        )

    @property
    def truncated(self) -> np.ndarray:
        return self.ended & ~self.terminated

    def next_obs(self, field: str) -> np.ndarray:
        """`[T, B, frames, ...]`: what followed each step. Where an episode ended, its final observation."""
        following = self.obs[field][1:].copy()
        following[self.ended] = self.final_obs[field]
        return following
