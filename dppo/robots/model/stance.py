"""Guesses a standing pose for a legged robot whose file has none."""

from collections.abc import Callable

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dppo.robots.model.pose import ancestors, lowest_point, posed, within_limits

_NEAR_LIMIT = 0.3  # rad; a joint that starts this close to a limit is taken for a straightened knee
_OFF_CENTRE = 0.25  # of the span of the feet
_HINGE = mujoco.mjtJoint.mjJNT_HINGE.value


def bent_legs(model: mujoco.MjModel, qpos: np.ndarray, root: int, feet: list[np.ndarray]) -> np.ndarray:
    """Bends each knee, and turns the leg's other joints so that its foot stays where it was, seen from above."""
    straight, pose, is_biped = posed(model, qpos), within_limits(model, qpos), len(feet) <= 2
    scratch = mujoco.MjData(model)
    chains = [ancestors(model, model.geom_bodyid[foot[0]]) for foot in feet]
    for foot, chain in zip(feet, chains, strict=True):
        joints = _hinges_of_leg(model, chain, chains)
        tip = min(foot, key=lambda geom: lowest_point(model, straight, geom))
        knee, angle = _knee(model, straight, joints, tip, is_biped)
        if knee is None:
            continue
        pose[model.jnt_qposadr[knee]] = angle
        if not (others := [joint for joint in joints if joint != knee]):
            continue
        columns = model.jnt_qposadr[others]
        length = float(np.linalg.norm(straight.geom_xpos[tip] - straight.xpos[root]))

        def errors(
            angles: np.ndarray, tip: int = tip, columns: np.ndarray = columns, length: float = length
        ) -> np.ndarray:
            scratch.qpos[:] = pose
            scratch.qpos[columns] = angles
            mujoco.mj_kinematics(model, scratch)
            shift = (scratch.geom_xpos[tip] - straight.geom_xpos[tip])[:2] / length
            turn = (scratch.geom_xmat[tip] - straight.geom_xmat[tip]) * is_biped  # flat feet stay flat
            return np.concatenate([shift, turn, 0.02 * (angles - qpos[columns])])

        limits = _limits(model, others)
        best = least_squares(errors, pose[columns], bounds=limits.T).x
        errors(best)
        if scratch.geom_xpos[tip][2] > straight.xanchor[joints[0]][2]:  # a folded leg has unfolded upwards
            best = _reaching_down(errors, best, limits, scratch.geom_xpos[tip])
        # Rounded, so that the pose doesn't depend on the solver's last bits.
        pose[columns] = best.round(2).clip(*limits.T) + 0.0
    return pose


def centred(model: mujoco.MjModel, qpos: np.ndarray, root: int, feet: list[np.ndarray]) -> np.ndarray:
    """Moves the feet under the centre of mass, if the robot would otherwise be near to tipping over."""
    data, scratch, pose = posed(model, qpos), mujoco.MjData(model), qpos.copy()
    tips = [min(foot, key=lambda geom: lowest_point(model, data, geom)) for foot in feet]
    places, centre = data.geom_xpos[tips], data.subtree_com[root]
    shift = centre[:2] - (places.min(0) + places.max(0))[:2] / 2
    if (abs(shift) < _OFF_CENTRE * np.ptp(places[:, :2], axis=0)).all():
        return qpos
    chains = [ancestors(model, model.geom_bodyid[tip]) for tip in tips]
    for tip, chain in zip(tips, chains, strict=True):
        if not (joints := _hinges_of_leg(model, chain, chains)):
            continue
        columns = model.jnt_qposadr[joints]

        def errors(angles: np.ndarray, tip: int = tip, columns: np.ndarray = columns) -> np.ndarray:
            scratch.qpos[:] = pose
            scratch.qpos[columns] = angles
            mujoco.mj_kinematics(model, scratch)
            miss = scratch.geom_xpos[tip] - data.geom_xpos[tip] - [*shift, 0]
            return np.concatenate(
                [miss / np.linalg.norm(centre - places[0]), 0.02 * (angles - qpos[columns])]
            )

        limits = _limits(model, joints)
        pose[columns] = least_squares(errors, pose[columns], bounds=limits.T).x.round(2).clip(*limits.T) + 0.0
    return pose


def _hinges_of_leg(model: mujoco.MjModel, chain: list[int], chains: list[list[int]]) -> list[int]:
    leg = set(chain) - {body for other in chains if other is not chain for body in other}
    return [j for j in range(model.njnt) if model.jnt_bodyid[j] in leg and model.jnt_type[j] == _HINGE]


def _limits(model: mujoco.MjModel, joints: list[int]) -> np.ndarray:
    return np.where(model.jnt_limited[joints, None], model.jnt_range[joints], (-np.inf, np.inf))


def _reaching_down(
    errors: Callable[[np.ndarray], np.ndarray], angles: np.ndarray, limits: np.ndarray, foot: np.ndarray
) -> np.ndarray:
    """Solves again with the last joint half a turn away. `errors` leaves the foot's place in `foot`."""
    solutions = []
    for turn in (np.pi, -np.pi):
        start = np.append(angles[:-1], angles[-1] + turn).clip(*limits.T)
        errors(found := least_squares(errors, start, bounds=limits.T).x)
        solutions.append((round(float(foot[2]), 2), float(abs(found).sum()), found))
    return min(solutions, key=lambda solution: solution[:2])[2]


def _knee(
    model: mujoco.MjModel, data: mujoco.MjData, joints: list[int], tip: int, is_biped: bool
) -> tuple[int | None, float]:
    """The joint nearest to the middle of a leg and its bent angle, or None if the leg is bent already."""
    if len(joints) < 2:
        return None, 0.0
    hip, foot = data.xanchor[joints[0]], data.geom_xpos[tip]
    level = [joint for joint in joints[1:] if abs(data.xaxis[joint][2]) < 0.7] or joints[1:]
    along = np.linalg.norm(np.diff([hip, *data.xanchor[joints], foot], axis=0), axis=1).cumsum()
    knee = min(level, key=lambda joint: abs(along[joints.index(joint)] - along[-1] / 2))
    start, bend = data.qpos[model.jnt_qposadr[knee]], 0.6 if is_biped else 1.4
    low, high = model.jnt_range[knee] if model.jnt_limited[knee] else (-np.inf, np.inf)
    if min(start - low, high - start) < _NEAR_LIMIT:
        middle = (low + high) / 2
        return knee, round(float(start + np.clip(middle - start, -bend, bend) if is_biped else middle), 2)
    thigh, shank = (data.xanchor[knee] - hip), (foot - data.xanchor[knee])
    swing = np.cross(data.xaxis[knee], shank)  # how the foot moves as the knee's angle grows
    if abs(np.dot(thigh, swing)) > 0.35 * np.linalg.norm(thigh) * np.linalg.norm(swing):
        return None, 0.0
    forward = 1.0 if swing[0] >= 0 else -1.0
    return knee, float(np.clip(start + bend * (-forward if is_biped else forward), low, high))
