"""An agent's action values for one of its bodies."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dppo.nets.actor_critic import ACTOR, Sequences
from dppo.nets.encoders import Inputs
from dppo.nets.q import QModel
from dppo.nets.trunk import concatenated_features
from dppo.spaces.observations import Obs


@dataclass
class QInputs:
    """What the network gets for N samples of one body."""

    inputs: Inputs
    others: dict[int, Inputs] = field(default_factory=dict)
    """For a concatenated net, the other bodies' inputs by their numbers."""
    others_shown: Tensor | None = None
    """`[N, 1]`"""

    def of_rows(self, rows: slice, copies: bool) -> "QInputs":
        def cut(inputs: Inputs) -> Inputs:
            return {name: own[rows].clone() if copies else own[rows] for name, own in inputs.items()}

        shown = None if self.others_shown is None else self.others_shown[rows]
        return QInputs(cut(self.inputs), {body: cut(inputs) for body, inputs in self.others.items()}, shown)


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """values `[critics, N, actions]`, actions `[N]` -> `[critics, N]`"""
    return values.gather(2, actions.view(1, -1, 1).expand(len(values), -1, 1)).squeeze(2)


class QNetwork:
    def __init__(self, models: Sequence[QModel], concat: bool) -> None:
        self.models, self.concat = models, concat and len(models) > 1

    def parameters(self) -> list[torch.nn.Parameter]:
        return list(dict.fromkeys(p for model in self.models for p in model.parameters() if p.requires_grad))

    def frozen_copy(self) -> "QNetwork":
        """With weights of its own, and the critics' statistics that belong to them. It shares the rest."""
        own = {id(b) for model in self.models for b in model.critic_list.buffers()}
        shared = {id(b): b for model in self.models for b in model.buffers() if id(b) not in own}
        return QNetwork(copy.deepcopy(list(self.models), shared), self.concat)

    def forward(self, body: int, obs: QInputs) -> Tensor:
        """`[critics, N, actions]`"""
        model = self.models[body]
        if not self.concat:
            return model.action_values(model.towers[ACTOR](Sequences(obs.inputs))[0])
        inputs = [obs.others.get(index, obs.inputs) for index in range(len(self.models))]
        shown = [None if index == body else obs.others_shown for index in range(len(self.models))]
        return model.action_values(concatenated_features(self.models, inputs, shown))

    def joint_scores(self, obs: Sequence[Obs]) -> list[Tensor]:
        """Each body's policy outputs from one pass of a concatenated net."""
        inputs = [model.prepare(own) for model, own in zip(self.models, obs, strict=True)]
        features = concatenated_features(self.models, inputs, [None] * len(inputs))
        return [model.policy_outputs(features, own) for model, own in zip(self.models, inputs, strict=True)]
