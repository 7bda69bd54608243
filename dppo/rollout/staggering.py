"""Puts the episodes of a run's envs out of phase, so that each rollout holds every part of an episode.

Envs that start together and never end early would stay in step for the whole run. So an env whose first episode
ran into a time limit has its second one cut short, by a share that differs from env to env.
"""

import numpy as np

from dppo.envs.encoded import EncodedStep
from dppo.rollout.group import ShardGroup

_IN_FIRST_EPISODE, _NO_CUT = -1, 0


def resets_single_envs(group: ShardGroup) -> bool:
    return group.config.reset_mode == "episode" and group.env.simulator.reseeds


class Staggering:
    """For one rollout of a group's envs."""

    def __init__(self, group: ShardGroup, cut_ages: np.ndarray) -> None:
        """cut_ages `[B]` holds the age at which each env's running episode is to be cut."""
        self.group, self.cut_ages = group, cut_ages
        self.ages = np.concatenate([shard.episodes.totals[:, 0] for shard in group.shards]).astype(np.int64)
        self.numbers = group.shards[0].envs.start + 1 + np.arange(len(cut_ages))

    @classmethod
    def of(cls, group: ShardGroup) -> "Staggering | None":
        """None if there is nothing left to cut, or if the simulator can't reset single envs."""
        if not (group.config.stagger and resets_single_envs(group)):
            return None
        for shard in group.shards:
            if shard.episodes.cut_ages is None:
                shard.episodes.cut_ages = np.full(shard.num_envs, _IN_FIRST_EPISODE)
        cut_ages = np.concatenate([np.asarray(shard.episodes.cut_ages) for shard in group.shards])
        return cls(group, cut_ages) if (cut_ages != _NO_CUT).any() else None

    def cuts(self, step: EncodedStep) -> np.ndarray:
        """`[B]`: the envs whose episode is to be truncated after this step, although it hasn't ended."""
        self.ages += step.valid
        cut = step.valid & ~step.ended & (self.ages == self.cut_ages)
        timed_out = (self.cut_ages == _IN_FIRST_EPISODE) & step.ended & ~step.terminated
        self.cut_ages[step.ended | cut] = _NO_CUT
        self.cut_ages[timed_out] = (self.ages * self.numbers // self.group.config.num_envs)[timed_out]
        self.ages[step.ended | cut] = 0
        return cut

    def finish(self) -> None:
        for shard, columns in zip(self.group.shards, self.group.columns, strict=True):
            shard.episodes.cut_ages = self.cut_ages[columns].copy()
