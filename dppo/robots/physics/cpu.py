"""A task's physics on MuJoCo's C library."""

from types import ModuleType
from typing import Any

import mujoco
import numpy as np

from dppo.device.storage import HOST
from dppo.envs.mujoco.physics import Physics
from dppo.maths import libm
from dppo.robots.model.ground import seen_groups
from dppo.robots.model.scene import Scene
from dppo.robots.physics.simulation import STATE_FIELDS, Ids, Simulation


class _PortableNumpy(ModuleType):
    """NumPy, with elementary functions that round alike on every processor."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := libm.FUNCTIONS.get(name) or getattr(np, name))
        return value


class CpuSimulation(Simulation):
    storage, xp, selects_rows = HOST, _PortableNumpy("numpy"), True

    def __init__(self, scene: Scene, size: int, threads: int) -> None:
        super().__init__(scene, size)
        self.physics = Physics(scene.model, size, threads, contact_forces=False)
        self.batch = self.physics.batch
        self._state_fields = {name: self.batch.bind(name) for name in STATE_FIELDS}
        self._read_only: dict[str, np.ndarray] = {}
        for name in sorted(self.usage.data_fields):
            self.data(name)
        self.model_fields = {name: self.batch.expand(name) for name in sorted(self.usage.model_fields)}
        self._home_state = np.zeros(self.batch.nstate)
        whole = mujoco.mjtState.mjSTATE_INTEGRATION
        mujoco.mj_getState(scene.model, self._data_at_home(), self._home_state, whole)

    def select(self, mask: np.ndarray) -> Ids:
        return ids if len(ids := mask.nonzero()[0]) else None

    def rows(self, values: np.ndarray, ids: Ids) -> np.ndarray:
        return values.view() if ids is None else values[ids]

    def snapshot(self, values: np.ndarray, ids: Ids) -> np.ndarray:
        """With the envs adjacent in memory, so that NumPy's loops run over them and not over 3 or 12 columns."""
        return (values if ids is None else values[ids]).copy("F")

    def assign(self, target: np.ndarray, ids: Ids, rows: Any) -> None:
        target[slice(None) if ids is None else ids] = rows

    def data(self, name: str) -> np.ndarray:
        if name not in self._read_only:
            self._note_use(name)
            self._read_only[name] = self.batch.bind(name).view()
            self._read_only[name].flags.writeable = False
            if not self.usage.is_final and name not in STATE_FIELDS:  # it would read zero until the next step
                self.batch.forward()
        if self._outdated_data is not None and name not in STATE_FIELDS:
            self.update_constants()
            self.batch.forward(self._outdated_data)
            self._outdated_data = None
        return self._read_only[name]

    def step(self, ctrl: np.ndarray, substeps: int, active: np.ndarray | None) -> np.ndarray:
        self._outdated_data = None
        return self.physics.step(ctrl, substeps, active)

    def ray_distances(
        self, origins: np.ndarray, directions: np.ndarray, ids: Ids, with_objects: bool = False
    ) -> np.ndarray:
        return self.batch.ray(origins, directions, geomgroup=seen_groups(with_objects), ids=ids)[0]

    def check_written(self, label: str, name: str, values: Any, ids: Ids) -> None:
        if not np.isfinite(values).all():
            raise FloatingPointError(f"it writes a NaN or an infinity to {name}")

    def state_dict(self) -> dict[str, np.ndarray]:
        fields = {f"model/{name}": values for name, values in self.model_fields.items()}
        return {"physics": self.physics.state} | fields

    def _field_to_write(self, name: str) -> np.ndarray:
        if name in STATE_FIELDS:
            return self._state_fields[name]
        if name not in self.model_fields:
            self.model_fields[name] = self.batch.expand(name)
        return self.model_fields[name]

    def _reset_state(self, ids: Ids) -> None:
        self.physics.state[ids] = self._home_state

    def _set_constants(self, ids: Ids) -> None:
        self.batch.set_const(ids)
