"""Proximal policy optimization (Schulman et al. 2017)."""

import numpy as np
from torch import Tensor

from dppo.optim.learner import Loss
from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.maths.losses import clipped_surrogate


class Ppo(PolicyGradient):
    def add_policy_loss(self, loss: Loss, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> None:
        ratio, clip = log_ratio.exp(), self.config.clip
        loss.terms["policy/loss"] = self.config.policy_coef, clipped_surrogate(ratio, advantages, clip).sum()
        loss.diagnostics["policy/clip_fraction"] = ((ratio.detach() - 1).abs() > clip).sum()

    def policy_slope(
        self, sums: dict[str, float], log_probs: np.ndarray, log_ratio: np.ndarray, advantages: np.ndarray
    ) -> np.ndarray:
        """Here advantages are `[terms, N]`."""
        ratio, clip = np.exp(log_ratio), self.config.clip
        held = np.minimum(np.maximum(ratio, 1 - clip), 1 + clip)
        free, clipped = ratio * advantages, held * advantages
        sums["policy/loss"] = -np.minimum(free, clipped).sum()
        sums["policy/clip_fraction"] = int(np.count_nonzero(held != ratio))
        return -self.config.policy_coef * (free * (free <= clipped)).sum(0)
