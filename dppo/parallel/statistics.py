"""Named samples that shards gather between metric rows, and their summary over all shards."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dppo.maths.moments import Moments
from dppo.parallel.reductions import Reducer

Row = dict[str, float]
"""Metrics by name."""
_EMPTY = (0.0, 0.0, 0.0, np.inf, -np.inf)


class MetricAccumulator:
    """Count, mean, M2, minimum and maximum by name."""

    def __init__(self) -> None:
        self.entries: dict[str, tuple[float, ...]] = {}

    def add(self, name: str, samples: Any) -> None:
        samples = np.asarray(samples, np.float64).ravel()
        if not samples.size:
            return
        count, mean, m2, low, high = self.entries.get(name, _EMPTY)
        own_mean = float(np.add.reduce(samples)) / samples.size
        deviations = samples - own_mean
        merged = Moments(float(samples.size), own_mean, float(np.dot(deviations, deviations)))
        if count:
            merged = Moments(count, mean, m2).merge(merged)
        low, high = min(low, float(np.minimum.reduce(samples))), max(high, float(np.maximum.reduce(samples)))
        self.entries[name] = (merged.count, float(merged.mean), float(merged.m2), low, high)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.entries)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.entries = dict(state)


class Summarizer:
    """Merges and empties accumulators. Shards may know different names, and may know none."""

    def __init__(self, reducer: Reducer, counted: Mapping[str, str] | None = None) -> None:
        """`counted` gives a metric that holds the number of a name's samples."""
        self.reducer, self.counted = reducer, counted or {}
        self.names: list[str] = []

    def __call__(self, accumulators: Sequence[MetricAccumulator]) -> dict[str, float]:
        new = {name for own in accumulators for name in own.entries}.difference(self.names)
        if self.reducer.world.any(bool(new)):
            self.names = sorted(set(self.names).union(*self.reducer.world.allgather(new)))
        if not self.names:
            return {}
        table = np.array([[own.entries.get(name, _EMPTY) for name in self.names] for own in accumulators])
        for own in accumulators:
            own.entries = {}
        moments = self.reducer.moments([Moments(*rows[:, :3].T) for rows in table])
        negated_low, high = np.split(self.reducer.max(np.hstack([-table[..., 3], table[..., 4]])), 2)
        columns = {"mean": moments.mean, "std": moments.std, "min": 0.0 - negated_low, "max": high + 0.0}
        counts = {name: float(count) for name, count in zip(self.names, moments.count, strict=True) if count}
        return {metric: counts[name] for metric, name in self.counted.items() if name in counts} | {
            f"{name}_{column}": float(values[index])
            for index, name in enumerate(self.names)
            if name in counts
            for column, values in columns.items()
        }
