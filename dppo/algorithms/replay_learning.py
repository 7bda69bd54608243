"""What the built-in off-policy methods share: one replay for a rank's shards, and minibatches from it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dppo.algorithms.base import Batches, Sizes
from dppo.algorithms.body import Body, BodySpec
from dppo.algorithms.hindsight import Hindsight
from dppo.algorithms.normalization import update_normalizers
from dppo.algorithms.off_policy import OffPolicy
from dppo.algorithms.replay_batches import CriticUnits, ReplayBatch, Sampled, replay_of, sampled_minibatches
from dppo.config import Config
from dppo.data.replay import Replay, ShardReplay
from dppo.data.rollout import Rollout
from dppo.errors import InputError
from dppo.optim.losses import shown
from dppo.optim.weights import Target, frozen_copy
from dppo.parallel.reductions import Reducer
from dppo.rollout.group import columns_of
from dppo.rollout.shard import Shard
from dppo.streams.objective import objective_weights


class ReplayLearning(OffPolicy):
    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        self.update_count = 0
        self.target_models: dict[Body, Any] = {body: body.model for body in self.bodies}
        self.target_weights: list[Target] = []
        self.weigh_streams()

    @abstractmethod
    def next_values(self, batch: ReplayBatch) -> dict[str, Tensor]:
        """Each critic's bootstrap `[N]`, in the units of its outputs."""

    def td_targets(self, batch: ReplayBatch) -> dict[str, Tensor]:
        """What each critic is fitted to, `[N]`. It has no gradient."""
        with torch.no_grad():
            values, shape = self.next_values(batch), (len(batch),)
        if not isinstance(values, dict) or any(
            getattr(values.get(name), "shape", 0) != shape for name in batch.units
        ):
            raise InputError(
                f"next_values must return a dict with a tensor {list(shape)} for each of {[*batch.units]}, "
                f"and returns {shown(values)}"
            )
        return {
            name: returns + batch.discounts[name] * values[name] for name, returns in batch.returns.items()
        }

    def td_error(self, values: Tensor, targets: Tensor) -> Tensor:
        if self.config.q_loss == "huber":
            return functional.huber_loss(values, targets, reduction="none")
        return 0.5 * (values - targets).square()

    def checked_td_error(self, values: Tensor, targets: Tensor) -> Tensor:
        if getattr(errors := self.td_error(values, targets), "shape", None) != values.shape:
            raise InputError(
                f"td_error must return the shape of its values, {list(values.shape)}, and not {shown(errors)}"
            )
        return errors

    def make_targets(self, shared: Iterable[Tensor]) -> None:
        """Gives each body a target copy of its model, which shares those buffers."""
        models, copies = frozen_copy([body.model for body in self.bodies], shared)
        self.target_models = dict(zip(self.bodies, models, strict=True))
        learners = (self.learner, self.critic_learner)
        self.target_weights = [Target(learner.flat, copies) for learner in learners if learner]

    def count_update(self) -> None:
        """It moves the target networks when that is due."""
        self.update_count += 1
        if self.update_count % (self.config.target_every or 1) == 0:
            for target in self.target_weights:
                target.move(self.config.target_rate)

    def weigh_streams(self) -> None:
        self.stream_weights: dict[Body, dict[str, float]] = {}
        self.critic_units: dict[Body, dict[str, CriticUnits]] = {}
        for body in self.bodies:
            critics, units = body.model.critics, {stream.name: stream.unit for stream in body.streams}
            self.stream_weights[body] = objective_weights(body.streams)
            self.critic_units[body] = {
                name: CriticUnits(critic.mean.item(), critic.std.item(), units[name])
                for name, critic in critics.items()
            }

    def make_buffer(self, body: Body, shard: Shard) -> ShardReplay:
        """A rank's shards lie side by side in one replay, so that one gather serves them all."""
        first, columns = body.shards[0], columns_of(body.shards)
        if shard is first:
            rows, is_discrete = self.sizes(body.config).replay_rows, not body.interface.actions.continuous
            replay = Replay(rows, columns[-1].stop, body.config.frames, self.storage, is_discrete)
        else:
            replay = replay_of(first).replay
        return ShardReplay(replay, columns[shard.index - first.index])

    def store(self, body: Body, rollouts: Sequence[Rollout], signals: Sequence[np.ndarray]) -> None:
        replay, rollout = replay_of(body.shards[0]).replay, Rollout.joined(rollouts)
        if self.config.her:
            rollout = Hindsight(body).store(replay, rollout)
        replay.add(rollout, np.concatenate(signals, 1))

    def update_normalizers(self, body: Body, rollouts: Sequence[Rollout]) -> None:
        super().update_normalizers(body, rollouts)
        if self.config.her:  # the networks also see achieved goals in the place of desired ones
            relabelled = [Hindsight(body).relabelled(rollout) for rollout in rollouts]
            update_normalizers(body, relabelled, self.reducer)

    def sample_uniformly(self, shard: Shard, minibatches: int) -> list[np.ndarray]:
        """A shard's part of a batch follows its part of the envs, so every transition is as likely."""
        config, counts = self.config, []
        for number in range(self.update_count, self.update_count + minibatches):
            # Shards whose part is no whole number take turns at the remainder.
            offset, envs = number % config.num_envs, shard.envs
            first, last = (env * config.replay_batch + offset for env in (envs.start, envs.stop))
            counts.append(last // config.num_envs - first // config.num_envs)
        indices = replay_of(shard).sample(sum(counts), config.n_steps, shard.rng("replay"))
        return [indices[first:last] for first, last in pairwise(accumulate(counts, initial=0))]

    def batches(self, sample: Callable[[Shard], list[np.ndarray]], concat: bool = False) -> Iterator[Batches]:
        """One for each minibatch. `sample` gives a shard's indices for each minibatch."""
        sources = [
            sampled_minibatches(self.bodies, body, list(zip(*map(sample, body.shards), strict=True)), concat)
            for body in self.bodies
        ]
        return map(self._batches_of, zip(*sources, strict=True))

    def _batches_of(self, by_body: Sequence[Sampled]) -> Batches:
        shards = len(self.bodies[0].shards)

        def make(places: Sequence[int]) -> ReplayBatch:
            number = places[0] // shards
            within_body = [place % shards for place in places]
            return ReplayBatch(self, self.bodies[number], by_body[number], within_body)

        sizes = [
            (number, last - first) if last > first else None
            for number, sampled in enumerate(by_body)
            for first, last in pairwise(sampled.bounds)
        ]
        return Batches(sizes, make)

    def adopt_weights(self) -> None:
        for target in self.target_weights:
            target.load()

    def metrics(self, body: Body) -> dict[str, float]:
        return super().metrics(body) | {"update/count": float(self.update_count)}


def replay_sizes(config: Config, updates: int | None) -> Sizes:
    """Of a method that samples uniformly."""
    rows = max(math.ceil(config.replay_size / config.num_envs), config.rollout_steps + config.n_steps)
    return Sizes(config.replay_batch * (len(config.envs) or 1), "--replay-batch", updates, rows)
