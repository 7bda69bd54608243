"""Option-critic (Bacon et al. 2017), with a deliberation cost (Harb et al. 2018) and PPO's or A2C's loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.base import Rollouts
from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.algorithms.targets import Estimate, Estimator, Lesson, Targets, standardized
from dppo.maths.losses import clipped_surrogate, weighted_surprise
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.nets.options import OptionModel, Options
from dppo.optim.learner import Loss
from dppo.rollout.batch import Batch, Minibatch
from dppo.rollout.collector import Rollout
from dppo.streams.objective import Term
from dppo.streams.stream import TASK


class OptionEstimator(Estimator):
    """With V(s) = sum mu(o|s) Q(s, o), and eta the deliberation cost:

    actions       GAE on Q(s, o); past the rollout and at time limits, (1 - beta) Q + beta (V - eta)
    options       Q(s, o) - V(s), at the steps where an option was chosen
    terminations  Q(s, o) - V(s) + eta for the option that arrives at s; scaled but not centred
    """

    model: OptionModel

    def estimate(self, batches: Sequence[Batch], terms: Sequence[Term], first: bool) -> list[Targets]:
        self.gaps: list[np.ndarray] = []
        """For each shard `[T * B, terms, 2]`: the option's advantage and the termination's."""
        targets = super().estimate(batches, terms, first)
        choices = [self.model.distribution.choices(batch.actions.cpu()) for batch in batches]
        valid = [batch.rollout.valid.ravel() for batch in batches]
        chose = [mask & own.chose.numpy() for mask, own in zip(valid, choices, strict=True)]
        arrived = [mask & (own.previous >= 0).numpy() for mask, own in zip(valid, choices, strict=True)]
        for index, term in enumerate(terms):
            for column, masks in enumerate((chose, arrived)):
                gaps = [own[:, index, column] for own in self.gaps]
                moments = self.reducer.moments_of([own[mask] for own, mask in zip(gaps, masks, strict=True)])
                for own, mask in zip(gaps, masks, strict=True):
                    if term.stream.settings.normalization == "none":
                        own /= term.stream.popart.std if term.stream.popart else 1.0
                    else:
                        own[:] = (
                            own / (moments.root_mean_square or 1.0) if column else standardized(own, moments)
                        )
                    own *= mask * term.weight
        for target, batch, table in zip(targets, batches, self.gaps, strict=True):
            target.extras = {
                "option": batch.tensor(table[..., 0]),
                "termination": batch.tensor(table[..., 1].sum(1)),
            }
        return targets

    @torch.no_grad()
    def values(self, batch: Batch, terms: Sequence[Term], shard: int) -> list[Estimate]:
        model, rollout, options = self.model, batch.rollout, self.model.distribution
        features = batch.features([ACTOR, *(critic.tower_name for critic in model.critics.values())])
        shape, timed_out = rollout.valid.shape, rollout.ended & ~rollout.terminated
        option, previous, chose = options.choices(batch.actions)
        # One row for each step, then for the observations after the last step, then for the final ones.
        arriving = torch.cat(
            [previous.clamp(min=0), option[-batch.width :], option[batch.tensor(timed_out.ravel())]]
        )
        _, option_logits, end_logits = options.split(model.policy_head(torch.cat(features[ACTOR])))
        mu, beta = option_logits.softmax(-1), _pick(end_logits, arriving).sigmoid()
        switched = (chose & (previous >= 0)).view(shape).cpu().numpy() & rollout.valid

        estimates, gaps, steps = [], [], len(option)
        for term in terms:
            critic = model.critics[term.stream.name]
            eta = self.config.deliberation_cost / term.stream.unit if term.stream.name == TASK else 0.0
            q = critic.in_scaled_units(critic(torch.cat(features[critic.tower_name])))
            v, kept, taken = (mu * q).sum(-1), _pick(q, arriving), _pick(q[:steps], option)
            on_arrival = (kept + beta * (v - eta - kept))[steps:]
            values = torch.cat([taken, on_arrival[: batch.width]]).view(-1, batch.width).cpu().numpy()
            at_limits, signal = np.zeros(shape), term.signals[shard].copy()
            at_limits[timed_out] = on_arrival[batch.width :].cpu().numpy()
            signal[:-1] -= term.stream.settings.gamma * eta * switched[1:]  # the option that ended pays
            estimates.append(Estimate(signal, values, at_limits))
            gaps.append(torch.stack([taken - v[:steps], (kept - v + eta)[:steps]], -1))
        self.gaps.append(torch.stack(gaps, 1).cpu().numpy())
        return estimates


class OptionCritic(PolicyGradient):
    estimator_class = OptionEstimator

    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        if self.config.option_loss == "ppo":
            return clipped_surrogate(log_ratio.exp(), advantages, self.config.clip)
        return weighted_surprise(log_probs, advantages)

    def add_actor_terms(self, loss: Loss, lesson: Lesson, minibatch: Minibatch, outputs: Tensor) -> None:
        config, options, extras = self.config, _options(lesson.batch.model), lesson.targets.extras
        actions = minibatch.of(lesson.batch.actions)
        option, previous, _ = options.choices(actions)
        self.add_action_terms(loss, lesson, minibatch, options.inner, *options.of_active(outputs, actions))

        _, logits, end_logits = options.split(outputs)
        old_logits = options.split(minibatch.of(lesson.batch.rollout.outputs.flatten(0, 1)))[1]
        log_mu = logits.log_softmax(-1)
        log_probs = _pick(log_mu, option)
        log_ratio = log_probs - _pick(old_logits.log_softmax(-1), option)
        choosing = self.policy_loss(log_probs, log_ratio, minibatch.of(extras["option"]))
        ending = _pick(end_logits, previous.clamp(min=0)).sigmoid() * minibatch.of(extras["termination"])
        loss.terms["option/loss"] = config.option_coef, choosing.sum()
        loss.terms["option/entropy"] = -config.option_entropy_coef, -(log_mu.exp() * log_mu).sum()
        loss.terms["option/termination_loss"] = config.termination_coef, ending.sum()

    def value_of_step(self, outputs: Tensor, lesson: Lesson, minibatch: Minibatch) -> Tensor:
        return _pick(outputs, _options(lesson.batch.model).choices(minibatch.of(lesson.batch.actions)).option)

    def learn(self, rollouts: Rollouts, progress: float) -> None:
        for body, own in zip(self.bodies, rollouts, strict=True):
            for rollout in own:
                self._log_options(rollout, _options(body.model))
        super().learn(rollouts, progress)

    def _log_options(self, rollout: Rollout, options: Options) -> None:
        shard, valid = rollout.shard, rollout.valid
        option, _, chose = (part.numpy() for part in options.choices(rollout.actions.cpu()))
        for index in range(self.config.options):
            shard.tally.add(f"option/use_{index}", option[valid] == index)
        ages, durations = shard.carry.get("option/age", np.zeros(shard.num_envs)), []
        for is_step, is_new in zip(valid, valid & chose, strict=True):
            durations.append(ages[is_new & (ages > 0)])
            ages = ages * ~is_new + is_step
        shard.carry["option/age"] = ages
        shard.tally.add("option/duration", np.concatenate(durations))


def _options(model: ActorCritic) -> Options:
    assert isinstance(model.distribution, Options)
    return model.distribution


def _pick(table: Tensor, columns: Tensor) -> Tensor:
    """table `[N, options]`, columns `[N]` -> `[N]`"""
    return table.gather(1, columns.unsqueeze(1)).squeeze(1)
