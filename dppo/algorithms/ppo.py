"""Proximal policy optimization (Schulman et al. 2017)."""

from torch import Tensor

from dppo.algorithms.learner import Loss
from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.maths.losses import clipped_surrogate


class Ppo(PolicyGradient):
    def add_policy_loss(self, loss: Loss, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> None:
        ratio, clip = log_ratio.exp(), self.config.clip
        loss.terms["policy/loss"] = self.config.policy_coef, clipped_surrogate(ratio, advantages, clip).sum()
        loss.diagnostics["policy/clip_fraction"] = ((ratio.detach() - 1).abs() > clip).sum()
