"""The loop of the value-based methods: temporal-difference steps on each shard's replay."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from dppo.algorithms.base import Batches, Rollouts, Sizes
from dppo.algorithms.body import BodySpec
from dppo.algorithms.exploration import Exploration
from dppo.algorithms.replay_batches import ReplayBatch, replay_of
from dppo.algorithms.replay_learning import ReplayLearning
from dppo.config import Config
from dppo.data.replay import ShardReplay
from dppo.nets.normalizers import assign
from dppo.nets.q import QModel
from dppo.optim.losses import Terms
from dppo.parallel.reductions import Reducer
from dppo.rollout.collector import step_jointly
from dppo.rollout.shard import Shard
from dppo.rollout.tensor_collector import collector_for
from dppo.streams.stream import TASK


class QLearning(ReplayLearning):
    model_class = QModel

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        super().__init__(config, specs, reducer, device)
        self.models = [cast(QModel, body.model) for body in self.bodies]
        self.is_concatenated = config.multi_task == "concat" and len(self.models) > 1
        for model in self.models if self.is_concatenated else ():
            model.company, model.compiled = self.models, None
        if config.target_every:  # it has the statistics of its own critics, which belong to their weights
            of_critics = {buffer for model in self.models for buffer in model.critic_list.buffers()}
            buffers = {buffer for model in self.models for buffer in model.buffers()}
            self.make_targets(shared=buffers - of_critics)
        self.exploration = Exploration(config, self.bodies, reducer.world)

    @abstractmethod
    def sample(self, shard: Shard, replay: ShardReplay) -> list[np.ndarray]:
        """The shard's indices for each of this iteration's minibatches."""

    def update(self) -> None:
        self.weigh_streams()
        if self.exploration.is_warming_up:
            return
        sampled = self.batches(lambda shard: self.sample(shard, replay_of(shard)), self.is_concatenated)
        for minibatch, batches in enumerate(sampled):
            if minibatch == 0 and any(stream.popart for stream in self.bodies[0].streams):
                self._move_popart(batches)
            for _ in range(self.config.epochs):
                update = self.step_optimizer(self.learner, self.critic_terms, batches, self.rate.value)
                self.updates.append(update)
                if update.grad_norm is not None:
                    self.step_declared_networks(batches)
                    self.count_update()

    def critic_terms(self, batch: ReplayBatch) -> Terms:
        """By name, a weight and each sample's loss `[N]`."""
        targets, terms = self.td_targets(batch), Terms()
        for name, values in batch.model.of_actions(batch.model.q_values(batch.obs), batch.actions).items():
            mean, std, unit = batch.units[name]
            terms[f"{name}/value_loss"] = 1.0, self.checked_td_error(values, targets[name])
            terms[f"{name}/q"] = 0, (values + mean / std if mean else values) * (std * unit)
        return terms

    def collect(self) -> Rollouts:
        if not self.is_concatenated:
            return super().collect()
        by_body = [
            [collector_for(group, body.model, in_lock_step=True) for group in body.groups]
            for body in self.bodies
        ]
        step_jointly(by_body, self.models[0].joint_scores)
        return [[rollout for collector in of_body for rollout in collector.finish()] for of_body in by_body]

    def learn(self, rollouts: Rollouts, progress: float) -> None:
        self.exploration.advance(rollouts)
        super().learn(rollouts, progress)

    def weigh_streams(self) -> None:
        """Also sets the weights by which the policy adds up the critics, so that its scores are in the task's units."""
        super().weigh_streams()
        for body, weights in self.stream_weights.items():
            _, std, unit = self.critic_units[body][TASK]
            assign(body.model.get_buffer("weights"), [weight * unit * std for weight in weights.values()])

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        """The replay holds only the steps that are yet to be learned from."""
        iterations = math.ceil(config.steps / config.batch_size)
        iterations -= max(0, math.ceil(config.warmup_steps / config.batch_size) - 1)
        updates, rows = iterations * config.epochs * config.minibatches, config.rollout_steps + config.n_steps
        return super().sizes(config)._replace(updates=updates, replay_rows=rows)

    def metrics(self, body: Any) -> dict[str, float]:
        name = "epsilon" if self.config.exploration == "epsilon" else "temperature"
        return super().metrics(body) | {f"exploration/{name}": float(getattr(body.model.distribution, name))}

    def state_dict(self) -> dict[str, Any]:
        target = self.target_weights[0].weights if self.target_weights else None
        progress = {"exploration": self.exploration.state_dict(), "updates": self.update_count}
        return super().state_dict() | progress | {"target": target}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.exploration.load_state_dict(state["exploration"])
        self.update_count = state["updates"]
        self.adopt_weights()
        for target in self.target_weights:
            target.load(state["target"])

    def adopt_weights(self) -> None:
        super().adopt_weights()
        for body, target in self.target_models.items():
            originals, copies = body.model.critic_list.buffers(), target.critic_list.buffers()
            for original, copy in zip(originals, copies, strict=True):
                copy.copy_(original)

    def _targets_as_terms(self, batch: ReplayBatch) -> Terms:
        return {name: (0, values) for name, values in self.td_targets(batch).items()}

    def _move_popart(self, batches: Batches) -> None:
        """The target network is rescaled too, so that the two can be averaged."""
        losses = self.shard_losses(self._targets_as_terms, batches, trains_the_policy=False)
        found = self.learner.gradients.values(losses)
        for body in self.bodies:
            of_body, found = found[: len(body.shards)], found[len(body.shards) :]
            for stream in (stream for stream in body.streams if stream.popart):
                assert stream.popart
                mean, std, _ = self.critic_units[body][stream.name]
                targets = [of_shard.get(stream.name, self.learner.weights[:0]) for of_shard in of_body]
                scaled = [self.storage.of(values.double()) * std + mean for values in targets]
                stream.popart.update(self.reducer.moments_of(scaled))
                for model in dict.fromkeys((body.model, self.target_models[body])):
                    model.critics[stream.name].rescale(stream.popart.mean, stream.popart.std)
        self.weigh_streams()
