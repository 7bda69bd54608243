"""Penalized proximal policy optimization (Zhang et al. 2022).

    L = L_reward + kappa * sum_i max(0, L_cost_i + excess_i)

Each L is PPO's clipped surrogate. kappa is the fixed multiplier, and is already a factor of the costs' advantages.
"""

from dppo.algorithms.minibatch import Minibatch
from dppo.algorithms.ppo import PPO, clipped_surrogate
from dppo.config.algorithms import BUILT_IN
from dppo.optim.losses import Terms

# The paper's excess, (1 - gamma) (J - d), has the cost's units, which standardized advantages have lost. This is
# what a relative error of 1 counts in their units.
_EXCESS_SCALE = 0.05


class P3O(PPO):
    traits = BUILT_IN["p3o"]

    def actor_terms(self, batch: Minibatch) -> Terms:
        ratio, terms = batch.log_ratio.exp(), super().actor_terms(batch)
        surrogates = []
        for column, (name, weight) in enumerate(batch.weights.items()):
            advantages = batch.advantages[:, column : column + 1]
            surrogate = clipped_surrogate(ratio, advantages, self.config.clip)
            if name in batch.excesses:
                # Less its value at a ratio of 1, which is 0 over the rollout and mere noise in a minibatch.
                change = surrogate + advantages.squeeze(1)
                violation = change - weight * _EXCESS_SCALE * batch.excesses[name]
                surrogate = violation * (violation.detach().mean() > 0)
            surrogates.append(surrogate)
        return terms | {"policy/loss": (self.config.policy_coef, sum(surrogates[1:], surrogates[0]))}
