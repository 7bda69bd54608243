"""Many simulations of one MuJoCo model, advanced as Gymnasium advances one."""

import copy

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from dppo.envs.mujoco.lean import stop_profiling

_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
_BAD_STATE_WARNINGS = slice(
    mujoco.mjtWarning.mjWARN_BADQPOS.value, mujoco.mjtWarning.mjWARN_BADQACC.value + 1
)


class Physics:
    """The arrays here, and those from `bind`, are live: every call overwrites them."""

    def __init__(self, model: mujoco.MjModel, size: int, threads: int, contact_forces: bool) -> None:
        stop_profiling()
        self.model = copy.copy(model)
        self.size = size
        # Contact forces are worked out from a simulation's contacts, which only a persistent batch keeps.
        self.batch = Batch(self.model, size, nthread=max(1, min(threads, size)), persistent=contact_forces)
        self.qpos, self.qvel, self.ctrl = map(self.batch.bind, ("qpos", "qvel", "ctrl"))
        self.state = self.batch.state
        self.qpos_qvel = self.state[:, 1 : 1 + model.nq + model.nv]  # a row starts with the time
        self.cfrc_ext = np.zeros((size, model.nbody, 6))
        self._scratch = mujoco.MjData(self.model) if contact_forces else None
        self._bad_state_counts = self.batch.warning[:, _BAD_STATE_WARNINGS, 1]
        self._default_state = self.state[0].copy()
        self.batch.forward()
        self._needs_forward = contact_forces or not np.array_equal(self.state[0], self._default_state)
        """Whether a new episode is more than a row of the state."""

    def bind(self, field: str) -> np.ndarray:
        """An `MjData` field. As in Gymnasium, one derived from the state lags it by a substep."""
        self._needs_forward = True
        return self.batch.bind(field)

    def start(self, ids: np.ndarray, qpos_qvel: np.ndarray) -> None:
        """Begins episodes at `[len(ids), nq + nv]`."""
        if self._needs_forward:
            self.reset(ids)
            self.qpos_qvel[ids] = qpos_qvel
            self.batch.forward(ids)
        else:
            self.state[ids] = self._default_state
            self.qpos_qvel[ids] = qpos_qvel

    def reset(self, ids: np.ndarray) -> None:
        """Puts simulations in the model's default state. Write the start state, then call `batch.forward`."""
        self.batch.reset(ids, stage=_NO_STAGE)
        self.cfrc_ext[ids] = 0.0

    def step(self, actions: np.ndarray, substeps: int, active: np.ndarray | None) -> np.ndarray:
        """Returns the mask of simulations that diverged. Those are left in the model's default state."""
        self.ctrl[:] = actions
        diverged = np.zeros(self.size, bool)
        try:
            self.batch.step(active, substeps)
        except SimulationError as error:
            diverged[error.ids] = True
        if self._scratch is not None:
            self._compute_contact_forces(~diverged if active is None else active & ~diverged)
        # MuJoCo resets a bad state and counts a warning, but sees one from the last substep a step too late.
        if (
            np.count_nonzero(self._bad_state_counts)
            or not np.vdot(self.state, self.state) <= mujoco.mjMAXVAL**2
        ):
            in_bounds = (np.abs(self.qpos_qvel) <= mujoco.mjMAXVAL).all(axis=1)
            diverged |= self._bad_state_counts.any(axis=1) | ~in_bounds
        if np.count_nonzero(diverged):
            ids = np.flatnonzero(diverged)
            self.reset(ids)
            self.batch.forward(ids)
        return diverged

    def _compute_contact_forces(self, mask: np.ndarray) -> None:
        """Stepping leaves `cfrc_ext` at zero, and a sensor that asks for it gets another substep's."""
        scratch = self._scratch
        assert scratch is not None
        forces = scratch.cfrc_ext
        for index in np.flatnonzero(mask).tolist():
            self.batch.get_data(index, scratch)
            mujoco.mj_rnePostConstraint(self.model, scratch)
            self.cfrc_ext[index] = forces
