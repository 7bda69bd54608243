"""Losses per sample; callers sum them."""

import torch
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-min(ratio * A, clip(ratio) * A), summed over streams (Schulman et al. 2017).

    ratio `[N]`, advantages `[N, streams]` with each stream's signed weight applied, result `[N]`.
    Each stream gets its own pessimistic clip.
    """
    ratio = ratio.unsqueeze(-1)
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).sum(-1)


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """-log pi * A, whose gradient is the policy gradient. Shapes are as for clipped_surrogate."""
    return -log_probs * advantages.sum(-1)


def value_error(values: Tensor, targets: Tensor, old_values: Tensor, clip: float | None) -> Tensor:
    """Half the squared error; with `clip`, the worse of that and the error of the clipped value."""
    error = (values - targets).square()
    if clip is not None:
        clipped = old_values + (values - old_values).clamp(-clip, clip)
        error = torch.maximum(error, (clipped - targets).square())
    return 0.5 * error


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """ratio - 1 - log(ratio): never negative, and its mean under the old policy is KL(old || new)."""
    return log_ratio.expm1() - log_ratio
