"""What on-policy methods share: epochs of minibatches over advantages from a list of streams."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dppo.optim.learner import Learner, Loss, Report, tally_reports
from dppo.algorithms.plain_gradient import PlainGradient, PolicySlope
from dppo.algorithms.schedule import LearningRate
from dppo.algorithms.targets import Estimator, Lesson
from dppo.config import Config
from dppo.maths import losses
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.layers import seeded
from dppo.nets.plain import PlainNet
from dppo.parallel.reductions import Reducer
from dppo.rollout.batch import Batch
from dppo.rollout.collector import Rollout
from dppo.rollout.normalization import update_normalizers
from dppo.spaces.interface import Interface
from dppo.streams import streams_for
from dppo.streams.objective import objective_terms

KL = "policy/kl"


class PolicyGradient(ABC):
    policy_slope: PolicySlope | None = None
    """Optional, for the NumPy path: as add_policy_loss, but it returns d loss / d log_probs."""

    def __init__(self, config: Config, interface: Interface, reducer: Reducer, device: str) -> None:
        self.config, self.reducer = config, reducer
        self.streams = streams_for(config, reducer)
        critics = {s.name: s.starts_at_zero for s in self.streams if s.settings.has_critic}
        with seeded(config.seed, "weights"):
            self.model = ActorCritic(interface, config, critics)
        self.model.place_on(device)
        self.learner = Learner(self.model.parameters(), config, reducer)
        for stream in self.streams:
            stream.attach(self.model, interface)
        self.rate = LearningRate(config)
        self.estimator = Estimator(self.model, config, reducer)
        self.epochs_run = 0

    @abstractmethod
    def add_policy_loss(self, loss: Loss, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> None:
        """log_probs and log_ratio are `[N]`; advantages `[N, terms]` carry their streams' weights."""

    @np.errstate(all="ignore")  # what overflows is reported by name
    def learn(self, rollouts: Sequence[Rollout], progress: float) -> None:
        """Collective. `progress` runs from 0 to 1 over the run."""
        config, model = self.config, self.model
        self.rate.begin_iteration(progress)
        batches = [Batch(rollout, model) for rollout in rollouts]
        terms = objective_terms(self.streams, rollouts, progress)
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
            tally_reports(batch.shard.tally, past)
            batch.shard.tally.add("update/grad_norm", norms)

    def loss(self, lesson: Lesson, part: np.ndarray) -> Loss:
        if not part.size:
            return Loss(0)
        config, distribution, targets = self.config, self.model.distribution, lesson.targets
        minibatch = lesson.batch.minibatch(part)
        outputs, values = self.model(minibatch.sequences)
        outputs = minibatch.kept(outputs)
        log_probs = distribution.log_prob(outputs, minibatch.of(lesson.batch.actions))
        log_ratio = log_probs - minibatch.of(lesson.old_log_probs)

        loss = Loss(len(minibatch), diagnostics={KL: losses.approximate_kl(log_ratio.detach()).sum()})
        self.add_policy_loss(loss, log_probs, log_ratio, minibatch.of(lesson.advantages))
        with torch.set_grad_enabled(bool(config.entropy_coef)):
            loss.terms["policy/entropy"] = -config.entropy_coef, distribution.entropy(outputs).sum()
        if config.sigma_penalty:
            loss.terms["policy/sigma_penalty"] = (
                config.sigma_penalty,
                distribution.mean_variance(outputs).sum(),
            )
        for name, value, target, old in zip(
            self.model.critics, values, targets.returns, targets.values, strict=True
        ):
            error = losses.value_error(
                minibatch.kept(value), minibatch.of(target), minibatch.of(old), config.value_clip
            )
            loss.terms[f"{name}/value_loss"] = config.value_coef, error.sum()
        for stream in self.streams:
            if stream.trains_the_policy:
                loss.terms |= stream.policy_terms(lesson.batch.shard, len(minibatch))
        return loss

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
            "rate": self.rate.state_dict(),
            "streams": {stream.name: stream.state_dict() for stream in self.streams},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.learner.optimizer.load_state_dict(state["optimizer"])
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
        by_hand = []
        if self.model.is_plain and self.policy_slope and not any(s.trains_the_policy for s in self.streams):
            net = PlainNet(self.model)
            by_hand = [PlainGradient(net, lesson, self.config, self.policy_slope) for lesson in lessons]
        for parts in zip(*deals, strict=True):
            computations = [partial(self.loss, *pair) for pair in zip(lessons, parts, strict=True)]
            shortcuts = [partial(gradient, part) for gradient, part in zip(by_hand, parts, strict=False)]
            reports, norm = self.learner.step(computations, self.rate.value, shortcuts)
            norms += [] if norm is None else [norm]
            for past, report in zip(history, reports, strict=True):
                past.append(report)

    def _last_epochs_kl(self, history: Sequence[list[Report]]) -> float:
        epoch = [
            [report for report in past[-self.config.minibatches :] if report.samples] for past in history
        ]
        rows = [[sum(float(r.sums[KL]) for r in own), sum(r.samples for r in own)] for own in epoch]
        total, count = self.reducer.sum(rows).tolist()
        return total / max(count, 1)
