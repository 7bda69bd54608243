"""Wrappers that learn running statistics, as Gymnasium's NormalizeObservation and NormalizeReward do.

Each copy of the env learns its own. Evaluation's new copies would start from nothing, so they get the frozen
observation statistics of the first training env, and leave rewards as they are.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dppo.envs.wrappers import layers

Statistics = list[dict[str, np.ndarray]]
"""The mean and variance of each wrapper that normalizes observations, from the outermost in."""


def normalizing_warnings(env: Any, name: str) -> list[str]:
    return [
        f"{name} has the wrapper {type(layer).__name__}, whose statistics are no part of the policy: an export "
        "or load_policy needs them applied by hand, and a resume starts them anew. Drop the wrapper; dppo "
        "standardizes observations itself."
        for layer in _having(env, "obs_rms")
    ] + [
        f"{name} has the wrapper {type(layer).__name__}, so training logs scaled returns, while validation and "
        "eval report unscaled ones, and a resume starts its statistics anew. Drop the wrapper; dppo scales "
        "rewards itself."
        for layer in _having(env, "return_rms")
    ]


def statistics_of(env: Any) -> Statistics:
    return [
        {"mean": np.array(layer.obs_rms.mean), "var": np.array(layer.obs_rms.var)}
        for layer in _having(env, "obs_rms")
    ]


def freeze(env: Any, statistics: Sequence[dict[str, np.ndarray]]) -> None:
    normalizers = _having(env, "obs_rms")
    if len(normalizers) == len(statistics):  # otherwise the caller has replaced the wrappers
        for layer, own in zip(normalizers, statistics, strict=True):
            layer.obs_rms.mean, layer.obs_rms.var = own["mean"], own["var"]
            layer.update_running_mean = False
    for layer in _having(env, "return_rms"):
        layer.return_rms.var, layer.epsilon, layer.update_running_mean = np.float64(1), 0.0, False


def _having(env: Any, attribute: str) -> list[Any]:
    return [layer for layer in layers(env) if hasattr(vars(layer).get(attribute), "var")]
