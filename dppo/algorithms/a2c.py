"""The plain policy gradient. With a critic's bootstraps it is A2C (Mnih et al. 2016); with the returns of
whole episodes it is REINFORCE (Williams 1992). Their defaults, and A3C's, are in the presets."""

from torch import Tensor

from dppo.algorithms.ppo import PolicyGradient


class A2c(PolicyGradient):
    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return policy_gradient_loss(log_probs, advantages)


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """-log pi * A, whose gradient is the policy gradient. `[N]`, `[N, streams]` -> `[N]`"""
    return -log_probs * advantages.sum(-1)
