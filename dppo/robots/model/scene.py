"""A compiled model, with the places in it that terms look up. All envs of a task share one."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.model.controls import Control
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.ground import Ground
from dppo.robots.model.names import Names, find, names_of
from dppo.robots.model.pose import free_joint, posed, scalar_joints

Columns = slice | np.ndarray
"""A slice where the columns are adjacent, which spares a copy."""

Part = tuple[str, str]
"""A kind, such as `body`, and a name."""

_CONTACT = mujoco.mjtSensor.mjSENS_CONTACT
_NET_FORCE = 3
# The arguments of each sensor that a term may ask for, and its size. A contact's intprm is (data, reduce, num).
_SENSORS: dict[str, tuple[dict[str, Any], int]] = {
    "touching": ({"type": _CONTACT, "intprm": [1 << mujoco.mjtConDataField.mjCONDATA_FOUND.value, 0, 1]}, 1),
    "force": (
        {"type": _CONTACT, "intprm": [1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, _NET_FORCE, 1]},
        3,
    ),
    "velocity": ({"type": mujoco.mjtSensor.mjSENS_FRAMELINVEL}, 3),
}
_OBJECTS = {
    "body": mujoco.mjtObj.mjOBJ_XBODY,
    "geom": mujoco.mjtObj.mjOBJ_GEOM,
    "site": mujoco.mjtObj.mjOBJ_SITE,
}
_IN_CONTACT = {"body": mujoco.mjtObj.mjOBJ_BODY, "geom": mujoco.mjtObj.mjOBJ_GEOM}


@dataclass(frozen=True)
class ContactQuestion:
    """A term asks whether some parts touch the `other` one, or with None anything."""

    label: str
    parts: tuple[Part, ...]
    other: Part | None = None
    of_feet: bool = False
    """Whether touching the ground is all that counts."""


@dataclass
class Usage:
    """What the terms read and write, as a trial found. The simulation computes and saves only that."""

    data_fields: set[str] = field(default_factory=set)
    model_fields: set[str] = field(default_factory=set)
    sensors: set[str] = field(default_factory=set)
    added_sensors: dict[str, dict[str, Any]] = field(default_factory=dict)
    named: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The parts that terms name, by their kind."""
    contacts: set[ContactQuestion] = field(default_factory=set)
    reads_by_place: bool = False
    """Whether a user's term reads whole fields, so that no joint or body may leave the model."""
    is_final: bool = False

    def note(self, known: set[str], name: str) -> None:
        if self.is_final and name not in known:
            raise InputError(
                f"it uses {name} now, but did not when the task was built. A term must use the same fields on "
                "every call: choose between values with sim.xp.where, not with `if`."
            )
        known.add(name)


class Scene:
    def __init__(
        self,
        model: mujoco.MjModel,
        home: np.ndarray,
        controls: Sequence[Control],
        base: str | None,
        usage: Usage,
        visual_geoms: Sequence[str] = (),
    ) -> None:
        """`visual_geoms` are those that were left out of `model`, since they collide with nothing."""
        self.model, self.home, self.controls, self.usage = model, home, controls, usage
        self.visual_geoms = visual_geoms
        self.joints = tuple(dict.fromkeys(joint for control in controls for joint in control.moved_joints))
        self.actuators = np.array([model.actuator(control.actuator).id for control in controls])
        self.ctrl_columns = _columns(model.actuator_ctrladr[self.actuators])
        self.action_size = controls[-1].action_end
        low, high = np.array([control.delay for control in controls], float).T
        self.delays = (low, high) if (low < high).any() else None
        """The shortest and longest delay of each control, if any is drawn."""
        self.home_data = posed(model, home)
        self.home_ctrl = self._home_ctrl()
        self.follower_rates = Couplings(model).rates(home)
        self.base = base
        self._base_columns = None if base is None else free_joint(model, model.body(base).id)
        self.ground = Ground(model, self.home_data)
        self._found: dict[tuple[Any, ...], Any] = {}

    @property
    def base_columns(self) -> tuple[int, int]:
        """Where the base starts in `qpos` and in `qvel`."""
        if self._base_columns is None:
            raise InputError(
                "the model has no base, which is a body with a free joint. In setup, find_legs(spec) gives "
                "a legged robot one, and add_freejoint() any top body"
            )
        return self._base_columns

    @property
    def base_id(self) -> int:
        return int(self.model.dof_bodyid[self.base_columns[1]])

    def ids(self, kind: str, names: Names) -> np.ndarray:
        if (key := (kind, _hashable(names))) not in self._found:
            if kind == "geom" and (visual := [name for name in np.ravel(names) if name in self.visual_geoms]):
                raise InputError(
                    f"the geom {visual[0]} collides with nothing, so it isn't simulated. Use its body or a site."
                )
            known = names_of(self.model, kind)
            self._found[key] = np.array(find(known, names, kind))
            self.usage.named[kind] |= {known[index] for index in self._found[key] if key[1] != ".*"}
        return self._found[key]

    def joint_columns(self, joints: Names | None) -> tuple[Columns, Columns, Columns]:
        """The ids of hinges and slides, and their columns in `qpos` and in `qvel`."""
        if (key := ("columns", _hashable(joints))) not in self._found:
            model, known = self.model, scalar_joints(self.model)
            names = [
                known[index]
                for index in find(
                    known, (self.joints or ".*") if joints is None else joints, "hinge or slide joint"
                )
            ]
            ids = self.ids("joint", names)
            positions, velocities = model.jnt_qposadr[ids], model.jnt_dofadr[ids]
            self._found[key] = _columns(ids), _columns(positions), _columns(velocities)
        return self._found[key]

    def sensor_columns(self, names: Names) -> Columns:
        if (key := ("sensor columns", _hashable(names))) not in self._found:
            sensors = [self.model.sensor(index) for index in self.ids("sensor", names)]
            for sensor in sensors:
                self.usage.note(self.usage.sensors, sensor.name)
            addresses = [np.arange(sensor.dim[0]) + sensor.adr[0] for sensor in sensors]
            self._found[key] = _columns(np.concatenate(addresses))
        return self._found[key]

    def part(self, name: str) -> Part:
        """The body of this name, or else the geom."""
        kind = (
            "geom"
            if name not in names_of(self.model, "body") and name in names_of(self.model, "geom")
            else "body"
        )
        if not isinstance(name, str) or len(ids := self.ids(kind, name)) > 1:
            raise InputError(f"other must be the name of one body or geom, and is {name!r}")
        return kind, getattr(self.model, kind)(ids[0]).name

    def added_sensors(self, quantity: str, kind: str, ids: np.ndarray, other: str | None) -> Columns | int:
        """The columns of sensors that dppo adds for a term. In the trial, which adds them, only their number."""
        if (key := (quantity, kind, ids.tobytes(), other)) not in self._found:
            if kind not in (kinds := _OBJECTS if quantity == "velocity" else _IN_CONTACT):
                raise InputError(f"a {kind} has no {quantity}")
            (arguments, size), ending = _SENSORS[quantity], ""
            if other is not None:
                other_kind, other_name = self.part(other)
                arguments = arguments | {"reftype": kinds[other_kind], "refname": other_name}
                ending = f" with {other_name}"
            sensors = {
                f"{quantity} of {kind} {name}{ending}": arguments | {"objtype": kinds[kind], "objname": name}
                for name in (getattr(self.model, kind)(index).name for index in ids)
            }
            for name in sensors:
                self.usage.note(self.usage.sensors, name)
            self.usage.added_sensors |= sensors
            self._found[key] = self.sensor_columns(list(sensors)) if self.usage.is_final else size * len(ids)
        return self._found[key]

    def _home_ctrl(self) -> np.ndarray:
        """`[nu]`: what an action of zero asks for. A servo that no action drives holds the home pose."""
        model, data, ctrl = self.model, self.home_data, np.zeros(self.model.nu)
        mujoco.mj_tendon(model, data)
        mujoco.mj_transmission(model, data)
        gain, bias = model.actuator_gainprm[:, 0], model.actuator_biasprm
        is_pid = model.actuator_gaintype == mujoco.mjtGain.mjGAIN_PID.value
        is_servo = (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE.value) & (bias[:, 1] < 0)
        is_servo &= (is_pid | (gain != 0)) & (model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR.value)
        for index in np.flatnonzero(is_servo).tolist():
            length = data.actuator(index).length[0]
            held = (
                length
                if is_pid[index]
                else length * (-bias[index, 1] / gain[index]) - bias[index, 0] / gain[index]
            )
            ctrl[model.actuator_ctrladr[index]] = held
        ctrl[self.ctrl_columns] = [control.offset for control in self.controls]
        return ctrl


def _hashable(names: Any) -> Any:
    """The same as a key. `find` refuses what holds no names."""
    if isinstance(names, list | np.ndarray):
        return tuple(names)
    return names if isinstance(names, Hashable) else repr(names)


def _columns(indices: np.ndarray) -> Columns:
    first = int(indices[0])
    is_adjacent = np.array_equal(indices, np.arange(first, first + len(indices)))
    return slice(first, first + len(indices)) if is_adjacent else indices
