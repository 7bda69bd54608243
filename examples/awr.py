"""An algorithm of your own: advantage-weighted regression (Peng et al. 2019) on the latest rollout.

dppo train CartPole-v1 --algo examples/awr.py:Awr --ranks 2
dppo train CartPole-v1 --algo 'examples/awr.py:Awr(temperature=0.5)' --out runs/awr-cold

Ranks, resuming, memory, constraints and curiosity come with the base class.
"""

from torch import Tensor

import dppo


class Awr(dppo.PolicyGradient):
    temperature = 1.0

    def policy_loss(self, log_probs: Tensor, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """log_probs `[N]`, advantages `[N, streams]` -> each sample's loss `[N]`."""
        return -log_probs * (advantages.sum(-1) / self.temperature).exp().clamp(max=20)
