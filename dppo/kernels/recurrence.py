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
    """Gates: input, forget, output, candidate."""

    def __init__(self, gates: np.ndarray, size: int) -> None:
        self.gates, self.size = gates.reshape(len(gates), 4, size, -1), size
        self.squashed = np.empty_like(self.gates[:, 0])

    def step(self, t: int, own: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        gates, size = self.gates[t], self.size
        gates += own.reshape(gates.shape)
        _sigmoid(gates[:3])
        input_gate, forget_gate, output_gate, candidate = gates
        np.tanh(candidate, out=candidate)
        np.add(forget_gate * before[size:], input_gate * candidate, out=after[size:])
        np.multiply(output_gate, np.tanh(after[size:], out=self.squashed[t]), out=after[:size])

    def prepare(self, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Arrays that `back` turns into the grads of the inputs' part of the gates and of the state's."""
        input_gate, _, output_gate, candidate = self.gates.swapaxes(0, 1)
        grads = self.grads = self.gates * (1 - self.gates)
        grads[:, 0] *= candidate
        grads[:, 1] *= before[:, self.size :]
        grads[:, 2] *= self.squashed
        grads[:, 3] = input_gate * (1 - candidate * candidate)
        self.to_cell = output_gate * (1 - self.squashed * self.squashed)
        return grads, grads

    def back(self, t: int, grad: np.ndarray) -> None:
        """Turns the grad of the state after step t into that of the state before, less the way through the weights."""
        hidden, cell, grads = grad[: self.size], grad[self.size :], self.grads[t]
        cell += hidden * self.to_cell[t]
        grads[:2] *= cell
        grads[2] *= hidden
        grads[3] *= cell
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
        self.grads = np.stack([*switches, inner], 1)
        self.own_grads = np.stack([*switches, inner * reset], 1)
        return self.grads, self.own_grads

    def back(self, t: int, grad: np.ndarray) -> None:
        self.grads[t] *= grad
        self.own_grads[t] *= grad
        grad *= self.gates[t, 1]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, first: Tensor, keep: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight, ctx.keep, size = weight.detach().numpy(), keep.numpy(), weight.shape[1]
        cell = _Gru if len(weight) == 3 * size else _Lstm
        ctx.cell = cell(gates.detach().numpy().swapaxes(1, 2).copy(), size)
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
        grads, own_grads = (part.reshape(len(incoming), rows, -1) for part in ctx.cell.prepare(ctx.before))
        grad, backwards = np.zeros_like(incoming[0]), ctx.weight.T.copy()
        for t in reversed(range(len(incoming))):
            grad += incoming[t]
            ctx.cell.back(t, grad)
            grad[:size] += np.dot(backwards, own_grads[t])
            grad *= ctx.keep[t]
        by_sample = own_grads.swapaxes(1, 2).reshape(-1, rows)
        of_weight = by_sample.T @ ctx.before[:, :size].swapaxes(1, 2).reshape(-1, size)
        of_gates = torch.from_numpy(grads.swapaxes(1, 2).copy())
        return of_gates, None, None, torch.from_numpy(of_weight), torch.from_numpy(by_sample.sum(0))
