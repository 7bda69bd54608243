"""A task on MuJoCo Warp as a tensor env."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from dppo.device import graphs
from dppo.device.array import DeviceArray
from dppo.device.graphs import Graphed
from dppo.envs.batched import Info, Step
from dppo.robots.declaration import Declaration
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.physics.simulation import Ids
from dppo.robots.physics.warp.room import Room
from dppo.robots.physics.warp.simulation import WarpSimulation
from dppo.robots.terms import Event
from dppo.robots.terms.calls import call
from dppo.robots.terms.state import SimState

_ROOM = "room"
_MOST_STEPS_BETWEEN_RESETS = 4
log = logging.getLogger(__name__)


class WarpTaskEnv(MujocoTaskEnv):
    """What would raise or warn within a step on the host is noted on the device, for `check_faults`."""

    simulation: WarpSimulation

    def __init__(
        self, task: Declaration, simulation: WarpSimulation, level: float | None, run_envs: int
    ) -> None:
        super().__init__(task, simulation, level, run_envs)
        self.device, self._diverged = simulation.storage.device, simulation.xp.zeros(self.num_envs, bool)
        self.graphed: dict[tuple[str, int], Graphed] = {}
        self._captured_for: object = None
        slow = self._terms_that_read()
        self._may_capture = not slow and graphs.can_capture(self.device)
        if slow:
            log.warning(
                "on MuJoCo Warp, %s must wait for the device at every call, which is slow on a GPU. Use functions of "
                "sim.xp that keep their arguments' shapes, and no `if` on an array.",
                ", ".join(slow),
            )

    @property
    def reset_every(self) -> int:  # type: ignore[override]
        """A reset costs as much as a step, in every world. An env waits for less than a fortieth of its time."""
        return max(1, min(_MOST_STEPS_BETWEEN_RESETS, self.max_episode_steps // 20))

    def reset(self, mask: Any, seeds: Any) -> tuple[Any, Info]:
        return self._call(self._reset, mask, seeds)

    def step(self, actions: Any, active: Any = None) -> Step:
        return Step(**self._call(self._step, actions, *([] if active is None else [active])))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {_ROOM: np.array(self.simulation.worlds.room)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        asked = self.simulation.worlds.room
        if (room := Room(*np.maximum(state.get(_ROOM, asked), asked).tolist())) != asked:
            self.simulation.make_room(room)
        super().load_state_dict({name: values for name, values in state.items() if name != _ROOM})
        self.graphed.clear()

    def _reset(self, mask: Any, seeds: Any) -> tuple[Any, Info]:
        return _tensors(super().reset(*self._arrays_of(mask, seeds)))

    def _step(self, actions: Any, active: Any = None) -> dict[str, Any]:
        return _tensors(vars(super().step(*self._arrays_of(actions, active))))

    def _call(self, method: Callable[..., Any], *tensors: Any) -> Any:
        """A graph holds all that Python decided, so it is kept for one level and one set of buffers."""
        worlds = self.simulation.worlds
        if not self._may_capture or self.simulation.reads_freely:
            return method(*tensors)
        if self._captured_for != (now := (worlds.room, self._wanted_level(), self.max_episode_steps)):
            self._captured_for, self.graphed = now, {}
        if (key := (method.__name__, len(tensors))) not in self.graphed:
            self.graphed[key] = Graphed(method, self, worlds.recorder, worlds.model.opt.deterministic)
        return self.graphed[key](*tensors)

    def after_loading(self) -> None:
        self.simulation.after_loading()

    def make_all_due(self) -> None:
        for due in self.timers.due.values():
            due[...] = 0
        if self.lifetime is not None:
            self.lifetime += sum(
                term.after_steps for term in self.timers.terms.values() if isinstance(term, Event)
            )

    def all_tensors(self) -> list[torch.Tensor]:
        arrays = (*self._arrays().values(), *self.episodes.memory.values(), *self.simulation.scratch())
        return _tensors([*arrays, self._diverged])

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        return torch.as_tensor(super().compute_reward(*self._arrays_of(achieved_goal, desired_goal)))

    def check_faults(self) -> None:
        self.simulation.check_faults()
        super()._note_divergence(np.asarray(self._diverged))

    def _note_divergence(self, diverged: Any) -> None:
        self._diverged |= diverged

    def _require_finite(self, table: Any, labels: Any, sim: SimState, ids: Ids = None) -> None:
        if len(table):
            descriptions = (f"{label} gave a NaN or an infinity" for label in labels)
            numbers = table if isinstance(table, DeviceArray) else sim.xp.asarray(table)
            self.simulation.note_numbers(descriptions, numbers, ids)

    def _arrays_of(self, *tensors: Any) -> Any:
        return tree_map_only(torch.Tensor, self.simulation.storage.of, tensors)

    def _terms_that_read(self) -> list[str]:
        """Events write to no env here."""
        storage, slow = self.simulation.storage, []
        sim = self.state(nobody := np.zeros_like(self._diverged))
        sim.terminated = nobody
        numbers = self.rewards | self.costs | self.terminations | self.metrics | self.curricula
        actions = {label: term for label, (term, _) in self.acting.custom_actions.items()}
        changes = self.commands | self.reset_events | self.timers.terms
        for label, term in (actions | self.observation_terms | numbers | changes).items():
            reads = storage.reads
            call(label, term, sim)
            slow += [label] * (storage.reads > reads)
        return slow


def _tensors(arrays: Any) -> Any:
    return tree_map_only(DeviceArray, lambda array: array.tensor, arrays)
