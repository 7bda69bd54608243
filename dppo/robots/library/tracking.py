"""Terms for following a `clip`. The event `start_in_clip` sets each env's place in it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from dppo.robots.files.clips import Clip
from dppo.robots.physics import quaternions
from dppo.robots.terms.actions import JointPosition
from dppo.robots.terms.parameters import Chance, NotNegative, Positive
from dppo.robots.terms.state import Array, SimState

_START, _FAILED = "first frame", "frame of the last failure"


@dataclass
class AroundClip(JointPosition):
    """Joint positions around the clip's next frame, so that a zero action plays the clip."""

    _: KW_ONLY
    clip: Clip

    def targets(self, sim: SimState, action: Array, joints: list[str]) -> Array:
        columns = [self.clip.joints.index(joint) for joint in joints]
        return _at(sim, self.clip, "joint_position", ahead=1)[:, columns] + sim.action_offsets(joints)


def start_in_clip(sim: SimState, clip: Clip, retry: Chance = 0.6, noise: NotNegative = 0.05) -> None:
    """An event: puts the robot in a frame of the clip, with some noise. At level 1 that is always the first.

    Otherwise an env whose last episode failed starts up to two seconds before that frame with the chance `retry`,
    and else anywhere.
    """
    xp, draws, failed = sim.xp, sim.uniform(size=3), sim.recall(_FAILED, 1, lasting=True)[:, 0]
    anywhere = (draws[:, 1] * 1.05 - 0.05) * (len(clip) - 2)  # the beginning gets more than its share
    frame = xp.where(
        (failed > 0) & (draws[:, 0] < retry), failed - (0.3 + 1.7 * draws[:, 1]) / sim.dt, anywhere
    )
    frame = xp.floor(xp.maximum(frame, 0.0)) * (draws[:, 2] >= sim.level)
    sim.remember(_START, frame[:, None])
    index, (qpos, qvel), columns = (
        xp.astype(frame, xp.int64),
        sim.base_columns,
        sim.joint_columns(clip.joints),
    )
    at = {name: xp.asarray(values)[index] for name, values in vars(clip).items() if hasattr(values, "shape")}
    angles = at["joint_position"] + sim.uniform(-noise, noise, len(clip.joints))
    sim.write("qpos", xp.concat([at["position"], at["orientation"]], axis=1), slice(qpos, qpos + 7))
    sim.write("qpos", xp.clip(angles, *sim.joint_range(clip.joints)), columns[0])
    velocities = xp.concat([at["velocity"], at["angular_velocity"]], axis=1)
    sim.write("qvel", velocities + sim.uniform(-2 * noise, 2 * noise, 6), slice(qvel, qvel + 6))
    sim.write("qvel", at["joint_velocity"], columns[1])


def frame(sim: SimState, clip: Clip) -> Array:
    """`[B]`: the frame that the robot should be in now."""
    return sim.once(
        "frame",
        lambda: sim.xp.minimum(sim.recall(_START, 1)[:, 0] + sim.xp.rint(sim.time / sim.dt), len(clip) - 1),
    )


def clip_joints(sim: SimState, clip: Clip) -> Array:
    """An observation: the joints' positions in the next frame less their present ones, and the clip's velocities."""
    ahead = _at(sim, clip, "joint_position", ahead=1) - sim.joint_position(clip.joints)
    return sim.xp.concat([ahead, _at(sim, clip, "joint_velocity")], axis=1)


def clip_base(sim: SimState, clip: Clip, seconds: NotNegative = 0.0) -> Array:
    """An observation: the clip's height, velocities and turn from the present orientation, `seconds` ahead."""
    ahead, orientation = round(seconds / sim.dt), sim.base_orientation
    turn = quaternions.product(quaternions.inverse(orientation), _at(sim, clip, "orientation", ahead))
    parts = [
        _at(sim, clip, "position", ahead)[:, 2:],
        quaternions.unrotate(orientation, _at(sim, clip, "velocity", ahead)),
        _at(sim, clip, "angular_velocity", ahead),
        2 * turn[:, :1] * turn[:, 1:],
    ]
    return sim.xp.concat(parts, axis=1)


def clip_bodies(sim: SimState, clip: Clip, seconds: NotNegative = 0.0) -> Array:
    """An observation: where the key bodies should be `seconds` ahead, from the base and in its frame."""
    offsets = _at(sim, clip, "body_offsets", round(seconds / sim.dt))
    return quaternions.unrotate(sim.base_orientation[:, None], offsets).reshape(sim.num_envs, -1)


def joint_error(sim: SimState, clip: Clip) -> Array:
    """The root of the joints' mean squared distance from the clip."""
    return sim.once(
        "joint error",
        lambda: _root_mean(
            sim, sim.joint_position(clip.joints) - _at(sim, clip, "joint_position"), len(clip.joints)
        ),
    )


def body_error(sim: SimState, clip: Clip) -> Array:
    """The same for the key bodies, seen from the base along the floor, and from the floor in height."""
    return sim.once("body error", lambda: _root_mean(sim, _body_errors(sim, clip), len(clip.bodies)))


def orientation_error(sim: SimState, clip: Clip) -> Array:
    """About the angle between the base's orientation and the clip's."""
    cosine = (sim.base_orientation * _at(sim, clip, "orientation")).sum(-1)
    return 2 * sim.xp.sqrt(sim.xp.maximum(1 - cosine * cosine, 0.0))


def velocity_error(sim: SimState, clip: Clip) -> Array:
    """The distance in m/s between the base's velocity and the clip's."""
    first = sim.base_columns[1]
    return _root_mean(sim, sim.qvel[:, first : first + 3] - _at(sim, clip, "velocity"), 1)


def spin_error(sim: SimState, clip: Clip) -> Array:
    """The distance in rad/s between the base's angular velocity and the clip's."""
    return _root_mean(sim, sim.base_angular_velocity - _at(sim, clip, "angular_velocity"), 1)


def closeness(sim: SimState, error: Any, clip: Clip, width: Positive) -> Array:
    """exp(-(error / width)^2), where `error` is one of the functions above."""
    return sim.xp.exp(error(sim, clip) ** 2 * -(width**-2))


def strayed(sim: SimState, clip: Clip, height: NotNegative = 0.25, angle: NotNegative = 0.8) -> Array:
    """A termination: the base or a key body is `height` above or below the clip's, or it leans by `angle` more."""
    up = quaternions.matrices(_at(sim, clip, "orientation"))[:, 2]
    leans = (sim.base_rotation[:, 2] * up).sum(-1) < 1 - angle * angle / 2
    sunk = abs(sim.base_position[:, 2] - _at(sim, clip, "position")[:, 2]) > height
    failed = leans | sunk | (abs(_body_errors(sim, clip)[..., 2]) > height).any(-1)
    sim.remember(_FAILED, (frame(sim, clip) * failed)[:, None], lasting=True)
    return failed


def finished(sim: SimState, clip: Clip) -> Array:
    """A termination, to be one that truncates: the clip is at its last frame."""
    return frame(sim, clip) >= len(clip) - 1


def _at(sim: SimState, clip: Clip, name: str, ahead: int = 0) -> Array:
    def rows() -> Array:
        index = sim.xp.astype(sim.xp.minimum(frame(sim, clip) + ahead, len(clip) - 1), sim.xp.int64)
        return sim.xp.asarray(getattr(clip, name))[index]

    return sim.once(("clip", name, ahead), rows)


def _body_errors(sim: SimState, clip: Clip) -> Array:
    def errors() -> Array:
        anchor = sim.xp.concat([sim.base_position[:, :2], _at(sim, clip, "position")[:, 2:]], axis=1)
        return sim.position("body", clip.bodies) - anchor[:, None] - _at(sim, clip, "body_offsets")

    return sim.once("body errors", errors)


def _root_mean(sim: SimState, errors: Array, count: int) -> Array:
    """Each env's numbers are added in their order, whatever the array's layout and the size of the batch."""
    squares = (errors * errors).reshape(sim.num_envs, -1).copy("C")
    return sim.xp.sqrt(squares.sum(-1) / count)
