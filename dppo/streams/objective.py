"""The rule by which streams are mixed.

1. Each signal is multiplied by its scale and divided by its scaler.
2. A stream with no critic is added, by its weight, to the task's signal.
3. Each remaining stream gets advantages from its own critic, standardized by its own statistics.
4. These count by their weights, over the sum of all weights' sizes: (L_reward - m L_cost) / (1 + m).
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dppo.data.rollout import Rollout
from dppo.rollout.shard import Shard
from dppo.streams.stream import Stream


@dataclass
class Objective:
    """A stream that gets advantages of its own in this iteration."""

    stream: Stream
    signals: list[np.ndarray]
    """`[T, B]` for each shard."""
    weight: float


def observe(
    streams: Sequence[Stream], shards: Sequence[Shard], rollouts: Sequence[Rollout], progress: float = 0.0
) -> list[Objective]:
    """Collective. Shows the rollouts to each stream, and mixes their signals. The task's objective comes first."""
    return _mix(streams, _scaled_signals(streams, shards, rollouts, progress))


def observe_raw(
    streams: Sequence[Stream], shards: Sequence[Shard], rollouts: Sequence[Rollout], progress: float
) -> list[np.ndarray]:
    """Collective. For learning later: each shard's signals `[T, B, streams]`, unmixed and in their own units."""
    scaled, units = _scaled_signals(streams, shards, rollouts, progress), [stream.unit for stream in streams]
    return [np.stack(of_shard, -1) * units for of_shard in zip(*scaled, strict=True)]


def objectives_of(streams: Sequence[Stream], raw: Sequence[np.ndarray]) -> list[Objective]:
    """Such signals `[..., streams]`, mixed under the current scales and weights."""
    scaled = [[signals[..., index] / stream.unit for signals in raw] for index, stream in enumerate(streams)]
    return _mix(streams, scaled)


def objective_weights(streams: Sequence[Stream]) -> dict[str, float]:
    return {objective.stream.name: objective.weight for objective in _mix(streams, [[] for _ in streams])}


def _scaled_signals(
    streams: Sequence[Stream], shards: Sequence[Shard], rollouts: Sequence[Rollout], progress: float
) -> list[list[np.ndarray]]:
    """By stream, then by shard."""
    for stream in streams:
        stream.progress = progress
    return [stream.observe(shards, rollouts) for stream in streams]


def _mix(streams: Sequence[Stream], signals: Sequence[list[np.ndarray]]) -> list[Objective]:
    total = sum(abs(stream.weight) for stream in streams) or 1.0
    apart = [index for index, stream in enumerate(streams) if index and stream.settings.has_critic]
    pooled = [index for index in range(len(streams)) if index not in apart]
    pooled_weight = sum(abs(streams[index].weight) for index in pooled)
    shares = {index: streams[index].weight / pooled_weight for index in pooled} if pooled_weight else {0: 1.0}
    task_signals = [
        functools.reduce(np.add, (of_shard[index] * share for index, share in shares.items()))
        for of_shard in zip(*signals, strict=True)
    ]
    task = Objective(streams[0], task_signals, pooled_weight / total)
    others = [Objective(streams[index], signals[index], streams[index].weight / total) for index in apart]
    return [task, *others]
