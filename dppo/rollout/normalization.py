"""Moves the model's normalizers, between iterations, by the moments of all shards."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dppo.maths.moments import Moments
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.normalizers import FeatureNorm, Normalizer
from dppo.parallel.reductions import Reducer
from dppo.rollout.batch import Batch


def update_normalizers(model: ActorCritic, batches: Sequence[Batch], reducer: Reducer) -> None:
    layers = [module for module in model.modules() if isinstance(module, FeatureNorm)]
    if layers:
        by_shard = [_feature_moments(model, layers, batch) for batch in batches]
        for layer, parts in zip(layers, zip(*by_shard, strict=True), strict=True):
            layer.absorb(reducer.moments(parts))
    for name, normalizer in model.normalizers.items():
        assert isinstance(normalizer, Normalizer)
        newest_frames = [batch.rollout.obs[name][:-1, :, -1][batch.rollout.valid] for batch in batches]
        normalizer.absorb(reducer.moments_of(newest_frames))


@torch.no_grad()
def _feature_moments(model: ActorCritic, layers: Sequence[FeatureNorm], batch: Batch) -> list[Moments]:
    seen: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers}
    hooks = [
        layer.register_forward_pre_hook(lambda module, args: seen[module].append(args[0])) for layer in layers
    ]
    for name in model.towers:
        batch.run_tower(name)
    for hook in hooks:
        hook.remove()
    valid = np.flatnonzero(batch.rollout.valid)
    return [Moments.of(torch.cat(seen[layer]).cpu().numpy()[valid]) for layer in layers]
