"""MuJoCo Warp's model and data for one block of worlds, and the calls that work on all of them."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from torch import Tensor

from dppo.device.graphs import Recorder
from dppo.envs.definition import WarpSettings
from dppo.errors import InputError
from dppo.parallel.watchdog import beat
from dppo.robots.physics.simulation import changes_constants
from dppo.robots.physics.warp.room import Room, room_needed

_CONSTANTS = """body_subtreemass body_invweight0 dof_invweight0 dof_length tendon_length0 tendon_invweight0
    actuator_acc0 eq_data geom_aabb geom_rbound geom_fluid geom_size wrap_prm"""
"""What `set_const` writes."""
# They concern only the C library's search for contacts and its handling of a bad state.
_IGNORED_FLAGS = mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value | mujoco.mjtDisableBit.mjDSBL_AUTORESET.value
log = logging.getLogger(__name__)


class Worlds:
    def __init__(
        self,
        model: mujoco.MjModel,
        home: mujoco.MjData,
        size: int,
        fields: Collection[str],
        settings: WarpSettings,
    ) -> None:
        """Each world starts as `home`, and has the model's `fields` for itself."""
        self.size, self.device = size, settings.device
        if self.device != "cpu" and not wp.is_cuda_available():
            raise InputError("MuJoCo Warp can't use this GPU or its driver. Use --physics cpu.")
        self.has_constants = any(map(changes_constants, fields))
        with wp.ScopedDevice(self.device):
            self.model = _put_model(model, size, [*fields, *_CONSTANTS.split() * self.has_constants])
            self.model.opt.deterministic, self.model.opt.warn_overflow = settings.deterministic, 0
            if self.device != "cpu":  # a driver from before CUDA 12.4 has no conditional nodes
                self.model.opt.graph_conditional = wp.is_conditional_graph_supported()
            guess, needed = mjw.put_data(model, home), room_needed(model, home)
        self._source, self.recorder = (model, home), Recorder(torch.device(self.device))
        contacts = settings.max_contacts or max(guess.naconmax, needed.contacts)
        self.make_room(Room(contacts, settings.max_constraints or max(guess.njmax, needed.constraints)))

    def make_room(self, room: Room) -> None:
        """Replaces the data, so all worlds are at home again and every view of it is out of date."""
        with wp.ScopedDevice(self.device):
            self.data = mjw.put_data(*self._source, self.size, nconmax=room.contacts, njmax=room.constraints)
        self.room = room
        self.graphs: dict[Callable[..., None], Any] = {}

    def tensor(self, name: str, of_model: bool = False) -> Tensor:
        """A live view of a field, `[worlds, ...]`."""
        owner = self.model.opt if name.startswith("opt.") else self.model if of_model else self.data
        if (array := getattr(owner, name.removeprefix("opt."), None)) is None:
            raise InputError(f"MuJoCo Warp has no field {name}. Use --physics cpu.")
        return wp.to_torch(array) if array.size else torch.zeros(self.size, 0, device=self.device)

    def step(self, substeps: int) -> None:
        self._launch(mjw.step, substeps)

    def forward(self) -> None:
        self._launch(mjw.forward)

    def kinematics(self) -> None:
        self._launch(mjw.kinematics)

    def set_constants(self) -> None:
        self._launch(mjw.set_const)

    def ray_distances(self, origins: Tensor, directions: Tensor, seen: tuple[int, ...]) -> Tensor:
        """To the geoms of the groups that are `seen`, `[worlds, K, 3]` -> `[worlds, K]`."""
        origins, directions = (
            each.float().contiguous() for each in torch.broadcast_tensors(origins, directions)
        )
        distances = origins.new_zeros(origins.shape[:2])
        self.recorder.between_graphs(partial(self._cast_rays, origins, directions, seen, distances))
        return distances

    def _cast_rays(
        self, origins: Tensor, directions: Tensor, seen: tuple[int, ...], distances: Tensor
    ) -> None:
        as_vectors, shape = partial(wp.from_torch, dtype=wp.vec3), tuple(distances.shape)
        with self._beside_torch():
            rays = as_vectors(origins), as_vectors(directions)
            groups, no_body = wp.types.vector(6, float)(*seen), wp.full(shape[1], -1, int)
            unused = wp.empty(shape, int), wp.empty(shape, wp.vec3)
            mjw.rays(self.model, self.data, *rays, groups, True, no_body, wp.from_torch(distances), *unused)

    def _launch(self, function: Callable[..., None], times: int = 1) -> None:
        self.recorder.between_graphs(partial(self._launch_now, function, times))

    def _launch_now(self, function: Callable[..., None], times: int) -> None:
        """As a graph, since Python takes far longer to launch the hundreds of kernels than they take to run."""
        if function not in self.graphs:
            with wp.ScopedDevice(self.device), wp.ScopedCapture() as capture:
                function(self.model, self.data)
            self.graphs[function] = capture.graph
            beat()
        with self._beside_torch():
            for _ in range(times):
                wp.capture_launch(self.graphs[function])

    def _beside_torch(self) -> AbstractContextManager[object]:
        """In torch's stream, so that the two libraries' work stays in order."""
        if self.device == "cpu":
            return wp.ScopedDevice("cpu")
        return wp.ScopedStream(wp.stream_from_torch(torch.device(self.device)))


def _put_model(model: mujoco.MjModel, size: int, fields: Collection[str]) -> Any:
    if not any(Path(wp.config.kernel_cache_dir).glob("*mujoco_warp*")):
        log.info("MuJoCo Warp compiles its kernels, which takes a few minutes the first time.")
    model = copy.copy(model)
    model.opt.disableflags &= ~_IGNORED_FLAGS
    if model.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
        log.warning("MuJoCo Warp has no PGS solver, so it solves the same constraints by Newton's method.")
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    if shared := set(fields) - _per_world(mjw.Model) - _per_world(mjw.Option, "opt."):
        raise InputError(f"on MuJoCo Warp, all envs share the model's {min(shared)}. Use --physics cpu.")
    try:
        result = mjw.put_model(model, {name: size for name in fields if not name.startswith("opt.")})
    except (NotImplementedError, ValueError) as error:
        raise InputError(f"MuJoCo Warp can't simulate this model: {error} Use --physics cpu.") from error
    for name in (name.removeprefix("opt.") for name in fields if name.startswith("opt.")):
        option = getattr(result.opt, name)
        setattr(result.opt, name, wp.array(np.repeat(option.numpy(), size, 0), option.dtype))
    return result


def _per_world(kind: type, prefix: str = "") -> set[str]:
    fields = dataclasses.fields(kind)
    return {prefix + field.name for field in fields if "*" in getattr(field.type, "shape", ())[:1]}
