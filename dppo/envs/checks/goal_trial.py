"""Tries an env's goal interface, to find how --her must call it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from dppo.envs import goals
from dppo.envs.attributes import attribute_of
from dppo.envs.batched import tensor_device
from dppo.envs.encoded import EncodedEnv
from dppo.envs.goals import ACHIEVED, DESIRED, Goals
from dppo.envs.normalizing import scales_rewards
from dppo.errors import InputError
from dppo.spaces.interface import GoalUse

_EPISODES = 8
_MOST_NUMBERS = 1024  # of one entry of an info


class _Watched(dict[str, Any]):
    """An info that notes which of its keys are asked for."""

    def __init__(self, info: Mapping[str, Any], asked: set[str]) -> None:
        super().__init__(info)
        self.asked = asked

    def __getitem__(self, key: str) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def find_goal_use(env: EncodedEnv, actions: np.ndarray) -> GoalUse:
    """It makes the first step of a few episodes in one env, and leaves it reset with the seed 0."""
    simulator, name = env.env, env.name
    places = [goals.goal_columns(env.interface, key) for key in (ACHIEVED, DESIRED)]
    sizes = [columns.stop - columns.start for columns in places]
    if sizes[0] != sizes[1]:
        raise InputError(f"--her: {name} achieves goals of {sizes[0]} numbers, and desires {sizes[1]}")
    if not attribute_of(simulator, "compute_reward"):
        raise InputError(
            f"--her needs the method compute_reward(achieved_goal, desired_goal, info), and {name} has none"
        )
    steps, is_wrapped, asked = [], _has_observation_wrapper(env), set[str]()
    # The count differs from a goal's size, so that a wrong axis shows.
    for seed in range(_EPISODES + (sizes[0] == _EPISODES)):
        env.reset(env.everyone, np.array([seed]))
        outcome = env.step(actions)
        achieved, desired, info = goals.latest_step(simulator, env.raw, outcome.info, 0)
        is_wrapped |= not np.array_equal(np.ravel(achieved), np.ravel(env.raw[ACHIEVED][0]))
        steps.append((np.array(achieved), np.array(desired), _Watched(info, asked)))
    achieved, desired = (np.array([step[side] for step in steps]) for side in (0, 1))
    infos = np.array([step[2] for step in steps], object)
    trial = Goals(simulator, name, GoalUse(achieved.shape[1:], is_wrapped))
    use = _ways_to_call(trial, achieved, desired, infos)
    if asked:
        use = replace(use, info=_layout_of(infos, asked, env))
    if is_wrapped:
        _check_one_transform(env)
    env.reset(env.everyone, np.zeros(1, np.int64))
    return use


def _has_observation_wrapper(env: EncodedEnv) -> bool:
    above = goals.wrappers_above_goals(env.env)
    if above and scales_rewards(above[-1]):
        raise InputError(
            f"--her computes rewards anew, which the NormalizeReward of {env.name} would not scale. Drop it."
        )
    return any(isinstance(layer, gymnasium.ObservationWrapper) for layer in above)


def _ways_to_call(trial: Goals, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> GoalUse:
    """A method that can't take a batch is called for each goal."""
    try:
        trial.rewards(achieved, desired, infos)
    except InputError as refusal:
        trial.use = replace(trial.use, takes_batches=False)
        try:
            trial.rewards(achieved, desired, infos)
        except InputError:
            raise refusal from None
    if not (trial.rewards(achieved, achieved, infos) > trial.rewards(achieved, desired, infos)).any():
        raise InputError(
            f"--her can't help {trial.name}: its compute_reward pays no more for a goal that is reached than for one "
            "that is not. It must work from its arguments, and give the reward that step gives."
        )
    for in_batches in (True, False) if attribute_of(trial.simulator, "compute_terminated") else ():
        trial.use = replace(trial.use, ends_in_batches=in_batches)
        with suppress(InputError):  # a base class may have left it unimplemented
            return replace(trial.use, ends_at_goal=bool(trial.endings(achieved, achieved, infos).any()))
    return trial.use


def _layout_of(infos: np.ndarray, asked: set[str], env: EncodedEnv) -> Any:
    """Every number is kept, since another step may ask for other keys. One that was absent is a single number."""
    numbers = (number for info in infos for number in _numbers_in(dict(info), ()))
    found = {path: (path, shape, dtype) for path, shape, dtype in numbers}
    for key in sorted(asked - {path[0] for path in found}):
        if any(key in info for info in infos):
            raise InputError(
                f"--her: {env.name} computes its reward from info[{key!r}], which a replay can't hold: it keeps numbers"
            )
        found[key,] = (key,), (), "float64"
    if tensor_device(env.env):
        raise InputError(
            f"--her: {env.name} computes its reward from the info, which is not kept for a tensor env"
        )
    return tuple(found.values())


def _numbers_in(info: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[Any]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from _numbers_in(value, (*above, key))
            continue
        with suppress(ValueError):  # a ragged list
            if (array := np.asarray(value)).dtype.kind in "biuf" and array.size <= _MOST_NUMBERS:
                # A first value of 0 may be followed by fractions.
                yield (*above, key), array.shape, "float64" if type(value) is int else array.dtype.name


def _check_one_transform(env: EncodedEnv) -> None:
    """A goal that was achieved is shown as the desired one, so the wrappers must treat the two alike."""
    if recorder := goals.recorder_of(env.env.envs[0]) if hasattr(env.env, "envs") else None:
        recorder.shows_goal_as_reached = True
        env.reset(env.everyone, np.zeros(1, np.int64))
        recorder.shows_goal_as_reached = False
        if np.allclose(env.raw[ACHIEVED], env.raw[DESIRED]):
            return
    raise InputError(
        f"--her can't tell how a reached goal looks through the wrappers of {env.name}. They must change achieved_goal "
        "and desired_goal alike, in an ordinary env; or give the outermost a compute_reward of its own."
    )
