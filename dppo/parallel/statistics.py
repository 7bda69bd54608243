"""Named samples that shards gather between metric rows, and their summary over all shards."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from dppo.maths.moments import Moments
from dppo.parallel.reductions import Reducer

Row = dict[str, float]
"""Metrics by name."""
OUTCOME = re.compile(r"final_info/(.*/)?(\w*success|solved|fell)")
"""Some envs report these only when they are true, so an episode that ends without one counts as 0."""
_EVENTS = "workers/"
"""Of these only the number matters."""
_EMPTY = (0.0, 0.0, 0.0, np.inf, -np.inf)
_MOST_WAITING = 1 << 14


class MetricAccumulator:
    """Count, mean, M2, minimum and maximum by name. Samples wait, and are then summed up together."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[float, ...]] = {}
        self._waiting: dict[str, list[np.ndarray]] = {}
        self._count = 0

    @property
    def entries(self) -> dict[str, tuple[float, ...]]:
        self._sum_up()
        return self._entries

    def add(self, name: str, samples: Any) -> None:
        samples = np.array(samples, np.float64).ravel()
        if samples.size:
            self._waiting.setdefault(name, []).append(samples)
            self._count += samples.size
            if self._count > _MOST_WAITING:
                self._sum_up()

    def state_dict(self) -> dict[str, Any]:
        """It sums nothing up, so that the time of a checkpoint changes no rounding."""
        waiting = {name: np.concatenate(arrays) for name, arrays in self._waiting.items()}
        return {"tally": dict(self._entries), "samples": waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._entries = dict(state["tally"])
        self._waiting = {name: [samples] for name, samples in state.get("samples", {}).items()}
        self._count = sum(samples.size for (samples,) in self._waiting.values())

    @np.errstate(all="ignore")
    def _sum_up(self) -> None:
        if not self._waiting:
            return
        counts = np.array([sum(map(len, arrays)) for arrays in self._waiting.values()])
        samples, firsts = np.concatenate([*chain(*self._waiting.values())]), counts.cumsum() - counts
        means = np.add.reduceat(samples, firsts) / counts
        squares = np.add.reduceat(np.square(samples - means.repeat(counts)), firsts)
        table = [counts, means, squares, np.fmin.reduceat(samples, firsts), np.fmax.reduceat(samples, firsts)]
        for name, new in zip(self._waiting, np.array(table).T.tolist(), strict=True):
            if old := self._entries.get(name):
                both = Moments(*old[:3]).merge(Moments(*new[:3]))
                new = both.count, float(both.mean), float(both.m2), min(old[3], new[3]), max(old[4], new[4])
            self._entries[name] = tuple(new)
        self._waiting, self._count = {}, 0


class Summarizer:
    """Merges and empties accumulators. Shards may know different names, and may know none."""

    def __init__(self, reducer: Reducer) -> None:
        self.reducer = reducer
        self.names: list[str] = []

    def __call__(self, accumulators: Sequence[MetricAccumulator]) -> dict[str, float]:
        by_shard = [accumulator.entries for accumulator in accumulators]
        new = set().union(*by_shard).difference(self.names)
        entries = [[of_shard.get(name, _EMPTY) for name in self.names] for of_shard in by_shard]
        table = np.reshape(entries, (len(accumulators), len(self.names), len(_EMPTY)))
        has_new = np.full((len(table), 1), bool(new))
        largest = self.reducer.max(np.hstack([-table[..., 3], table[..., 4], has_new]))
        if largest[-1]:
            self.names = sorted(set(self.names).union(*self.reducer.world.allgather(new)))
            return self(accumulators)
        for accumulator in accumulators:
            accumulator.entries.clear()
        moments = self.reducer.merged(*table[..., :3].transpose(2, 0, 1))
        negated_low, high = np.split(largest[:-1], 2)
        episodes = dict(zip(self.names, moments.count, strict=True)).get("episode/return", 0)
        row = {"episode/count": float(episodes)} if episodes else {}
        for index in np.flatnonzero(moments.count):
            name, low = self.names[index], 0.0 - negated_low[index]
            if name.startswith(_EVENTS):
                row[name] = float(moments.count[index])
                continue
            metric = Moments(moments.count[index], moments.mean[index], moments.m2[index])
            if metric.count < episodes and OUTCOME.fullmatch(name):
                metric, low = metric.merge(Moments(episodes - metric.count)), min(low, 0.0)
            columns = {"mean": metric.mean, "std": metric.std, "min": low, "max": high[index] + 0.0}
            row |= {f"{name}_{column}": float(value) for column, value in columns.items()}
        return row
