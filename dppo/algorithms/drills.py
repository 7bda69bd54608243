"""Turns places in a shard's replay into what a temporal-difference loss needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dppo.algorithms.base import Body
from dppo.algorithms.q_network import View
from dppo.rollout.replay import Replay
from dppo.streams.objective import terms_of

_BYTES_AT_ONCE = 1 << 20


@dataclass
class Drill:
    """N samples of one shard of one body."""

    now: View
    later: View
    actions: np.ndarray
    next_actions: np.ndarray
    """-1 where none was taken."""
    returns: np.ndarray
    """`[critics, N]`: the discounted signals of the steps between, under today's scales and weights."""
    discounts: np.ndarray
    """`[critics, N]`: of the value at `later`; zero after a termination."""

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: slice) -> "Drill":
        return Drill(
            self.now[rows],
            self.later[rows],
            self.actions[rows],
            self.next_actions[rows],
            self.returns[:, rows],
            self.discounts[:, rows],
        )


def drills(
    bodies: Sequence[Body], body: int, shard: int, batches: Sequence[np.ndarray], concat: bool
) -> Iterator[Drill]:
    """One for each batch of places. Small ones are gathered together, which saves most of the overhead."""
    own = bodies[body]
    size = max(map(len, batches)) * own.interface.observations.bytes_per_observation * own.config.frames
    together = max(1, _BYTES_AT_ONCE // max(size, 1))
    for first in range(0, len(batches), together):
        group = batches[first : first + together]
        whole, end = _drill(bodies, body, shard, np.concatenate(group), concat), 0
        for places in group:
            yield whole[end : (end := end + len(places))]


def replay_of(body: Body, shard: int) -> Replay:
    replay = body.shards[shard].replay
    assert replay
    return replay


def _drill(bodies: Sequence[Body], body: int, shard: int, places: np.ndarray, concat: bool) -> Drill:
    own, n_steps = bodies[body], bodies[body].config.n_steps
    replay = replay_of(own, shard)
    found = replay.transitions(places, n_steps)
    terms = terms_of(own.streams, [found.signals])
    gammas = [term.stream.settings.gamma for term in terms]
    others = {index: other for index, other in enumerate(bodies) if concat and index != body}
    shown = None
    if others:  # in half of the samples the body is alone, as it is when its saved policy plays
        halves = own.shards[shard].rng("company").random((len(places), 1)) < 0.5
        shown = own.model.upload(halves).float()

    def company(at: np.ndarray) -> dict[int, dict[str, torch.Tensor]]:
        return {
            i: other.model.prepare(replay_of(other, shard).observations(at)) for i, other in others.items()
        }

    return Drill(
        now=View(own.model.prepare(found.obs), company(places), shown),
        later=View(own.model.prepare(found.next_obs), company(places + replay.width * found.steps), shown),
        actions=found.actions,
        next_actions=found.next_actions,
        returns=np.array(
            [(t.signals[0] * g ** np.arange(n_steps)).sum(1) for t, g in zip(terms, gammas, strict=True)]
        ),
        discounts=np.array([gamma**found.steps * found.bootstraps for gamma in gammas]),
    )
