"""A per-step signal with its own discount, scaler, critic and weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dppo.config import Config
from dppo.parallel.reductions import Reducer
from dppo.rollout.collector import Rollout
from dppo.streams.scalers import PopArt, SignalScaler

TASK = "reward"


@dataclass(frozen=True)
class StreamSettings:
    name: str
    column: int
    """Of `Rollout.signals`."""
    gamma: float
    lam: float
    scale: float
    scaler: str
    """none, reward or return."""
    has_critic: bool
    popart_rate: float | None
    normalization: str


def task_settings(config: Config, takes_penalties: bool) -> StreamSettings:
    popart = config.popart or config.reward_scaler == "popart"
    # A penalty's weight means nothing against a reward in raw units.
    scaler = ("return" if takes_penalties else "none") if popart else config.reward_scaler
    return StreamSettings(
        name=TASK,
        column=0,
        gamma=config.gamma,
        lam=config.gae_lambda,
        scale=config.reward_scale,
        scaler=scaler,
        has_critic=config.critic,
        popart_rate=config.popart_rate if popart else None,
        normalization=config.normalize_advantages,
    )


class Stream:
    def __init__(self, settings: StreamSettings, reducer: Reducer) -> None:
        self.settings, self.name, self.reducer = settings, settings.name, reducer
        self.scaler = SignalScaler(settings.scaler, settings.name, settings.gamma, reducer)
        self.popart = PopArt(settings.popart_rate) if settings.popart_rate else None

    @property
    def weight(self) -> float:
        """In the objective; negative for a signal to avoid."""
        return 1.0

    @property
    def unit(self) -> float:
        """One unit of the scaled signal, in the env's units."""
        return self.scaler.divisor / (self.settings.scale or 1.0)

    def observe(self, rollouts: Sequence[Rollout]) -> list[np.ndarray]:
        """Collective, once an iteration: updates the stream and gives each shard's scaled signal `[T, B]`."""
        raw = [rollout.signals[..., self.settings.column] for rollout in rollouts]
        for rollout, signal in zip(rollouts, raw, strict=True):
            rollout.shard.tally.add(f"{self.name}/step", signal[rollout.valid])
        return self.scaler.apply([signal * self.settings.scale for signal in raw], rollouts)

    def metrics(self) -> dict[str, float]:
        """Values that are the same on every rank."""
        return {f"{self.name}/unit": self.unit * (self.popart.std if self.popart else 1.0)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "scaler": self.scaler.state_dict(),
            "popart": self.popart.state_dict() if self.popart else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scaler.load_state_dict(state["scaler"])
        if self.popart:
            self.popart.load_state_dict(state["popart"])
