"""The physics of a batch of envs, as a task's env and its terms use it."""

from abc import ABC, abstractmethod
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS, MODEL_FIELDS

from dppo.device.storage import Array, Storage
from dppo.errors import InputError
from dppo.robots.model.names import nearest
from dppo.robots.model.scene import Scene

Ids = Any
"""Some envs of a batch: their indices on the host, and a mask on a device, where counting them would be a read."""

STATE_FIELDS = ("qpos", "qvel", "act", "qfrc_applied", "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat")
# A step leaves these at zero or with another env's values, unless a sensor happens to need them.
_NOT_COMPUTED = {
    "cfrc_ext": "sim.contact_force",
    "cfrc_int": "a force sensor",
    "cacc": "an accelerometer or a framelinacc sensor",
    "subtree_linvel": "a subtreelinvel sensor",
    "subtree_angmom": "a subtreeangmom sensor",
    "qfrc_inverse": "qfrc_actuator",
    "energy": "the sensors e_potential and e_kinetic",
}
_DOWN = np.array([0.0, 0.0, -1.0])
_INPUTS_OF_CONSTANTS = frozenset(mujoco.MjModel._setconst_inputs)


class Simulation(ABC):
    """Derived fields such as `xpos` lag the state by a substep after a step, as they do after `mj_step`."""

    storage: Storage
    xp: Any
    """The array library of the terms."""
    model_fields: dict[str, Array]
    """The fields of the model that each env has for itself, `[B, ...]`."""
    selects_rows: bool
    """Whether terms see only the envs that are concerned. Otherwise they always see all."""

    def __init__(self, scene: Scene, size: int) -> None:
        self.scene, self.usage, self.size = scene, scene.usage, size
        self.moves_geoms = bool(self.usage.model_fields & {"geom_pos", "geom_quat", "body_pos", "body_quat"})
        """Whether the ground may be placed otherwise in each env."""
        self._outdated_data: Ids = None
        self._outdated_constants: Ids = None

    @abstractmethod
    def select(self, mask: Array) -> Ids:
        """None if it is known that the mask is empty."""

    @abstractmethod
    def rows(self, values: Array, ids: Ids) -> Array:
        """What terms see of `[B, ...]` in those envs, or with None in all."""

    @abstractmethod
    def snapshot(self, values: Array, ids: Ids) -> Array:
        """The same as a copy."""

    @abstractmethod
    def assign(self, target: Array, ids: Ids, rows: Array) -> None:
        """Writes such rows into `[B, ...]`."""

    @abstractmethod
    def data(self, name: str) -> Array:
        """A field of `MjData`, `[B, ...]`, which the next call may overwrite."""

    @abstractmethod
    def step(self, ctrl: Array, substeps: int, active: Array) -> Array:
        """Returns the mask of the envs whose physics diverged. They are left in a sound state."""

    @abstractmethod
    def ray_distances(self, origins: Array, directions: Array, ids: Ids, with_objects: bool = False) -> Array:
        """`[B, K, 3]` -> `[B, K]`: how far the ground is along each ray, or -1 where there is none."""

    @abstractmethod
    def check_written(self, label: str, name: str, values: Array, ids: Ids) -> None:
        """Raises, now or later, if a term writes a NaN or an infinity."""

    @abstractmethod
    def state_dict(self) -> dict[str, Array]:
        """Live arrays. Call `after_loading` after writing to them."""

    @abstractmethod
    def _field_to_write(self, name: str) -> Array: ...

    @abstractmethod
    def _reset_state(self, ids: Ids) -> None: ...

    @abstractmethod
    def _set_constants(self, ids: Ids) -> None: ...

    def default(self, name: str) -> np.ndarray:
        """The model's own value of a field."""
        if name not in MODEL_FIELDS:
            known = [*sorted(MODEL_FIELDS), *STATE_FIELDS]
            raise InputError(f"{name!r} is no field that an env can have for itself. {nearest(name, known)}")
        model = self.scene.model
        return np.asarray(getattr(model.opt, name[4:]) if name.startswith("opt.") else getattr(model, name))

    def ground_height(self, points: Array, ids: Ids) -> Array:
        """`[B, K, 2 or 3]`, in the envs `ids` -> `[B, K]`"""
        ground, like = self.scene.ground, self.storage.like
        if ground.needs_rays or self.moves_geoms:
            tops = np.full((*points.shape[:2], 1), ground.top, like=like)
            distances = self.ray_distances(np.concatenate([points[..., :2], tops], -1), _DOWN, ids)
            return np.where(distances < 0, ground.floor, ground.top - distances)
        heights = np.full(points.shape[:2], ground.floor, order="F", like=like)
        for field in ground.fields:
            origin = field.origin
            if field.mocap >= 0:
                origin = origin + self.rows(self.data("mocap_pos")[:, field.mocap], ids)
            heights = np.maximum(heights, field.height(points, origin))
        return heights

    def writable(self, name: str, ids: Ids, is_reset: bool) -> Array:
        """A state field or a model field `[B, ...]`, of which the rows `ids` are about to change."""
        if is_reset:
            self._outdated_data = ids
        if name not in STATE_FIELDS and name not in self.model_fields:
            self.default(name)
            if name == "opt.timestep":
                raise InputError("opt.timestep must be the same in all envs, which share a control period")
            self.usage.note(self.usage.model_fields, name)
        if changes_constants(name):
            self._outdated_constants = ids
        return self._field_to_write(name)

    def update_constants(self) -> None:
        """Works out again what MuJoCo derives from the model fields that were written."""
        if self._outdated_constants is not None:
            self._set_constants(self._outdated_constants)
            self._outdated_constants = None

    def reset(self, ids: Ids) -> None:
        """Back to the home pose and to the model's own fields, so that an episode follows from its seed."""
        self._reset_state(ids)
        self._outdated_data = ids
        for name in self.model_fields:
            self.assign(self.writable(name, ids, is_reset=True), ids, self.default(name))

    def restore_data(self, name: str, saved: Array) -> None:
        """Puts back a derived field, which stands until the next step or reset."""
        live = self.data(name).view()
        live.setflags(write=True)
        live[...] = saved

    def after_loading(self) -> None:
        if any(map(changes_constants, self.model_fields)):
            self._set_constants(None)

    def _note_use(self, name: str) -> None:
        if name in _NOT_COMPUTED:
            raise InputError(f"a step doesn't compute {name}; use {_NOT_COMPUTED[name]} instead")
        if name not in DATA_FIELDS:
            raise InputError(f"MjData has no field {name!r}. {nearest(name, sorted(DATA_FIELDS))}")
        if name not in STATE_FIELDS:
            self.usage.note(self.usage.data_fields, name)

    def _data_at_home(self) -> mujoco.MjData:
        scene, model = self.scene, self.scene.model
        data = mujoco.MjData(model)
        data.qpos[:], data.ctrl[:] = scene.home, scene.home_ctrl
        kinds = mujoco.mjtDyn
        lags = np.isin(model.actuator_dyntype, (kinds.mjDYN_FILTER.value, kinds.mjDYN_FILTEREXACT.value))
        lags |= (model.actuator_dyntype == kinds.mjDYN_PID.value) & (model.actuator_dynprm[:, 1] > 0)
        data.act[model.actuator_actadr[lags]] = scene.home_ctrl[model.actuator_ctrladr[lags]]
        # Until its first delayed action arrives, an actuator holds the home pose, not a position of zero.
        for index in np.flatnonzero(model.actuator_history[:, 0]).tolist():
            held = np.full(model.actuator_history[index, 0], scene.home_ctrl[model.actuator_ctrladr[index]])
            mujoco.mj_initCtrlHistory(model, data, index, None, held)
        return data


def changes_constants(name: str) -> bool:
    return name in _INPUTS_OF_CONSTANTS or name.startswith("opt.")
