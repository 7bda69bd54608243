"""Plain Gymnasium envs behind the batched interface."""

import copy
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from dppo.envs.adapters.wrappers import OwnWrapper, checked_info, layers, step_limit, time_limits
from dppo.envs.batched import BatchedEnv, Info, Step, close_env
from dppo.errors import InputError
from dppo.parallel.watchdog import beat
from dppo.spaces import tree

_NUMBERS = (float, int, np.number, np.bool_)


class Copies(BatchedEnv):
    """Ordinary envs, wherever they are."""

    takes_reset_options = True

    def __init__(
        self, count: int, observation_space: tree.Space, action_space: tree.Space, mask_key: str | None
    ) -> None:
        self.num_envs, self.mask_key = count, mask_key
        self.observation_space, self.action_space = observation_space, action_space
        self._actions_are_rows = isinstance(action_space, spaces.Discrete) or bool(action_space.shape)
        self.latest: list[Any] = [None] * count

    def reset(self, mask: np.ndarray, seeds: np.ndarray) -> tuple[Any, Info]:
        infos = {}
        for row in mask.nonzero()[0].tolist():
            self.latest[row], infos[row] = self._reset_one(row, int(seeds[row]))
            beat()
        return self._observations(), self._collate(infos)

    def step(self, actions: Any, active: np.ndarray | None = None) -> Step:
        count, latest, actions, step_one = self.num_envs, self.latest, self._by_env(actions), self._step_one
        reward, terminated, truncated = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
        infos = {}
        for i in range(count) if active is None else active.nonzero()[0].tolist():
            latest[i], earned, terminated[i], truncated[i], info = step_one(i, actions[i])
            reward[i] = earned if isinstance(earned, _NUMBERS) else one_number(earned)
            if not isinstance(info, dict):
                info = checked_info(info)
            if info:
                infos[i] = info
            beat()
        obs = self._observations()
        return Step(obs, reward, terminated, truncated, self._collate(infos) if infos else {})

    @abstractmethod
    def _reset_one(self, row: int, seed: int) -> Any: ...

    @abstractmethod
    def _step_one(self, row: int, action: Any) -> Any: ...

    def _options(self) -> dict[str, Any]:
        return {} if self.reset_options is None else {"options": copy.deepcopy(self.reset_options)}

    def _by_env(self, actions: Any) -> Any:
        return actions if self._actions_are_rows else tree.unstack(self.action_space, actions, self.num_envs)

    def _observations(self) -> Any:
        try:
            return tree.stack(self.observation_space, self.latest)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"an observation doesn't fit its space {self.observation_space}: {error!r}"
            ) from None

    def _collate(self, infos: dict[int, dict[str, Any]]) -> Info:
        columns: dict[str, dict[int, Any]] = defaultdict(dict)
        for row, info in infos.items():
            for key, value in numbers_in(info, self.mask_key).items():
                columns[key][row] = value
        collated: Info = {}
        for key, column in columns.items():
            kind, rows = object if key == self.mask_key else np.float64, list(column)
            values, known = np.zeros(self.num_envs, kind), np.zeros(self.num_envs, bool)
            values[rows], known[rows] = np.fromiter(column.values(), kind), True
            collated[key], collated["_" + key] = values, known
        return collated


class GymnasiumAdapter(Copies):
    """The envs are in this process."""

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]], mask_key: str | None) -> None:
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, mask_key)
        self.envs, self.max_episode_steps = list(envs), step_limit(envs[0])
        if _saves_itself(envs[0]):
            self.state_dict, self.load_state_dict = self._state, self._load_state

    @property
    def first_env(self) -> Any:
        return self.envs[0]

    def close(self) -> None:
        for env in self.envs:
            close_env(env)

    def _reset_one(self, row: int, seed: int) -> Any:
        return checked_reset(self.envs[row].reset(seed=seed, **self._options()))

    def _step_one(self, row: int, action: Any) -> Any:
        return self.envs[row].step(action)

    def _state(self) -> list[dict[str, Any]]:
        return [
            {
                "own": env.get_wrapper_attr("state_dict")(),
                "rng": env.np_random.bit_generator.state,
                "elapsed": [limit._elapsed_steps for limit in time_limits(env)],
            }
            for env in self.envs
        ]

    def _load_state(self, states: list[dict[str, Any]]) -> None:
        for env, state in zip(self.envs, states, strict=True):
            env.np_random.bit_generator.state = state["rng"]
            env.get_wrapper_attr("load_state_dict")(state["own"])
            for limit, elapsed in zip(time_limits(env), state["elapsed"], strict=True):
                limit._elapsed_steps = elapsed


def checked_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError("the env's reset must return (observation, info), as in Gymnasium")
    return result


def one_number(reward: Any) -> Any:
    if not isinstance(reward, _NUMBERS) and not isinstance(reward := _number(reward), _NUMBERS):
        raise InputError(f"the env's reward must be one number, and is {reward!r}")
    return reward


def numbers_in(info: dict[Any, Any], mask_key: str | None, prefix: str = "") -> dict[str, Any]:
    """Keeps numbers and the action mask; nested dicts give keys such as `a/b`."""
    numbers = {}
    for key, value in info.items():
        if (name := f"{prefix}{key}")[:1] == "_":
            continue
        if isinstance(value, _NUMBERS) or name == mask_key:
            numbers[name] = value
        elif isinstance(value, dict):
            numbers |= numbers_in(value, mask_key, name + "/")
        elif isinstance(number := _number(value), _NUMBERS):
            numbers[name] = number
    return numbers


def _saves_itself(env: Any) -> bool:
    """Wrappers above the layer that saves itself may hold state that it doesn't know of."""
    known = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, OwnWrapper)
    top = next(layer for layer in layers(env) if not isinstance(layer, known))
    return hasattr(top, "state_dict") and hasattr(top, "load_state_dict")


def _number(value: Any) -> Any:
    """An array or tensor of one element as that element; anything else as it is."""
    return value.item() if hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1 else value
