"""Reward terms, each `[B]`. They also serve as costs and metrics. Penalties are positive, for a negative weight."""

from collections.abc import Sequence

import numpy as np

from dppo.errors import InputError
from dppo.robots.library import observations
from dppo.robots.model.names import Names
from dppo.robots.model.steps import StepPattern
from dppo.robots.terms.parameters import NotNegative, Numbers, PerJoint, Positive
from dppo.robots.terms.state import Array, SimState


def alive(sim: SimState) -> Array:
    """1 on each step that no termination ends."""
    return ~sim.terminated


def terminated(sim: SimState) -> Array:
    """1 on the step that a termination ends."""
    return sim.terminated


def velocity_error(sim: SimState, command: str = "velocity") -> Array:
    """The distance in m/s between the base's planar velocity, in its own frame, and the command's."""
    return sim.xp.sqrt(_squared_velocity_error(sim, command))


def yaw_error(sim: SimState, command: str = "velocity") -> Array:
    """The distance in rad/s between the base's yaw rate and the command's."""
    return sim.once(
        ("yaw error", command),
        lambda: abs(sim.base_angular_velocity[:, 2] - sim.command(command, least=3)[:, 2]),
    )


def track_velocity(sim: SimState, width: Positive = 0.5, command: str = "velocity") -> Array:
    """exp(-(velocity_error / width)^2)"""
    return sim.xp.exp(_squared_velocity_error(sim, command) * -(width**-2))


def track_yaw(sim: SimState, width: Positive = 0.5, command: str = "velocity") -> Array:
    """exp(-(yaw_error / width)^2)"""
    return sim.xp.exp(yaw_error(sim, command) ** 2 * -(width**-2))


def vertical_velocity(sim: SimState) -> Array:
    """The square of the base's velocity along its z axis."""
    return sim.base_linear_velocity[:, 2] ** 2


def roll_and_pitch_rate(sim: SimState) -> Array:
    """The sum of the squares of the base's roll and pitch rates."""
    return _squares(sim.base_angular_velocity[:, :2])


def tilt(sim: SimState) -> Array:
    """The squared sine of the angle between the base's z axis and the vertical."""
    return 1 - sim.base_rotation[:, 2, 2] ** 2


def height_error(sim: SimState, height: Positive) -> Array:
    """The square of the base's relative error in height above the ground."""
    return (sim.base_height / height - 1) ** 2


def pose_error(sim: SimState, joints: Names | None = None) -> Array:
    """The sum of the squares of the joints' distances from the home pose."""
    return _squares(observations.joint_position(sim, joints))


def joint_speed(sim: SimState, joints: Names | None = None) -> Array:
    """The sum of the squares of the joints' velocities."""
    return _squares(sim.joint_velocity(joints))


def joint_limits(sim: SimState, margin: PerJoint = 0.05, joints: Names | None = None) -> Array:
    """How far the joints, in sum, have come within `margin` of their limits."""
    (low, high), position = sim.joint_range(joints), sim.joint_position(joints)
    return sim.xp.clip(sim.xp.maximum(low + margin - position, position - high + margin), 0.0, None).sum(-1)


def torque(sim: SimState, unit: Positive = 1.0, joints: Names | None = None) -> Array:
    """The sum of the squares of the joints' torques, each in multiples of `unit`."""
    return _squares(sim.joint_torque(joints)) / unit**2


def power(sim: SimState, joints: Names | None = None) -> Array:
    """The sum of |torque x velocity| over the joints, in watts."""
    return abs(sim.joint_torque(joints) * sim.joint_velocity(joints)).sum(-1)


def action_size(sim: SimState) -> Array:
    """The sum of the squares of the action."""
    return _squares(sim.action)


def action_rate(sim: SimState) -> Array:
    """The sum of the squares of the action's change."""
    return _squares(sim.action - sim.previous_action)


def gait_contact(
    sim: SimState, feet: Names, phases: Numbers, frequency: Positive, command: str | None = None
) -> Array:
    """The share of feet that are in the air for the first half of their cycle and down for the second.

    With a `command`, all should be down while that is zero.
    """
    agrees = (_swing(sim, feet, phases, frequency, command) > 0) != sim.foot_contact(feet)
    return agrees.sum(-1) / len(phases)


def gait_or_catch(
    sim: SimState,
    feet: Names,
    phases: Numbers,
    frequency: Positive,
    command: str = "velocity",
    stumbling: NotNegative = 0.25,
) -> Array:
    """gait_contact. At a zero command, a foot up earns 1 more above `stumbling` m/s, and 1 less below that."""
    steps = (sim.foot_contact(feet).sum(-1) < len(phases)) & ~observations.is_moving(sim, command)
    stumbles = _squared_velocity_error(sim, command) > stumbling**2
    return gait_contact(sim, feet, phases, frequency, command) + steps * (2.0 * stumbles - 1)


def foot_lift(
    sim: SimState,
    feet: Names,
    phases: Numbers,
    frequency: Positive,
    height: Positive,
    command: str | None = None,
) -> Array:
    """1 while each foot follows half a sine wave of this height in its swing, and less the further they are."""
    wanted = sim.xp.maximum(_swing(sim, feet, phases, frequency, command), 0.0)
    return sim.xp.exp(-_squares(observations.foot_height(sim, feet) / height - wanted))


def stride_error(
    sim: SimState, feet: Names, phases: Numbers, frequency: Positive, command: str = "velocity"
) -> Array:
    """The sum of the feet's distances, seen from above, from where even strides at the commanded velocity put them."""
    home, (ahead, left), wanted = (
        sim.home_offset("geom", feet),
        _foot_places(sim, feet),
        _strides(sim, feet, phases, frequency, command),
    )
    ahead, left = ahead - home[:, 0] - wanted[0], left - home[:, 1] - wanted[1]
    return sim.xp.sqrt(ahead * ahead + left * left).sum(-1)


def step_guide(
    sim: SimState,
    feet: Names,
    phases: Numbers,
    frequency: Positive,
    pattern: StepPattern,
    command: str = "velocity",
    catch: float = 0.15,
) -> Array:
    """The sum of the squares of the targets' distances from those that would take such strides.

    A swinging foot also goes `catch` seconds of the base's excess velocity further, as one does to catch a fall.
    """
    ahead, left, turn = _strides(sim, feet, phases, frequency, command)
    lift = sim.xp.maximum(_swing(sim, feet, phases, frequency, command), 0.0)
    excess = (sim.base_linear_velocity[:, :2] - sim.command(command, least=2)[:, :2]) * catch
    swung = sim.xp.minimum(2 * lift, 1.0)
    shifts = ahead + swung * excess[:, :1], left + swung * excess[:, 1:], lift, turn
    errors = sim.action_offsets(pattern.joints)
    for shift, move in zip(shifts, pattern.moves, strict=True):
        errors = errors - shift[:, pattern.feet] * sim.xp.asarray(move)
    return _squares(errors)


def feet_too_close(sim: SimState, feet: Names, least: Positive) -> Array:
    """The share of `least` by which the left of two feet is less than that far to the left of the other."""
    left, home = _foot_places(sim, feet)[1], sim.home_offset("geom", feet)
    if len(home) != 2:
        raise InputError(f"feet must be two, and are {len(home)}")
    gap = (left[:, 0] - left[:, 1]) * (1.0 if home[0, 1] > home[1, 1] else -1.0)
    return sim.xp.maximum(1 - gap / least, 0.0)


def foot_tilt(sim: SimState, feet: Names) -> Array:
    """The sum over the feet of the squared sine of the angle between their soles and the level."""
    upright = sim.rotation("geom", feet)[:, :, 2] * sim.home_rotation("geom", feet)[:, 2]
    return (1 - (upright[..., 0] + upright[..., 1] + upright[..., 2]) ** 2).sum(-1)


def foot_slip(sim: SimState, feet: Names) -> Array:
    """The sum of the squared horizontal speeds of the feet that touch something."""
    velocity = sim.velocity("geom", feet)
    return ((velocity[..., 0] ** 2 + velocity[..., 1] ** 2) * sim.foot_contact(feet)).sum(-1)


def air_time(sim: SimState, feet: Names, least: float = 0.2) -> Array:
    """For each foot that lands, the seconds that it was in the air less `least`."""
    contact, key = sim.foot_contact(feet), f"air time of {feet}"
    seconds = sim.recall(key, contact.shape[1])
    sim.remember(key, (seconds + sim.dt) * ~contact)
    return ((seconds - least) * (contact & (seconds > 0))).sum(-1)


def contacts(sim: SimState, names: Names, kind: str = "body") -> Array:
    """How many of these bodies or geoms touch something."""
    return sim.touching(kind, names).sum(-1)


def distance_to_target(sim: SimState, site: str, command: str = "target") -> Array:
    """The distance from a site to a commanded point."""
    return sim.xp.sqrt(_squares(observations.offset_to_target(sim, site, command)))


def near_target(sim: SimState, site: str, width: Positive, command: str = "target") -> Array:
    """1 - tanh(distance_to_target / width)"""
    return 1 - sim.xp.tanh(distance_to_target(sim, site, command) / width)


def at_target(sim: SimState, site: str, tolerance: NotNegative, command: str = "target") -> Array:
    """1 while distance_to_target is at most `tolerance`."""
    return distance_to_target(sim, site, command) <= tolerance


def _squares(values: Array) -> Array:
    return (values * values).sum(-1)


def _squared_velocity_error(sim: SimState, command: str) -> Array:
    def squared() -> Array:
        return _squares(sim.base_linear_velocity[:, :2] - sim.command(command, least=2)[:, :2])

    return sim.once(("velocity error", command), squared)


def _require_phases(sim: SimState, feet: Names, phases: Sequence[float]) -> None:
    if np.shape(phases) != ((count := len(sim.ids("geom", feet))),):
        raise InputError(f"phases must be {count} numbers, one for each foot, and is {phases!r}")


def _swing(
    sim: SimState, feet: Names, phases: Sequence[float], frequency: float, command: str | None
) -> Array:
    """`[B, feet]`, positive while a foot should be in the air."""
    _require_phases(sim, feet, phases)

    def wave() -> Array:
        values = sim.xp.sin((sim.xp.asarray(phases)[:, None] + sim.time * frequency) * (2 * sim.xp.pi))
        return (values * observations.is_moving(sim, command) if command else values).T

    return sim.once(("swing", *phases, frequency, command), wave)


def _foot_places(sim: SimState, feet: Names) -> Array:
    """`[2, B, feet]`: how far each foot is ahead of the base and to its left, seen from above."""

    def places() -> Array:
        offset = sim.position("geom", feet)[..., :2] - sim.base_position[:, None, :2]
        cos, sin = sim.base_rotation[:, 0, :1], sim.base_rotation[:, 1, :1]
        length = sim.xp.sqrt(cos * cos + sin * sin) + 1e-9
        x, y = offset[..., 0] / length, offset[..., 1] / length
        return sim.xp.stack([cos * x + sin * y, cos * y - sin * x])

    return sim.once(("foot places", str(feet)), places)


def _strides(sim: SimState, feet: Names, phases: Sequence[float], frequency: float, command: str) -> Array:
    """`[3, B, feet]`: how far each foot should be ahead of its home, to the left, and turned."""
    _require_phases(sim, feet, phases)

    def shifts() -> Array:
        home, wanted = sim.home_offset("geom", feet), sim.command(command, least=3)
        # A foot is at its rearmost as it lifts, and at its foremost half a cycle later.
        cycles = (sim.xp.asarray(phases) + sim.time[:, None] * frequency) % 1.0
        seconds, yaw = (0.25 - abs(cycles - 0.5)) / frequency, wanted[:, 2:]
        rates = wanted[:, :1] - yaw * home[:, 1], wanted[:, 1:2] + yaw * home[:, 0], yaw
        return sim.xp.stack([seconds * rate for rate in rates])

    return sim.once(("strides", str(feet), *phases, frequency, command), shifts)
