"""The intrinsic curiosity module (Pathak et al. 2017): the error of a forward model in features."""

from torch import Tensor

from dppo.streams.curiosity.dynamics import DynamicsCuriosity
from dppo.streams.curiosity.module import Setup


class Icm(DynamicsCuriosity):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, members=1)

    def score(self, predictions: Tensor, errors: Tensor, chance: Tensor) -> Tensor:
        return errors[0]
