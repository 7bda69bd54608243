"""Count, mean and spread of samples, in a form that merges without loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Moments:
    """`mean` and `m2` (the sum of squared deviations) have a sample's shape; `count` broadcasts to it."""

    count: Any = 0.0
    mean: Any = 0.0
    m2: Any = 0.0

    @classmethod
    def of(cls, samples: np.ndarray) -> "Moments":
        """samples `[N, ...]`, where N may be zero."""
        count = len(samples)
        samples = samples.astype(np.float64, copy=False)
        mean = samples.sum(0) / max(count, 1)
        return cls(float(count), mean, np.square(samples - mean).sum(0))

    @classmethod
    def stacked(cls, parts: Sequence["Moments"]) -> "Moments":
        """Of samples that are single numbers, along a new axis."""
        counts, means, m2 = zip(*((part.count, part.mean, part.m2) for part in parts), strict=True)
        return cls(np.array(counts), np.stack(means), np.stack(m2))

    @property
    def variance(self) -> Any:
        return self.m2 / np.maximum(self.count, 1)

    @property
    def std(self) -> Any:
        return np.sqrt(self.variance)

    @property
    def root_mean_square(self) -> Any:
        return np.sqrt(self.variance + self.mean**2)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both samples together (Chan et al. 1979)."""
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        delta = other.mean - self.mean
        return Moments(count, self.mean + delta * share, self.m2 + other.m2 + delta**2 * self.count * share)

    def blend(self, other: "Moments", share: float) -> "Moments":
        """A moving average: the moments of a mixture in which `other` has the given share."""
        delta = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * delta**2) + share * other.variance
        return Moments(1.0, self.mean + share * delta, variance)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean, "m2": self.m2}
