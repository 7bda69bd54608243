"""A task's physics on MuJoCo Warp. Nothing here reads the device but `check_faults`."""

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
from dppo.robots.physics.warp.worlds import Worlds

_WHOLE_STATE = (*STATE_FIELDS, "time", "history", "plastic", "qacc_warmstart", "ctrl", "userdata")
_QUATERNIONS = {"xmat": "xquat", "ximat": "xiquat", "geom_xmat": "geom_xquat", "site_xmat": "site_xquat"}
"""MuJoCo Warp keeps these in place of the matrices."""
_CONSTRAINTS = OverflowType.NEFC | OverflowType.NJMAX_NNZ
_CONTACTS = OverflowType.BROADPHASE | OverflowType.NARROWPHASE | OverflowType.CCD
_OF_FIXED_SIZE = OverflowType.HFIELD | OverflowType.CONTACT_MATCH | OverflowType.TACTILE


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

    def __init__(self, scene: Scene, size: int, settings: WarpSettings) -> None:
        super().__init__(scene, size)
        self.storage = DeviceStorage(settings.device, keeps_constants=True)
        self.xp, self.reads_freely = _DeviceNumpy(self.storage), settings.device == "cpu"
        mujoco.mj_forward(scene.model, home := self._data_at_home())
        self.home, self.worlds = home, Worlds(scene.model, home, size, self.usage.model_fields, settings)
        self.state = {name: self._live(name) for name in _WHOLE_STATE}
        self.model_fields = {
            name: self.storage.of(
                self.worlds.tensor(name, of_model=True).view(size, *self.default(name).shape)
            )
            for name in sorted(self.usage.model_fields)
        }
        self._home_state = {name: values[:1].copy() for name, values in self.state.items()}
        self._derived = {name: self._read(name) for name in sorted(self.usage.data_fields)}
        self._flags = self.storage.of(self.worlds.tensor("overflow"))
        self._overflows = np.zeros_like(self._flags)
        self._non_finite: dict[tuple[str, ...], DeviceArray] = {}

    def select(self, mask: Array) -> Ids:
        mask = mask.astype(bool, copy=False)
        return None if self.reads_freely and not mask.tensor.any() else mask

    def rows(self, values: Array, ids: Ids) -> Array:
        """Terms compute in double precision on either physics."""
        return values.astype(float if values.dtype.kind == "f" else values.dtype, copy=ids is not None)

    def assign(self, target: Array, ids: Ids, rows: Array) -> None:
        target[...] = rows if ids is None else np.where(ids[(..., *[None] * (target.ndim - 1))], rows, target)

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
        for _ in range(substeps):
            self.worlds.step()
        is_bounded = (abs(np.hstack([self.state["qpos"], self.state["qvel"]])) <= mujoco.mjMAXVAL).all(1)
        diverged = ~is_bounded | (self._flags & int(OverflowType.BADQACC) != 0)
        self._overflows |= self._flags * ~diverged
        self._flags[...] = 0
        self._derived = {name: self._read(name) for name in self._derived}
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
        values = self.xp.asarray(values)
        by_env = values if values.shape[:1] == (self.size,) else values[None]
        is_finite = np.isfinite(by_env).reshape(len(by_env), -1).all(1)
        self.note_faults([f"{label} writes a NaN or an infinity to {name}"], ~is_finite[None], ids)

    def note_faults(self, descriptions: Iterable[str], table: Array, ids: Ids) -> None:
        """`table` `[N, B]` is true where the term of that row went wrong."""
        key, found = tuple(descriptions), (table if ids is None else table & ids).any(1)
        self._non_finite[key] = found | self._non_finite[key] if key in self._non_finite else found

    def check_faults(self) -> None:
        overflows, *found = download_all([self._overflows, *self._non_finite.values()])
        flags, data = int(np.bitwise_or.reduce(overflows)), self.worlds.data
        for kinds, what, room in (
            (_CONTACTS, "contacts", data.naconmax // self.size),
            (_CONSTRAINTS, "constraints", data.njmax),
        ):
            if flags & kinds:
                raise TrainingError(
                    f"MuJoCo Warp has room for {room} {what} an env, and a step needed more, so its physics was wrong. "
                    f"Run the command again with --max-{what} {2 * room}; it resumes from the last checkpoint."
                )
        if flags & _OF_FIXED_SIZE:
            raise TrainingError(
                f"a buffer of MuJoCo Warp overflowed ({OverflowType(flags & _OF_FIXED_SIZE).name}), so its physics "
                "was wrong. Use smaller geoms or a coarser height field, or --physics cpu."
            )
        for descriptions, rows in zip(self._non_finite, found, strict=True):
            if rows.any():
                raise NonFiniteError(f"the term {descriptions[rows.argmax()]}")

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
            return self._live(name).copy()
        turns = self.storage.of(self.worlds.tensor(_QUATERNIONS[name]))
        return quaternions.matrices(turns.reshape(-1, 4)).reshape(self.size, -1, 9)
