"""The update of an on-policy method: advantages, then epochs of minibatches. The loss is in ppo.py."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from torch import nn

from dppo.algorithms.action_metrics import log_saturation, sigma_of
from dppo.algorithms.advantages import AdvantageEstimator
from dppo.algorithms.base import Algorithm, Batches, Rollouts, Sizes
from dppo.algorithms.body import Body, BodySpec
from dppo.algorithms.decoupling import decouple
from dppo.algorithms.minibatch import Minibatch, size_of
from dppo.algorithms.normalization import update_normalizers
from dppo.algorithms.symmetry import with_mirror_image
from dppo.config import Config
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.optim.losses import LossSummary, Terms, sums_of
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard
from dppo.streams.objective import objectives_of, observe, observe_raw

KL = "policy/kl"
Buffers = Mapping[Shard, RolloutBuffer]


class OnPolicy(Algorithm):
    estimator_class = AdvantageEstimator
    keeps_old_policy = False
    """Whether its minibatches have `kl_to_old_policy`."""

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        self.estimators = {body: self.estimator_class(body, reducer) for body in self.bodies}
        self.epochs_run = 0

    def learn(self, rollouts: Rollouts, progress: float) -> None:
        config, buffers = self.config, dict[Shard, RolloutBuffer]()
        for body, of_body in zip(self.bodies, rollouts, strict=True):
            log_saturation(body, of_body)
            buffers |= zip(body.shards, self.compute_advantages(body, of_body, progress), strict=True)

        for epoch in range(config.epochs):
            for shard, buffer in buffers.items():
                buffer.shuffle(config.minibatches, config.chunk_steps, shard.index, shard.rng("minibatches"))
            for body in self.bodies:
                self.estimators[body].begin_epoch([buffers[shard] for shard in body.shards], epoch)
            for minibatch in range(config.minibatches):
                self._update(self.minibatch_at(buffers, minibatch))
            self.epochs_run = epoch + 1
            if config.target_kl is not None and self._last_epochs_kl() > config.target_kl:
                break

        if config.lr_schedule == "adaptive":
            self._adapt_learning_rate(buffers)
        for body in self.bodies:
            for stream in body.streams:
                stream.learn(body.shards)
            update_normalizers(body, [buffers[shard].rollout for shard in body.shards], self.reducer)
        # Saves each recurrent critic's state for the next rollout, which begins with any steps that are held back.
        for shard, buffer in buffers.items():
            shard.episodes.recurrent |= buffer.critic_states(buffer.steps - shard.episodes.buffer.steps)

    def compute_advantages(
        self, body: Body, rollouts: Sequence[Rollout], progress: float
    ) -> list[RolloutBuffer]:
        """Each shard's rollout in a buffer, with the advantages and value targets of each reward stream."""
        if self.config.whole_episodes:  # steps wait in the env's units, and are scaled when they are released
            raw = observe_raw(body.streams, body.shards, rollouts, progress)
            released = [
                shard.episodes.buffer.release(rollout, signals)
                for shard, rollout, signals in zip(body.shards, rollouts, raw, strict=True)
            ]
            rollouts = [rollout for rollout, _ in released]
            objectives = objectives_of(body.streams, [signals for _, signals in released])
        else:
            objectives = observe(body.streams, body.shards, rollouts, progress)
        if self.config.symmetry:
            rollouts = [with_mirror_image(rollout, body) for rollout in rollouts]
            for objective in objectives:
                objective.signals = [np.hstack([signal, signal]) for signal in objective.signals]
        buffers = body.rollout_buffers(rollouts)
        if self.config.overlap:
            decouple(body, buffers)
        for buffer in buffers if self.keeps_old_policy else ():
            buffer.keep_policy(
                has_acted=not (self.config.overlap or self.config.symmetry or self.config.whole_episodes)
            )
        self.estimators[body].begin_iteration(buffers, objectives)
        return buffers

    @abstractmethod
    def loss(self, batch: Minibatch) -> Terms:
        """What the policy's optimizer minimizes."""

    @abstractmethod
    def critic_terms(self, batch: Minibatch) -> Terms: ...

    def minibatch_at(self, buffers: Buffers, minibatch: int) -> Batches:
        pairs = self.shards
        selections = [buffers[shard].selections[minibatch] for _, shard in pairs]

        def make(places: Sequence[int]) -> Minibatch:
            shards, chosen = [pairs[place][1] for place in places], [selections[place] for place in places]
            return Minibatch(pairs[places[0]][0], shards, [buffers[shard] for shard in shards], chosen)

        sizes = [size_of(body, selection) for (body, _), selection in zip(pairs, selections, strict=True)]
        return Batches(sizes, make)

    def _update(self, batches: Batches) -> None:
        self.updates.append(update := self.step_optimizer(self.learner, self.loss, batches, self.rate.value))
        if self.critic_learner:
            for _ in range(self.config.critic_steps):
                rate = self.rate.for_critics
                last = self.step_optimizer(self.critic_learner, self.critic_terms, batches, rate)
            for summary, of_critics in zip(update.by_shard, last.by_shard, strict=True):
                summary.sums = {**summary.sums, **of_critics.sums}
        self.step_declared_networks(batches)

    def _adapt_learning_rate(self, buffers: Buffers) -> None:
        steps = sum(update.grad_norm is not None for update in self.updates)
        if steps > 1:
            self.rate.adapt(self._last_epochs_kl())
        elif steps == 1:  # a minibatch's KL is from before its step, so it says nothing of this one
            batches = (self.minibatch_at(buffers, minibatch) for minibatch in range(self.config.minibatches))
            losses = (self.shard_losses(self.loss, batch, trains_the_policy=False) for batch in batches)
            now = map(self.learner.summaries, losses)
            self.rate.adapt(self._mean_kl(list(zip(*now, strict=True))))

    def _last_epochs_kl(self) -> float:
        epoch = self.updates[-self.config.minibatches :]
        return self._mean_kl(list(zip(*(update.by_shard for update in epoch), strict=True)))

    def _mean_kl(self, by_shard: Sequence[Sequence[LossSummary]]) -> float:
        """Over all ranks."""
        by_shard = [[summary for summary in summaries if summary.samples] for summaries in by_shard]
        rows = [[sums_of(parts, KL).sum(), sum(part.samples for part in parts)] for parts in by_shard]
        total, count = self.learner.reducer.sum(rows).tolist()
        return total / max(count, 1)

    def critic_parameters(self) -> list[nn.Parameter]:
        if self.config.critic_lr is None:
            return []
        return [parameter for body in self.bodies for parameter in body.model.critic_parameters()]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        iterations = math.ceil(config.steps / config.batch_size)
        return super().sizes(config)._replace(updates=iterations * config.epochs * config.minibatches)

    def metrics(self, body: Body) -> dict[str, float]:
        explained = self.estimators[body].explained_variance
        shares = {f"{name}/explained_variance": share for name, share in explained.items()}
        return super().metrics(body) | {"update/epochs": float(self.epochs_run)} | shares | sigma_of(body)
