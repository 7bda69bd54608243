"""The update of an on-policy method: advantages, then epochs of minibatches. The loss is in ppo.py."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from dppo.algorithms.action_metrics import log_saturation, sigma_of
from dppo.algorithms.advantages import AdvantageEstimator
from dppo.algorithms.base import Algorithm, Body, BodySpec, Rollouts, Sizes
from dppo.algorithms.decoupling import decouple
from dppo.algorithms.normalization import update_normalizers
from dppo.algorithms.symmetry import with_mirror_image
from dppo.config import Config
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.optim.losses import Loss, LossSummary, sums_of
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard
from dppo.streams.objective import objectives_of, observe, observe_raw

KL = "policy/kl"
Buffers = Mapping[Shard, RolloutBuffer]


class OnPolicy(Algorithm):
    estimator_class = AdvantageEstimator

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        parameters = self._critic_optimizers_parameters()
        self.critic_learner = self.make_learner(parameters) if parameters else None
        self.estimators = {body: self.estimator_class(body, reducer) for body in self.bodies}
        self.epochs_run = 0

    def learn(self, rollouts: Rollouts, progress: float) -> None:
        config, buffers = self.config, dict[Shard, RolloutBuffer]()
        for body, own in zip(self.bodies, rollouts, strict=True):
            log_saturation(body, own)
            buffers |= zip(body.shards, self.compute_advantages(body, own, progress), strict=True)

        for epoch in range(config.epochs):
            for shard, buffer in buffers.items():
                buffer.shuffle(config.minibatches, config.chunk_steps, shard.index, shard.rng("minibatches"))
            for body in self.bodies:
                self.estimators[body].begin_epoch([buffers[shard] for shard in body.shards], epoch)
            for minibatch in range(config.minibatches):
                self._step(buffers, minibatch)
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
                objective.signals = [np.hstack([own, own]) for own in objective.signals]
        buffers = body.rollout_buffers(rollouts)
        if self.config.overlap:
            decouple(body, buffers)
        self.estimators[body].begin_iteration(buffers, objectives)
        return buffers

    @abstractmethod
    def loss(self, buffer: RolloutBuffer, indices: np.ndarray) -> Loss:
        """Of one shard's part of a minibatch."""

    @abstractmethod
    def critic_loss(self, buffer: RolloutBuffer, indices: np.ndarray) -> Loss:
        """The same for critics that have an optimizer of their own."""

    def _step(self, buffers: Buffers, minibatch: int) -> None:
        parts = {shard: (buffer, buffer.minibatch_indices[minibatch]) for shard, buffer in buffers.items()}
        kernel = self.fast_gradient and partial(self.fast_gradient, list(parts.values()))
        update = self.gradient_step(lambda _, shard: self.loss(*parts[shard]), kernel)
        if self.critic_learner:
            losses = [partial(self.critic_loss, *part) for part in parts.values()]
            for _ in range(self.config.critic_steps):
                last = self.critic_learner.step(losses, self.rate.for_critics)
            for summary, of_critics in zip(update.by_shard, last.by_shard, strict=True):
                summary.sums = {**summary.sums, **of_critics.sums}

    def _adapt_learning_rate(self, buffers: Buffers) -> None:
        steps = sum(update.grad_norm is not None for update in self.updates)
        if steps > 1:
            self.rate.adapt(self._last_epochs_kl())
        elif steps == 1:  # a minibatch's KL is from before its step, so it says nothing of this one
            now = [self._summaries(buffers, minibatch) for minibatch in range(self.config.minibatches)]
            self.rate.adapt(self._mean_kl(list(zip(*now, strict=True))))

    def _summaries(self, buffers: Buffers, minibatch: int) -> list[LossSummary]:
        """Of each shard's loss, without a step."""
        parts = [(buffer, buffer.minibatch_indices[minibatch]) for buffer in buffers.values()]
        if self.fast_gradient:
            return self.fast_gradient(parts, self.learner.rows.numpy())
        return [self.loss(*part).summary() for part in parts]

    def _last_epochs_kl(self) -> float:
        epoch = self.updates[-self.config.minibatches :]
        return self._mean_kl(list(zip(*(update.by_shard for update in epoch), strict=True)))

    def _mean_kl(self, by_shard: Sequence[Sequence[LossSummary]]) -> float:
        """Over all ranks."""
        by_shard = [[summary for summary in own if summary.samples] for own in by_shard]
        rows = [[sums_of(own, KL).sum(), sum(summary.samples for summary in own)] for own in by_shard]
        total, count = self.learner.reducer.sum(rows).tolist()
        return total / max(count, 1)

    def _critic_optimizers_parameters(self) -> list[nn.Parameter]:
        if self.config.critic_lr is None:
            return []
        return [parameter for body in self.bodies for parameter in body.model.critic_parameters()]

    def trained_parameters(self) -> list[nn.Parameter]:
        taken = set(self._critic_optimizers_parameters())
        return [parameter for parameter in super().trained_parameters() if parameter not in taken]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        iterations = math.ceil(config.steps / config.batch_size)
        return super().sizes(config)._replace(updates=iterations * config.epochs * config.minibatches)

    def metrics(self, body: Body) -> dict[str, float]:
        explained = self.estimators[body].explained_variance
        own = {f"{name}/explained_variance": share for name, share in explained.items()}
        return super().metrics(body) | {"update/epochs": float(self.epochs_run)} | own | sigma_of(body)

    def state_dict(self) -> dict[str, Any]:
        critics = self.critic_learner.optimizer.state_dict() if self.critic_learner else None
        return super().state_dict() | {"critic_optimizer": critics}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.critic_learner:
            self.critic_learner.optimizer.load_state_dict(state["critic_optimizer"])
