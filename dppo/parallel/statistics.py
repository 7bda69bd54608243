"""Named samples that shards gather between metric rows, and their summary over all shards."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dppo.maths.moments import Moments
from dppo.parallel.reductions import Reducer

Row = dict[str, float]
"""Metrics by name."""
OUTCOME = re.compile(r"final_info/(.*/)?(\w*success|solved|fell)")
"""Some envs report these only when they are true, so an episode that ends without one counts as 0."""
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

    def __init__(self, reducer: Reducer) -> None:
        self.reducer = reducer
        self.names: list[str] = []

    def __call__(self, accumulators: Sequence[MetricAccumulator]) -> dict[str, float]:
        new = {name for own in accumulators for name in own.entries}.difference(self.names)
        entries = [[own.entries.get(name, _EMPTY) for name in self.names] for own in accumulators]
        table = np.reshape(entries, (len(accumulators), len(self.names), len(_EMPTY)))
        has_new = np.full((len(table), 1), bool(new))
        largest = self.reducer.max(np.hstack([-table[..., 3], table[..., 4], has_new]))
        if largest[-1]:
            self.names = sorted(set(self.names).union(*self.reducer.world.allgather(new)))
            return self(accumulators)
        for accumulator in accumulators:
            accumulator.entries = {}
        moments = self.reducer.moments([Moments(*rows[:, :3].T) for rows in table])
        negated_low, high = np.split(largest[:-1], 2)
        episodes = dict(zip(self.names, moments.count, strict=True)).get("episode/return", 0)
        row = {"episode/count": float(episodes)} if episodes else {}
        for index in np.flatnonzero(moments.count):
            name, low = self.names[index], 0.0 - negated_low[index]
            own = Moments(moments.count[index], moments.mean[index], moments.m2[index])
            if own.count < episodes and OUTCOME.fullmatch(name):
                own, low = own.merge(Moments(episodes - own.count)), min(low, 0.0)
            columns = {"mean": own.mean, "std": own.std, "min": low, "max": high[index] + 0.0}
            row |= {f"{name}_{column}": float(value) for column, value in columns.items()}
        return row
