"""A per-step signal with its own discount, scaler, critic and weight."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from dppo.config import Config
from dppo.data.rollout import Rollout
from dppo.nets.actor_critic import ActorCritic
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard
from dppo.spaces.interface import Interface
from dppo.streams.scalers import PopArt, SignalScaler
from dppo.streams.settings import StreamSettings

TASK = "reward"


def task_settings(config: Config, takes_other_signals: bool) -> StreamSettings:
    popart = config.popart or config.reward_scaler == "popart"
    # Another signal's weight means nothing against a reward in raw units.
    scaler = ("return" if takes_other_signals else "none") if popart else config.reward_scaler
    return StreamSettings(
        name=TASK,
        gamma=config.gamma,
        lam=config.gae_lambda,
        scale=config.reward_scale,
        clip=config.reward_clip,
        scaler=scaler,
        has_critic=config.critic,
        popart_rate=config.popart_rate if popart else None,
        normalization=config.normalize_advantages,
        weight=config.task_weight,
        sparse=config.curiosity is not None,
    )


class Stream:
    trains_the_policy = False
    """Whether `policy_terms` has anything to add."""
    progress = 0.0
    """From 0 to 1 over the run."""

    def __init__(self, settings: StreamSettings, reducer: Reducer) -> None:
        self.settings, self.name, self.reducer = settings, settings.name, reducer
        self.scaler = SignalScaler(settings, reducer)
        self.popart = PopArt(settings.popart_rate) if settings.popart_rate else None
        self.networks = nn.ModuleList()
        """Those that it trains itself."""

    @property
    def weight(self) -> float:
        """In the objective; negative for a signal to avoid."""
        return self.settings.weight

    @property
    def kl_weight(self) -> float:
        """Of a penalty on the policy's change, which the stream needs to be steady."""
        return 0.0

    @property
    def barrier_weight(self) -> float:
        """Of a bonus that keeps the policy from becoming certain."""
        return 0.0

    @property
    def starts_at_zero(self) -> bool:
        """Of its critic. PopArt keeps a critic's first values, and only zero means the same at every scale."""
        return self.settings.sparse or self.popart is not None

    @property
    def unit(self) -> float:
        """One unit of the scaled signal, in the env's units."""
        return self.scaler.divisor / (self.settings.scale or 1.0)

    def observe(self, shards: Sequence[Shard], rollouts: Sequence[Rollout]) -> list[np.ndarray]:
        """Collective, once an iteration: updates the stream and gives each shard's scaled signal `[T, B]`."""
        raw = self.raw_signals(shards, rollouts)
        for shard, rollout, signal in zip(shards, rollouts, raw, strict=True):
            shard.metrics.add(f"{self.name}/step", signal[rollout.valid])
        if clip := self.settings.clip:
            raw = [signal.clip(-clip, clip) for signal in raw]
        if offset := self.settings.offset:
            raw = [signal - offset * rollout.valid for signal, rollout in zip(raw, rollouts, strict=True)]
        return self.scaler.apply([signal * self.settings.scale for signal in raw], shards, rollouts)

    def raw_signals(self, shards: Sequence[Shard], rollouts: Sequence[Rollout]) -> list[np.ndarray]:
        return [rollout.signals[..., self.settings.column] for rollout in rollouts]

    def attach(self, model: ActorCritic, interface: Interface) -> None:
        """Called once the model exists, for a stream that has networks of its own."""

    def policy_terms(self, shard: Shard, samples: int) -> dict[str, tuple[float, Tensor]]:
        """Terms to add to the policy's loss, summed over about this many of the shard's samples."""
        return {}

    def learn(self, shards: Sequence[Shard]) -> None:
        """Collective, after the policy's update."""

    def metrics(self) -> dict[str, float]:
        """Values that are the same on every rank."""
        return {f"{self.name}/unit": self.unit * (self.popart.std if self.popart else 1.0)}

    def state_dict(self) -> dict[str, Any]:
        popart = self.popart.state_dict() if self.popart else None
        return {"scaler": self.scaler.state_dict(), "popart": popart}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scaler.load_state_dict(state["scaler"])
        if self.popart:
            self.popart.load_state_dict(state["popart"])
