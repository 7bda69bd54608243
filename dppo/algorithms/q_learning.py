"""What the value-based methods share: rounds of temporal-difference steps on each shard's replay."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dppo.algorithms.base import Algorithm, Body, Rollouts, Task
from dppo.algorithms.drills import Drill, drills, replay_of
from dppo.algorithms.exploration import Exploration
from dppo.algorithms.q_network import QNetwork, of_actions
from dppo.config import Config
from dppo.nets.q import QModel
from dppo.optim.learner import Loss, Report, tally_reports
from dppo.optim.optimizers import flatten
from dppo.parallel.reductions import Reducer
from dppo.rollout.batch import Batch
from dppo.rollout.collector import collect_jointly
from dppo.rollout.normalization import update_normalizers
from dppo.rollout.replay import Replay
from dppo.rollout.shard import Shard
from dppo.spaces.interface import MASK
from dppo.streams.objective import observe_raw, term_weights


class QLearning(Algorithm):
    bootstrap: Callable[[int, Drill], Tensor] | None = None
    """Optional: `next_values` as a tensor that never leaves the device."""

    def __init_subclass__(cls) -> None:
        """A parent's `bootstrap` doesn't hold for changed targets."""
        changes = {"next_values", "values_that_choose", "scores", "targets"} & vars(cls).keys()
        if changes and "bootstrap" not in vars(cls):
            cls.bootstrap = None

    def __init__(self, config: Config, tasks: Sequence[Task], reducer: Reducer, device: str) -> None:
        super().__init__(config, tasks, reducer, device)
        self.models = [cast(QModel, body.model) for body in self.bodies]
        self.online = QNetwork(self.models, config.multi_task == "concat")
        self.target = self.online.frozen_copy() if config.target_every else self.online
        self.target_weights = flatten(self.target.parameters()) if config.target_every else None
        self.learner = self.learner_of(self.online.parameters())
        self.exploration = Exploration(config, self.bodies, reducer.world)
        self.updates = 0
        self._weigh_streams()

    @abstractmethod
    def batches(self, shard: Shard, replay: Replay) -> list[np.ndarray]:
        """The shard's places for each of this round's batches."""

    @abstractmethod
    def next_values(self, body: int, drill: Drill) -> np.ndarray:
        """Each critic's bootstrap `[critics, N]`, in the units of its outputs."""

    def scores(self, body: int, values: np.ndarray, drill: Drill) -> Tensor:
        """Values `[critics, N, actions]` at `drill.later`, weighed and masked as the policy sees them."""
        model, inputs = self.models[body], drill.later.inputs
        if len(values) == 1 and MASK not in inputs:
            return torch.from_numpy(values[0] * model.weights.item())
        return model.scores(torch.from_numpy(values).to(model.device), inputs).cpu()

    def collect(self) -> Rollouts:
        if not self.online.concat:
            return super().collect()
        configs = [body.config for body in self.bodies]
        by_shard = [
            collect_jointly(shards, self.models, configs, self.online.joint_scores)
            for shards in zip(*(body.shards for body in self.bodies), strict=True)
        ]
        return list(zip(*by_shard, strict=True))

    @np.errstate(all="ignore")  # what overflows is reported by name
    def learn(self, rollouts: Rollouts, progress: float) -> None:
        self.rate.begin_iteration(progress)
        for body, own in zip(self.bodies, rollouts, strict=True):
            for shard, signals in enumerate(observe_raw(body.streams, own, progress)):
                replay_of(body, shard).add(own[shard], signals)
            if body.model.normalizers or body.config.feature_norm:
                update_normalizers(body.model, [Batch(rollout, body.model) for rollout in own], self.reducer)
        self.exploration.advance(rollouts)
        self._weigh_streams()
        if not self.exploration.is_warming_up:
            self._round()
        for body in self.bodies:
            for stream in body.streams:
                stream.learn(body.shards)

    def targets(self, body: int, drill: Drill) -> np.ndarray:
        """`[critics, N]`, in scaled rewards."""
        mean, std = self._statistics[body]
        return drill.returns + drill.discounts * (self.next_values(body, drill) * std + mean)

    def loss(self, body: int, shard: Shard, drill: Drill) -> Loss:
        if not len(drill):
            return Loss(0)
        model, loss = self.models[body], Loss(len(drill))
        targets = self._targets_on_device(body, drill)
        taken = of_actions(self.online.forward(body, drill.now), model.upload(drill.actions))
        for name, value, target in zip(model.critics, taken, targets, strict=True):
            if self.config.q_loss == "huber":
                error = functional.huber_loss(value, target, reduction="sum")
            else:
                error = 0.5 * (value - target).square().sum()
            loss.terms[f"{name}/value_loss"] = 1.0, error
            critic = model.critics[name]
            loss.diagnostics[f"{name}/q"] = critic.in_scaled_units(value.detach()).sum() * critic.unit
        for stream in self.bodies[body].streams:
            if stream.trains_the_policy:
                loss.terms |= stream.policy_terms(shard, len(drill))
        return loss

    def plain_gradient(self, body: int, drill: Drill, gradients: Mapping[Tensor, np.ndarray]) -> Report:
        """The gradient of `loss`, derived by hand. See nets/plain.py for why."""
        if not len(drill):
            for gradient in gradients.values():
                gradient.fill(0)
            return Report(0, {})
        targets, taken = (
            self._output_targets(body, drill),
            (slice(None), np.arange(len(drill)), drill.actions),
        )
        values = self.online.values(body, drill.now)
        error, slopes = values[taken] - targets, np.zeros_like(values)
        slopes[taken] = slope = error.clip(-1, 1) if self.config.q_loss == "huber" else error
        self.online.backward(body, slopes, gradients)
        mean, std = self._statistics[body]
        losses, q = (slope * (error - 0.5 * slope)).sum(1), (values[taken] * std + mean).sum(1)
        sums: dict[str, float] = {}
        for index, (name, critic) in enumerate(self.models[body].critics.items()):
            sums |= {f"{name}/value_loss": losses[index], f"{name}/q": q[index] * critic.unit.item()}
        return Report(len(drill), sums)

    def metrics(self, body: Body) -> dict[str, float]:
        policy = self.models[self.bodies.index(body)].distribution
        name = "epsilon" if self.config.exploration == "epsilon" else "temperature"
        own = {f"exploration/{name}": float(getattr(policy, name)), "update/count": float(self.updates)}
        return super().metrics(body) | own

    def state_dict(self) -> dict[str, Any]:
        own = {"target": self.target_weights, "exploration": self.exploration.state_dict()}
        return super().state_dict() | own | {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.exploration.load_state_dict(state["exploration"])
        self.updates = state["updates"]
        self._copy_to_target(state["target"])

    def adopt_weights(self) -> None:
        self._copy_to_target(self.learner.weights)

    def _round(self) -> None:
        config, concat = self.config, self.online.concat
        owners = [(b, s, shard) for b, body in enumerate(self.bodies) for s, shard in enumerate(body.shards)]
        supplies = [
            drills(self.bodies, b, s, self.batches(shard, replay_of(self.bodies[b], s)), concat)
            for b, s, shard in owners
        ]
        by_hand = self.online.is_plain and not any(s.trains_the_policy for s in self.bodies[0].streams)
        history, norms = [], []
        for number, batch in enumerate(zip(*supplies, strict=True)):
            parts = [(body, shard, drill) for (body, _, shard), drill in zip(owners, batch, strict=True)]
            for body in range(len(self.bodies)) if number == 0 else ():
                self._move_popart(body, [drill for owner, _, drill in parts if owner == body])
            losses = [partial(self.loss, *part) for part in parts]
            shortcuts = [partial(self.plain_gradient, body, drill) for body, _, drill in parts if by_hand]
            for _ in range(config.epochs):
                reports, norm = self.learner.step(losses, self.rate.value, shortcuts)
                if norm is not None:
                    history.append(reports)
                    norms.append(norm)
                    self._count_update()
        self.learner.check_weights()
        for (_, _, shard), past in zip(owners, zip(*history, strict=True), strict=False):
            tally_reports(shard.tally, past)
            shard.tally.add("update/grad_norm", norms)

    def _count_update(self) -> None:
        self.updates += 1
        if self.target_weights is not None and self.updates % (self.config.target_every or 1) == 0:
            self.target_weights.lerp_(self.learner.weights, self.config.target_rate)

    def _output_targets(self, body: int, drill: Drill) -> np.ndarray:
        mean, std = self._statistics[body]
        return ((self.targets(body, drill) - mean) / std).astype(np.float32)

    @torch.no_grad()
    def _targets_on_device(self, body: int, drill: Drill) -> Tensor:
        upload = self.models[body].upload
        if self.bootstrap is None:
            return upload(self._output_targets(body, drill))
        mean, std = self._statistics[body]
        known = (drill.returns + drill.discounts * mean - mean) / std
        return upload(known) + upload(drill.discounts) * self.bootstrap(body, drill)

    def _move_popart(self, body: int, by_shard: Sequence[Drill]) -> None:
        """Collective. The target network is rescaled too, so that the two can be averaged."""
        streams = [stream for stream in self.bodies[body].streams if stream.settings.has_critic]
        if not any(stream.popart for stream in streams):
            return
        assert self.bootstrap
        mean, std = self._statistics[body]
        with torch.no_grad():
            found = [
                d.returns + d.discounts * (self.bootstrap(body, d).cpu().numpy() * std + mean)
                if len(d)
                else d.returns
                for d in by_shard
            ]
        for index, stream in enumerate(streams):
            if stream.popart:
                stream.popart.update(self.reducer.moments_of([targets[index] for targets in found]))
                for network in dict.fromkeys((self.online, self.target)):
                    network.models[body].critics[stream.name].rescale(stream.popart.mean, stream.popart.std)
        self._weigh_streams()

    def _weigh_streams(self) -> None:
        """The policy's scores are in the units of the task's reward, which is what a temperature is in."""
        self._statistics: list[np.ndarray] = []
        """For each body `[2, critics, 1]`: the mean and std of its critics' outputs."""
        for body, model in zip(self.bodies, self.models, strict=True):
            critics = model.critics.values()
            self._statistics.append(
                np.array([[[c.mean.item()], [c.std.item()]] for c in critics]).swapaxes(0, 1)
            )
            for stream in body.streams:
                if stream.name in model.critics:
                    model.critics[stream.name].unit.fill_(stream.unit)
            unit = body.streams[0].unit * self._statistics[-1][1, 0, 0]
            model.weights.copy_(torch.tensor([weight * unit for weight in term_weights(body.streams)]))

    def _copy_to_target(self, weights: Tensor | None) -> None:
        if self.target_weights is None or weights is None:
            return
        self.target_weights.copy_(weights)
        for ours, theirs in zip(self.models, self.target.models, strict=True):
            for own, other in zip(ours.critic_list.buffers(), theirs.critic_list.buffers(), strict=True):
                other.copy_(own)
