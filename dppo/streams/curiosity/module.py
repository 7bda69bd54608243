"""What a curiosity module is: a reward and a loss over transitions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from dppo.config import Config
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.encoders import Inputs
from dppo.nets.layers import Head, Mlp
from dppo.spaces.interface import Interface


@dataclass
class Transitions:
    """n sequences of L steps. Observations are standardized fields `[L * n, frames, ...]`, time first."""

    obs: Inputs
    next_obs: Inputs
    """Where an episode ended, its final observation."""
    actions: Tensor
    """`[L, n, action_size]`: continuous parts from -1 to 1, then each choice one-hot."""
    previous_actions: Tensor
    """The same, one step earlier; zero at an episode's first step."""
    starts: Tensor
    """`[L, n]`, true at an episode's first step."""
    valid: Tensor
    """`[L, n]`. Rewards and losses of other steps are dropped, and need only be finite."""
    state: Tensor
    """`[n, state_size]`, before the first step."""
    chance: Tensor
    """`[L, n, draws]`, uniform from 0 to 1: a module's only source of randomness."""

    def by_step(self, flat: Tensor) -> Tensor:
        """`[L * n, ...]` -> `[L, n, ...]`"""
        return flat.unflatten(0, self.valid.shape)


@dataclass(frozen=True)
class Setup:
    config: Config
    interface: Interface
    policy: ActorCritic

    @property
    def action_size(self) -> int:
        return self.interface.actions.continuous + sum(self.interface.actions.categories)

    def network(self, inputs: int, outputs: int, hidden: Sequence[int] | None = None) -> nn.Module:
        """`[N, inputs]` -> `[N, outputs]` through curiosity's hidden layers."""
        plain = self.config.replace(activation="relu", layer_norm=False, feature_norm=False)
        body = Mlp(inputs, self.config.curiosity_hidden if hidden is None else hidden, plain)
        return nn.Sequential(body, Head(body.size, outputs, 1.0))


class CuriosityModule(nn.Module, ABC):
    """Built as `Module(setup)`. Parameters that require a gradient are trained; it runs in eval mode."""

    state_size = 0
    """Above zero, the module is recurrent and is trained on sequences."""
    history = 0
    """How many earlier steps a step's reward looks back on."""
    draws = 0

    @abstractmethod
    def reward(self, data: Transitions) -> tuple[Tensor, Tensor | None]:
        """The reward `[L, n]`, and if recurrent the state after each step `[L, n, state_size]`."""

    @abstractmethod
    def losses(self, data: Transitions) -> dict[str, tuple[float, Tensor]]:
        """By name, a weight and a loss for each step `[L, n]`."""
