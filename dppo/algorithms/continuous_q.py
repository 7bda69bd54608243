"""What SAC and TD3 share: critics of continuous actions learn from replay, and the actor climbs their values."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from dppo.algorithms.base import BodySpec, Sizes
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.algorithms.replay_learning import ReplayLearning, replay_sizes
from dppo.config import Config
from dppo.nets.continuous_q import ContinuousQModel
from dppo.optim.losses import Loss
from dppo.optim.optimizers import flatten, move_towards
from dppo.parallel.reductions import Reducer
from dppo.streams.objective import objective_weights


class ContinuousQLearning(ReplayLearning):
    fast_gradient: Any

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        self.models = [cast(ContinuousQModel, body.model) for body in self.bodies]
        self.critic_learner = self.make_learner(self._critic_parameters())
        # The target networks have weights of their own, and share the normalizers.
        copies: dict[int, Any] = {id(own): own for model in self.models for own in model.buffers()}
        self.target_models = copy.deepcopy(self.models, copies)
        self.target_weights = [flatten([copies[id(p)] for p in own.parameters]) for own in self.learners]
        self.target_version = object()
        """Another one whenever the target networks' weights have changed."""
        self.steps_seen = 0
        self._weigh_streams()

    @abstractmethod
    def next_values(self, batch: ReplayBatch) -> Tensor:
        """Each stream's bootstrap `[streams, N]`."""

    @abstractmethod
    def actor_loss(self, batch: ReplayBatch) -> Loss: ...

    def update(self) -> None:
        config = self.config
        self._weigh_streams()
        before, self.steps_seen = self.steps_seen, self.steps_seen + config.batch_size
        if not (count := _updates_within(config, self.steps_seen) - _updates_within(config, before)):
            return
        noise = [
            [self.storage.generator(shard.rng("noise")) for shard in body.shards] for body in self.bodies
        ]
        for batches in self.batches(partial(self.sample_uniformly, minibatches=count)):
            for batch, rngs in zip(batches, noise, strict=True):
                shapes = ((2, size, batch.actions.shape[1]) for size in np.diff(batch.bounds).tolist())
                parts = [
                    rng.standard_normal(shape, np.float32) for rng, shape in zip(rngs, shapes, strict=True)
                ]
                batch.noise = np.concatenate(parts, 1)
            self._step(batches)

    def loss(self, batch: ReplayBatch) -> Loss:
        """The critics'."""
        model, loss = self.models[batch.body], Loss(len(batch))
        with torch.no_grad():
            targets = model.upload(batch.returns) + model.upload(batch.discounts) * self.next_values(batch)
        actions = model.upload(batch.actions)
        for (name, twins), target in zip(model.twins.items(), targets, strict=True):
            values = torch.stack([model.q(critic, batch.obs.inputs, actions) for critic in twins])
            loss.terms[f"{name}/value_loss"] = 1.0, self.td_error(values, target.expand_as(values))
            loss.diagnostics[f"{name}/q"] = values.detach().mean(0).sum() * twins[0].unit
        return loss

    def objective(self, batch: ReplayBatch, values: Sequence[Tensor]) -> Tensor:
        """Each stream's values `[N]` -> their weighted sum, in which costs count against the reward."""
        pairs = zip(self.stream_weights[batch.body], values, strict=True)
        return torch.stack([weight * own for weight, own in pairs]).sum(0)

    def networks(self) -> list[nn.Module]:
        return [*super().networks(), *self.target_models]

    def trained_parameters(self) -> list[nn.Parameter]:
        of_critics = set(self._critic_parameters())
        return [parameter for parameter in super().trained_parameters() if parameter not in of_critics]

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        steps = math.ceil(config.steps / config.batch_size) * config.batch_size
        return replay_sizes(config, _updates_within(config, steps))

    def state_dict(self) -> dict[str, Any]:
        own = {"critic_optimizer": self.critic_learner.optimizer.state_dict(), "targets": self.target_weights}
        return super().state_dict() | own | {"updates": self.update_count, "steps": self.steps_seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.critic_learner.optimizer.load_state_dict(state["critic_optimizer"])
        self.update_count, self.steps_seen = state["updates"], state["steps"]
        self._copy_to_targets(state["targets"])

    def adopt_weights(self) -> None:
        self._copy_to_targets([learner.weights for learner in self.learners])

    def _step(self, batches: Sequence[ReplayBatch]) -> None:
        config, kernel, loss = self.config, self.fast_gradient, self.loss_by_shard(self.loss, batches)
        losses = [partial(loss, *pair) for pair in self.shards]
        rate = self.rate.value if config.critic_lr is None else self.rate.for_critics
        self.updates.append(
            update := self.critic_learner.step(losses, rate, kernel and partial(kernel, batches))
        )
        if update.grad_norm is None:
            return
        self.update_count += 1
        if self.update_count % config.critic_steps == 0:
            of_actor = self.loss_by_shard(self.actor_loss, batches)
            self.gradient_step(of_actor, kernel and partial(kernel.actor_gradients, batches))
        if self.update_count % (config.target_every or 1) == 0:
            for target, learner in zip(self.target_weights, self.learners, strict=True):
                move_towards(target, learner.weights, config.target_rate)
            self.target_version = object()

    def _critic_parameters(self) -> list[nn.Parameter]:
        return [parameter for body in self.bodies for parameter in body.model.critic_parameters()]

    def _weigh_streams(self) -> None:
        self.stream_weights = [objective_weights(body.streams) for body in self.bodies]

    def _copy_to_targets(self, weights: Sequence[Tensor]) -> None:
        for target, own in zip(self.target_weights, weights, strict=True):
            target.copy_(own)
        self.target_version = object()


def _updates_within(config: Config, steps: int) -> int:
    """Those that follow the warm-up. An update takes a batch from each of the run's bodies."""
    return int(max(0, steps - config.warmup_steps) * config.updates_per_step / (len(config.envs) or 1))
