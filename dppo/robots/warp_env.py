"""A task on MuJoCo Warp as a tensor env."""

import logging
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from dppo.device.array import DeviceArray
from dppo.envs.batched import Info, Step
from dppo.robots.declaration import Declaration
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.physics.simulation import Ids
from dppo.robots.physics.warp.simulation import WarpSimulation
from dppo.robots.terms.calls import call
from dppo.robots.terms.state import SimState

log = logging.getLogger(__name__)


class WarpTaskEnv(MujocoTaskEnv):
    """What would raise or warn within a step on the host is noted on the device, for `check_faults`."""

    simulation: WarpSimulation

    def __init__(
        self, task: Declaration, simulation: WarpSimulation, level: float | None, run_envs: int
    ) -> None:
        super().__init__(task, simulation, level, run_envs)
        self.device, self._diverged = simulation.storage.device, simulation.xp.zeros(self.num_envs, bool)
        if slow := self._terms_that_read():
            log.warning(
                "on MuJoCo Warp, %s must wait for the device at every call, which is slow on a GPU. Use functions of "
                "sim.xp that keep their arguments' shapes, and no `if` on an array.",
                ", ".join(slow),
            )

    def reset(self, mask: Any, seeds: Any) -> tuple[Any, Info]:
        return _tensors(super().reset(*self._arrays_of(mask, seeds)))

    def step(self, actions: Any, active: Any = None) -> Step:
        return Step(**_tensors(vars(super().step(*self._arrays_of(actions, active)))))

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
            self.simulation.note_faults(descriptions, ~np.isfinite(sim.xp.asarray(table)), ids)

    def _arrays_of(self, *tensors: Any) -> Any:
        return tree_map_only(torch.Tensor, self.simulation.storage.of, tensors)

    def _terms_that_read(self) -> list[str]:
        """Events write to no env here."""
        storage, slow = self.simulation.storage, []
        sim = self.state(nobody := np.zeros_like(self._diverged))
        sim.terminated = nobody
        observations = {label: term for group in self.groups.values() for label, term in group.terms.items()}
        numbers = self.rewards | self.costs | self.terminations | self.metrics | self.curricula
        for label, term in (observations | numbers | self.commands | self.reset_events | self.timed).items():
            reads = storage.reads
            call(label, term, sim)
            slow += [label] * (storage.reads > reads)
        return slow


def _tensors(arrays: Any) -> Any:
    return tree_map_only(DeviceArray, lambda array: array.tensor, arrays)
