"""Turns indices into a shard's replay into what a temporal-difference loss needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dppo.algorithms.base import Body
from dppo.algorithms.q_network import QInputs
from dppo.data.replay import Replay
from dppo.rollout.shard import Shard
from dppo.streams.objective import objectives_of

_BYTES_AT_ONCE = 1 << 20


@dataclass
class ReplayBatch:
    """N samples of one shard."""

    body: int
    """The number of its body within the agent."""
    obs: QInputs
    next_obs: QInputs
    actions: np.ndarray
    next_actions: np.ndarray
    """-1 where none was taken."""
    returns: np.ndarray
    """`[critics, N]`: the discounted signals of the steps between, under the current scales and weights."""
    discounts: np.ndarray
    """`[critics, N]`: of the value of `next_obs`; zero after a termination."""

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: slice) -> "ReplayBatch":
        by_row = (self.obs[rows], self.next_obs[rows], self.actions[rows], self.next_actions[rows])
        return ReplayBatch(self.body, *by_row, self.returns[:, rows], self.discounts[:, rows])

    @property
    def truncated(self) -> np.ndarray:
        return (self.next_actions < 0) & self.discounts.any(0)


def replay_batches(
    bodies: Sequence[Body], body: Body, shard: Shard, minibatches: Sequence[np.ndarray], concat: bool
) -> Iterator[ReplayBatch]:
    """One for each array of indices. Small ones are gathered together, which saves most of the overhead."""
    size = max(map(len, minibatches)) * body.interface.observations.bytes_per_observation * body.config.frames
    together = max(1, _BYTES_AT_ONCE // max(size, 1))
    for first in range(0, len(minibatches), together):
        group = minibatches[first : first + together]
        whole, end = _gather(bodies, body, shard, np.concatenate(group), concat), 0
        for indices in group:
            yield whole[end : (end := end + len(indices))]


def replay_of(shard: Shard) -> Replay:
    assert isinstance(shard.buffer, Replay)
    return shard.buffer


def _gather(
    bodies: Sequence[Body], body: Body, shard: Shard, indices: np.ndarray, concat: bool
) -> ReplayBatch:
    replay, n_steps = replay_of(shard), body.config.n_steps
    found = replay.transitions(indices, n_steps)
    objectives = objectives_of(body.streams, [found.signals])
    gammas = [objective.stream.settings.gamma for objective in objectives]
    obs, next_obs = QInputs(body.model.prepare(found.obs)), QInputs(body.model.prepare(found.next_obs))
    if concat:
        # In half of the samples the other bodies are hidden, as they are when this one's saved policy plays.
        shown = shard.rng("company").random((len(indices), 1)) < 0.5
        for inputs, at in ((obs, indices), (next_obs, indices + replay.width * found.steps)):
            inputs.others_shown = body.model.upload(shown).float()
            for number, other in enumerate(bodies):
                if other is not body:
                    seen = replay_of(other.shards[body.shards.index(shard)]).observations(at)
                    inputs.others[number] = other.model.prepare(seen)
    returns = [
        (own.signals[0] * g ** np.arange(n_steps)).sum(1) for own, g in zip(objectives, gammas, strict=True)
    ]
    discounts = np.array([gamma**found.steps * found.bootstraps for gamma in gammas])
    number = bodies.index(body)
    return ReplayBatch(number, obs, next_obs, found.actions, found.next_actions, np.array(returns), discounts)
