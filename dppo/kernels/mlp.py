"""Dense layers in NumPy. In a small network on a CPU, torch's overhead is several times the arithmetic.

Activations are `[features, N]`, so that elementwise loops run over the long axis.
"""

import functools
from collections.abc import Iterable

import numpy as np
from torch import Tensor

from dppo.nets.layers import Head, Mlp
from dppo.optim.learner import Gradients

ACTIVATIONS = ("tanh", "relu")


class NumpyMlp:
    """Linear layers over live views of their weights. It remembers one forward pass."""

    def __init__(self, parameters: Iterable[Tensor], activation: str | None = None) -> None:
        self.parameters, self.activation = list(parameters), activation
        arrays = [parameter.detach().numpy() for parameter in self.parameters]
        self.layers = [
            (weight, bias[:, None]) for weight, bias in zip(arrays[::2], arrays[1::2], strict=True)
        ]
        self.activations: list[np.ndarray] = []

    @classmethod
    def of(cls, module: Mlp | Head) -> "NumpyMlp":
        if isinstance(module, Head):
            return cls((module.weight, module.bias))
        return cls(module.parameters(), module.activation)

    def forward(self, x: np.ndarray) -> np.ndarray:
        self.activations = [x]
        for weight, bias in self.layers:
            x = weight @ x
            x += bias
            if self.activation == "tanh":
                np.tanh(x, out=x)
            elif self.activation:
                np.maximum(x, filled(x.shape, 0.0), out=x)
            self.activations.append(x)
        return x

    def backward(self, grad: np.ndarray, gradients: Gradients, to_input: bool) -> np.ndarray:
        """Writes the parameters' gradients, and uses up the forward pass. Returns the input's if asked."""
        ones = filled(grad.shape[1:], 1.0)
        for index in reversed(range(len(self.layers))):
            out, weight = self.activations[index + 1], self.layers[index][0]
            if self.activation == "tanh":
                out *= out
                out *= grad
                grad -= out
            elif self.activation:
                grad *= out > 0
            np.matmul(grad, self.activations[index].T, out=gradients[self.parameters[2 * index]])
            np.dot(grad, ones, out=gradients[self.parameters[2 * index + 1]])
            if index or to_input:
                # matmul spares dot's clearing of the result, but has no fast path for an outer product.
                grad = weight.T @ grad if len(weight) > 1 else np.dot(weight.T, grad)
        return grad


@functools.lru_cache(32)
def filled(shape: tuple[int, ...], value: float) -> np.ndarray:
    """NumPy's loops are quicker over two arrays of one shape than over an array and a number."""
    return np.full(shape, value, np.float32)
