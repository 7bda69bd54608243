"""Wrappers that learn running statistics, as Gymnasium's NormalizeObservation and NormalizeReward do.

Each copy of the env learns its own. The policy takes the observation statistics of the first training env along,
and applies them itself. Evaluation's copies get them frozen, and leave rewards as they are.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation

from dppo.envs.adapters.wrappers import layers
from dppo.spaces.observations import Rescaling

Statistics = list[dict[str, Any]]
"""For each wrapper that normalizes observations, from the outermost in: its mean, var and epsilon, the type that it
takes, and the bounds to which wrappers above it clip. Those are None if they do more."""
_FAR = 1e30


def statistics_of(env: Any) -> Statistics:
    return [
        {
            "mean": np.array(layer.obs_rms.mean),
            "var": np.array(layer.obs_rms.var),
            "epsilon": getattr(layer, "epsilon", 1e-8),
            "dtype": str(getattr(layer.env.observation_space, "dtype", None) or "float32"),
            "bounds": _bounds_above(layer, env),
        }
        for layer in _having(env, "obs_rms")
    ]


def statistics_of_first(batch: Any) -> Statistics:
    return statistics_of(batch.first_env)


def scales_rewards(env: Any) -> bool:
    return bool(_having(env, "return_rms"))


def rescaling_of(statistics: Statistics, space: Any) -> Rescaling | None:
    """What the wrappers do to an observation of the space, if that is no more than to standardize and clip it."""
    if len(statistics) != 1 or not isinstance(space, gymnasium.spaces.Box):
        return None
    (saved,) = statistics
    bounds, size = saved.get("bounds", (-_FAR, _FAR)), int(np.prod(space.shape))
    if bounds is None or size % saved["mean"].size:
        return None
    # Stacked frames repeat the statistics.
    parts = saved["mean"], np.sqrt(saved["var"] + saved.get("epsilon", 1e-8))
    return Rescaling(np.resize(parts[0], space.shape), np.resize(parts[1], space.shape), *bounds)


def freeze(env: Any, statistics: Sequence[dict[str, np.ndarray]]) -> None:
    for copy in getattr(env.unwrapped, "envs", ()) if isinstance(env, gymnasium.vector.VectorEnv) else ():
        freeze(copy, statistics)
    normalizers = [layer for layer in layers(env) if _has(layer, "obs_rms")]
    if len(normalizers) == len(statistics):  # otherwise the caller has replaced the wrappers
        for layer, saved in zip(normalizers, statistics, strict=True):
            layer.obs_rms.mean, layer.obs_rms.var = saved["mean"], saved["var"]
            layer.update_running_mean = False
    for layer in _having(env, "return_rms"):
        layer.return_rms.var, layer.epsilon, layer.update_running_mean = np.float64(1), 0.0, False


@np.errstate(all="ignore")
def _bounds_above(normalizer: Any, env: Any) -> tuple[float, float] | None:
    """Tries the wrappers above it, which CleanRL's envs have to clip."""
    chain, mean = all_layers(env), normalizer.obs_rms.mean
    above = chain[: chain.index(normalizer)][::-1]

    def through(values: np.ndarray) -> np.ndarray:
        for layer in above:
            if isinstance(layer, gymnasium.vector.VectorObservationWrapper):
                values = layer.observations(np.repeat(values[None], layer.num_envs, 0))[0]
            elif isinstance(layer, gymnasium.ObservationWrapper):
                values = layer.observation(values)
        return np.array(values, np.float64).ravel()

    if any(isinstance(layer, FrameStackObservation) and layer.padding_type != "reset" for layer in above):
        return None
    trial = np.random.default_rng(0).normal(size=np.shape(mean)).astype(np.float32)
    try:
        low, high = (through(np.full(np.shape(mean), far, np.float32)) for far in (-_FAR, _FAR))
        is_clipped = np.array_equal(through(trial), np.ravel(trial).clip(low, high))
        only_clips = is_clipped and not (np.ptp(low) or np.ptp(high))
    except (TypeError, ValueError, IndexError):
        return None
    return (float(low[0]), float(high[0])) if only_clips else None


def all_layers(env: Any) -> list[Any]:
    """For a vector env of ordinary ones, down into its first."""
    chain = list(layers(env))
    inner = getattr(chain[-1], "envs", ()) if isinstance(env, gymnasium.vector.VectorEnv) else ()
    return chain + (list(layers(inner[0])) if inner else [])


def _having(env: Any, attribute: str) -> list[Any]:
    return [layer for layer in all_layers(env) if _has(layer, attribute)]


def _has(layer: Any, attribute: str) -> bool:
    return hasattr(vars(layer).get(attribute), "var")
