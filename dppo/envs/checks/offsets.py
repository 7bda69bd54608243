"""Finds readings that are large and close together, such as a Unix time, whose digits float32 would lose."""

from typing import Any

import numpy as np
from gymnasium import spaces

from dppo.envs.batched import closing_env
from dppo.envs.checks.probe import random_actions
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.goals import ACHIEVED, DESIRED
from dppo.spaces import tree
from dppo.spaces.agents import is_blank
from dppo.spaces.interface import Interface
from dppo.spaces.observations import Rescaling

_EPISODES, _SAMPLES = 3, 5
_MOST_STEPS = 100  # in which an agent may join
_MOST_SIZE_OVER_SPREAD = 1000  # float32 then keeps four digits of a change
_LEAST_SIZE_IF_STILL = 10_000
_LEAST_SPREAD = 0.01  # well above the normalizer's epsilon


def find_offsets(factory: EnvFactory, interface: Interface) -> dict[tree.Path, Rescaling]:
    """From a few steps. An offset changes nothing else, since the normalizer would subtract it anyway."""
    config = factory.config
    is_standardized = config.normalize_obs and not config.symmetry  # a mirror may turn a reading's sign
    if not (is_standardized and interface.has_wide_numbers) or factory.is_built_in or interface.env_device:
        return {}
    fields = (field for field in interface.observations.fields.values() if field.kind == "vector")
    leaves = tree.leaves(interface.observations.space)
    boxes = {path: leaf for path, leaf in leaves if isinstance(leaf, spaces.Box)}
    paths = [part.path for field in fields for part in field.parts if part.path in boxes]
    paths = [path for path in paths if not (config.her and path in ((ACHIEVED,), (DESIRED,)))]
    seen = _observations(factory, interface, paths)
    found = {
        path: _rescaling(np.reshape(seen[path], (-1, *boxes[path].shape))) for path in paths if seen[path]
    }
    return {path: rescaling for path, rescaling in found.items() if rescaling.shift.any()}


def _observations(
    factory: EnvFactory, interface: Interface, paths: list[tree.Path]
) -> dict[tree.Path, list[Any]]:
    seen: dict[tree.Path, list[Any]] = {path: [] for path in paths}
    rng = np.random.default_rng(0)
    with closing_env(factory.batched(1)) as simulator:
        env = EncodedEnv(simulator, interface, (), factory.config.env)
        for seed in range(_EPISODES):
            env.reset(env.everyone, np.array([seed]))
            wanted = dict.fromkeys(paths, _SAMPLES)
            for _ in range(_MOST_STEPS):
                for path in paths:
                    if wanted[path] and not is_blank(interface, env.raw, path):
                        seen[path].append(np.array(tree.pick(env.raw, path), np.float64))
                        wanted[path] -= 1
                if not any(wanted.values()) or env.step(random_actions(interface, env.obs, rng)).ended[0]:
                    break
    return seen


def _rescaling(samples: np.ndarray) -> Rescaling:
    centre = np.median(samples, 0)  # a code for "no reading" moves neither median
    spread = np.median(abs(samples - centre), 0)
    has_more_digits = (samples.astype(np.float32) != samples).any(0) | (abs(centre) > 2**24)
    is_far = abs(centre) > np.where(spread > 0, _MOST_SIZE_OVER_SPREAD * spread, _LEAST_SIZE_IF_STILL)
    is_moved = is_far & has_more_digits
    divisor = np.where(is_moved & (spread > 0) & (spread < _LEAST_SPREAD), spread, 1.0)
    return Rescaling(np.asarray(np.where(is_moved, centre, 0.0)), np.asarray(divisor))
