"""The decoupled objective (Hilton et al. 2021), for rollouts that an older policy collected."""

from collections.abc import Sequence

import numpy as np

from dppo.algorithms.base import Body
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.maths import libm

_LARGEST_LOG_WEIGHT = 2.0  # so that no single sample takes over a minibatch


def decouple(body: Body, buffers: Sequence[RolloutBuffer]) -> None:
    """The ratio is then clipped around the policy as it is now, and each sample is weighted by pi_now / pi_acted.

    That weight is positive, so it can be a factor of the advantage inside the surrogate's minimum.
    """
    fast = body.fast_passes
    current = fast.current_log_probs(buffers) if fast else [buffer.current_log_probs() for buffer in buffers]
    for shard, buffer, log_probs in zip(body.shards, buffers, current, strict=True):
        assert buffer.rollout.log_probs is not None
        log_weights = (log_probs - buffer.rollout.log_probs.ravel()).astype(float)
        buffer.importance = libm.exp(np.minimum(log_weights, _LARGEST_LOG_WEIGHT))[:, None]
        buffer.old_log_probs = body.model.upload(log_probs)
        shard.metrics.add("policy/importance", buffer.importance[buffer.rollout.valid.ravel()])
