"""Scalers that free learning from a signal's units. Their statistics are global."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dppo.data.rollout import Rollout
from dppo.maths.moments import Moments
from dppo.maths.returns import running_returns
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard
from dppo.streams.settings import StreamSettings

_LEAST_SPREAD = 1e-2  # of the root mean square: a nearly constant signal must not be blown up


def _spread(moments: Moments) -> float:
    variance, mean = float(moments.m2) / max(float(moments.count), 1), float(moments.mean)
    return math.sqrt(max(variance, _LEAST_SPREAD**2 * (variance + mean * mean))) or 1.0


class SignalScaler:
    """Divides by the signal's running root mean square (reward), by the running spread of its discounted
    sum (return), or by its spread in this iteration (batch)."""

    def __init__(self, settings: StreamSettings, reducer: Reducer) -> None:
        self.kind, self.name, self.gamma = settings.scaler, settings.name, settings.gamma
        self.reducer = reducer
        self.episodic, self.forgetting = settings.episodic, settings.forgetting
        self.seen = Moments()

    @property
    def divisor(self) -> float:
        return (float(self.seen.root_mean_square) or 1.0) if self.kind == "reward" else _spread(self.seen)

    def apply(
        self, signals: list[np.ndarray], shards: Sequence[Shard], rollouts: Sequence[Rollout]
    ) -> list[np.ndarray]:
        """The statistics take these signals in first, so that even the first rollout is in scale."""
        if self.kind == "none":
            return signals
        measured = self._returns(signals, shards, rollouts) if self.kind == "return" else signals
        new = self.reducer.moments_of([values[r.valid] for values, r in zip(measured, rollouts, strict=True)])
        if new.count and self.seen.count and (self.forgetting or self.kind == "batch"):
            self.seen = self.seen.blend(new, 1.0 if self.kind == "batch" else self.forgetting)
        else:
            self.seen = self.seen.merge(new)
        divisor = self.divisor
        return [signal / divisor for signal in signals]

    def _returns(
        self, signals: list[np.ndarray], shards: Sequence[Shard], rollouts: Sequence[Rollout]
    ) -> list[np.ndarray]:
        """Each shard's running discounted sums `[T, B]`, from one loop over time."""
        carried = [shard.episodes.discounted_sums.get(self.name) for shard in shards]
        pairs = zip(signals, carried, strict=True)
        so_far = [np.zeros(signal.shape[1]) if sums is None else sums for signal, sums in pairs]
        ended = np.concatenate([rollout.ended for rollout in rollouts], 1) & self.episodic
        restarted = np.concatenate([rollout.starts[0] for rollout in rollouts]) & self.episodic
        carry = np.where(restarted, 0.0, np.concatenate(so_far))
        joint = running_returns(np.concatenate(signals, 1), ended, self.gamma, carry)
        by_shard = [joint[:, a:b] for a, b in pairwise(accumulate(map(len, so_far), initial=0))]
        for shard, rollout, sums in zip(shards, rollouts, by_shard, strict=True):
            shard.episodes.discounted_sums[self.name] = sums[-1] * ~(rollout.starts[-1] & self.episodic)
        return by_shard

    def state_dict(self) -> dict[str, Any]:
        return self.seen.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seen = Moments(**state)


class PopArt:
    """Moving mean and spread of a critic's targets; the first iterations count equally."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.updates = 0
        self.seen = Moments()

    @property
    def mean(self) -> float:
        return float(self.seen.mean)

    @property
    def std(self) -> float:
        return _spread(self.seen)

    def update(self, targets: Moments) -> None:
        if targets.count:
            self.updates += 1
            self.seen = self.seen.blend(targets, max(self.rate, 1 / self.updates))

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates, "seen": self.seen.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates, self.seen = state["updates"], Moments(**state["seen"])
