"""A GRU's or LSTM's pass through time as one autograd node, computed by NumPy.

Unrolled in torch, each step adds a dozen nodes and its own product for the weights' gradient. Here
that gradient is one product over all steps. Arrays are `[L, features, n]`, so each gate is contiguous.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def recur(gates: Tensor, first: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The inputs' part of the gates `[L, n, G * H]`, the first state `[n, S]`, and keep `[L, n]`, which is zero
    where an episode starts -> the state after each step `[L, n, S]`. No gradient reaches the first state."""
    return _Recurrence.apply(gates, first, keep, weight, bias)


def _sigmoid(x: np.ndarray) -> None:
    x *= 0.5
    np.tanh(x, out=x)
    x *= 0.5
    x += 0.5


class _Lstm:
    """Gates: admit, forget, emit, candidate."""

    def __init__(self, gates: np.ndarray, size: int) -> None:
        self.gates, self.size = gates.reshape(len(gates), 4, size, -1), size
        self.squashed = np.empty_like(self.gates[:, 0])

    def step(self, t: int, own: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        gates, size = self.gates[t], self.size
        gates += own.reshape(gates.shape)
        _sigmoid(gates[:3])
        admit, forget, emit, candidate = gates
        np.tanh(candidate, out=candidate)
        np.add(forget * before[size:], admit * candidate, out=after[size:])
        np.multiply(emit, np.tanh(after[size:], out=self.squashed[t]), out=after[:size])

    def prepare(self, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Arrays that `back` turns into the slopes of the inputs' part of the gates and of the state's."""
        admit, _, emit, candidate = self.gates.swapaxes(0, 1)
        slopes = self.slopes = self.gates * (1 - self.gates)
        slopes[:, 0] *= candidate
        slopes[:, 1] *= before[:, self.size :]
        slopes[:, 2] *= self.squashed
        slopes[:, 3] = admit * (1 - candidate * candidate)
        self.to_cell = emit * (1 - self.squashed * self.squashed)
        return slopes, slopes

    def back(self, t: int, slope: np.ndarray) -> None:
        """Turns the slope of the state after step t into that of the state before, less the way through the weights."""
        hidden, cell, slopes = slope[: self.size], slope[self.size :], self.slopes[t]
        cell += hidden * self.to_cell[t]
        slopes[:2] *= cell
        slopes[2] *= hidden
        slopes[3] *= cell
        cell *= self.gates[t, 1]
        hidden.fill(0)


class _Gru:
    """Gates: reset, update, candidate."""

    def __init__(self, gates: np.ndarray, size: int) -> None:
        self.gates = gates.reshape(len(gates), 3, size, -1)
        self.recalled = np.empty_like(self.gates[:, 0])

    def step(self, t: int, own: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        gates = self.gates[t]
        own = own.reshape(gates.shape)
        gates[:2] += own[:2]
        _sigmoid(gates[:2])
        reset, update, candidate = gates
        self.recalled[t] = own[2]
        np.tanh(candidate + reset * own[2], out=candidate)
        np.add(candidate, update * (before - candidate), out=after)

    def prepare(self, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reset, update, candidate = self.gates.swapaxes(0, 1)
        inner = (1 - update) * (1 - candidate * candidate)
        switches = [inner * self.recalled * reset * (1 - reset), (before - candidate) * update * (1 - update)]
        self.slopes, self.own_slopes = (
            np.stack([*switches, inner], 1),
            np.stack([*switches, inner * reset], 1),
        )
        return self.slopes, self.own_slopes

    def back(self, t: int, slope: np.ndarray) -> None:
        self.slopes[t] *= slope
        self.own_slopes[t] *= slope
        slope *= self.gates[t, 1]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, first: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight, ctx.keep, size = weight.detach().numpy(), keep.numpy(), weight.shape[1]
        ctx.cell = (_Gru if len(weight) == 3 * size else _Lstm)(
            gates.detach().numpy().swapaxes(1, 2).copy(), size
        )
        state, own_bias = first.detach().numpy().T, bias.detach().numpy()[:, None].repeat(len(first), 1)
        ctx.before, after = np.empty((2, len(gates), *state.shape), np.float32)
        for t, before in enumerate(ctx.before):
            np.multiply(state, ctx.keep[t], out=before)
            own = np.dot(ctx.weight, before[:size])
            own += own_bias
            ctx.cell.step(t, own, before, state := after[t])
        return torch.from_numpy(after).transpose(1, 2).clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        incoming, (rows, size) = outputs[0].numpy().swapaxes(1, 2).copy(), ctx.weight.shape
        slopes, own_slopes = (part.reshape(len(incoming), rows, -1) for part in ctx.cell.prepare(ctx.before))
        slope, backwards = np.zeros_like(incoming[0]), ctx.weight.T.copy()
        for t in reversed(range(len(incoming))):
            slope += incoming[t]
            ctx.cell.back(t, slope)
            slope[:size] += np.dot(backwards, own_slopes[t])
            slope *= ctx.keep[t]
        by_sample = own_slopes.swapaxes(1, 2).reshape(-1, rows)
        of_weight = by_sample.T @ ctx.before[:, :size].swapaxes(1, 2).reshape(-1, size)
        of_gates = torch.from_numpy(slopes.swapaxes(1, 2).copy())
        return of_gates, None, None, torch.from_numpy(of_weight), torch.from_numpy(by_sample.sum(0))
