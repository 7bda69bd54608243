"""The wrappers with which dppo reads the conventions of other libraries."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from dppo.errors import InputError

Env = gymnasium.Env[Any, Any]
ACTION_MASK = "action_mask"


class OwnWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It keeps no state that a checkpoint needs, and stays out of the env's spec, which `gymnasium.make` checks."""

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


class StandardStep(OwnWrapper):
    """Moves the cost of a six-value Safety-Gymnasium step into `info["cost"]`, so that wrappers work on it."""

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) not in (5, 6):
            found = (
                f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
            )
            raise InputError(
                f"the env's step returned {found}; it must return "
                "(observation, reward, terminated, truncated, info), as in Gymnasium"
            )
        if not isinstance(info := result[-1], dict):
            result = (*result[:-1], info := checked_info(info))
        if len(result) == 6:
            obs, reward, cost, terminated, truncated, _ = result
            return obs, reward, terminated, truncated, {**info, "cost": cost}
        return result


class SeededGenerator(OwnWrapper):
    """For an env that draws from `np_random`, but whose reset doesn't seed it. Meta-World's are such."""

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        if seed is not None:
            self.unwrapped.np_random = np.random.default_rng(seed)
        return self.env.reset(seed=seed, **options)


class MaskInInfo(OwnWrapper):
    """Puts the result of sb3-contrib's method `action_masks()` in the info, unless that has a mask already."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._masks = env.get_wrapper_attr("action_masks")

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        return obs, {ACTION_MASK: self._masks(), **info}

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if not terminated:  # sb3-contrib never asks in a terminal state, so an env may fail there
            info = {ACTION_MASK: self._masks(), **info}
        return obs, reward, terminated, truncated, info


def has_mask_method(env: Env) -> bool:
    return env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))


def checked_info(info: Any) -> dict[Any, Any]:
    """None and other empty values stand for an empty dict."""
    if hasattr(info, "items"):
        return dict(info.items())
    if info is None or (isinstance(info, list | tuple) and not info):
        return {}
    raise InputError(f"the info of the env's step must be a dict, and is a {type(info).__name__}")


def time_limits(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]


def step_limit(env: Any) -> int | None:
    return min((wrapper._max_episode_steps for wrapper in time_limits(env)), default=None)


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)
    elif hasattr(
        env, "possible_agents"
    ):  # dppo's adapter of a PettingZoo env, and that library's own wrappers
        inner = (getattr(env, "__dict__", {}).get(name) for name in ("parallel_env", "aec_env", "env"))
        if (found := next((layer for layer in inner if hasattr(layer, "possible_agents")), None)) is not None:
            yield from layers(found)
