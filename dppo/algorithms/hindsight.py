"""Hindsight experience replay (Andrychowicz et al. 2017), with goals from the future of the same episode."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, cycle, pairwise

import numpy as np

from dppo.algorithms.base import Body
from dppo.data.replay import NStepTransitions, Replay
from dppo.data.rollout import Rollout
from dppo.envs.goals import ACHIEVED, DESIRED, goal_columns, goal_rewards

_EPISODE = "episode"


class Hindsight:
    """Its state is two more rings of the replay: each step's episode number, and the goal that the step achieved."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.achieved, self.desired = (goal_columns(body.interface, key) for key in (ACHIEVED, DESIRED))

    def store(self, replay: Replay, rollout: Rollout) -> None:
        """Call it before the replay takes the rollout."""
        last = replay.rings[_EPISODE][(replay.count - 1) % replay.length] if replay.count else 0
        replay.write(_EPISODE, replay.count, last + rollout.starts[:-1].cumsum(0))
        replay.write(ACHIEVED, replay.count, np.asarray(rollout.next_obs("vector")[:, :, -1, self.achieved]))
        replay.write(DESIRED, replay.count, np.asarray(rollout.obs["vector"][:-1, :, -1, self.desired]))

    def relabelled(self, rollout: Rollout) -> Rollout:
        vectors = rollout.obs["vector"].copy()
        vectors[..., self.desired] = vectors[..., self.achieved]
        return replace(rollout, obs=rollout.obs | {"vector": vectors})

    def relabel(self, replay: Replay, parts: Sequence[np.ndarray], found: NStepTransitions) -> None:
        """Gives a share of the transitions a goal that their episode reached. `parts` are each shard's in turn."""
        body, indices = self.body, np.concatenate(parts)
        draws = np.concatenate(
            [own.rng("goals").random((len(p), 2)) for own, p in zip(cycle(body.shards), parts)]
        )
        is_chosen, n_steps = draws[:, :1] < body.config.her_share, found.signals.shape[1]
        future = indices + replay.width * (draws[:, 1] * steps_left(replay, indices)).astype(np.int64)
        ahead = indices[:, None] + replay.width * np.minimum(np.arange(n_steps), found.steps[:, None] - 1)
        goals, achieved, desired = (
            replay.at(ACHIEVED, future),
            replay.at(ACHIEVED, ahead),
            replay.at(DESIRED, ahead),
        )
        changes = np.zeros(ahead.shape)
        for first, last in pairwise(accumulate(map(len, parts), initial=0)):  # the env may round by the batch
            own = slice(first, last)
            if first < last:
                new = self._rewards(achieved[own], goals[own, None].repeat(n_steps, 1))
                changes[own] = new - self._rewards(achieved[own], desired[own])
        # Only the goal's part of a reward changes, so a penalty on actions stays.
        found.signals[..., 0] += changes * is_chosen * (np.arange(n_steps) < found.steps[:, None])
        for vectors in (found.obs["vector"], found.next_obs["vector"]):
            goal = body.model.storage.put(goals[:, None])
            vectors[..., self.desired] = np.where(is_chosen[..., None], goal, vectors[..., self.desired])

    def _rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """`[N, n, K]` each -> `[N, n]`"""
        flat = (own.reshape(-1, own.shape[-1]) for own in (achieved, desired))
        return goal_rewards(self.body.groups[0].env.simulator, self.body.config.env, *flat).reshape(
            achieved.shape[:2]
        )


def steps_left(replay: Replay, indices: np.ndarray) -> np.ndarray:
    """How many of each transition's episode the replay holds, from it on. Episode numbers rise, so it bisects."""
    episodes, low = replay.at(_EPISODE, indices), np.zeros(len(indices), np.int64)
    high = replay.count - 1 - indices // replay.width
    for _ in range(int(high.max(initial=0)).bit_length()):
        middle = (low + high + 1) // 2
        is_same = replay.at(_EPISODE, indices + replay.width * middle) == episodes
        low, high = np.where(is_same, middle, low), np.where(is_same, high, middle - 1)
    return low + 1
