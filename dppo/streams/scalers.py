"""Scalers that free learning from a signal's units. Their statistics are global."""

from collections.abc import Sequence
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
    return float(max(moments.std, _LEAST_SPREAD * moments.root_mean_square)) or 1.0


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
        measured = list(map(self._measure, signals, shards, rollouts))
        new = self.reducer.moments_of(measured)
        if new.count and self.seen.count and (self.forgetting or self.kind == "batch"):
            self.seen = self.seen.blend(new, 1.0 if self.kind == "batch" else self.forgetting)
        else:
            self.seen = self.seen.merge(new)
        return [signal / self.divisor for signal in signals]

    def _measure(self, signal: np.ndarray, shard: Shard, rollout: Rollout) -> np.ndarray:
        if self.kind == "return":
            sums = shard.episodes.discounted_sums
            so_far = sums.get(self.name, np.zeros(1))
            signal = running_returns(signal, rollout.ended & self.episodic, self.gamma, so_far)
            sums[self.name] = signal[-1] * ~(rollout.starts[-1] & self.episodic)
        return signal[rollout.valid]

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
