"""What on-policy methods share: epochs of minibatches over advantages from a list of streams."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.plain_gradient import PlainGradient, PolicySlope
from dppo.algorithms.schedule import LearningRate
from dppo.algorithms.targets import Estimator, Lesson
from dppo.config import Config
from dppo.maths import losses
from dppo.nets.actor_critic import ACTOR
from dppo.nets.distributions import Distribution
from dppo.nets.layers import seeded
from dppo.nets.options import model_for
from dppo.nets.plain import PlainNet
from dppo.optim.learner import Learner, Loss, Report, tally_reports
from dppo.parallel.reductions import Reducer
from dppo.rollout.backlog import rewind_critics
from dppo.rollout.batch import Batch, Minibatch
from dppo.rollout.collector import Rollout
from dppo.rollout.normalization import update_normalizers
from dppo.spaces.interface import Interface
from dppo.streams import streams_for
from dppo.streams.objective import objective_terms, whole_episode_terms

KL = "policy/kl"


class PolicyGradient(ABC):
    policy_slope: PolicySlope | None = None
    """Optional, for the NumPy path. From policy_loss's arguments, with advantages as `[terms, N]`, it
    gives the summed loss and its derivative by each log-probability."""
    estimator_class = Estimator

    def __init_subclass__(cls) -> None:
        """A parent's hand-derived gradient doesn't hold for a changed loss."""
        changes = {"policy_loss", "loss", "add_actor_terms", "add_action_terms", "add_critic_terms"} & vars(
            cls
        ).keys()
        if changes and "policy_slope" not in vars(cls):
            cls.policy_slope = None

    def __init__(self, config: Config, interface: Interface, reducer: Reducer, device: str) -> None:
        self.config, self.reducer = config, reducer
        self.streams = streams_for(config, reducer)
        critics = {s.name: s.starts_at_zero for s in self.streams if s.settings.has_critic}
        with seeded(config.seed, "weights"):
            self.model = model_for(interface, config, critics)
        self.model.place_on(device)
        apart = self.model.critic_parameters() if config.critic_lr is not None else []
        self.learner = Learner([p for p in self.model.parameters() if p not in set(apart)], config, reducer)
        self.critic_learner = Learner(apart, config, reducer) if apart else None
        for stream in self.streams:
            stream.attach(self.model, interface)
        self.rate = LearningRate(config)
        self.estimator = self.estimator_class(self.model, config, reducer)
        self.epochs_run = 0

    @abstractmethod
    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """Each sample's loss `[N]`. The ratio is to the policy that acted; advantages `[N, terms]` are
        standardized and carry their streams' signed weights."""

    @np.errstate(all="ignore")  # what overflows is reported by name
    def learn(self, rollouts: Sequence[Rollout], progress: float) -> None:
        """Collective. `progress` runs from 0 to 1 over the run."""
        config, model = self.config, self.model
        self.rate.begin_iteration(progress)
        if config.whole_episodes:
            rollouts, terms = whole_episode_terms(self.streams, rollouts, progress)
        else:
            terms = objective_terms(self.streams, rollouts, progress)
        batches = [Batch(rollout, model) for rollout in rollouts]
        with torch.no_grad():
            old = [model.distribution.log_prob(b.rollout.outputs.flatten(0, 1), b.actions) for b in batches]
        targets = first_targets = self.estimator.estimate(batches, terms, first=True)
        history: list[list[Report]] = [[] for _ in batches]
        norms: list[float] = []

        for epoch in range(config.epochs):
            if epoch and config.recompute_advantages:
                fresh = self.estimator.estimate(batches, terms, first=False)
                targets = [
                    replace(new, values=first.values) for new, first in zip(fresh, first_targets, strict=True)
                ]
            deals = [batch.deal(config.minibatches, config.chunk_steps) for batch in batches]
            advantages = self.estimator.weighted_advantages(batches, targets, terms, deals)
            lessons = list(map(Lesson, batches, old, targets, advantages))
            self._epoch(lessons, deals, history, norms)
            self.epochs_run = epoch + 1
            if config.target_kl is not None and self._last_epochs_kl(history) > config.target_kl:
                break

        if config.lr_schedule == "adaptive":
            self.rate.end_iteration(self._last_epochs_kl(history))
        self.learner.check_weights()
        for stream in self.streams:
            stream.learn([rollout.shard for rollout in rollouts])
        update_normalizers(model, batches, self.reducer)
        for batch, past in zip(batches, history, strict=True):
            if config.whole_episodes:
                rewind_critics(batch)
            tally_reports(batch.shard.tally, past)
            batch.shard.tally.add("update/grad_norm", norms)

    def loss(self, lesson: Lesson, part: np.ndarray) -> Loss:
        if not part.size:
            return Loss(0)
        minibatch, model = lesson.batch.minibatch(part), self.model
        loss, features = Loss(len(minibatch)), model.towers[ACTOR](minibatch.sequences)[0]
        outputs = model.policy_outputs(features, minibatch.sequences.inputs)
        self.add_actor_terms(loss, lesson, minibatch, minibatch.kept(outputs))
        if self.critic_learner is None:
            self.add_critic_terms(
                loss, lesson, minibatch, model.critic_outputs(minibatch.sequences, features)
            )
        for stream in self.streams:
            if stream.trains_the_policy:
                loss.terms |= stream.policy_terms(lesson.batch.shard, len(minibatch))
        return loss

    def critic_loss(self, lesson: Lesson, part: np.ndarray) -> Loss:
        """For critics with an optimizer of their own."""
        if not part.size:
            return Loss(0)
        minibatch = lesson.batch.minibatch(part)
        loss = Loss(len(minibatch))
        self.add_critic_terms(loss, lesson, minibatch, self.model.critic_outputs(minibatch.sequences))
        return loss

    def add_actor_terms(self, loss: Loss, lesson: Lesson, minibatch: Minibatch, outputs: Tensor) -> None:
        self.add_action_terms(
            loss, lesson, minibatch, self.model.distribution, outputs, minibatch.of(lesson.batch.actions)
        )

    def add_action_terms(
        self,
        loss: Loss,
        lesson: Lesson,
        minibatch: Minibatch,
        policy: Distribution,
        outputs: Tensor,
        actions: Tensor,
    ) -> None:
        config, log_probs = self.config, policy.log_prob(outputs, actions)
        log_ratio = log_probs - minibatch.of(lesson.old_log_probs)
        per_sample = self.policy_loss(log_probs, log_ratio, minibatch.of(lesson.advantages))
        loss.terms["policy/loss"] = config.policy_coef, per_sample.sum()
        with torch.set_grad_enabled(bool(config.entropy_coef)):
            loss.terms["policy/entropy"] = -config.entropy_coef, policy.entropy(outputs).sum()
        if config.sigma_penalty:
            loss.terms["policy/sigma_penalty"] = config.sigma_penalty, policy.mean_variance(outputs).sum()
        loss.diagnostics[KL] = losses.approximate_kl(log_ratio.detach()).sum()
        loss.diagnostics["policy/clip_fraction"] = (log_ratio.detach().expm1().abs() > config.clip).sum()

    def add_critic_terms(
        self, loss: Loss, lesson: Lesson, minibatch: Minibatch, outputs: Sequence[Tensor]
    ) -> None:
        config, targets = self.config, lesson.targets
        for name, own, target, old in zip(
            self.model.critics, outputs, targets.returns, targets.values, strict=True
        ):
            value = self.value_of_step(minibatch.kept(own), lesson, minibatch)
            error = losses.value_error(value, minibatch.of(target), minibatch.of(old), config.value_clip)
            loss.terms[f"{name}/value_loss"] = config.value_coef, error.sum()

    def value_of_step(self, outputs: Tensor, lesson: Lesson, minibatch: Minibatch) -> Tensor:
        return outputs

    def metrics(self) -> dict[str, float]:
        """Of the latest iteration, and the same on every rank."""
        metrics = {"update/lr": self.rate.value, "update/epochs": float(self.epochs_run)}
        metrics |= {f"{name}/explained_variance": v for name, v in self.estimator.explained_variance.items()}
        for stream in self.streams:
            metrics |= stream.metrics()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": dict(self.model.state_dict()),
            "optimizer": self.learner.optimizer.state_dict(),
            "critic_optimizer": self.critic_learner.optimizer.state_dict() if self.critic_learner else None,
            "rate": self.rate.state_dict(),
            "streams": {stream.name: stream.state_dict() for stream in self.streams},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.learner.optimizer.load_state_dict(state["optimizer"])
        if self.critic_learner:
            self.critic_learner.optimizer.load_state_dict(state["critic_optimizer"])
        self.rate.load_state_dict(state["rate"])
        for stream in self.streams:
            stream.load_state_dict(state["streams"][stream.name])

    def _epoch(
        self,
        lessons: Sequence[Lesson],
        deals: Sequence[list[np.ndarray]],
        history: Sequence[list[Report]],
        norms: list[float],
    ) -> None:
        by_hand, has_other_terms = [], self.critic_learner or any(s.trains_the_policy for s in self.streams)
        if self.model.is_plain and self.policy_slope and not has_other_terms:
            net = PlainNet(self.model)
            by_hand = [PlainGradient(net, lesson, self.config, self.policy_slope) for lesson in lessons]
        for parts in zip(*deals, strict=True):
            computations = [partial(self.loss, *pair) for pair in zip(lessons, parts, strict=True)]
            shortcuts = [partial(gradient, part) for gradient, part in zip(by_hand, parts, strict=False)]
            reports, norm = self.learner.step(computations, self.rate.value, shortcuts)
            norms += [] if norm is None else [norm]
            if self.critic_learner:
                computations = [partial(self.critic_loss, *pair) for pair in zip(lessons, parts, strict=True)]
                for _turn in range(self.config.critic_steps):
                    last, _ = self.critic_learner.step(computations, self.rate.for_critics)
                reports = [
                    Report(a.samples, {**a.sums, **b.sums}) for a, b in zip(reports, last, strict=True)
                ]
            for past, report in zip(history, reports, strict=True):
                past.append(report)

    def _last_epochs_kl(self, history: Sequence[list[Report]]) -> float:
        epoch = [
            [report for report in past[-self.config.minibatches :] if report.samples] for past in history
        ]
        rows = [[sum(float(r.sums[KL]) for r in own), sum(r.samples for r in own)] for own in epoch]
        total, count = self.reducer.sum(rows).tolist()
        return total / max(count, 1)
