"""First order constrained optimization in policy space (Zhang, Vuong and Ross 2020).

The best policy within the trust region is pi_k exp((A - nu A_cost) / lambda) / Z. The loss is the KL divergence to it.
"""

from torch import Tensor

from dppo.algorithms.minibatch import Minibatch
from dppo.algorithms.ppo import PolicyGradient
from dppo.config.algorithms import BUILT_IN
from dppo.optim.losses import Terms


class Focops(PolicyGradient):
    traits = BUILT_IN["focops"]
    keeps_old_policy = True

    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        return -log_ratio.exp() * advantages.sum(-1) / self.config.focops_temperature

    def actor_terms(self, batch: Minibatch) -> Terms:
        terms, kl = super().actor_terms(batch), batch.kl_to_old_policy
        weight, surrogate = terms["policy/loss"]
        # A state at which the policy has left the trust region drops out of the update.
        is_trusted = kl.detach() <= self.config.focops_kl
        return terms | {"policy/loss": (weight, (kl + surrogate) * is_trusted)}
