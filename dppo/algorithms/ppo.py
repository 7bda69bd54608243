"""The loss of proximal policy optimization (Schulman et al. 2017). Its loop is in on_policy.py.

Other policy gradients differ only in `policy_loss`, so the rest is in the base class that they share.
"""

from abc import abstractmethod

import torch
from torch import Tensor

from dppo.algorithms.minibatch import Minibatch
from dppo.algorithms.on_policy import KL, OnPolicy
from dppo.config.algorithms import BUILT_IN
from dppo.errors import InputError
from dppo.optim.losses import Terms, as_terms, shown


class PolicyGradient(OnPolicy):
    """Override `policy_loss` for another objective, and `actor_terms` or `critic_terms` to add or change a term."""

    @abstractmethod
    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """Each sample's loss `[N]`. The arguments are the minibatch's fields of those names."""

    def actor_terms(self, batch: Minibatch) -> Terms:
        """By name, a weight and each sample's loss `[N]`."""
        config = self.config
        surrogate = self.policy_loss(batch.log_probs, batch.log_ratio, batch.advantages)
        if getattr(surrogate, "shape", None) != (len(batch),):
            raise InputError(
                f"policy_loss must return one loss for each sample, [{len(batch)}], and returns "
                f"{shown(surrogate)}. Leave the mean to dppo, and multiply by advantages.sum(-1), since "
                "advantages is [N, objectives]."
            )
        terms = {
            "policy/loss": (config.policy_coef, surrogate),
            "policy/entropy": (-config.entropy_coef, batch.distribution.entropy()),
        }
        barrier_weight = max(stream.barrier_weight for stream in batch.body.streams)
        if barrier_weight and batch.body.interface.actions.categories:
            terms["policy/log_barrier"] = -barrier_weight, batch.distribution.log_barrier()
        if config.sigma_penalty:
            terms["policy/sigma_penalty"] = config.sigma_penalty, batch.distribution.mean_variance()
        return terms

    def critic_terms(self, batch: Minibatch) -> Terms:
        """The same for the critics, of which each reward stream may have one."""
        clip, terms = self.config.value_clip, {}
        for name, outputs in batch.values.items():
            values, returns = self.value_of_step(outputs, batch), batch.returns[name]
            error = value_error(values, returns, None if clip is None else batch.old_values[name], clip)
            terms[f"{name}/value_loss"] = self.config.value_coef, error
        return terms

    def value_of_step(self, outputs: Tensor, batch: Minibatch) -> Tensor:
        """What of a critic's outputs is fitted to the returns, `[N]`."""
        return outputs

    def loss(self, batch: Minibatch) -> Terms:
        terms = as_terms(self.actor_terms(batch), "actor_terms")
        of_critics = {} if self.critic_learner else as_terms(self.critic_terms(batch), "critic_terms")
        if shared := terms.keys() & of_critics.keys():
            raise InputError(f"actor_terms and critic_terms both have a term {min(shared)!r}: rename one")
        kl_weight = max(stream.kl_weight for stream in batch.body.streams)
        terms, logged = {**terms, **of_critics}, diagnostics(batch.log_ratio, self.config.clip, kl_weight)
        for name in sorted(terms.keys() & logged.keys()):  # --target-kl reads dppo's own
            terms[f"{name}_term"] = terms.pop(name)
        return terms | logged


class PPO(PolicyGradient):
    traits = BUILT_IN["ppo"]

    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return clipped_surrogate(log_ratio.exp(), advantages, self.config.clip)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-min(ratio * A, clip(ratio) * A), summed over streams (Schulman et al. 2017).

    ratio `[N]`, advantages `[N, streams]` with each stream's signed weight applied, result `[N]`.
    Each stream gets its own pessimistic clip.
    """
    ratio = ratio.unsqueeze(-1)
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).sum(-1)


def value_error(values: Tensor, targets: Tensor, old_values: Tensor | None, clip: float | None) -> Tensor:
    """Half the squared error; with `clip`, the worse of that and the error of the clipped value."""
    error = (values - targets).square()
    if clip is not None and old_values is not None:
        clipped = old_values + (values - old_values).clamp(-clip, clip)
        error = torch.maximum(error, (clipped - targets).square())
    return 0.5 * error


def diagnostics(log_ratio: Tensor, clip: float, kl_weight: float = 0) -> Terms:
    """ratio - 1 - log(ratio) is never negative, and its mean under the old policy is KL(old || new)."""
    excess = log_ratio.expm1()
    return {KL: (kl_weight, excess - log_ratio), "policy/clip_fraction": (0, excess.abs() > clip)}
