"""The physics of a batch of envs, with the model fields that differ between them."""

from typing import Any

import mujoco
import numpy as np
from mujoco.batch import DATA_FIELDS, MODEL_FIELDS

from dppo.envs.mujoco.physics import Physics
from dppo.errors import InputError
from dppo.robots.names import nearest
from dppo.robots.scene import Scene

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
_INPUTS_OF_CONSTANTS = frozenset(mujoco.MjModel._setconst_inputs)


class Simulation:
    """Derived fields such as `xpos` lag the state by a substep after a step, as they do after `mj_step`."""

    def __init__(self, scene: Scene, size: int, threads: int) -> None:
        self.scene, self.usage = scene, scene.usage
        self.physics = Physics(scene.model, size, threads, contact_forces=False)
        self.batch = self.physics.batch
        self._read_only: dict[str, np.ndarray] = {}
        self._outdated_data: np.ndarray | None = None
        self._outdated_constants: np.ndarray | None = None
        for name in sorted(self.usage.data_fields):
            self.data(name)
        self.model_fields = {name: self.batch.expand(name) for name in sorted(self.usage.model_fields)}
        self.moves_geoms = bool(self.usage.model_fields & {"geom_pos", "geom_quat", "body_pos", "body_quat"})
        """Whether the ground may be placed otherwise in each env."""
        self._home_state = self._state_at_home()

    def data(self, name: str) -> np.ndarray:
        """A field of `MjData` as a live, read-only array `[B, ...]`."""
        if name not in self._read_only:
            if name in _NOT_COMPUTED:
                raise InputError(f"a step doesn't compute {name}; use {_NOT_COMPUTED[name]} instead")
            if name not in DATA_FIELDS:
                raise InputError(f"MjData has no field {name!r}. {nearest(name, sorted(DATA_FIELDS))}")
            if name not in STATE_FIELDS:
                self.usage.note(self.usage.data_fields, name)
            self._read_only[name] = self.batch.bind(name).view()
            self._read_only[name].flags.writeable = False
        if self._outdated_data is not None and name not in STATE_FIELDS:
            self.update_constants()
            self.batch.forward(self._outdated_data)
            self._outdated_data = None
        return self._read_only[name]

    def default(self, name: str) -> np.ndarray:
        """The model's own value of a field."""
        if name not in MODEL_FIELDS:
            known = [*sorted(MODEL_FIELDS), *STATE_FIELDS]
            raise InputError(f"{name!r} is no field that an env can have for itself. {nearest(name, known)}")
        model = self.scene.model
        return np.asarray(getattr(model.opt, name[4:]) if name.startswith("opt.") else getattr(model, name))

    def writable(self, name: str, ids: np.ndarray, is_reset: bool) -> np.ndarray:
        """A state field or a model field `[B, ...]`, of which the rows `ids` are about to change."""
        if is_reset:
            self._outdated_data = ids
        if name in STATE_FIELDS:
            return self.batch.bind(name)
        if name not in self.model_fields:
            self.default(name)
            if name == "opt.timestep":
                raise InputError("opt.timestep must be the same in all envs, which share a control period")
            self.usage.note(self.usage.model_fields, name)
            self.model_fields[name] = self.batch.expand(name)
        if _changes_constants(name):
            self._outdated_constants = ids
        return self.model_fields[name]

    def update_constants(self) -> None:
        """Works out again what MuJoCo derives from the model fields that were written."""
        if self._outdated_constants is not None:
            self.batch.set_const(self._outdated_constants)
            self._outdated_constants = None

    def reset(self, ids: np.ndarray) -> None:
        """Back to the home pose and to the model's own fields, so that an episode follows from its seed."""
        self.batch.state[ids] = self._home_state
        self._outdated_data = ids
        for name in self.model_fields:
            self.writable(name, ids, is_reset=True)[ids] = self.default(name)

    def step(self, ctrl: np.ndarray, substeps: int, active: np.ndarray | None) -> np.ndarray:
        """Returns the mask of the envs whose physics diverged."""
        self._outdated_data = None
        return self.physics.step(ctrl, substeps, active)

    def state_dict(self) -> dict[str, Any]:
        return {
            "physics": self.batch.state,
            **{f"model/{name}": own for name, own in self.model_fields.items()},
        }

    def after_loading(self) -> None:
        if any(map(_changes_constants, self.model_fields)):
            self.batch.set_const()

    def _state_at_home(self) -> np.ndarray:
        scene, model = self.scene, self.scene.model
        data = mujoco.MjData(model)
        data.qpos[:], data.ctrl[:] = scene.home, scene.home_ctrl
        # Until its first delayed action arrives, an actuator holds the home pose, not a position of zero.
        for index in np.flatnonzero(model.actuator_history[:, 0]).tolist():
            held = np.full(model.actuator_history[index, 0], scene.home_ctrl[model.actuator_ctrladr[index]])
            mujoco.mj_initCtrlHistory(model, data, index, None, held)
        state = np.zeros(self.batch.nstate)
        mujoco.mj_getState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        return state


def _changes_constants(name: str) -> bool:
    return name in _INPUTS_OF_CONSTANTS or name.startswith("opt.")
