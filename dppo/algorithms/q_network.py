"""An agent's action values for one of its bodies, by whichever path suits the network."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dppo.nets.actor_critic import ACTOR, Sequences
from dppo.nets.encoders import Inputs
from dppo.nets.plain import Stack
from dppo.nets.q import QModel
from dppo.nets.trunk import concatenated_features
from dppo.spaces.observations import Obs


@dataclass
class View:
    """What the network gets for N samples of one body."""

    inputs: Inputs
    others: Mapping[int, Inputs]
    """For a concatenated net, the other bodies' inputs by their numbers."""
    others_shown: Tensor | None
    """`[N, 1]`"""

    def __getitem__(self, rows: slice) -> "View":
        def cut(inputs: Inputs) -> Inputs:
            return {name: values[rows] for name, values in inputs.items()}

        shown = None if self.others_shown is None else self.others_shown[rows]
        return View(cut(self.inputs), {body: cut(inputs) for body, inputs in self.others.items()}, shown)


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """values `[critics, N, actions]`, actions `[N]` -> `[critics, N]`"""
    return values.gather(2, actions.view(1, -1, 1).expand(len(values), -1, 1)).squeeze(2)


class QNetwork:
    def __init__(self, models: Sequence[QModel], concat: bool) -> None:
        self.models, self.concat = models, concat and len(models) > 1
        self.is_plain = all(model.is_plain for model in models) and not self.concat
        self._stacks: list[tuple[Stack, list[Stack]]] = []

    def parameters(self) -> list[torch.nn.Parameter]:
        return list(dict.fromkeys(p for model in self.models for p in model.parameters() if p.requires_grad))

    def frozen_copy(self) -> "QNetwork":
        """With weights of its own, and the critics' statistics that belong to them. It shares the rest."""
        own = {id(b) for model in self.models for b in model.critic_list.buffers()}
        shared = {id(b): b for model in self.models for b in model.buffers() if id(b) not in own}
        return QNetwork(copy.deepcopy(list(self.models), shared), self.concat)

    def forward(self, body: int, view: View) -> Tensor:
        """`[critics, N, actions]`"""
        model = self.models[body]
        if not self.concat:
            return model.action_values(model.towers[ACTOR](Sequences(view.inputs))[0])
        inputs = [view.others.get(index, view.inputs) for index in range(len(self.models))]
        shown = [None if index == body else view.others_shown for index in range(len(self.models))]
        return model.action_values(concatenated_features(self.models, inputs, shown))

    def values(self, body: int, view: View) -> np.ndarray:
        """The same with no graph. A plain network remembers the pass for `backward`."""
        if not self.is_plain:
            with torch.no_grad():
                return self.forward(body, view).cpu().numpy()
        tower, heads = self._plain(body)
        features = tower.forward(view.inputs["vector"].numpy()[:, 0].T)
        return np.array([head.forward(features).T for head in heads])

    def backward(self, body: int, slopes: np.ndarray, gradients: Mapping[Tensor, np.ndarray]) -> None:
        """Writes a plain network's gradients, given the loss's slopes by the latest `values`."""
        tower, heads = self._plain(body)
        parts = [
            head.backward(own.T, gradients, to_input=True) for head, own in zip(heads, slopes, strict=True)
        ]
        tower.backward(sum(parts[1:], parts[0]), gradients, to_input=False)

    def joint_scores(self, obs: Sequence[Obs]) -> list[Tensor]:
        """Each body's policy outputs from one pass of a concatenated net."""
        inputs = [model.prepare(own) for model, own in zip(self.models, obs, strict=True)]
        features = concatenated_features(self.models, inputs, [None] * len(inputs))
        return [model.policy_outputs(features, own) for model, own in zip(self.models, inputs, strict=True)]

    def _plain(self, body: int) -> tuple[Stack, list[Stack]]:
        # Made at first use: they view the weights, which move as an optimizer takes them over.
        for model in self.models[len(self._stacks) :]:
            mlp = model.towers[ACTOR].mlp
            heads = [Stack((c.head.weight, c.head.bias), None) for c in model.critics.values()]
            self._stacks.append((Stack(mlp.dense_parameters, mlp.activation), heads))
        return self._stacks[body]
