"""ICM with several forward models on one encoder."""

from torch import Tensor

from dppo.streams.curiosity.dynamics import DynamicsCuriosity
from dppo.streams.curiosity.module import Setup


class Micm(DynamicsCuriosity):
    """The reward is a random member's error, the mean of the errors, or their variance."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, setup.config.ensemble_size)

    def score(self, predictions: Tensor, errors: Tensor, chance: Tensor) -> Tensor:
        if self.config.micm_reward == "random":
            return errors.gather(0, chance.argmax(-1).unsqueeze(0))[0]
        return errors.mean(0) if self.config.micm_reward == "mean" else errors.var(0, correction=0)
