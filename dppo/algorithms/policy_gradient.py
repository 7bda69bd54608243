"""What on-policy methods share: epochs of minibatches over advantages from a list of streams."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.base import Algorithm, Body, Rollouts, Task
from dppo.algorithms.course import Course
from dppo.algorithms.plain_gradient import PlainGradient, PolicySlope
from dppo.algorithms.targets import Estimator, Lesson
from dppo.config import Config
from dppo.maths import losses
from dppo.nets.actor_critic import ACTOR
from dppo.nets.distributions import Distribution
from dppo.nets.plain import PlainNet
from dppo.optim.learner import Loss, Report, sums_of, tally_reports
from dppo.parallel.reductions import Reducer
from dppo.rollout.batch import Minibatch
from dppo.rollout.shard import Shard

KL = "policy/kl"


class PolicyGradient(Algorithm):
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

    def __init__(self, config: Config, tasks: Sequence[Task], reducer: Reducer, device: str) -> None:
        super().__init__(config, tasks, reducer, device)
        models = [body.model for body in self.bodies]
        apart = [p for model in models for p in model.critic_parameters() if config.critic_lr is not None]
        self.learner = self.learner_of(
            p for model in models for p in model.parameters() if p not in set(apart)
        )
        self.critic_learner = self.learner_of(apart) if apart else None
        self.estimators = {
            body: self.estimator_class(body.model, body.config, reducer) for body in self.bodies
        }
        self.epochs_run = 0
        has_other_terms = self.critic_learner or any(s.trains_the_policy for s in self.bodies[0].streams)
        self._is_plain = all(m.is_plain for m in models) and self.policy_slope and not has_other_terms
        self._nets = {model: PlainNet(model) for model in models if self._is_plain}
        self._gradients: dict[Shard, PlainGradient] = {}

    @abstractmethod
    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """Each sample's loss `[N]`. The ratio is to the policy that acted; advantages `[N, terms]` are
        standardized and carry their streams' signed weights."""

    @np.errstate(all="ignore")  # what overflows is reported by name
    def learn(self, rollouts: Rollouts, progress: float) -> None:
        config = self.config
        self.rate.begin_iteration(progress)
        courses = [
            Course(body, self.estimators[body], own, progress)
            for body, own in zip(self.bodies, rollouts, strict=True)
        ]
        shards = [batch.shard for course in courses for batch in course.batches]
        history: list[list[Report]] = [[] for _ in shards]
        norms: list[float] = []

        for epoch in range(config.epochs):
            lessons, deals = zip(*(pair for course in courses for pair in course.lessons(epoch)), strict=True)
            self._epoch(lessons, deals, history, norms)
            self.epochs_run = epoch + 1
            if config.target_kl is not None and self._last_epochs_kl(history) > config.target_kl:
                break

        if config.lr_schedule == "adaptive" and norms:
            if len(norms) == 1:  # the KL was measured before the only step
                with torch.no_grad():
                    measured = [
                        [self.loss(own, part) for part in deal]
                        for own, deal in zip(lessons, deals, strict=True)
                    ]
                kl = self._last_epochs_kl(
                    [[Report(m.samples, m.diagnostics) for m in own] for own in measured]
                )
            else:
                kl = self._last_epochs_kl(history)
            self.rate.end_iteration(kl)
        self._gradients.clear()
        self.learner.check_weights()
        for course in courses:
            course.finish(self.reducer)
        for shard, past in zip(shards, history, strict=True):
            tally_reports(shard.tally, past)
            shard.tally.add("update/grad_norm", norms)

    def loss(self, lesson: Lesson, part: np.ndarray) -> Loss:
        if not part.size:
            return Loss(0)
        minibatch, model = lesson.batch.minibatch(part), lesson.batch.model
        loss, features = Loss(len(minibatch)), model.towers[ACTOR](minibatch.sequences)[0]
        outputs = model.policy_outputs(features, minibatch.sequences.inputs)
        self.add_actor_terms(loss, lesson, minibatch, minibatch.kept(outputs))
        if self.critic_learner is None:
            self.add_critic_terms(
                loss, lesson, minibatch, model.critic_outputs(minibatch.sequences, features)
            )
        for stream in lesson.streams:
            if stream.trains_the_policy:
                loss.terms |= stream.policy_terms(lesson.batch.shard, len(minibatch))
        return loss

    def critic_loss(self, lesson: Lesson, part: np.ndarray) -> Loss:
        """For critics with an optimizer of their own."""
        if not part.size:
            return Loss(0)
        minibatch = lesson.batch.minibatch(part)
        loss = Loss(len(minibatch))
        self.add_critic_terms(loss, lesson, minibatch, lesson.batch.model.critic_outputs(minibatch.sequences))
        return loss

    def add_actor_terms(self, loss: Loss, lesson: Lesson, minibatch: Minibatch, outputs: Tensor) -> None:
        policy, actions = lesson.batch.model.distribution, minibatch.of(lesson.batch.actions)
        self.add_action_terms(loss, lesson, minibatch, policy, outputs, actions)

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
            lesson.batch.model.critics, outputs, targets.returns, targets.values, strict=True
        ):
            value = self.value_of_step(minibatch.kept(own), lesson, minibatch)
            error = losses.value_error(value, minibatch.of(target), minibatch.of(old), config.value_clip)
            loss.terms[f"{name}/value_loss"] = config.value_coef, error.sum()

    def value_of_step(self, outputs: Tensor, lesson: Lesson, minibatch: Minibatch) -> Tensor:
        return outputs

    def metrics(self, body: Body) -> dict[str, float]:
        explained = self.estimators[body].explained_variance
        own = {f"{name}/explained_variance": share for name, share in explained.items()}
        return super().metrics(body) | {"update/epochs": float(self.epochs_run)} | own

    def state_dict(self) -> dict[str, Any]:
        critics = self.critic_learner.optimizer.state_dict() if self.critic_learner else None
        return super().state_dict() | {"critic_optimizer": critics}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.critic_learner:
            self.critic_learner.optimizer.load_state_dict(state["critic_optimizer"])

    def _epoch(
        self,
        lessons: Sequence[Lesson],
        deals: Sequence[list[np.ndarray]],
        history: Sequence[list[Report]],
        norms: list[float],
    ) -> None:
        by_hand = [self._by_hand(lesson) for lesson in lessons] if self._is_plain else []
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

    def _by_hand(self, lesson: Lesson) -> PlainGradient:
        assert self.policy_slope
        batch, known = lesson.batch, self._gradients
        if batch.shard not in known or known[batch.shard].lesson is not lesson:
            known[batch.shard] = PlainGradient(
                self._nets[batch.model], lesson, self.config, self.policy_slope
            )
        return known[batch.shard]

    def _last_epochs_kl(self, history: Sequence[list[Report]]) -> float:
        epoch = [
            [report for report in past[-self.config.minibatches :] if report.samples] for past in history
        ]
        rows = [[sums_of(own, KL).sum(), sum(r.samples for r in own)] for own in epoch]
        total, count = self.learner.reducer.sum(rows).tolist()
        return total / max(count, 1)
