"""The learning rate."""

from typing import Any

from dppo.config import Config

_ADAPTIVE_FACTOR = 1.5
_ADAPTIVE_RANGE = (1e-6, 1e-2)


class LearningRate:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.value = config.lr

    @property
    def for_critics(self) -> float:
        """Their own rate follows the same schedule."""
        return (self.config.critic_lr or 0.0) * (self.value / self.config.lr if self.config.lr else 1.0)

    def begin_iteration(self, progress: float) -> None:
        if self.config.lr_schedule == "linear":
            self.value = self.config.lr * (1 - progress)

    def adapt(self, kl: float) -> None:
        """`kl` must be the global value."""
        config = self.config
        if kl > 2 * config.adaptive_kl:
            self.value = max(self.value / _ADAPTIVE_FACTOR, min(config.lr, _ADAPTIVE_RANGE[0]))
        elif kl < config.adaptive_kl / 2:
            self.value = min(self.value * _ADAPTIVE_FACTOR, max(config.lr, _ADAPTIVE_RANGE[1]))

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.value = state["value"]
