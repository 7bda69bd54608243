"""A shard's loss, and what is logged of a gradient step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from dppo.errors import InputError
from dppo.parallel.statistics import MetricAccumulator

Terms = dict[str, tuple[float, Tensor]]
"""By the name under which it is logged, each term's weight and value. The loss is their weighted sum."""


@dataclass
class LossSummary:
    """A loss's terms and diagnostics, without the graph."""

    samples: int
    sums: Mapping[str, SupportsFloat]


@dataclass
class Loss:
    """Of one shard's part of a minibatch. All tensors are sums over its samples."""

    samples: int
    terms: Terms = field(default_factory=dict)
    diagnostics: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, terms: Terms, samples: int | None = None) -> "Loss":
        """From terms that have a value for each sample, `[N]` each. No terms stand for no samples."""
        if not isinstance(terms, Mapping):
            raise InputError(
                f"a loss must be a dict of (weight, tensor) by name, and is a {type(terms).__name__}"
            )
        for name, term in terms.items():
            if not (isinstance(term, tuple) and len(term) == 2 and isinstance(term[1], Tensor)):
                raise InputError(f"the loss term {name!r} must be a pair: its weight, and a tensor")
            shape = tuple(term[1].shape)
            samples = shape[0] if samples is None and shape else samples
            if shape != (samples,):
                raise InputError(
                    f"the loss term {name!r} has the shape {list(shape)}, and must have one value for each sample, "
                    f"[{samples or 'N'}] like the other terms. dppo itself takes the mean over all ranks."
                )
        return cls(samples or 0, {name: (weight, values.sum()) for name, (weight, values) in terms.items()})

    def summary(self) -> LossSummary:
        sums = {name: value.detach() for name, (_, value) in self.terms.items()}
        return LossSummary(self.samples, sums | self.diagnostics)


class Update(NamedTuple):
    """One gradient step."""

    by_shard: list[LossSummary]
    grad_norm: float | Tensor | None
    """None if no shard of any rank had a sample, so that the weights stayed as they were."""


def log_losses(metrics: MetricAccumulator, summaries: Sequence[LossSummary]) -> None:
    """Adds each minibatch's means."""
    by_names: dict[tuple[str, ...], list[LossSummary]] = {}
    for summary in summaries:
        if summary.samples:
            by_names.setdefault(tuple(summary.sums), []).append(summary)
    for names, own in by_names.items():
        sums = numbers([value for summary in own for value in summary.sums.values()])
        means = sums.reshape(len(own), len(names)).T / [summary.samples for summary in own]
        for name, values in zip(names, means, strict=True):
            metrics.add(name, values)


def sums_of(summaries: Sequence[LossSummary], name: str) -> np.ndarray:
    """`[summaries]`"""
    return numbers([summary.sums[name] for summary in summaries])


def numbers(values: list[Any]) -> np.ndarray:
    """Tensors leave their device together, not one at a time."""
    if values and all(isinstance(value, Tensor) for value in values):
        return torch.stack(values).cpu().numpy().astype(np.float64)
    return np.fromiter(map(float, values), float)
