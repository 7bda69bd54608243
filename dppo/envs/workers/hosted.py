"""The envs of a worker, and the calls that its rank makes on them. `row` is an env's place in the rank's batch."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from dppo.envs.adapters.ordinary import GymnasiumAdapter, checked_reset, numbers_in, one_number
from dppo.envs.adapters.wrappers import checked_info
from dppo.envs.batched import close_env
from dppo.envs.resuming.carryover import Carryover
from dppo.envs.workers import serving
from dppo.errors import InputError
from dppo.parallel.watchdog import beat

MASK_OF_ONE, ROWS_OF_ONE = np.ones(1, bool), slice(0, 1)


class Hosted:
    def __init__(self, batch: GymnasiumAdapter) -> None:
        self.batch, self.env, self.saves_itself = batch, batch.first_env, hasattr(batch, "state_dict")
        self.carryover = Carryover(batch, is_replayed=not self.saves_itself)
        self.first_reset: tuple[int, dict[str, Any]] | None = None


_envs: dict[int, Hosted] = {}


def open_env(row: int, make: Callable[[], GymnasiumAdapter]) -> None:
    _envs[row] = Hosted(batch := make())
    serving.closing.callback(close_env, batch)
    if len({id(hosted.env.unwrapped) for hosted in _envs.values()}) < len(_envs):
        raise InputError("the env's factory returns the same env each time; it must make a new one")


def facts(row: int) -> dict[str, Any]:
    """What the rank's batch must know of its envs."""
    hosted, names = _envs[row], ("observation_space", "action_space", "max_episode_steps")
    modes = {key: hosted.env.metadata.get(key) for key in ("render_fps", "render_modes")}
    return {name: getattr(hosted.batch, name) for name in names} | {
        "saves_itself": hosted.saves_itself,
        "metadata": modes,
    }


def reset(row: int, seed: int, options: dict[str, Any]) -> tuple[Any, serving.Call | None]:
    """Also returns the call that would bring a new copy to where this one was before the reset."""
    hosted, first_reset = _envs[row], _envs[row].first_reset
    saved_state = copy.deepcopy(hosted.batch.state_dict()) if first_reset and hosted.saves_itself else None
    common, before = hosted.carryover.common_state(), hosted.carryover.before_reset(MASK_OF_ONE)
    obs, info = checked_reset(hosted.env.reset(seed=seed, **copy.deepcopy(options)))
    hosted.carryover.after_reset(before, MASK_OF_ONE, np.array([seed]), options.get("options"))
    hosted.first_reset = first_reset or (seed, options)
    beat()
    result = obs, numbers_in(info, hosted.batch.mask_key)
    state = saved_state or hosted.carryover.state_dict(ROWS_OF_ONE, common)
    return result, (restore, (row, first_reset, state)) if first_reset else None


def step(row: int, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    hosted = _envs[row]
    obs, reward, terminated, truncated, info = hosted.env.step(action)
    beat()
    numbers = numbers_in(checked_info(info), hosted.batch.mask_key)
    return obs, one_number(reward), bool(terminated), bool(truncated), numbers


def restore(row: int, first_reset: tuple[int, dict[str, Any]], state: Any) -> None:
    hosted = _envs[row]
    reset(row, *first_reset)
    if hosted.saves_itself:
        hosted.batch.load_state_dict(state)
    elif state:
        hosted.carryover.restore(state, ROWS_OF_ONE)


def on_batch(row: int, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_envs[row].batch, *arguments)


def on_carryover(row: int, method: str, *arguments: Any) -> Any:
    return getattr(_envs[row].carryover, method)(*arguments)
