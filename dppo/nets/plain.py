"""The commonest model in NumPy: dense layers on a vector, with a Gaussian or one categorical, on a CPU.

There the overhead of torch's modules and autograd is several times the arithmetic. Activations are
`[features, N]`, so that elementwise loops run over the long axis. Tests hold this equal to the torch path.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.nets.distributions import Gaussian
from dppo.nets.layers import Head
from dppo.nets.normalizers import Normalizer
from dppo.nets.q import QModel


class Stack:
    """Linear layers over live views of their weights. It remembers one forward pass."""

    def __init__(self, parameters: Sequence[Tensor], activation: str | None) -> None:
        self.parameters, self.activation = parameters, activation
        arrays = [parameter.detach().numpy() for parameter in parameters]
        self.layers = [
            (weight, bias[:, None]) for weight, bias in zip(arrays[::2], arrays[1::2], strict=True)
        ]
        self.activations: list[np.ndarray] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        self.activations = [x]
        for weight, bias in self.layers:
            x = weight @ x
            x += bias
            if self.activation == "tanh":
                np.tanh(x, out=x)
            elif self.activation:
                np.maximum(x, _filled(x.shape, 0.0), out=x)
            self.activations.append(x)
        return x

    def backward(
        self, slope: np.ndarray, gradients: Mapping[Tensor, np.ndarray], to_input: bool
    ) -> np.ndarray:
        """Writes the parameters' gradients, and uses up the forward pass. Returns the input's slope if asked."""
        ones = _filled(slope.shape[1:], 1.0)
        for index in reversed(range(len(self.layers))):
            out, weight = self.activations[index + 1], self.layers[index][0]
            if self.activation == "tanh":
                out *= out
                out *= slope
                slope -= out
            elif self.activation:
                slope *= out > 0
            np.matmul(slope, self.activations[index].T, out=gradients[self.parameters[2 * index]])
            np.dot(slope, ones, out=gradients[self.parameters[2 * index + 1]])
            if index or to_input:
                # matmul spares dot's clearing of the result, but has no fast path for an outer product.
                slope = weight.T @ slope if len(weight) > 1 else np.dot(weight.T, slope)
        return slope


@functools.lru_cache(32)
def _filled(shape: tuple[int, ...], value: float) -> np.ndarray:
    """NumPy's loops are quicker over two arrays of one shape than over an array and a number."""
    return np.full(shape, value, np.float32)


class PlainNet:
    """For a model that `is_plain`."""

    def __init__(self, model: ActorCritic) -> None:
        self.model = model
        self.towers = {
            name: Stack(t.mlp.dense_parameters, t.mlp.activation) for name, t in model.towers.items()
        }
        self.policy_head = _weighted_heads(model) if isinstance(model, QModel) else _head(model.policy_head)
        self.value_heads = {name: (c.tower_name, _head(c.head)) for name, c in model.critics.items()}
        self.log_std = model.distribution.log_std if isinstance(model.distribution, Gaussian) else None
        self.standardization = [
            (n.shift.numpy(), n.factor.numpy())
            for name, n in model.normalizers.items()
            if name == "vector" and isinstance(n, Normalizer)
        ]

    def scaled_noise(self, noise: np.ndarray) -> np.ndarray:
        return noise if self.log_std is None else noise * np.exp(self.log_std.detach().numpy())

    def outputs_by_row(self, inputs: np.ndarray) -> np.ndarray:
        """Standardized inputs `[B, D]` -> `[B, outputs]`. Each row gets the bits that it would get alone."""
        return self.policy_head.forward(self.towers[ACTOR].forward(inputs[..., None]))[..., 0]

    def act(
        self, obs: np.ndarray, scaled_noise: np.ndarray, outputs: np.ndarray, actions: np.ndarray
    ) -> None:
        """obs `[B, D]`, raw. Writes the policy's outputs `[B, outputs]` and the actions `[B, size]`."""
        for shift, factor in self.standardization:
            obs = obs - shift
            obs *= factor
            np.minimum(obs, _filled(obs.shape, self.model.obs_clip), out=obs)
            np.maximum(obs, _filled(obs.shape, -self.model.obs_clip), out=obs)
        outputs[:] = self.policy_head.forward(self.towers[ACTOR].forward(obs.T)).T
        if self.log_std is None:
            actions[:, 0] = (outputs + scaled_noise).argmax(1)
        else:
            np.add(outputs, scaled_noise, out=actions)


def _weighted_heads(model: QModel) -> Stack:
    """As the weights are now: unlike the other stacks, it is a copy."""
    pairs = list(zip(model.weights, model.critics.values(), strict=True))
    weight = torch.stack([factor * critic.head.weight for factor, critic in pairs]).sum(0)
    return Stack((weight, torch.stack([factor * critic.head.bias for factor, critic in pairs]).sum(0)), None)


def _head(head: Head) -> Stack:
    return Stack((head.weight, head.bias), None)
