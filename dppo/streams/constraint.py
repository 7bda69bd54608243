"""A cost whose weight a controller sets, so as to hold the mean cost of an episode or of a step at a limit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dppo.config import Config
from dppo.data.rollout import Rollout
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard
from dppo.streams.adaptive import Adaptive, relative_error
from dppo.streams.gauge import USUAL_BATCH, Gauge, Sums
from dppo.streams.pid import Gains, Pid
from dppo.streams.settings import StreamSettings
from dppo.streams.stream import Stream

_MOST_KL_WEIGHT = 0.5
_BARRIER_WEIGHT = 0.01
_LEAST_PACE = 0.05


class Constraint(Stream, ABC):
    controller: Adaptive | Pid

    def __init__(self, config: Config, index: int, reducer: Reducer) -> None:
        super().__init__(_settings(config, index), reducer)
        self.gauge = Gauge(config, index)

    @property
    def weight(self) -> float:
        return -self.controller.state.multiplier

    @property
    def excess(self) -> float:
        return relative_error(self.gauge, self.gauge.target)

    @property
    def pace(self) -> float:
        return max(1 - self.progress, _LEAST_PACE)

    def observe(self, shards: Sequence[Shard], rollouts: Sequence[Rollout]) -> list[np.ndarray]:
        of_envs = [
            rollout.joint or rollout for rollout in rollouts
        ]  # a limit binds all of an env's agents together
        for shard, rollout in zip(shards, of_envs, strict=True):
            shard.metrics.add(f"{self.name}/violation", self.gauge.excesses(rollout) > 0)
        sums = Sums(*self.reducer.sum([self.gauge.sums(rollout) for rollout in of_envs]).tolist())
        self.gauge.update(sums, self.pace)
        self.steer(sums)
        return super().observe(shards, rollouts)

    @abstractmethod
    def steer(self, sums: Sums) -> None:
        """Moves the multiplier."""

    @abstractmethod
    def controller_metrics(self) -> dict[str, float | None]: ...

    def metrics(self) -> dict[str, float]:
        metrics = {"limit": self.gauge.limit, "multiplier": -self.weight, **self.controller_metrics()}
        known = {f"{self.name}/{key}": value for key, value in metrics.items() if value is not None}
        return super().metrics() | known

    def state_dict(self) -> dict[str, Any]:
        parts = {"controller": self.controller.state_dict(), "gauge": self.gauge.state_dict()}
        return super().state_dict() | parts

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.controller.load_state_dict(state["controller"])
        self.gauge.load_state_dict(state.get("gauge", {}))


class AdaptiveConstraint(Constraint):
    controller: Adaptive

    def __init__(self, config: Config, index: int, reducer: Reducer) -> None:
        super().__init__(config, index, reducer)
        setting = partial(config.item_of, index=index)
        iterations = config.steps / max(config.batch_size, USUAL_BATCH)
        first, most = setting("multiplier_init", default=0.5), setting("multiplier_max")
        self.controller = Adaptive(first, most, setting("cost_approach"), iterations)

    @property
    def kl_weight(self) -> float:
        """Adam takes full steps however nearly reward and cost cancel. This makes a step as small as its cause.

        Under a limit that hardly binds they don't cancel, and the penalty would only slow the learning.
        """
        return min(self.controller.state.level, _MOST_KL_WEIGHT) / self.pace

    @property
    def barrier_weight(self) -> float:
        """Keeps alive the choices that a later multiplier will favour."""
        return _BARRIER_WEIGHT * (1 - self.progress) * (1 - self.progress)

    def steer(self, sums: Sums) -> None:
        if sums.steps:
            self.controller.update(self.gauge, self.progress)

    def controller_metrics(self) -> dict[str, float | None]:
        state = self.controller.state
        return {"ema": self.gauge.state.cost, "target": state.target, "level": state.level}


class PidConstraint(Constraint):
    """Also the plain Lagrangian and a fixed multiplier, whose other gains are 0."""

    controller: Pid

    def __init__(self, config: Config, index: int, reducer: Reducer) -> None:
        super().__init__(config, index, reducer)
        setting = partial(config.item_of, index=index)
        kind = setting("multiplier")
        gains = Gains(
            kp=setting("pid_kp") if kind == "pid" else 0.0,
            ki=setting("pid_ki") if kind != "fixed" else 0.0,
            kd=setting("pid_kd") if kind == "pid" else 0.0,
            delay=config.pid_delay,
            smoothing=config.pid_smoothing,
            most=setting("multiplier_max") if kind != "fixed" else float("inf"),
        )
        first = setting("multiplier_init", default=float(kind == "fixed"))
        self.controller, self.memory = Pid(gains, self.gauge.target, first), config.cost_ema
        self.average: float | None = None
        """The moving average of the mean cost; None until there has been one."""

    def steer(self, sums: Sums) -> None:
        total, count = (
            (sums.cost, sums.steps) if self.gauge.is_per_step else (sums.episode_cost, sums.episodes)
        )
        if count:
            past = total / count if self.average is None else self.average
            self.average = self.memory * past + (1 - self.memory) * total / count
        self.controller.target = self.gauge.target
        if self.average is not None:
            self.controller.update(self.average)

    def controller_metrics(self) -> dict[str, float | None]:
        state = self.controller.state
        terms = {"p": state.proportional, "i": state.integral, "d": state.derivative}
        return {"ema": self.average, "target": self.controller.target, **terms}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.average = state["average"]


def constraint_for(config: Config, index: int, reducer: Reducer) -> Constraint:
    is_adaptive = config.item_of("multiplier", index) == "adaptive"
    return (AdaptiveConstraint if is_adaptive else PidConstraint)(config, index, reducer)


def _settings(config: Config, index: int) -> StreamSettings:
    setting = partial(config.item_of, index=index)
    has_critic, scaler = setting("cost_critic") and config.critic, setting("cost_scaler")
    popart = has_critic and (config.popart or scaler == "popart")
    allowed = setting("cost_limit") * (1 - setting("cost_margin", default=0.0))
    return StreamSettings(
        name=config.cost_names[index],
        column=1 + index,
        # The mean of a step is within d exactly if the sum of (cost - d) is within 0. Ending early gains nothing there.
        offset=allowed if setting("cost_per") == "step" else 0.0,
        gamma=setting("cost_gamma", default=config.gamma),
        lam=setting("cost_lambda", default=config.gae_lambda),
        scale=setting("cost_scale"),
        scaler="none" if popart else "return" if scaler == "popart" else scaler,
        has_critic=has_critic,
        popart_rate=config.popart_rate if popart else None,
        normalization=config.normalize_advantages if setting("normalize_cost_advantages") else "none",
    )
