"""What a term sees of the simulation: arrays whose first axis, B, runs over a batch of envs."""

from typing import Any

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.model.names import Names
from dppo.robots.model.pose import free_joint
from dppo.robots.model.scene import ContactQuestion
from dppo.robots.physics import quaternions
from dppo.robots.terms.episode import Array, EpisodeState

__all__ = ["Array", "SimState"]

_POSITIONS = {"body": "xpos", "geom": "geom_xpos", "site": "site_xpos"}


class SimState(EpisodeState):
    """The batch is all envs in a step, and only those concerned in a reset, an event or a new command.

    On MuJoCo Warp it is always all envs, and dppo keeps the results only of those concerned.

    Its arrays are read-only. A term must treat each env on its own, and keep no state outside `remember`.
    """

    @property
    def model(self) -> mujoco.MjModel:
        """The model that all envs share."""
        self._note_reading_by_place()
        return self._scene.model

    # Any field

    def ids(self, kind: str, names: Names) -> np.ndarray:
        """MuJoCo's ids of bodies, joints, geoms, sites, sensors, actuators and so on."""
        return self._scene.ids(kind, names)

    def data(self, name: str) -> Array:
        """A field of `MjData`, `[B, ...]`."""
        self._note_reading_by_place()
        if name == "sensordata":
            self._scene.sensor_columns(".*")
        return self._field(name)

    def model_field(self, name: str, default: bool = False) -> Array:
        """A field of `MjModel` or an option like `opt.gravity`, `[B, ...]`: each env's own, or the `default`."""
        self._note_reading_by_place()
        if name in self._simulation.model_fields and not default:
            return self._of_batch(self._simulation.model_fields[name])
        shared = self.xp.asarray(self._simulation.default(name))
        return np.broadcast_to(shared, (self.num_envs, *shared.shape))

    def write(self, name: str, values: Array, index: Any = ()) -> None:
        """For events: sets `field[index]` to `values` `[B, ...]` in each env's state or model."""
        if not self._may_write:
            raise InputError("only an event may write to the simulation")
        self._note_reading_by_place()
        simulation, ids = self._simulation, self._ids
        assert ids is not None
        simulation.check_written(self._label, name, values, ids)
        target = simulation.writable(name, ids, self.is_reset)
        rows = simulation.rows(target, ids)
        rows[(slice(None), *index) if isinstance(index, tuple) else (slice(None), index)] = values
        simulation.assign(target, ids, rows)
        self._known.clear()
        self._shared.clear()

    @property
    def qpos(self) -> Array:
        return self.data("qpos")

    @property
    def qvel(self) -> Array:
        return self.data("qvel")

    # Joints: hinges and slides by name, or by default those of the action in its order

    def joint_position(self, joints: Names | None = None) -> Array:
        """`[B, J]`"""
        return self._field("qpos")[:, self._scene.joint_columns(joints)[1]]

    def joint_velocity(self, joints: Names | None = None) -> Array:
        return self._field("qvel")[:, self._scene.joint_columns(joints)[2]]

    def joint_torque(self, joints: Names | None = None) -> Array:
        """What the actuators applied in the last substep."""
        return self._field("qfrc_actuator")[:, self._scene.joint_columns(joints)[2]]

    def joint_home(self, joints: Names | None = None) -> Array:
        """`[J]`"""
        return self._scene.home[self._scene.joint_columns(joints)[1]]

    def joint_range(self, joints: Names | None = None) -> tuple[Array, Array]:
        """The lower and upper limits `[J]`, which are infinite for a joint that has none."""
        ids = self._scene.joint_columns(joints)[0]
        model = self._scene.model
        limits = np.where(model.jnt_limited[ids, None], model.jnt_range[ids], (-np.inf, np.inf))
        return limits[:, 0], limits[:, 1]

    def followers(self, joints: Names | None = None) -> list[tuple[int, int, float]]:
        """For each joint that is tied to one of these: its place in `qpos`, its leader's here, and the rate."""
        model = self._scene.model
        ids = np.arange(model.njnt)[self._scene.joint_columns(joints)[0]].tolist()
        rates = (each for each in self._scene.follower_rates if each[1] in ids)
        return [
            (int(model.jnt_qposadr[follower]), ids.index(leader), rate) for follower, leader, rate in rates
        ]

    def joint_columns(self, joints: Names | None = None) -> tuple[Any, Any]:
        """Their places in `qpos` and in `qvel`, for `write`."""
        return self._scene.joint_columns(joints)[1:]

    # The base: the robot's body with a free joint

    @property
    def base_columns(self) -> tuple[int, int]:
        """Where the base starts in `qpos` and in `qvel`."""
        return self._scene.base_columns

    def free_columns(self, body: str) -> tuple[int, int]:
        """The same for any body with a free joint, such as an object."""
        return free_joint(self._scene.model, self.ids("body", body)[0])

    @property
    def base_position(self) -> Array:
        """`[B, 3]`, in the world."""
        first = self.base_columns[0]
        return self._field("qpos")[:, first : first + 3]

    @property
    def base_height(self) -> Array:
        """`[B]`, above the ground below it."""
        if "base height" not in self._known:
            position = self.base_position
            self._keep("base height", position[:, 2] - self.ground_height(position[:, None])[:, 0])
        return self._known["base height"]

    @property
    def base_rotation(self) -> Array:
        """`[B, 3, 3]`. Its columns are the base's axes in the world."""
        if "base rotation" not in self._known:
            first = self.base_columns[0]
            self._keep("base rotation", quaternions.matrices(self._field("qpos")[:, first + 3 : first + 7]))
        return self._known["base rotation"]

    @property
    def base_orientation(self) -> Array:
        """`[B, 4]`: its quaternion (w, x, y, z)."""
        first = self.base_columns[0]
        return self._field("qpos")[:, first + 3 : first + 7]

    @property
    def base_linear_velocity(self) -> Array:
        """`[B, 3]`, in the base's frame."""
        if "base velocity" not in self._known:
            first = self.base_columns[1]
            parts = self.base_rotation * self._field("qvel")[:, first : first + 3, None]
            self._keep("base velocity", parts[:, 0] + parts[:, 1] + parts[:, 2])
        return self._known["base velocity"]

    @property
    def base_angular_velocity(self) -> Array:
        """`[B, 3]`, in the base's frame."""
        first = self.base_columns[1]
        return self._field("qvel")[:, first + 3 : first + 6]

    # Bodies, geoms, sites and sensors. After a step these are a substep old, as after `mj_step`.

    def position(self, kind: str, names: Names) -> Array:
        """`[B, K, 3]`, in the world, of a `body`, `geom` or `site`."""
        return self._field(_position_field(kind))[:, self.ids(kind, names)]

    def home_position(self, kind: str, names: Names) -> Array:
        """`[K, 3]`: the same in the home pose."""
        return getattr(self._scene.home_data, _position_field(kind))[self.ids(kind, names)]

    def home_offset(self, kind: str, names: Names) -> Array:
        """`[K, 3]`: the same from the base, in its frame."""
        base = (
            self._scene.home_data.xpos[self._scene.base_id],
            self._scene.home_data.xmat[self._scene.base_id],
        )
        return ((self.home_position(kind, names) - base[0])[:, :, None] * base[1].reshape(3, 3)).sum(1)

    def rotation(self, kind: str, names: Names) -> Array:
        """`[B, K, 3, 3]`. The columns are the axes of a `body`, `geom` or `site` in the world."""
        matrices = self._field(_position_field(kind).replace("pos", "mat"))[:, self.ids(kind, names)]
        return matrices.reshape(self.num_envs, -1, 3, 3)

    def home_rotation(self, kind: str, names: Names) -> Array:
        """`[K, 3, 3]`"""
        matrices = getattr(self._scene.home_data, _position_field(kind).replace("pos", "mat"))
        return matrices[self.ids(kind, names)].reshape(-1, 3, 3)

    def orientation(self, bodies: Names) -> Array:
        """`[B, K, 4]`: the bodies' quaternions (w, x, y, z) in the world."""
        return self._field("xquat")[:, self.ids("body", bodies)]

    def velocity(self, kind: str, names: Names) -> Array:
        """`[B, K, 3]`, linear and in the world."""
        return self._sense("velocity", kind, self.ids(kind, names)).reshape(self.num_envs, -1, 3)

    def touching(self, kind: str, names: Names, other: str | None = None) -> Array:
        """Bool `[B, K]`: whether each `body` or `geom` touches anything, or the body or geom named `other`."""
        return self._sense("touching", kind, self._ask_of_contacts(kind, names, other), other) > 0

    def foot_contact(self, feet: Names) -> Array:
        """Bool `[B, K]`: whether the body of each of these geoms touches anything. A sole may be many geoms."""
        geoms = self._ask_of_contacts("geom", feet, None, of_feet=True)
        if (key := ("foot contact", geoms.tobytes())) not in self._known:
            self._keep(key, self._sense("touching", "body", self._scene.model.geom_bodyid[geoms]) > 0)
        return self._known[key]

    def contact_force(self, kind: str, names: Names, other: str | None = None) -> Array:
        """`[B, K, 3]`: the net force of contacts on each `body` or `geom`, in the world."""
        forces = self._sense("force", kind, self._ask_of_contacts(kind, names, other), other)
        return -forces.reshape(self.num_envs, -1, 3)

    def sensor(self, names: Names) -> Array:
        """`[B, size]`: the model's own sensors, side by side."""
        columns = self._scene.sensor_columns(names)
        return self._field("sensordata")[:, columns]

    def ground_height(self, points: Array) -> Array:
        """`[B, K, 2 or 3]` in the world -> `[B, K]`: the height of the ground at their x and y."""
        return self._simulation.ground_height(points, self._ids)

    def ray_distances(self, origins: Array, directions: Array) -> Array:
        """`[B, K, 3]` each, in the world -> `[B, K]`: how far the ground or an object is along each, or -1."""
        return self._simulation.ray_distances(origins, directions, self._ids, with_objects=True)

    # For the env that calls the terms

    def derived_fields_read(self) -> list[str]:
        return sorted(self._scene.usage.data_fields.intersection(self._known))

    def _field(self, name: str) -> Array:
        if name not in self._known:
            self._keep(name, self._simulation.snapshot(self._simulation.data(name), self._ids))
        return self._known[name]

    def _note_reading_by_place(self) -> None:
        if self._is_users:
            self._scene.usage.reads_by_place = True

    def _ask_of_contacts(
        self, kind: str, names: Names, other: str | None, of_feet: bool = False
    ) -> np.ndarray:
        """Returns the ids."""
        scene, ids = self._scene, self.ids(kind, names)
        if not scene.usage.is_final:
            parts = tuple((kind, getattr(scene.model, kind)(index).name) for index in ids)
            against = None if other is None else scene.part(other)
            scene.usage.contacts.add(ContactQuestion(self._label, parts, against, of_feet))
        return ids

    def _sense(self, quantity: str, kind: str, ids: np.ndarray, other: str | None = None) -> Array:
        columns, values = self._scene.added_sensors(quantity, kind, ids, other), self._field("sensordata")
        return np.zeros((self.num_envs, columns)) if isinstance(columns, int) else values[:, columns]


def _position_field(kind: str) -> str:
    if kind not in _POSITIONS:
        raise InputError(f"a {kind} has no position; a body, a geom and a site have one")
    return _POSITIONS[kind]
