"""A GRU's or LSTM's pass through time as one autograd node, for a model whose other layers run in torch.

Unrolled in torch, each step adds a dozen nodes and its own product for the weights' gradient.
"""

import ctypes
from typing import Any

import torch
from torch import Tensor

from dppo.kernels import library as c
from dppo.kernels.library import address, library
from dppo.kernels.network import Layers


def recur(gates: Tensor, first: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The inputs' part of the gates `[L, n, G * H]`, the first state `[n, S]`, and keep `[L, n]`, which is zero
    where an episode starts -> the state after each step `[L, n, S]`. No gradient reaches the first state."""
    return _Recurrence.apply(gates, first, keep, weight, bias)


def _struct(layer: Layers, keep: Tensor, *tensors: Tensor) -> Any:
    return ctypes.byref(
        c.Recurrence(ctypes.addressof(layer.structs), *keep.shape, *map(address, (keep, *tensors)))
    )


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, first: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.layer, ctx.shape = Layers([(weight, bias)], {bias: weight.numel()}), weight.shape
        ctx.layer.refresh()
        keep, first = keep.contiguous(), first.contiguous()
        gates, own_gates = gates.clone(memory_format=torch.contiguous_format), torch.empty(gates.shape)
        before, after = (torch.empty(len(gates), *first.shape) for _ in range(2))
        library().recur(_struct(ctx.layer, keep, gates, own_gates, before, after), address(first))
        ctx.save_for_backward(keep, gates, own_gates, before, after)
        return after

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        keep, gates, own_gates, before, after = ctx.saved_tensors
        # The kernel uses these up, and a graph may be differentiated more than once.
        gates, own_gates = gates.clone(), own_gates.clone()
        grads, flat = (
            outputs[0].clone(memory_format=torch.contiguous_format),
            torch.zeros(ctx.shape.numel() + ctx.shape[0]),
        )
        library().recur_backward(
            _struct(ctx.layer, keep, gates, own_gates, before, after), address(grads), address(flat)
        )
        return gates, None, None, flat[: -ctx.shape[0]].view(ctx.shape), flat[-ctx.shape[0] :]
