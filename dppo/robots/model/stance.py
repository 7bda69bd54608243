"""Guesses a standing pose for a legged robot whose file has none."""

from collections.abc import Callable

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dppo.robots.model.pose import ancestors, lowest_point, posed, within_limits

_NEAR_LIMIT = 0.3  # rad; a joint that starts this close to a limit is taken for a straightened knee
_OFF_CENTRE = 0.25  # of the span of the feet
_HINGE = mujoco.mjtJoint.mjJNT_HINGE.value


class _Leg:
    """Turns some joints of `pose` to make `miss` small, and keeps them near their angles in `usual`."""

    def __init__(
        self,
        model: mujoco.MjModel,
        joints: list[int],
        pose: np.ndarray,
        usual: np.ndarray,
        miss: Callable[[mujoco.MjData], np.ndarray],
    ) -> None:
        self.model, self.data, self.pose, self.miss = model, mujoco.MjData(model), pose, miss
        self.columns = model.jnt_qposadr[joints]
        self.usual = usual[self.columns]
        self.limits = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], (-np.inf, np.inf)).T

    def posed(self, angles: np.ndarray) -> mujoco.MjData:
        self.data.qpos[:] = self.pose
        self.data.qpos[self.columns] = angles
        mujoco.mj_kinematics(self.model, self.data)
        return self.data

    def solved(self, start: np.ndarray) -> np.ndarray:
        def errors(angles: np.ndarray) -> np.ndarray:
            return np.concatenate([self.miss(self.posed(angles)), 0.02 * (angles - self.usual)])

        return np.asarray(least_squares(errors, start, bounds=self.limits).x)

    def keep(self, angles: np.ndarray) -> None:
        """Rounded, so that the pose doesn't depend on the solver's last bits."""
        self.pose[self.columns] = angles.round(2).clip(*self.limits) + 0.0


def bent_legs(model: mujoco.MjModel, qpos: np.ndarray, root: int, feet: list[np.ndarray]) -> np.ndarray:
    """Bends each knee, and turns the leg's other joints so that its foot stays where it was, seen from above."""
    straight, pose, is_biped = posed(model, qpos), within_limits(model, qpos), len(feet) <= 2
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
        length = float(np.linalg.norm(straight.geom_xpos[tip] - straight.xpos[root]))

        def miss(data: mujoco.MjData, tip: int = tip, length: float = length) -> np.ndarray:
            shift = (data.geom_xpos[tip] - straight.geom_xpos[tip])[:2] / length
            turn = (data.geom_xmat[tip] - straight.geom_xmat[tip]) * is_biped  # flat feet stay flat
            return np.concatenate([shift, turn])

        leg = _Leg(model, others, pose, qpos, miss)
        best = leg.solved(pose[leg.columns])
        if leg.posed(best).geom_xpos[tip][2] > straight.xanchor[joints[0]][2]:  # it has unfolded upwards
            best = _reaching_down(leg, best, tip)
        leg.keep(best)
    return pose


def centred(model: mujoco.MjModel, qpos: np.ndarray, root: int, feet: list[np.ndarray]) -> np.ndarray:
    """Moves the feet under the centre of mass, if the robot would otherwise be near to tipping over."""
    data, pose = posed(model, qpos), qpos.copy()
    tips = [min(foot, key=lambda geom: lowest_point(model, data, geom)) for foot in feet]
    places, centre = data.geom_xpos[tips], data.subtree_com[root]
    shift = centre[:2] - (places.min(0) + places.max(0))[:2] / 2
    if (abs(shift) < _OFF_CENTRE * np.ptp(places[:, :2], axis=0)).all():
        return qpos
    chains = [ancestors(model, model.geom_bodyid[tip]) for tip in tips]
    length = np.linalg.norm(centre - places[0])
    for tip, chain in zip(tips, chains, strict=True):
        if not (joints := _hinges_of_leg(model, chain, chains)):
            continue

        def miss(moved: mujoco.MjData, tip: int = tip) -> np.ndarray:
            return (moved.geom_xpos[tip] - data.geom_xpos[tip] - [*shift, 0]) / length

        leg = _Leg(model, joints, pose, qpos, miss)
        leg.keep(leg.solved(pose[leg.columns]))
    return pose


def _hinges_of_leg(model: mujoco.MjModel, chain: list[int], chains: list[list[int]]) -> list[int]:
    leg = set(chain) - {body for other in chains if other is not chain for body in other}
    return [j for j in range(model.njnt) if model.jnt_bodyid[j] in leg and model.jnt_type[j] == _HINGE]


def _reaching_down(leg: _Leg, angles: np.ndarray, tip: int) -> np.ndarray:
    """Solves again with the last joint half a turn away."""
    starts = (np.append(angles[:-1], angles[-1] + turn).clip(*leg.limits) for turn in (np.pi, -np.pi))
    return min(
        map(leg.solved, starts),
        key=lambda found: (round(float(leg.posed(found).geom_xpos[tip][2]), 2), float(abs(found).sum())),
    )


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
