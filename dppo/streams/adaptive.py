"""The default multiplier: an exponential method of multipliers (Tseng and Bertsekas 1993), with no gains to tune."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from dppo.streams.gauge import Gauge

_ITERATIONS_FOR_A_FULL_APPROACH = 480
_RATE = 0.05
_LEAST_SHARE = 0.2
_LEAST_LEVEL = 0.05  # from where it rises quickly enough once the limit binds
_NEGLIGIBLE = 0.01  # of the highest cost so far
_ERROR_RANGE = (-1.0, 2.0)


@dataclass
class AdaptiveState:
    multiplier: float
    level: float
    target: float = 0.0


class Adaptive:
    """With e the cost's relative error:

        level = level * (1 + rate * e)
        multiplier = level * (1 + e)^2

    Both are products, so a multiplier of 0.1 is found as quickly as one of 10. The second answers an error at once,
    before the policy has run far, and the first finds the multiplier at which there is none.
    """

    def __init__(
        self, first: float, most: float, approach: float = 0.3, iterations: float = math.inf
    ) -> None:
        self.approach = approach
        share = min(1.0, iterations / _ITERATIONS_FOR_A_FULL_APPROACH)
        # A short run has no time to let the cost rise and to bring it down gently.
        self.patience, self.rate = share * share, _RATE / math.sqrt(max(share, _LEAST_SHARE))
        self.most, self.state = most, AdaptiveState(multiplier=first, level=first)

    def update(self, gauge: Gauge, progress: float) -> None:
        state = self.state
        # A policy that had to be safe at once would learn to do nothing, before it had found any reward.
        remaining = 1 - progress / self.approach if progress < self.approach else 0.0
        allowance = max(0.0, gauge.state.peak - gauge.target) * self.patience
        state.target = gauge.target + allowance * remaining * remaining
        # Exploring always costs a little, and a multiplier that chased the last of that would grow without end.
        state.target = max(state.target, _NEGLIGIBLE * gauge.state.peak * (1 - progress))
        error = relative_error(gauge, state.target)
        # The estimate only nears 0, however safe the policy is.
        if not gauge.limit and gauge.state.reading <= 0:
            error = min(error, 0.0)
        rate = self.rate if gauge.limit else _RATE  # under a limit of 0, haste would only overshoot
        level = state.level * (1 + rate * gauge.batch_share * error)
        state.level = min(max(level, _LEAST_LEVEL), self.most)
        state.multiplier = min(state.level * (1 + error) * (1 + error), self.most)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = AdaptiveState(**state)


def relative_error(gauge: Gauge, target: float) -> float:
    """From -1 to 2. Its unit is smaller for a steady cost, and is not 0 for a limit of 0."""
    unit = max(min(max(2 * gauge.spread, 0.3 * target), target), _NEGLIGIBLE * gauge.state.peak) or 1.0
    return min(max((gauge.state.cost - target) / unit, _ERROR_RANGE[0]), _ERROR_RANGE[1])
