"""A task's physics on MuJoCo Warp. Nothing here reads the device but `check_faults`."""

import logging
from collections.abc import Iterable
from functools import partial
from types import ModuleType
from typing import Any

import mujoco
import numpy as np
from mujoco_warp import OverflowType

from dppo.device.array import DeviceArray
from dppo.device.storage import Array, DeviceStorage, download_all
from dppo.envs.definition import WarpSettings
from dppo.errors import InputError, NonFiniteError, TrainingError
from dppo.robots.model.ground import seen_groups
from dppo.robots.model.scene import Scene
from dppo.robots.physics import quaternions
from dppo.robots.physics.simulation import STATE_FIELDS, Ids, Simulation
from dppo.robots.physics.warp.room import Room
from dppo.robots.physics.warp.worlds import Worlds

_WHOLE_STATE = (*STATE_FIELDS, "time", "history", "plastic", "qacc_warmstart", "ctrl", "userdata")
_QUATERNIONS = {"xmat": "xquat", "ximat": "xiquat", "geom_xmat": "geom_xquat", "site_xmat": "site_xquat"}
"""MuJoCo Warp keeps these in place of the matrices."""
_CONSTRAINTS = OverflowType.NEFC | OverflowType.NJMAX_NNZ
_CONTACTS = OverflowType.BROADPHASE | OverflowType.NARROWPHASE | OverflowType.CCD
_OF_FIXED_SIZE = OverflowType.HFIELD | OverflowType.CONTACT_MATCH | OverflowType.TACTILE
_MOST_ROOM = 100_000
log = logging.getLogger(__name__)


class _DeviceNumpy(ModuleType):
    """NumPy, whose new arrays are on the device."""

    def __init__(self, storage: DeviceStorage) -> None:
        super().__init__("numpy")
        for name in ("array", "empty", "full", "ones", "zeros"):
            setattr(self, name, partial(getattr(np, name), like=storage.like))
        self.asarray = self.array
        for name in ("arange", "eye", "linspace"):
            setattr(self, name, partial(self._made_on_host, getattr(np, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def _made_on_host(self, function: Any, *arguments: Any, **options: Any) -> DeviceArray:
        return self.array(function(*arguments, **options))


class WarpSimulation(Simulation):
    """Warp's calls work on all worlds. So terms read copies of derived fields, which a reset renews only in its own."""

    storage: DeviceStorage
    selects_rows = False

    def __init__(self, scene: Scene, size: int, settings: WarpSettings) -> None:
        super().__init__(scene, size)
        self.storage = DeviceStorage(settings.device, keeps_constants=True)
        self.xp, self.reads_freely = _DeviceNumpy(self.storage), settings.device == "cpu"
        mujoco.mj_forward(scene.model, home := self._data_at_home())
        self.home, self.worlds = home, Worlds(scene.model, home, size, self.usage.model_fields, settings)
        self.model_fields = {
            name: self.storage.of(
                self.worlds.tensor(name, of_model=True).view(size, *self.default(name).shape)
            )
            for name in sorted(self.usage.model_fields)
        }
        self._view_data()
        self._home_state = {name: values[:1].copy() for name, values in self.state.items()}
        self._derived = {name: self._read(name).copy() for name in sorted(self.usage.data_fields)}
        self._overflows = np.zeros_like(self._flags)
        self._sums: dict[tuple[str, ...], DeviceArray] = {}
        """By the descriptions of its rows, the sums of a table of numbers that must be finite."""

    def _view_data(self) -> None:
        self.state = {name: self._live(name) for name in _WHOLE_STATE}
        self._flags = self.storage.of(self.worlds.tensor("overflow"))

    def make_room(self, room: Room) -> None:
        """The worlds keep their state."""
        kept = {name: values.copy() for name, values in self.state.items()}
        self.worlds.make_room(room)
        self._view_data()
        for name, values in self.state.items():
            values[...] = kept[name]
        self.after_loading()

    def scratch(self) -> list[Array]:
        """What a step changes beside the state."""
        return [*self._derived.values(), self._overflows, self._flags, *self._sums.values()]

    def select(self, mask: Array) -> Ids:
        mask = mask.astype(bool, copy=False)
        return None if self.reads_freely and not mask.tensor.any() else mask

    def rows(self, values: Array, ids: Ids) -> Array:
        """Terms compute in double precision on either physics."""
        return values.astype(float if values.dtype.kind == "f" else values.dtype, copy=ids is not None)

    def snapshot(self, values: Array, ids: Ids) -> Array:
        return values.astype(float if values.dtype.kind == "f" else values.dtype)

    def assign(self, target: Array, ids: Ids, rows: Array) -> None:
        if ids is None:
            target[...] = rows
        else:
            np.copyto(target, rows, where=ids[(..., *[None] * (target.ndim - 1))])

    def data(self, name: str) -> Array:
        if name in STATE_FIELDS:
            return self.state[name]
        self._note_use(name)
        if self._outdated_data is not None:
            self.update_constants()
            self.worlds.forward()
            for derived, values in self._derived.items():
                self.assign(values, self._outdated_data, self._read(derived))
            self._outdated_data = None
        return self._derived[name]

    def step(self, ctrl: Array, substeps: int, active: Array) -> Array:
        self.state["ctrl"][...], self._outdated_data = ctrl, None
        self.worlds.step(substeps)
        is_bounded = (abs(np.hstack([self.state["qpos"], self.state["qvel"]])) <= mujoco.mjMAXVAL).all(1)
        # A step that lacked room was wrong, so it ends its episode as a diverged one does.
        diverged = ~is_bounded | (self._flags & int(OverflowType.BADQACC | _CONTACTS | _CONSTRAINTS) != 0)
        self._overflows |= self._flags * is_bounded
        self._flags[...] = 0
        for name, values in self._derived.items():
            values[...] = self._read(name)
        if (ids := self.select(diverged)) is not None:
            self._reset_state(ids)
            for name, values in self._derived.items():
                self.assign(values, ids, getattr(self.home, name))
        return diverged

    def ray_distances(self, origins: Array, directions: Array, ids: Ids, with_objects: bool = False) -> Array:
        self.update_constants()
        self.worlds.kinematics()
        starts, ways = self.xp.asarray(origins).tensor, self.xp.asarray(directions).tensor
        return self.storage.of(self.worlds.ray_distances(starts, ways, seen_groups(with_objects))).astype(
            float
        )

    def check_written(self, label: str, name: str, values: Array, ids: Ids) -> None:
        description = f"{label} writes a NaN or an infinity to {name}"
        if not isinstance(values, DeviceArray):
            values = self.xp.asarray(values)
        by_env = values if values.shape[:1] == (self.size,) else values[None]
        self.note_numbers([description], by_env.reshape(len(by_env), -1).sum(1)[None], ids)

    def note_numbers(self, descriptions: Iterable[str], table: Array, ids: Ids) -> None:
        """`table` `[N, B]` must be finite. A sum keeps any NaN or infinity until `check_faults` looks."""
        if (key := tuple(descriptions)) not in self._sums:
            self._sums[key] = self.xp.zeros(len(key))
        self._sums[key] += (table if ids is None else np.where(ids, table, 0)).sum(1)

    def check_faults(self) -> None:
        overflows, *sums = download_all([self._overflows, *self._sums.values()])
        flags = int(np.bitwise_or.reduce(overflows))
        if flags & _OF_FIXED_SIZE:
            raise TrainingError(
                f"a buffer of MuJoCo Warp overflowed ({OverflowType(flags & _OF_FIXED_SIZE).name}), so its physics "
                "was wrong. Use smaller geoms or a coarser height field, or --physics cpu."
            )
        for descriptions, rows in zip(self._sums, sums, strict=True):
            if not np.isfinite(rows).all():
                raise NonFiniteError(f"the term {descriptions[np.isfinite(rows).argmin()]}")
        if flags & (_CONTACTS | _CONSTRAINTS):
            self._grow(bool(flags & _CONTACTS), bool(flags & _CONSTRAINTS))

    def _grow(self, for_contacts: bool, for_constraints: bool) -> None:
        contacts, constraints = self.worlds.room
        room = Room(contacts * (1 + for_contacts), constraints * (1 + for_constraints))
        if max(room) > _MOST_ROOM:
            raise TrainingError(
                f"MuJoCo Warp needs room for more than {_MOST_ROOM:,} contacts or constraints an env"
            )
        log.warning(
            "a step needed more room than MuJoCo Warp had, which ended those episodes as diverged. It now has room "
            "for %d contacts and %d constraints an env; --max-contacts and --max-constraints set that from the start.",
            *room,
        )
        self._overflows[...] = 0
        self.make_room(room)

    def state_dict(self) -> dict[str, Array]:
        parts = {"warp": self.state, "model": self.model_fields}
        return {f"{kind}/{name}": values for kind, fields in parts.items() for name, values in fields.items()}

    def _field_to_write(self, name: str) -> Array:
        return self.state[name] if name in STATE_FIELDS else self.model_fields[name]

    def _reset_state(self, ids: Ids) -> None:
        for name, values in self.state.items():
            if values.size:
                self.assign(values, ids, self._home_state[name])

    def _set_constants(self, ids: Ids) -> None:
        self.worlds.set_constants()
        if self.moves_geoms:
            self._place_fixed_geoms()

    def _place_fixed_geoms(self) -> None:
        """Warp places the geoms that are fixed to the world only once."""
        model, live = self.scene.model, self._live
        geoms = np.flatnonzero(model.body_weldid[model.geom_bodyid] == 0)
        bodies = model.geom_bodyid[geoms]
        position, turn = (
            self.model_fields.get(name, self.default(name)[None])[:, geoms]
            for name in ("geom_pos", "geom_quat")
        )
        axes = self._read("xmat")[:, bodies].reshape(self.size, -1, 3, 3)
        live("geom_xpos")[:, geoms] = live("xpos")[:, bodies] + (axes * position[:, :, None]).sum(-1)
        turns = self.storage.of(self.worlds.tensor("geom_xquat"))
        turns[:, geoms] = quaternions.product(live("xquat")[:, bodies], turn)

    def _live(self, name: str) -> DeviceArray:
        """In the shape that the C library gives it."""
        tensor, shape = self.worlds.tensor(name), (self.size, *np.shape(getattr(self.home, name)))
        if tensor.numel() != np.prod(shape):
            raise InputError(f"MuJoCo Warp keeps {name} in another form than MuJoCo does. Use --physics cpu.")
        return self.storage.of(tensor.view(shape))

    def _read(self, name: str) -> DeviceArray:
        if name not in _QUATERNIONS:
            return self._live(name)
        turns = self.storage.of(self.worlds.tensor(_QUATERNIONS[name]))
        return quaternions.matrices(turns.reshape(-1, 4)).reshape(self.size, -1, 9)
