"""What a term sees of its episodes: their time, actions and commands, its memory, and its random numbers."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dppo.errors import InputError
from dppo.maths import libm
from dppo.robots.model.names import nearest
from dppo.robots.physics.simulation import Ids, Simulation
from dppo.robots.terms import randomness

Array = Any
"""An array of the library `sim.xp`."""

LASTING = "lasting: "
"""Begins the name of a memory that outlives its episode."""


@dataclass
class EpisodeData:
    """What a task keeps for each env beside the physics. Each array is `[B, ...]`."""

    key: np.ndarray
    steps: np.ndarray
    level: np.ndarray
    action: np.ndarray
    previous_action: np.ndarray
    reward_sums: np.ndarray
    reward_names: list[str]
    commands: dict[str, np.ndarray] = field(default_factory=dict)
    memory: dict[str, np.ndarray] = field(default_factory=dict)


class EpisodeState:
    """The part of `SimState` that reads no physics."""

    xp: Any
    """The array library. Terms that use it and not NumPy itself don't depend on where the physics runs."""

    terminated: Array = None
    """For rewards, costs, metrics and curricula: bool `[B]`, whether a termination ended the episode."""

    worked_out: Mapping[str, Array] = {}
    """For the env: the values of the terms that need no call, by label."""

    def __init__(
        self,
        simulation: Simulation,
        episodes: EpisodeData,
        dt: float,
        ids: Ids = None,
        is_reset: bool = False,
        draws: randomness.Draws | None = None,
    ) -> None:
        self._simulation, self._episodes, self._scene = simulation, episodes, simulation.scene
        self._ids = ids
        self._remembered: dict[str, np.ndarray] = {}
        self._label, self._draws, self._may_write = "", 0, False
        self._known: dict[Any, Array] = {}
        """What has been read or worked out since the last write."""
        self._shared: dict[Any, Array] = {}
        self._random = draws or randomness.Draws(randomness.Purposes())
        self._protected: Callable[[Array], Array] = _read_only
        self._is_users = False
        self.dt, self.is_reset = dt, is_reset
        self.xp, self.num_envs = simulation.xp, len(episodes.steps if ids is None else ids)

    @property
    def time(self) -> Array:
        """`[B]`: seconds since the episode began."""
        if "episode time" not in self._known:
            self._keep("episode time", self._of_batch(self._episodes.steps) * self.dt)
        return self._known["episode time"]

    @property
    def level(self) -> Array:
        """`[B]`: the curriculum's level, from 0 to 1."""
        return self._of_batch(self._episodes.level)

    @property
    def action(self) -> Array:
        """`[B, A]`: the latest action, which is zero at a reset."""
        return self._of_batch(self._episodes.action)

    @property
    def previous_action(self) -> Array:
        return self._of_batch(self._episodes.previous_action)

    def action_offsets(self, joints: Sequence[str]) -> Array:
        """`[B, J]`: `scale * action` for these joints. One that no action drives gets zero."""
        by_name = {control.name: control for control in self._scene.controls}
        found = [
            (by_name[name].index, by_name[name].scale) if name in by_name else (0, 0.0) for name in joints
        ]
        return self.action[:, [index for index, _ in found]] * np.array([scale for _, scale in found])

    def command(self, name: str, least: int = 1) -> Array:
        """`[B, K]`, where K must be at `least` so much."""
        if name not in (commands := self._episodes.commands):
            raise InputError(f"there is no command {name!r} at this point. {nearest(name, list(commands))}")
        if (size := commands[name].shape[1]) < least:
            raise InputError(f"it needs {least} numbers, and the command {name!r} has {size}")
        return self._of_batch(commands[name])

    def reward_sum(self, name: str) -> Array:
        """`[B]`: what a reward term has given in this episode, before its weight."""
        if name not in (names := self._episodes.reward_names):
            raise InputError(f"there is no reward {name!r}. {nearest(name, names)}")
        return self._of_batch(self._episodes.reward_sums)[:, names.index(name)]

    def recall(self, name: str, size: int, lasting: bool = False) -> Array:
        """`[B, size]`: what was remembered before this step. An episode begins with zeros unless it is `lasting`."""
        return self._of_batch(self._memory(LASTING * lasting + name, size))

    def remember(self, name: str, values: Array, lasting: bool = False) -> None:
        """Keeps `[B, size]` for `recall` from the next step on. It is saved in checkpoints."""
        if np.ndim(values) != 2 or np.shape(values) != self.recall(name, values.shape[1], lasting).shape:
            raise InputError(
                f"remember({name!r}) takes the same [envs, size] each time, not {np.shape(values)}"
            )
        self._remembered[LASTING * lasting + name] = self.xp.array(values, float)

    def once(self, key: Any, function: Callable[[], Array]) -> Array:
        """What `function` gives. It is called once in a step, however many terms ask under this key."""
        if key not in self._shared:
            self._shared[key] = self._protected(function())
        return self._shared[key]

    # Random numbers

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: int = 1, per_episode: bool = False) -> Array:
        """`[B, size]`. They follow from the episode's seed, the term, the call and, unless `per_episode`, the step."""
        self._draws += 1
        purpose = f"{self._label} {self._draws}"
        if per_episode:
            unit = randomness.unit_uniform(self._of_batch(self._episodes.key), purpose, size)
        else:
            unit = self._random.unit_uniform(self._step_keys, purpose, size)
        return unit * (high - low) + low

    def normal(self, size: int = 1) -> Array:
        """`[B, size]`, standard."""
        return np.sqrt(-2 * libm.log1p(-self.uniform(size=size))) * np.cos(self.uniform(0, math.tau, size))

    # For the env that calls the terms

    def begin_term(self, label: str, may_write: bool = False, is_users: bool = False) -> None:
        self._label, self._draws, self._may_write, self._is_users = label, 0, may_write, is_users

    def commands_changed(self) -> None:
        self._shared.clear()

    def writable(self) -> Self:
        """A twin that hands out copies in place of read-only arrays."""
        twin = copy.copy(self)
        twin._known, twin._shared, twin._protected = {}, {}, lambda values: values.copy()
        return twin

    def store_remembered(self) -> None:
        for name, values in self._remembered.items():
            self._simulation.assign(self._episodes.memory[name], self._ids, values)
        self._remembered.clear()
        self._shared.clear()

    def _step_keys(self) -> Array:
        return randomness.step_keys(self._of_batch(self._episodes.key), self._of_batch(self._episodes.steps))

    def _keep(self, key: Any, values: np.ndarray) -> None:
        self._known[key] = self._protected(values)

    def _of_batch(self, values: np.ndarray) -> np.ndarray:
        return self._protected(self._simulation.rows(values, self._ids))

    def _memory(self, name: str, size: int) -> np.ndarray:
        if name not in self._episodes.memory:
            self._episodes.memory[name] = self.xp.zeros((len(self._episodes.steps), size))
        if (width := self._episodes.memory[name].shape[1]) != size:
            raise InputError(f"{name!r} is remembered with the size {width}, not {size}")
        return self._episodes.memory[name]


def _read_only(values: np.ndarray) -> np.ndarray:
    values.setflags(write=False)
    return values
