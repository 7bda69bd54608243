"""Event terms, which change the state or the model of each env. A range is `(low, high)`."""

import math
from typing import Any

import numpy as np

from dppo.errors import InputError
from dppo.robots.library import observations
from dppo.robots.model.names import Names
from dppo.robots.model.terrain import TERRAIN
from dppo.robots.physics import quaternions
from dppo.robots.terms import bounds
from dppo.robots.terms.parameters import Chance, NotNegative, PerJoint
from dppo.robots.terms.state import SimState

Range = tuple[float, float]
_UP = np.array([0.0, 0.0, 1.0])
_OWNERS = {"jnt": "joint", "dof": "joint", "eq": "equality"}


def reset_joints(
    sim: SimState, position: PerJoint = 0.1, velocity: NotNegative = 0.0, joints: Names | None = None
) -> None:
    """Starts the joints within `position` of the home pose and within their limits, at up to `velocity`."""
    home, (qpos, qvel) = sim.joint_home(joints), sim.joint_columns(joints)
    drawn = home + sim.uniform(-position, position, len(home))
    drawn = sim.xp.clip(drawn, *sim.joint_range(joints))
    before = sim.joint_position(joints)
    sim.write("qpos", drawn, qpos)
    for follower, leader, rate in sim.followers(joints):
        sim.write("qpos", sim.qpos[:, follower] + rate * (drawn[:, leader] - before[:, leader]), follower)
    if velocity:
        sim.write("qvel", sim.uniform(-velocity, velocity, len(home)), qvel)


def reset_base(
    sim: SimState,
    spread: NotNegative = 0.0,
    yaw: float = math.pi,
    velocity: NotNegative = 0.0,
    feet: Names | None = None,
) -> None:
    """Moves the base by up to `spread` along x and y, turns it by up to `yaw`, and lifts it onto the ground.

    The ground counts under the `feet`, or without them under the base. It starts at up to `velocity`.
    """
    xp, (qpos, qvel) = sim.xp, sim.base_columns
    draws, home = sim.uniform(-1.0, 1.0, 5), sim.qpos[:, qpos : qpos + 7]
    middle, angle = home[:, :2] + spread * draws[:, :2], yaw * draws[:, 2:3]
    points = middle[:, None]
    if feet:
        offsets = sim.home_position("geom", feet)[:, :2] - home[:, None, :2]
        across = xp.stack([-offsets[..., 1], offsets[..., 0]], axis=-1)
        points = points + xp.cos(angle)[:, None] * offsets + xp.sin(angle)[:, None] * across
    height = home[:, 2:3] + xp.amax(sim.ground_height(points), axis=1, keepdims=True)
    # The product of the quaternions (cos, 0, 0, sin) and (w, x, y, z).
    half_turned = home[:, [6, 5, 4, 3]] * xp.asarray([-1, -1, 1, 1])
    turned = xp.cos(angle / 2) * home[:, 3:] + xp.sin(angle / 2) * half_turned
    sim.write("qpos", xp.concat([middle, height, turned], axis=1), slice(qpos, qpos + 7))
    sim.write("qvel", velocity * draws[:, 3:], slice(qvel, qvel + 2))


def push(sim: SimState, speed: NotNegative = 0.5) -> None:
    """Adds up to `speed` m/s to the base's velocity along x and along y."""
    _speed_up(sim, sim.base_columns[1], sim.uniform(-speed, speed, 2))


def push_standing(
    sim: SimState, speed: NotNegative = 0.5, moving: Chance = 0.0, command: str = "velocity"
) -> None:
    """A push for a robot whose command is zero. One that should move gets it with the chance `moving`."""
    draws = sim.uniform(-1.0, 1.0, 3)
    is_pushed = ~observations.is_moving(sim, command) | (abs(draws[:, 2]) < moving)
    _speed_up(sim, sim.base_columns[1], speed * draws[:, :2] * is_pushed[:, None])


def reset_object(sim: SimState, name: str, spread: NotNegative = 0.0, yaw: float = math.pi) -> None:
    """Moves a free body by up to `spread` along x and y, and turns it by up to `yaw`."""
    first, draws = sim.free_columns(name)[0], sim.uniform(-1.0, 1.0, 3)
    pose, turn = sim.qpos[:, first : first + 7], quaternions.from_angle(_UP, yaw * draws[:, 2])
    parts = [pose[:, :2] + spread * draws[:, :2], pose[:, 2:3], quaternions.product(turn, pose[:, 3:])]
    sim.write("qpos", sim.xp.concat(parts, axis=1), slice(first, first + 7))


def push_object(sim: SimState, name: str, speed: NotNegative = 0.1) -> None:
    """Adds up to `speed` m/s to a free body's velocity along x and along y."""
    _speed_up(sim, sim.free_columns(name)[1], sim.uniform(-speed, speed, 2))


def raise_terrain(sim: SimState) -> None:
    """Sinks the terrain into the floor, so that only the share `level` of its height stands out."""
    body, geom = sim.ids("body", TERRAIN)[0], sim.ids("geom", TERRAIN)[0]
    height = sim.model.hfield_size[sim.model.geom_dataid[geom], 2]
    sim.write("mocap_pos", (sim.level - 1) * height * 1.001, (sim.model.body_mocapid[body], 2))


def randomize_friction(sim: SimState, between: Range = (0.5, 1.25), geoms: Names = ".*") -> None:
    """Gives the geoms one sliding friction. A contact takes the larger of its two, so the default is all geoms."""
    ids, friction = sim.ids("geom", geoms), sim.uniform(*_not_negative(between, "between"))
    sim.write("geom_friction", friction, (ids, 0))
    if sim.model.npair:
        pairs = np.flatnonzero(np.isin(sim.model.pair_geom1, ids) | np.isin(sim.model.pair_geom2, ids))
        sim.write("pair_friction", friction[..., None], (pairs, slice(2)))


def randomize_mass(sim: SimState, factor: Range = (0.9, 1.1), bodies: Names = ".*") -> None:
    """Multiplies each body's mass and inertia by a factor of its own."""
    ids = sim.ids("body", bodies)
    if bounds(factor, "factor")[0] <= 0:
        raise InputError(f"factor must be above 0, and is {factor!r}")
    factors = sim.uniform(*bounds(factor, "factor"), len(ids))
    sim.write("body_mass", _before(sim, "body_mass")[:, ids] * factors, ids)
    sim.write("body_inertia", _before(sim, "body_inertia")[:, ids] * factors[..., None], ids)


def randomize_center_of_mass(sim: SimState, bodies: Names, distance: NotNegative = 0.02) -> None:
    """Moves each body's centre of mass by up to `distance` along each of its axes."""
    randomize(sim, "body_ipos", bodies, add=(-distance, distance))


def randomize_gains(
    sim: SimState, kp: Range = (0.9, 1.1), kd: Range = (0.9, 1.1), actuators: Names = ".*"
) -> None:
    """Multiplies each actuator's kp and kd by factors of its own. A torque actuator's strength counts as kp."""
    ids = sim.ids("actuator", actuators)
    ids = ids[
        (sim.model.actuator_gainprm[ids, 0] != 0) | (sim.model.actuator_biasprm[ids, 1] != 0)
    ]  # no brakes
    gain, bias = _before(sim, "actuator_gainprm")[:, ids, 0], _before(sim, "actuator_biasprm")[:, ids]
    on_kp = sim.uniform(*_not_negative(kp, "kp"), len(ids))
    on_kd = sim.uniform(*_not_negative(kd, "kd"), len(ids))
    is_velocity_servo = (bias[..., 1] == 0) & (bias[..., 2] != 0)
    sim.write("actuator_gainprm", gain * sim.xp.where(is_velocity_servo, on_kd, on_kp), (ids, 0))
    sim.write("actuator_biasprm", bias[..., 1:3] * sim.xp.stack([on_kp, on_kd], axis=-1), (ids, slice(1, 3)))


def randomize(
    sim: SimState,
    field: str,
    names: Names | None = None,
    column: int | None = None,
    factor: Range | None = None,
    add: Range | None = None,
    between: Range | None = None,
) -> None:
    """Draws each entry of any model field anew: as a `factor` on it, as what to `add` to it, or `between` two values.

    `names` picks the parts that the field belongs to, and `column` one of each part's numbers.
    """
    ways = {"factor": factor, "add": add, "between": between}
    given = {name: value for name, value in ways.items() if value is not None}
    if len(given) != 1:
        raise InputError("randomize takes one of factor, add and between")
    ((way, limits),) = given.items()
    before = _before(sim, field)
    index: tuple[Any, ...] = () if names is None else (_entries(sim, field, names),)
    index += () if column is None else (..., slice(column, column + 1 or None))
    before = before[(slice(None), *index)]
    if way == "factor" and isinstance(before, np.ndarray) and not before.any():  # no read of a device
        raise InputError(f"{field} is zero there, so a factor changes nothing; use add or between")
    drawn = sim.uniform(*bounds(limits, way), math.prod(before.shape[1:])).reshape(before.shape)
    sim.write(field, before * drawn if way == "factor" else before + drawn if way == "add" else drawn, index)


def _speed_up(sim: SimState, first: int, velocity: Any) -> None:
    """Adds `[B, 2]` to the planar velocity of the free joint that starts at `first` in `qvel`."""
    columns = slice(first, first + 2)
    sim.write("qvel", sim.qvel[:, columns] + velocity, columns)


def _before(sim: SimState, field: str) -> Any:
    """At a reset, events build on each other. Later ones start from the model's value, so as not to drift."""
    return sim.model_field(field) if sim.is_reset else sim.model_field(field, default=True)


def _entries(sim: SimState, field: str, names: Names) -> np.ndarray:
    prefix = field.partition("_")[0]
    ids = sim.ids(_OWNERS.get(prefix, prefix), names)
    return np.flatnonzero(np.isin(sim.model.dof_jntid, ids)) if prefix == "dof" else ids


def _not_negative(limits: Range, name: str) -> Range:
    low, high = bounds(limits, name)
    if low < 0:
        raise InputError(f"{name} can't be negative, and is {limits!r}")
    return low, high
