"""Random network distillation (Burda et al. 2018): the error of a predictor of a fixed random network."""

from torch import Tensor

from dppo.streams.curiosity.features import Losses, own_encoder
from dppo.streams.curiosity.module import CuriosityModule, Setup, Transitions


class Rnd(CuriosityModule):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.weight = setup.config.forward_coef
        self.target = own_encoder(setup).requires_grad_(False)
        self.predictor = own_encoder(setup, extra_layers=1)

    def reward(self, data: Transitions) -> tuple[Tensor, None]:
        error = self.predictor(data.next_obs) - self.target(data.next_obs)
        return data.by_step(error.square().mean(-1)), None

    def losses(self, data: Transitions) -> Losses:
        return {"forward_loss": (self.weight, self.reward(data)[0])}
