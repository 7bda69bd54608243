"""A stack of linear layers and activations as one autograd node, computed by NumPy.

Small networks on a CPU spend their time in tanh and in per-operation overhead. NumPy's tanh is
several times faster than torch's, and one node replaces a dozen.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

ACTIVATIONS = ("tanh", "relu")
_are_rows_apart = ContextVar("rows_apart", default=False)


def suits_numpy(x: Tensor) -> bool:
    """Not while a graph is being traced, as for ONNX: only torch's own operations would be recorded."""
    return x.is_cpu and not torch.compiler.is_compiling()


@contextmanager
def rows_apart() -> Iterator[None]:
    """Without autograd, each row gets a matrix product of its own, and so the bits that it would get alone."""
    token = _are_rows_apart.set(True)
    try:
        yield
    finally:
        _are_rows_apart.reset(token)


def dense(x: Tensor, parameters: Sequence[Tensor], activation: str | None) -> Tensor:
    """x `[N, in]` through layers given as weight, bias, weight, ...; each is followed by the activation."""
    if torch.is_grad_enabled():
        return _Dense.apply(x, activation, *parameters)
    arrays = [parameter.detach().numpy() for parameter in parameters]
    if _are_rows_apart.get():
        return _forward(x.unsqueeze(1), arrays, activation)[0].squeeze(1)
    return _forward(x, arrays, activation)[0]


def _forward(
    x: Tensor, parameters: list[np.ndarray], activation: str | None
) -> tuple[Tensor, list[np.ndarray]]:
    # torch aligns its memory and NumPy doesn't, and the rounding of torch's BLAS can depend on alignment.
    result = torch.empty(*x.shape[:-1], len(parameters[-1]))
    layers = [x.detach().numpy()]
    for index in range(0, len(parameters), 2):
        out = np.matmul(
            layers[-1], parameters[index].T, out=result.numpy() if index + 2 == len(parameters) else None
        )
        out += parameters[index + 1]
        if activation == "tanh":
            np.tanh(out, out=out)
        elif activation == "relu":
            np.maximum(out, 0, out=out)
        layers.append(out)
    return result, layers


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: str | None, *parameters: Tensor) -> Tensor:
        ctx.activation = activation
        ctx.parameters = [parameter.detach().numpy() for parameter in parameters]
        result, ctx.layers = _forward(x, ctx.parameters, activation)
        return result

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradient = np.ascontiguousarray(outputs[0].numpy())
        ones = np.ones(len(gradient), np.float32)
        gradients: list[Tensor] = []
        for index in reversed(range(len(ctx.layers) - 1)):
            out = ctx.layers[index + 1]
            if ctx.activation == "tanh":
                slope = out * out
                np.subtract(1, slope, out=slope)
                gradient = np.multiply(gradient, slope, out=slope)
            elif ctx.activation == "relu":
                gradient = gradient * (out > 0)
            gradients[:0] = (
                torch.from_numpy(gradient.T @ ctx.layers[index]),
                torch.from_numpy(ones @ gradient),
            )
            if index or ctx.needs_input_grad[0]:
                gradient = np.dot(gradient, ctx.parameters[2 * index])
        return torch.from_numpy(gradient).clone() if ctx.needs_input_grad[0] else None, None, *gradients
