"""Action distributions as functions of the policy head's outputs.

Shapes: outputs `[N, outputs]`, actions `[N, size]`, noise `[N, noise]`; log-probabilities and entropies
are `[N]` and joint. Noise is drawn beforehand, so a sample depends only on its shard's stream.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor, nn
from torch.nn import functional

from dppo.config import Config
from dppo.kernels.recording import one_call
from dppo.spaces.actions import ActionLayout

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_LOG_STD_RANGE = (-20.0, 5.0)
_FORBIDDEN = -1e9  # finite, so that a mask that allows nothing gives a uniform choice and no NaN
_BETA_EDGE = 1e-6
_BETA_CELLS, _BETA_SIGMAS = 512, 12
_QUADRATURE_POINTS = 20


class Distribution(nn.Module):
    size: int
    outputs: int
    noise: int

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        """Without noise, the greedy action."""
        raise NotImplementedError

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    def log_barrier(self, outputs: Tensor) -> Tensor:
        """For choices. It falls without bound as one of them becomes certain (Agarwal et al. 2021)."""
        raise NotImplementedError

    def described(self, outputs: Tensor) -> Tensor:
        """`[N, k]`: numbers that fix each distribution, whatever this module's own weights become."""
        return outputs

    def kl(self, ours: Tensor, theirs: Tensor) -> Tensor:
        """KL(ours || theirs), of two results of `described`."""
        raise NotImplementedError

    def mean_variance(self, outputs: Tensor) -> Tensor:
        """Sigma squared, averaged over the Gaussian dimensions; zero if there are none."""
        return outputs.new_zeros(len(outputs))

    def masked(self, outputs: Tensor, mask: Tensor) -> Tensor:
        """The outputs with the choices outside mask `[N, choices]` ruled out."""
        return outputs

    def to_unit_range(self, actions: Tensor) -> Tensor:
        """Actions as ActionLayout decodes them."""
        return actions

    def given(self, outputs: Tensor, actions: Tensor) -> "ActionDistribution":
        """The distribution from which these actions would now be drawn."""
        return ActionDistribution(self, outputs)


_log_prob = one_call(lambda family, outputs, actions: family.log_prob(outputs, actions[:, : family.size]))
_entropy = one_call(lambda family, outputs: family.entropy(outputs))
_mean_variance = one_call(lambda family, outputs: family.mean_variance(outputs))
_log_barrier = one_call(lambda family, outputs: family.log_barrier(outputs))
_kl = one_call(lambda family, outputs, theirs: family.kl(family.described(outputs), theirs))
_mode = one_call(lambda family, outputs: family.sample(outputs, None))


@dataclass
class ActionDistribution:
    """The policy at N observations."""

    family: Distribution
    outputs: Tensor

    def log_prob(self, actions: Tensor) -> Tensor:
        return _log_prob(self.family, self.outputs, actions)

    def entropy(self) -> Tensor:
        return _entropy(self.family, self.outputs)

    def mean_variance(self) -> Tensor:
        return _mean_variance(self.family, self.outputs)

    def log_barrier(self) -> Tensor:
        return _log_barrier(self.family, self.outputs)

    def kl(self, described: Tensor) -> Tensor:
        """KL(this || another), which is given as `Distribution.described` gives it."""
        return _kl(self.family, self.outputs, described)

    def mode(self) -> Tensor:
        """The greedy actions `[N, size]`."""
        return _mode(self.family, self.outputs)


class Gaussian(Distribution):
    def __init__(self, size: int, log_std: float, state_dependent: bool) -> None:
        super().__init__()
        self.size = self.noise = size
        self.outputs = 2 * size if state_dependent else size
        self.log_std = nn.Parameter(torch.full((size,), log_std))

    def mean_and_log_std(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.outputs == self.size:
            return outputs, self.log_std
        mean, offset = outputs.chunk(2, -1)
        return mean, (self.log_std + offset).clamp(*_LOG_STD_RANGE)

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal((*shape, self.noise), np.float32)

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        mean, log_std = self.mean_and_log_std(outputs)
        return mean if noise is None else torch.addcmul(mean, noise, log_std.exp())

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self.mean_and_log_std(outputs)
        distance = ((actions - mean) / log_std.exp()).square().sum(-1)
        return -0.5 * distance - (log_std.sum(-1) + self.size * _HALF_LOG_TAU)

    def entropy(self, outputs: Tensor) -> Tensor:
        log_std = self.mean_and_log_std(outputs)[1]
        return (log_std.sum(-1) + self.size * (0.5 + _HALF_LOG_TAU)).expand(len(outputs))

    def described(self, outputs: Tensor) -> Tensor:
        mean, log_std = self.mean_and_log_std(outputs)
        return torch.cat([mean, log_std.expand_as(mean)], -1)

    def kl(self, ours: Tensor, theirs: Tensor) -> Tensor:
        """Squashing both changes nothing."""
        (mean, log_std), (their_mean, their_log_std) = ours.chunk(2, -1), theirs.chunk(2, -1)
        widening, shift = log_std - their_log_std, (mean - their_mean) / their_log_std.exp()
        return (0.5 * ((2 * widening).expm1() + shift.square()) - widening).sum(-1)

    def mean_variance(self, outputs: Tensor) -> Tensor:
        return (2 * self.mean_and_log_std(outputs)[1]).exp().mean(-1).expand(len(outputs))


class SquashedGaussian(Gaussian):
    """tanh of a Gaussian. Actions are kept before the tanh, which can't be inverted where it saturates."""

    points: Tensor
    weights: Tensor

    def __init__(self, size: int, log_std: float, state_dependent: bool) -> None:
        super().__init__(size, log_std, state_dependent)
        for name, values in zip(("points", "weights"), hermegauss(_QUADRATURE_POINTS), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return super().log_prob(outputs, actions) - log_tanh_derivative(actions).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """The Gaussian's, plus the expected log derivative of tanh by Gauss-Hermite quadrature."""
        mean, log_std = self.mean_and_log_std(outputs)
        logs = log_tanh_derivative(mean.unsqueeze(-1) + log_std.exp().unsqueeze(-1) * self.points)
        return super().entropy(outputs) + (logs * self.weights).sum((-1, -2)) / math.sqrt(math.tau)

    def to_unit_range(self, actions: Tensor) -> Tensor:
        return actions.tanh()


class Beta(Distribution):
    """On (0, 1), with both shape parameters above 1 so that it has one mode (Chou et al. 2017)."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = self.noise = size
        self.outputs = 2 * size

    def shapes(self, outputs: Tensor) -> Sequence[Tensor]:
        return (functional.softplus(outputs) + 1).chunk(2, -1)

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.random((*shape, self.noise), np.float32)

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        a, b = self.shapes(outputs)
        if noise is None:
            return a / (a + b)
        if not outputs.is_cpu or torch.compiler.is_compiling():
            return beta_quantiles(a, b, noise).clamp(_BETA_EDGE, 1 - _BETA_EDGE)
        from scipy.special import betaincinv

        quantiles = betaincinv(*(values.double().numpy() for values in (a, b, noise)))
        return outputs.new_tensor(quantiles).clamp(_BETA_EDGE, 1 - _BETA_EDGE)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        a, b = self.shapes(outputs)
        return ((a - 1) * actions.log() + (b - 1) * (-actions).log1p() - _log_beta(a, b)).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        a, b = self.shapes(outputs)
        spread = (a + b - 2) * (a + b).digamma() - (a - 1) * a.digamma() - (b - 1) * b.digamma()
        return (_log_beta(a, b) + spread).sum(-1)

    def kl(self, ours: Tensor, theirs: Tensor) -> Tensor:
        (a, b), (c, d) = self.shapes(ours), self.shapes(theirs)
        spread = (a - c) * a.digamma() + (b - d) * b.digamma() - (a + b - c - d) * (a + b).digamma()
        return (_log_beta(c, d) - _log_beta(a, b) + spread).sum(-1)

    def to_unit_range(self, actions: Tensor) -> Tensor:
        return 2 * actions - 1


class Categoricals(Distribution):
    """Independent choices; the outputs are their logits, one choice after another."""

    columns: Tensor

    def __init__(self, counts: Sequence[int]) -> None:
        super().__init__()
        self.size, self.counts = len(counts), list(counts)
        self.outputs = self.noise = sum(counts)
        self.is_ragged = len(set(counts)) > 1
        places, sizes = torch.arange(max(counts)), torch.tensor(counts).unsqueeze(1)
        columns = torch.where(places < sizes, sizes.cumsum(0) - sizes + places, self.outputs)
        self.register_buffer("columns", columns, persistent=False)

    def table(self, logits: Tensor) -> Tensor:
        """`[N, outputs]` -> `[N, size, most categories]`, padded with categories that are never chosen."""
        if self.is_ragged:
            return functional.pad(logits, (0, 1), value=2 * _FORBIDDEN)[:, self.columns]
        return logits.unflatten(1, (self.size, -1))

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=(*shape, self.noise)).astype(np.float32)

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        scores = self.table(outputs)
        if noise is not None:  # less the largest, or float32 would lose the noise beside a mask
            scores = scores - scores.amax(-1, keepdim=True) + self.table(noise)
        return scores.argmax(-1).float()

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return self.table(outputs).log_softmax(-1).gather(-1, actions.long().unsqueeze(-1)).sum((-1, -2))

    def entropy(self, outputs: Tensor) -> Tensor:
        log_probs = self.table(outputs).log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum((-1, -2))

    def log_barrier(self, outputs: Tensor) -> Tensor:
        """The mean log-probability of the allowed categories. Entropy has no gradient once a choice is certain."""
        table = self.table(outputs)
        allowed = (table.detach() > _FORBIDDEN / 2).float()
        return ((table.log_softmax(-1) * allowed).sum(-1) / allowed.sum(-1).clamp(min=1)).sum(-1)

    def kl(self, ours: Tensor, theirs: Tensor) -> Tensor:
        log_probs, their_log_probs = (self.table(logits).log_softmax(-1) for logits in (ours, theirs))
        return (log_probs.exp() * (log_probs - their_log_probs)).sum((-1, -2))

    def masked(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return outputs.masked_fill(~mask, _FORBIDDEN)


class Mixed(Distribution):
    """A continuous part and a categorical part, independent given the state."""

    def __init__(self, numbers: Distribution, choices: Categoricals) -> None:
        super().__init__()
        self.numbers, self.choices = numbers, choices
        self.size = numbers.size + choices.size
        self.outputs, self.noise = numbers.outputs + choices.outputs, numbers.noise + choices.noise

    def split(self, outputs: Tensor) -> Sequence[Tensor]:
        return outputs.tensor_split([self.numbers.outputs], -1)

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.concatenate([self.numbers.draw_noise(rng, shape), self.choices.draw_noise(rng, shape)], -1)

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        left, right = self.split(outputs)
        noises = (None, None) if noise is None else noise.tensor_split([self.numbers.noise], -1)
        return torch.cat([self.numbers.sample(left, noises[0]), self.choices.sample(right, noises[1])], -1)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        (left, right), (numbers, choices) = self.split(outputs), actions.tensor_split([self.numbers.size], -1)
        return self.numbers.log_prob(left, numbers) + self.choices.log_prob(right, choices)

    def entropy(self, outputs: Tensor) -> Tensor:
        left, right = self.split(outputs)
        return self.numbers.entropy(left) + self.choices.entropy(right)

    def log_barrier(self, outputs: Tensor) -> Tensor:
        return self.choices.log_barrier(self.split(outputs)[1])

    def described(self, outputs: Tensor) -> Tensor:
        left, right = self.split(outputs)
        return torch.cat([self.numbers.described(left), right], -1)

    def kl(self, ours: Tensor, theirs: Tensor) -> Tensor:
        ends = [ours.shape[-1] - self.choices.outputs]
        numbers, choices = zip(ours.tensor_split(ends, -1), theirs.tensor_split(ends, -1), strict=True)
        return self.numbers.kl(*numbers) + self.choices.kl(*choices)

    def mean_variance(self, outputs: Tensor) -> Tensor:
        return self.numbers.mean_variance(self.split(outputs)[0])

    def masked(self, outputs: Tensor, mask: Tensor) -> Tensor:
        left, right = self.split(outputs)
        return torch.cat([left, self.choices.masked(right, mask)], -1)

    def to_unit_range(self, actions: Tensor) -> Tensor:
        numbers, choices = actions.tensor_split([self.numbers.size], -1)
        return torch.cat([self.numbers.to_unit_range(numbers), choices], -1)


def distribution_for(layout: ActionLayout, config: Config) -> Distribution:
    if not layout.continuous:
        return Categoricals(layout.categories)
    numbers: Distribution
    if config.distribution == "beta":
        numbers = Beta(layout.continuous)
    else:
        kind = SquashedGaussian if config.distribution == "squashed" else Gaussian
        numbers = kind(layout.continuous, config.log_std, config.state_dependent_std)
    return Mixed(numbers, Categoricals(layout.categories)) if layout.categories else numbers


def beta_quantiles(a: Tensor, b: Tensor, levels: Tensor) -> Tensor:
    """For a device or an export, where torch has no inverse of the CDF. It sums the density over a grid."""
    a, b, levels = (values.double().unsqueeze(-1) for values in (a, b, levels))
    mean, reach = a / (a + b), _BETA_SIGMAS * (a * b / (a + b + 1)).sqrt() / (a + b)
    low = (mean - reach).clamp(min=0)
    width = ((mean + reach).clamp(max=1) - low) / _BETA_CELLS
    middles = low + width * (torch.arange(_BETA_CELLS, device=a.device) + 0.5)
    masses = ((a - 1) * middles.log() + (b - 1) * (-middles).log1p()).softmax(-1)
    shares_below = (1 + (levels - masses.cumsum(-1)) / masses.clamp(min=1e-300)).clamp(0, 1)
    return (low + width * shares_below.sum(-1, keepdim=True)).squeeze(-1).float()


def log_tanh_derivative(x: Tensor) -> Tensor:
    return 2 * (math.log(2) - x - functional.softplus(-2 * x))


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()
