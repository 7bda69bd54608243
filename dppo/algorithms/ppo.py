"""Proximal policy optimization (Schulman et al. 2017)."""

import numpy as np
from torch import Tensor

from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.maths.losses import clipped_surrogate


class Ppo(PolicyGradient):
    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return clipped_surrogate(log_ratio.exp(), advantages, self.config.clip)

    def policy_slope(
        self, log_probs: np.ndarray, log_ratio: np.ndarray, advantages: np.ndarray
    ) -> tuple[float, np.ndarray]:
        ratio, clip = np.exp(log_ratio), self.config.clip
        free, clipped = ratio * advantages, np.minimum(np.maximum(ratio, 1 - clip), 1 + clip) * advantages
        return -np.minimum(free, clipped).sum(), -(free * (free <= clipped)).sum(0)
