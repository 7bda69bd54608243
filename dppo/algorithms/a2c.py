"""The plain policy gradient. With a critic's bootstraps it is A2C (Mnih et al. 2016); with the returns of
whole episodes it is REINFORCE (Williams 1992). Their defaults, and A3C's, are in the presets."""

import numpy as np
from torch import Tensor

from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.maths.losses import weighted_surprise


class A2c(PolicyGradient):
    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return weighted_surprise(log_probs, advantages)

    def policy_slope(
        self, log_probs: np.ndarray, log_ratio: np.ndarray, advantages: np.ndarray
    ) -> tuple[float, np.ndarray]:
        slope = -advantages.sum(0)
        return float(slope @ log_probs), slope
