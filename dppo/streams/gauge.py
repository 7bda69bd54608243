"""What the policy costs now, and how far below its limit it must stay for a trial to show that it does.

Finished episodes tell of a policy that is up to an episode old. The cost of the latest steps, times the length of an
episode, has the same mean in the long run and no such lag.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from dppo.config import Config
from dppo.data.rollout import Rollout

USUAL_BATCH = 2048
"""The steps of an iteration for which the rates are given. Smaller iterations move things less."""
_DRIFT = 0.2  # the share by which an iteration may change the cost
_LEAST_GAIN = 0.05
_NOISE_READINGS = 20
_SPREAD_EPISODES = 64
_MARGIN_ERRORS = 4.5  # a trial takes 2.7 of its own, and the rest is for the policy's wandering
_MARGIN_STEPS = 100_000
_MARGIN_RANGE = (0.01, 0.5)


class Sums(NamedTuple):
    """Of an iteration. An episode's excess is what it cost beyond the limit."""

    cost: float
    steps: float
    episodes: float
    episode_cost: float
    episode_length: float
    excess: float
    squared_excess: float


@dataclass
class GaugeState:
    cost: float = 0.0
    """The estimate, in the limit's units."""
    reading: float = 0.0
    readings: int = 0
    noise: float = 0.0
    """The variance of a reading."""
    peak: float = 0.0
    episodes: float = 0.0
    length: float = 0.0
    excess: float = 0.0
    squared_excess: float = 0.0


class Gauge:
    def __init__(self, config: Config, index: int) -> None:
        self.config, self.column, self.state = config, 1 + index, GaugeState()
        self.limit: float = config.item_of("cost_limit", index)
        self.is_per_step: bool = config.item_of("cost_per", index) == "step"
        self.margin: float | None = config.item_of("cost_margin", index)
        self.batch_share = min(1.0, config.batch_size / USUAL_BATCH)

    def excesses(self, rollout: Rollout) -> np.ndarray:
        """Of the episodes that ended."""
        finished = _finished(rollout)
        return finished[:, 1 + self.column] - self.limit * (finished[:, 0] if self.is_per_step else 1)

    def sums(self, rollout: Rollout) -> Sequence[float]:
        """One shard's part of `Sums`."""
        costs, finished = rollout.signals[..., self.column][rollout.valid], _finished(rollout)
        of_episodes = len(finished), finished[:, 1 + self.column].sum(), finished[:, 0].sum()
        excesses = self.excesses(rollout)
        return costs.sum(), len(costs), *of_episodes, excesses.sum(), np.square(excesses).sum()

    def update(self, sums: Sums, pace: float) -> None:
        """`pace` is the size of the policy's steps, from 1 down."""
        state = self.state
        if sums.episodes:
            self._note_episodes(sums)
        if not sums.steps:
            return
        state.readings += 1
        length = state.length or state.readings * self.config.rollout_steps  # while none has ended
        reading = sums.cost / sums.steps * (1 if self.is_per_step else length)
        if state.readings == 1:
            state.cost = reading
        else:
            # The gain is that of a Kalman filter. It must not know this reading, or rare costs would count too little.
            drift = _DRIFT * math.sqrt(pace * self.batch_share) * max(self.limit, abs(state.cost))
            gain = drift / (drift + math.sqrt(state.noise)) if drift else 1.0
            state.cost += max(gain, _LEAST_GAIN * self.batch_share) * (reading - state.cost)
            change, share = (
                reading - state.reading,
                max(self.batch_share / _NOISE_READINGS, 1 / (state.readings - 1)),
            )
            state.noise += share * (change * change / 2 - state.noise)
        state.reading, state.peak = reading, max(state.peak, abs(state.cost))

    @property
    def spread(self) -> float:
        """Between recent episodes, in the limit's units."""
        state = self.state
        spread = math.sqrt(max(0.0, state.squared_excess - state.excess * state.excess))
        return spread / (state.length or 1) if self.is_per_step else spread

    @property
    def target(self) -> float:
        """The cost to aim at."""
        if self.margin is not None:
            return self.limit * (1 - self.margin)
        steps = min(self.config.steps / 8, _MARGIN_STEPS)
        margin = (
            _MARGIN_ERRORS * self.spread / math.sqrt(max(_SPREAD_EPISODES, steps / (self.state.length or 1)))
        )
        least, most = (share * self.limit for share in _MARGIN_RANGE)
        return self.limit - min(max(margin, least), most)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = GaugeState(**state)

    def _note_episodes(self, sums: Sums) -> None:
        state, count = self.state, sums.episodes
        state.episodes += count

        def share(window: float, most: float) -> float:
            return max(count / state.episodes, min(count / (count + window), most))

        state.length += share(self.config.num_envs, 0.2) * (sums.episode_length / count - state.length)
        of_spread = share(_SPREAD_EPISODES, 0.05 * self.batch_share)
        state.excess += of_spread * (sums.excess / count - state.excess)
        state.squared_excess += of_spread * (sums.squared_excess / count - state.squared_excess)


def _finished(rollout: Rollout) -> np.ndarray:
    """An episode that staggering cut has no totals."""
    return rollout.episodes[rollout.episodes[:, 0] > 0]
