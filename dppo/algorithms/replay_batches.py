"""Turns indices into a rank's replay into what a temporal-difference loss needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, cycle

import numpy as np

from dppo.algorithms.base import Body
from dppo.algorithms.hindsight import Hindsight
from dppo.algorithms.q_network import QInputs
from dppo.data.replay import ShardReplay
from dppo.device.storage import HOST, Array
from dppo.rollout.shard import Shard
from dppo.streams.objective import objectives_of

_BYTES_AT_ONCE, _BYTES_AT_ONCE_ON_A_DEVICE = (
    1 << 20,
    1 << 28,
)  # what stays in a cache, and what a GPU can spare


@dataclass
class ReplayBatch:
    """N samples of a body's shards, one shard's after another's."""

    body: int
    """The number of its body within the agent."""
    bounds: np.ndarray
    """`[shards + 1]`: where each shard's samples start, and N."""
    obs: QInputs
    next_obs: QInputs
    actions: np.ndarray
    next_actions: np.ndarray
    """Of discrete actions; -1 where none was taken."""
    returns: np.ndarray
    """`[critics, N]`: the discounted signals of the steps between, under the current scales and weights."""
    discounts: np.ndarray
    """`[critics, N]`: of the value of `next_obs`; zero after a termination."""
    noise: Array = None
    """`[2, N, size]`: standard normal, for continuous actions at `next_obs` and at `obs`."""

    def __len__(self) -> int:
        return len(self.actions)

    def of_shard(self, place: int) -> "ReplayBatch":
        """In tensors of its own, since torch rounds by their alignment."""
        return self.between(self.bounds[place : place + 2], copies=True)

    def between(self, bounds: np.ndarray, copies: bool = False) -> "ReplayBatch":
        rows = slice(bounds[0], bounds[-1])
        obs, next_obs = self.obs.of_rows(rows, copies), self.next_obs.of_rows(rows, copies)
        arrays = self.actions[rows], self.next_actions[rows], self.returns[:, rows], self.discounts[:, rows]
        noise = None if self.noise is None else self.noise[:, rows]
        return ReplayBatch(self.body, bounds - bounds[0], obs, next_obs, *arrays, noise)

    @property
    def truncated(self) -> np.ndarray:
        return (self.next_actions < 0) & self.discounts.any(0)


def replay_batches(
    bodies: Sequence[Body], body: Body, minibatches: Sequence[Sequence[np.ndarray]], concat: bool
) -> Iterator[ReplayBatch]:
    """One for each minibatch, which has each shard's indices. Small ones are gathered together, to save overhead."""
    size = (
        sum(map(len, minibatches[0])) * body.interface.observations.bytes_per_observation * body.config.frames
    )
    most = _BYTES_AT_ONCE if body.model.storage is HOST else _BYTES_AT_ONCE_ON_A_DEVICE
    together, shards = max(1, most // max(size, 1)), len(body.shards)
    for first in range(0, len(minibatches), together):
        parts = [own for minibatch in minibatches[first : first + together] for own in minibatch]
        whole = _gather(bodies, body, parts, concat)
        for start in range(0, len(parts), shards):
            yield whole.between(whole.bounds[start : start + shards + 1]) if len(parts) > shards else whole


def replay_of(shard: Shard) -> ShardReplay:
    assert isinstance(shard.buffer, ShardReplay)
    return shard.buffer


def _gather(bodies: Sequence[Body], body: Body, parts: Sequence[np.ndarray], concat: bool) -> ReplayBatch:
    """`parts` are the indices of each shard in turn."""
    replay, n_steps, indices = replay_of(body.shards[0]).replay, body.config.n_steps, np.concatenate(parts)
    found = replay.transitions(indices, n_steps)
    if body.config.her:
        Hindsight(body).relabel(replay, parts, found)
    objectives = objectives_of(body.streams, [found.signals])
    powers = [
        np.array([own.stream.settings.gamma**n for n in range(n_steps + 1)], float) for own in objectives
    ]
    obs, next_obs = QInputs(body.model.prepare(found.obs)), QInputs(body.model.prepare(found.next_obs))
    if concat:
        # In half of the samples the other bodies are hidden, as they are when this one's saved policy plays.
        draws = [shard.rng("company").random((len(own), 1)) for shard, own in zip(cycle(body.shards), parts)]
        for inputs, at in ((obs, indices), (next_obs, indices + replay.width * found.steps)):
            inputs.others_shown = body.model.upload(np.concatenate(draws) < 0.5).float()
            for number, other in enumerate(bodies):
                if other is not body:
                    inputs.others[number] = other.model.prepare(
                        replay_of(other.shards[0]).replay.observations(at)
                    )
    returns = np.array([(own.signals[0] * g[:-1]).sum(1) for own, g in zip(objectives, powers, strict=True)])
    discounts = np.array([own[found.steps] * found.bootstraps for own in powers])
    bounds = np.array([*accumulate(map(len, parts), initial=0)])
    arrays = map(body.model.storage.put, (found.actions, found.next_actions, returns, discounts))
    return ReplayBatch(bodies.index(body), bounds, obs, next_obs, *arrays)
