"""What the value-based methods share: temporal-difference steps on each shard's replay."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from dppo.algorithms.base import Body, BodySpec, Rollouts, Sizes
from dppo.algorithms.exploration import Exploration
from dppo.algorithms.q_network import QNetwork, of_actions
from dppo.algorithms.replay_batches import ReplayBatch, replay_of
from dppo.algorithms.replay_learning import ReplayLearning
from dppo.config import Config
from dppo.data.replay import ShardReplay
from dppo.nets.normalizers import assign
from dppo.nets.q import QModel
from dppo.optim.losses import Loss
from dppo.optim.optimizers import flatten, move_towards
from dppo.parallel.reductions import Reducer
from dppo.rollout.collector import step_jointly
from dppo.rollout.shard import Shard
from dppo.rollout.tensor_collector import collector_for
from dppo.streams.objective import objective_weights


class QLearning(ReplayLearning):
    model_class = QModel

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        self.models = [cast(QModel, body.model) for body in self.bodies]
        self.online = QNetwork(self.models, config.multi_task == "concat")
        self.target = self.online.frozen_copy() if config.target_every else self.online
        self.target_weights = flatten(self.target.parameters()) if config.target_every else None
        self.exploration = Exploration(config, self.bodies, reducer.world)
        self.target_version = object()
        """Another one whenever the target network's weights have changed."""
        self._weigh_streams()

    @abstractmethod
    def sample(self, shard: Shard, replay: ShardReplay) -> list[np.ndarray]:
        """The shard's indices for each of this iteration's minibatches."""

    @abstractmethod
    def next_values(self, batch: ReplayBatch) -> Tensor:
        """Each critic's bootstrap `[critics, N]`, in the units of its outputs."""

    def networks(self) -> list[nn.Module]:
        return [*super().networks(), *self.target.models]

    def collect(self) -> Rollouts:
        if not self.online.concat:
            return super().collect()
        by_body = [[collector_for(group, body.model) for group in body.groups] for body in self.bodies]
        step_jointly(by_body, self.online.joint_scores)
        return [[rollout for collector in own for rollout in collector.finish()] for own in by_body]

    def learn(self, rollouts: Rollouts, progress: float) -> None:
        self.exploration.advance(rollouts)
        super().learn(rollouts, progress)

    def update(self) -> None:
        self._weigh_streams()
        if self.exploration.is_warming_up:
            return
        sampled = self.batches(lambda shard: self.sample(shard, replay_of(shard)), self.online.concat)
        for minibatch, batches in enumerate(sampled):
            if minibatch == 0:
                for body, batch in zip(self.bodies, batches, strict=True):
                    self._move_popart(body, batch)
            for _ in range(self.config.epochs):
                self._step(batches)

    @torch.no_grad()
    def targets(self, batch: ReplayBatch) -> Tensor:
        """`[critics, N]`, in the units of the critics' outputs."""
        upload, (mean, std) = self.models[batch.body].upload, self.output_scales[batch.body]
        known = (batch.returns + batch.discounts * mean - mean) / std
        return upload(known) + upload(batch.discounts) * self.next_values(batch)

    def loss(self, batch: ReplayBatch) -> Loss:
        model, loss, targets = self.models[batch.body], Loss(len(batch)), self.targets(batch)
        taken = of_actions(self.online.forward(batch.body, batch.obs), model.upload(batch.actions))
        for (name, critic), value, target in zip(model.critics.items(), taken, targets, strict=True):
            loss.terms[f"{name}/value_loss"] = 1.0, self.td_error(value, target)
            loss.diagnostics[f"{name}/q"] = critic.in_scaled_units(value.detach()).sum() * critic.unit
        return loss

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        """The replay holds only the steps that are yet to be learned from."""
        iterations = math.ceil(config.steps / config.batch_size)
        iterations -= max(0, math.ceil(config.warmup_steps / config.batch_size) - 1)
        updates, rows = iterations * config.epochs * config.minibatches, config.rollout_steps + config.n_steps
        return super().sizes(config)._replace(updates=updates, replay_rows=rows)

    def metrics(self, body: Body) -> dict[str, float]:
        name = "epsilon" if self.config.exploration == "epsilon" else "temperature"
        own = {f"exploration/{name}": float(getattr(body.model.distribution, name))}
        return super().metrics(body) | own

    def state_dict(self) -> dict[str, Any]:
        own = {"target": self.target_weights, "exploration": self.exploration.state_dict()}
        return super().state_dict() | own | {"updates": self.update_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.exploration.load_state_dict(state["exploration"])
        self.update_count = state["updates"]
        self._copy_to_target(state["target"])

    def adopt_weights(self) -> None:
        self._copy_to_target(self.learner.weights)

    def _step(self, batches: Sequence[ReplayBatch]) -> None:
        """One batch for each body."""
        kernel = self.fast_gradient and partial(self.fast_gradient, batches)
        update = self.gradient_step(self.loss_by_shard(self.loss, batches), kernel)
        if update.grad_norm is not None:
            self.update_count += 1
            if self.target_weights is not None and self.update_count % (self.config.target_every or 1) == 0:
                move_towards(self.target_weights, self.learner.weights, self.config.target_rate)
                self.target_version = object()

    @torch.no_grad()
    def _move_popart(self, body: Body, batch: ReplayBatch) -> None:
        """The target network is rescaled too, so that the two can be averaged."""
        streams, number = [stream for stream in body.streams if stream.settings.has_critic], batch.body
        if not any(stream.popart for stream in streams):
            return
        mean, std = self.output_scales[number]
        following = getattr(self.fast_gradient, "next_values", lambda b: self.storage.of(self.next_values(b)))
        parts = map(batch.of_shard, range(len(body.shards)))
        targets = [
            b.returns + b.discounts * (following(b) * std + mean) if len(b) else b.returns for b in parts
        ]
        for index, stream in enumerate(streams):
            if stream.popart:
                stream.popart.update(self.reducer.moments_of([own[index] for own in targets]))
                for network in dict.fromkeys((self.online, self.target)):
                    network.models[number].critics[stream.name].rescale(stream.popart.mean, stream.popart.std)
        self.target_version = object()
        self._weigh_streams()

    def _weigh_streams(self) -> None:
        """Sets the weights with which the policy adds up the critics, so that its scores are in the task's units."""
        self.output_scales: list[np.ndarray] = []
        """For each body `[2, critics, 1]`: the mean and std that turn its critics' outputs into scaled rewards."""
        for body, model in zip(self.bodies, self.models, strict=True):
            by_critic = [[[critic.mean.item()], [critic.std.item()]] for critic in model.critics.values()]
            self.output_scales.append(self.storage.put(scales := np.array(by_critic).swapaxes(0, 1)))
            unit = body.streams[0].unit * scales[1, 0, 0]
            assign(model.weights, [weight * unit for weight in objective_weights(body.streams)])

    def _copy_to_target(self, weights: Tensor | None) -> None:
        if self.target_weights is None or weights is None:
            return
        self.target_weights.copy_(weights)
        self.target_version = object()
        for ours, theirs in zip(self.models, self.target.models, strict=True):
            for own, other in zip(ours.critic_list.buffers(), theirs.critic_list.buffers(), strict=True):
                other.copy_(own)
