"""Exploration by disagreement (Pathak et al. 2019): the spread of an ensemble's predictions."""

from torch import Tensor

from dppo.streams.curiosity.dynamics import DynamicsCuriosity
from dppo.streams.curiosity.module import Setup


class Disagreement(DynamicsCuriosity):
    """Before pure noise every member learns its mean, so the reward dies away."""

    default_features = "random"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, setup.config.ensemble_size)

    def score(self, predictions: Tensor, errors: Tensor, chance: Tensor) -> Tensor:
        return predictions.var(0, correction=0).mean(-1)
