"""One gradient step over all shards: loss -> flat gradient -> exact all-reduce -> clip -> step."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, SupportsFloat

import numpy as np
import torch
from torch import Tensor, nn

from dppo.config import Config
from dppo.errors import NonFiniteError
from dppo.optim.optimizers import flatten, optimizer_for, views
from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import Tally
from dppo.parallel.watchdog import beat


@dataclass
class Loss:
    """Of one shard's part of a minibatch. All tensors are sums over its samples."""

    samples: int
    terms: dict[str, tuple[float, Tensor]] = field(default_factory=dict)
    """Weight and value by name; the loss is their weighted sum."""
    diagnostics: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Report:
    """What is logged of a loss: its terms and diagnostics, without the graph."""

    samples: int
    sums: Mapping[str, SupportsFloat]


def tally_reports(tally: Tally, reports: Sequence[Report]) -> None:
    """Each minibatch's means."""
    reports = [report for report in reports if report.samples]
    samples = np.array([report.samples for report in reports])
    for name in reports[0].sums if reports else ():
        tally.add(name, sums_of(reports, name) / samples)


def sums_of(reports: Sequence[Report], name: str) -> np.ndarray:
    """`[reports]`. Tensors leave their device together, not one at a time."""
    sums: list[Any] = [report.sums[name] for report in reports]
    if sums and all(isinstance(value, Tensor) for value in sums):
        return torch.stack(sums).cpu().numpy().astype(np.float64)
    return np.array([float(value) for value in sums])


Shortcut = Callable[[Mapping[Tensor, np.ndarray]], Report]
"""Writes each parameter's gradient of a loss without autograd."""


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
        self, losses: Sequence[Callable[[], Loss]], lr: float, shortcuts: Sequence[Shortcut] = ()
    ) -> tuple[list[Report], float | None]:
        """Collective; one loss for each shard. The gradient's norm is None if no shard had a sample."""
        if len(self.rows) != len(losses):
            self._allocate(len(losses))
        reports = []
        for index, compute in enumerate(losses):
            reports.append(
                shortcuts[index](self.arrays[index]) if shortcuts else self._report(compute(), index)
            )
            beat()
        mean, samples = self.reducer.mean_gradient(self.rows.cpu().numpy(), sum(r.samples for r in reports))
        if mean is None:
            self._blame(losses)
        if not samples:
            return reports, None
        norm = math.sqrt(np.dot(mean, mean))
        if not math.isfinite(norm):
            self._blame(losses)
        if self.max_norm is not None and norm > self.max_norm:
            mean *= self.max_norm / norm
        self._receive(mean)
        self.optimizer.step(self.gradient, lr)
        return reports, norm

    def check_weights(self) -> None:
        if not self.weights.isfinite().all():
            raise NonFiniteError("the optimizer's step made weights that are not finite")

    def _receive(self, mean: np.ndarray) -> None:
        if self._gradient_array is None:
            self.gradient.copy_(torch.from_numpy(mean))
        else:
            self._gradient_array[:] = mean

    def _allocate(self, shards: int) -> None:
        self.rows = self.weights.new_zeros(shards, len(self.weights))  # a shortcut writes only its own body's
        self.arrays: list[dict[Tensor, np.ndarray]] = [
            {p: view.numpy() for p, view in zip(self.parameters, views(row, self.parameters), strict=True)}
            for row in (self.rows if self.rows.is_cpu else ())
        ]

    def _report(self, loss: Loss, index: int) -> Report:
        self._differentiate(loss.terms.values(), self.rows[index])
        return Report(
            loss.samples, {name: term.detach() for name, (_, term) in loss.terms.items()} | loss.diagnostics
        )

    def _differentiate(self, terms: Iterable[tuple[float, Tensor]], row: Tensor) -> None:
        weighted = [weight * value for weight, value in terms if weight and value.requires_grad]
        if not weighted:
            row.zero_()
            return
        parts = torch.autograd.grad(
            sum(weighted[1:], weighted[0]), self.parameters, allow_unused=True, materialize_grads=True
        )
        torch.cat([part.reshape(-1) for part in parts], out=row)

    def _blame(self, losses: Sequence[Callable[[], Loss]]) -> NoReturn:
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
