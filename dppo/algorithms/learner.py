"""One gradient step over all shards: loss -> flat gradient -> exact all-reduce -> clip -> step."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import Tensor, nn

from dppo.algorithms.optimizers import flatten, optimizer_for
from dppo.config import Config
from dppo.errors import NonFiniteError
from dppo.parallel.reductions import Reducer
from dppo.parallel.watchdog import beat


@dataclass
class Loss:
    """Of one shard's part of a minibatch. All tensors are sums over its samples."""

    samples: int
    terms: dict[str, tuple[float, Tensor]] = field(default_factory=dict)
    """Weight and value by name; the loss is their weighted sum."""
    diagnostics: dict[str, Tensor] = field(default_factory=dict)


class Learner:
    def __init__(self, parameters: Iterable[nn.Parameter], config: Config, reducer: Reducer) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = flatten(self.parameters)
        self.optimizer = optimizer_for(config, self.parameters, self.weights)
        self.reducer, self.max_norm = reducer, config.max_grad_norm

    def step(self, shard_losses: Sequence[Callable[[], Loss]], lr: float) -> tuple[list[Loss], float | None]:
        """Collective. Returns the losses and the gradient's norm, which is None if no shard had a sample."""
        rows = self.weights.new_empty(len(shard_losses), len(self.weights))
        losses = []
        for row, compute in zip(rows, shard_losses, strict=True):
            losses.append(loss := compute())
            self._gradient(loss.terms.values(), row)
            beat()
        mean, samples = self.reducer.mean_gradient(rows.cpu().numpy(), sum(loss.samples for loss in losses))
        if mean is None:
            self._blame(shard_losses)
        if not samples:
            return losses, None
        gradient = torch.tensor(mean, device=self.weights.device)
        norm = float(torch.linalg.vector_norm(gradient))
        if not math.isfinite(norm):
            self._blame(shard_losses)
        if self.max_norm is not None and norm > self.max_norm:
            gradient.mul_(self.max_norm / norm)
        self.optimizer.step(gradient, lr)
        return losses, norm

    def check_weights(self) -> None:
        if not self.weights.isfinite().all():
            raise NonFiniteError("the optimizer's step made weights that are not finite")

    def _gradient(self, terms: Iterable[tuple[float, Tensor]], row: Tensor) -> None:
        weighted = [
            (value, value.new_tensor(weight)) for weight, value in terms if weight and value.requires_grad
        ]
        if not weighted:
            row.zero_()
            return
        values, weights = zip(*weighted, strict=True)
        parts = torch.autograd.grad(values, self.parameters, weights, materialize_grads=True)
        torch.cat([part.reshape(-1) for part in parts], out=row)

    def _blame(self, shard_losses: Sequence[Callable[[], Loss]]) -> NoReturn:
        """Collective. Takes the terms one at a time to find those that are not finite."""
        self.check_weights()
        row, broken = torch.empty_like(self.weights), set()
        for compute in shard_losses:
            for name in compute().terms:
                weight, value = compute().terms[name]
                self._gradient([(weight, value)], row)
                if weight and not (value.isfinite() and row.norm().isfinite()):
                    broken.add(name)
        names = sorted(set().union(*self.reducer.world.allgather(broken))) or ["the sum of the loss terms"]
        raise NonFiniteError(f"a NaN or an infinity arose in the update, in {', '.join(names)}")
