"""The rule by which streams are mixed.

1. Each signal is multiplied by its scale and divided by its scaler.
2. A stream with no critic is added, by its weight, to the task's signal.
3. Each remaining stream gets advantages from its own critic, standardized by its own statistics.
4. These count by their weights, over the sum of all weights' sizes: (L_reward - m L_cost) / (1 + m).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dppo.rollout.backlog import release_finished
from dppo.rollout.collector import Rollout
from dppo.streams.stream import Stream

Observed = list[tuple[Stream, list[np.ndarray]]]


@dataclass
class Term:
    """A stream that gets advantages of its own in this iteration."""

    stream: Stream
    signals: list[np.ndarray]
    """`[T, B]` for each shard."""
    weight: float


def objective_terms(
    streams: Sequence[Stream], rollouts: Sequence[Rollout], progress: float = 0.0
) -> list[Term]:
    """Collective. The task's term comes first."""
    return _mix(_observe(streams, rollouts, progress))


def whole_episode_terms(
    streams: Sequence[Stream], rollouts: Sequence[Rollout], progress: float
) -> tuple[list[Rollout], list[Term]]:
    """The same for the episodes that these rollouts finish. Steps wait raw; today's scales and weights apply."""
    released = list(map(release_finished, rollouts, observe_raw(streams, rollouts, progress)))
    return [rollout for rollout, _ in released], terms_of(streams, [signals for _, signals in released])


def observe_raw(streams: Sequence[Stream], rollouts: Sequence[Rollout], progress: float) -> list[np.ndarray]:
    """Collective. Each shard's signals `[T, B, streams]` in their own units, to be learned from later."""
    observed, units = _observe(streams, rollouts, progress), np.array([stream.unit for stream in streams])
    return [
        np.stack([signals[shard] for _, signals in observed], -1) * units for shard in range(len(rollouts))
    ]


def terms_of(streams: Sequence[Stream], raw: Sequence[np.ndarray]) -> list[Term]:
    """Such signals `[..., streams]` under today's scales and weights."""
    return _mix([(s, [own[..., index] / s.unit for own in raw]) for index, s in enumerate(streams)])


def term_weights(streams: Sequence[Stream]) -> list[float]:
    return [term.weight for term in _mix([(stream, []) for stream in streams])]


def _observe(streams: Sequence[Stream], rollouts: Sequence[Rollout], progress: float) -> Observed:
    for stream in streams:
        stream.progress = progress
    return [(stream, stream.observe(rollouts)) for stream in streams]


def _mix(observed: Observed) -> list[Term]:
    streams, shards = [stream for stream, _ in observed], len(observed[0][1])
    total = sum(abs(stream.weight) for stream in streams) or 1.0
    own = [(stream, signals) for stream, signals in observed[1:] if stream.settings.has_critic]
    pooled = [
        observed[0],
        *((stream, signals) for stream, signals in observed[1:] if not stream.settings.has_critic),
    ]
    pooled_weight = sum(abs(stream.weight) for stream, _ in pooled)
    shares = (
        [stream.weight / pooled_weight for stream, _ in pooled]
        if pooled_weight
        else [1.0] + [0.0] * len(pooled)
    )
    task_signals = [
        np.sum([signals[shard] * share for (_, signals), share in zip(pooled, shares, strict=False)], axis=0)
        for shard in range(shards)
    ]
    task = Term(streams[0], task_signals, pooled_weight / total)
    return [task, *(Term(stream, signals, stream.weight / total) for stream, signals in own)]
