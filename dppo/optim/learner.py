"""One gradient step over all shards: loss -> flat gradient -> exact all-reduce -> clip -> step."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from dppo.config import Config
from dppo.errors import NonFiniteError
from dppo.optim.losses import Loss, LossSummary, Update
from dppo.optim.optimizers import flatten, optimizer_for, views
from dppo.parallel.reductions import Reducer
from dppo.parallel.watchdog import beat

Gradients = Mapping[Tensor, np.ndarray]
"""For each parameter, the array to which its gradient is written."""


class Learner:
    def __init__(self, parameters: Iterable[nn.Parameter], config: Config, reducer: Reducer) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        if not self.parameters:  # nothing to learn, but the ranks' collectives stay the same
            self.parameters = [nn.Parameter(torch.zeros(1))]
        self.weights = flatten(self.parameters)
        self.optimizer = optimizer_for(config, self.parameters, self.weights)
        self.reducer, self.max_norm = reducer, config.max_grad_norm
        self.gradient = torch.empty_like(self.weights)
        self._gradient_array = self.gradient.numpy() if self.gradient.is_cpu else None
        self._allocate(0)

    def step(
        self,
        losses: Sequence[Callable[[], Loss]],
        lr: float,
        kernels: Sequence[Callable[[Gradients], LossSummary]] = (),
    ) -> Update:
        """Collective; one loss for each shard. `kernels` write the same gradients without autograd."""
        if len(self.rows) != len(losses):
            self._allocate(len(losses))
        summaries = []
        for index, compute in enumerate(losses):
            if kernels:
                summaries.append(kernels[index](self.arrays[index]))
                if not summaries[-1].samples:
                    self.rows[index].zero_()
            else:
                self._differentiate((loss := compute()).terms.values(), self.rows[index])
                summaries.append(loss.summary())
            beat()
        mean, samples = self.reducer.mean_gradient(self.rows.cpu().numpy(), sum(s.samples for s in summaries))
        if mean is None:
            self._name_broken_terms(losses)
        if not samples:
            return Update(summaries, None)
        norm = math.sqrt(np.dot(mean, mean))
        if not math.isfinite(norm):
            self._name_broken_terms(losses)
        if self.max_norm is not None and norm > self.max_norm:
            mean *= self.max_norm / norm
        self._receive(mean)
        self.optimizer.step(self.gradient, lr)
        return Update(summaries, norm)

    def check_weights(self) -> None:
        if not self.weights.isfinite().all():
            raise NonFiniteError("the optimizer's step made weights that are not finite")

    def _receive(self, mean: np.ndarray) -> None:
        if self._gradient_array is None:
            self.gradient.copy_(torch.from_numpy(mean))
        else:
            self._gradient_array[:] = mean

    def _allocate(self, shards: int) -> None:
        self.rows = self.weights.new_zeros(shards, len(self.weights))  # a kernel writes only its body's part
        self.arrays: list[Gradients] = [
            {p: view.numpy() for p, view in zip(self.parameters, views(row, self.parameters), strict=True)}
            for row in self.rows
            if row.is_cpu
        ]

    def _differentiate(self, terms: Iterable[tuple[float, Tensor]], row: Tensor) -> None:
        weighted = [weight * value for weight, value in terms if weight and value.requires_grad]
        if not weighted:
            row.zero_()
            return
        parts = torch.autograd.grad(
            sum(weighted[1:], weighted[0]), self.parameters, allow_unused=True, materialize_grads=True
        )
        torch.cat([part.reshape(-1) for part in parts], out=row)

    def _name_broken_terms(self, losses: Sequence[Callable[[], Loss]]) -> NoReturn:
        """Collective. Takes the terms one at a time to find those that are not finite."""
        self.check_weights()
        row, broken = torch.empty_like(self.weights), set()
        for compute in losses:
            for name in compute().terms:
                weight, value = compute().terms[name]
                self._differentiate([(weight, value)], row)
                if weight and not (value.isfinite() and row.norm().isfinite()):
                    broken.add(name)
        names = sorted(set().union(*self.reducer.world.allgather(broken))) or ["the sum of the loss terms"]
        raise NonFiniteError(f"a NaN or an infinity arose in the update, in {', '.join(names)}")
