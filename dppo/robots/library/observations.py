"""Observation terms, each `[B, size]`. `joints` are by default those of the action, and `feet` are geoms."""

import math

import numpy as np

from dppo.robots.model.names import Names
from dppo.robots.terms.parameters import Angle, Count, Positive
from dppo.robots.terms.state import Array, SimState


def joint_position(sim: SimState, joints: Names | None = None) -> Array:
    """The joints' positions less the home pose."""
    return sim.joint_position(joints) - sim.joint_home(joints)


def joint_velocity(sim: SimState, joints: Names | None = None) -> Array:
    """The joints' velocities."""
    return sim.joint_velocity(joints)


def joint_torque(sim: SimState, joints: Names | None = None) -> Array:
    """What the actuators apply to the joints."""
    return sim.joint_torque(joints)


def last_action(sim: SimState) -> Array:
    """The latest action, from -1 to 1."""
    return sim.action


def command(sim: SimState, name: str) -> Array:
    """A command's present value."""
    return sim.command(name)


def base_linear_velocity(sim: SimState) -> Array:
    """The base's velocity in its own frame."""
    return sim.base_linear_velocity


def base_angular_velocity(sim: SimState) -> Array:
    """What a gyroscope on the base reads."""
    return sim.base_angular_velocity


def gravity_direction(sim: SimState) -> Array:
    """The unit vector that points down, in the base's frame."""
    return -sim.base_rotation[:, 2]


def base_height(sim: SimState) -> Array:
    """The base's height above the ground below it."""
    return sim.base_height


def is_moving(sim: SimState, command: str = "velocity") -> Array:
    """1 unless all of the command is zero."""
    return sim.once(("is moving", command), lambda: (sim.command(command) != 0).any(-1))


def gait_clock(sim: SimState, frequency: Positive, command: str | None = None) -> Array:
    """The sine and the cosine of 2 pi frequency t, where t is the episode's time. Zeros while a `command` is zero."""
    angle = sim.time * (math.tau * frequency)
    clock = sim.xp.stack([sim.xp.sin(angle), sim.xp.cos(angle)], axis=1)
    return clock * is_moving(sim, command)[:, None] if command else clock


def foot_contact(sim: SimState, feet: Names) -> Array:
    """1 for each foot that touches something, and otherwise 0."""
    return sim.foot_contact(feet)


def foot_height(sim: SimState, feet: Names) -> Array:
    """How far each foot is above the ground, less its height in the home pose."""
    position = sim.position("geom", feet)
    return position[..., 2] - sim.ground_height(position) - sim.home_position("geom", feet)[:, 2]


def height_scan(sim: SimState, spacing: Positive = 0.1, rows: Count = 7, columns: Count = 5) -> Array:
    """The base's height above each point of a grid that turns with it, in rows from back to front."""
    xp, position = sim.xp, sim.base_position
    points = xp.arange(rows * columns)
    ahead = (points // columns - (rows - 1) / 2) * spacing
    left = (points % columns - (columns - 1) / 2) * spacing
    heading = xp.atan2(sim.base_rotation[:, 1, :1], sim.base_rotation[:, 0, :1])
    cos, sin = xp.cos(heading), xp.sin(heading)
    x, y = position[:, :1] + cos * ahead - sin * left, position[:, 1:2] + sin * ahead + cos * left
    return position[:, 2:] - sim.ground_height(xp.stack([x, y], axis=-1))


def position(sim: SimState, names: Names, kind: str = "site") -> Array:
    """The world positions of sites, bodies or geoms."""
    return sim.position(kind, names).reshape(sim.num_envs, -1)


def orientation(sim: SimState, bodies: Names) -> Array:
    """The bodies' quaternions (w, x, y, z) in the world."""
    return sim.orientation(bodies).reshape(sim.num_envs, -1)


def axes(sim: SimState, names: Names, kind: str = "site") -> Array:
    """The y and z axes of sites, bodies or geoms in the world. Unlike a quaternion, they never jump."""
    return sim.rotation(kind, names)[..., 1:].reshape(sim.num_envs, -1)


def depth_image(
    sim: SimState,
    name: str,
    kind: str = "body",
    rows: Count = 8,
    columns: Count = 12,
    fov: Angle = 1.4,
    pitch: float = 0.5,
    far: Positive = 3.0,
) -> Array:
    """`[B, rows, columns]`: the depth of the ground and of objects up to `far`, from the top left.

    The camera looks along the x axis of a body or site, `pitch` rad down, and `fov` rad wide. It doesn't see the robot.
    """
    pixel = 2 * math.tan(fov / 2) / columns
    up, left = (
        ((count - 1) / 2 - index) * pixel
        for count, index in zip((rows, columns), np.indices((rows, columns)).reshape(2, -1), strict=True)
    )
    cos, sin, frame = math.cos(pitch), math.sin(pitch), sim.rotation(kind, name)
    # Each ray is 1 long along the optical axis, so its distance is a depth.
    parts = zip((cos + sin * up, left, cos * up - sin), range(3), strict=True)
    x, y, z = (frame[..., axis] * part[:, None] for part, axis in parts)
    depths = sim.ray_distances(sim.position(kind, name), x + y + z)
    return sim.xp.where(depths < 0, far, sim.xp.minimum(depths, far)).reshape(-1, rows, columns)


def offset_to_target(sim: SimState, site: str, command: str = "target") -> Array:
    """The vector from a site to a commanded point."""
    return sim.command(command, least=3) - position(sim, site)


def sensor(sim: SimState, names: Names) -> Array:
    """The model's own sensors."""
    return sim.sensor(names)


def model_field(sim: SimState, field: str, index: object = ()) -> Array:
    """Entries of a model field as this env has them, which tells a critic what was randomized."""
    places = index if isinstance(index, tuple | list) else (index,)
    return sim.model_field(field)[:, *places]
