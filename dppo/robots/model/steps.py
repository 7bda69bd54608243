"""How a biped's joints must move to put a foot somewhere else, with its sole level."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dppo.robots.model.compiling import compiled
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.legs import Legs
from dppo.robots.model.pose import joints_above, posed, scalar_joints


@dataclass(frozen=True)
class StepPattern:
    joints: list[str]
    """Those that move one foot alone."""
    feet: list[int]
    """The foot of each."""
    moves: list[list[float]]
    """`[4, J]`: radians for a metre ahead, a metre to the left, the whole lift, and a radian of yaw."""

    def scales(self, stride: float) -> dict[str, float]:
        """Action scales that leave room for steps of this length."""
        ahead, left, lift, yaw = np.abs(self.moves)
        needed = lift + 0.5 * stride * ahead + 0.25 * stride * left + 0.15 * yaw
        return dict(zip(self.joints, (0.2 + needed).clip(max=1.0).round(2).tolist(), strict=True))


def step_pattern(spec: mujoco.MjSpec, legs: Legs, lift: float) -> StepPattern:
    model = compiled(spec, looks=False)
    couplings, feet = Couplings(model), [model.geom(foot).id for foot in legs.feet]
    tied = [couplings.tied_to(joints_above(model, model.geom_bodyid[foot])) for foot in feet]
    names, owners, moves, reach = list[str](), list[int](), [], 0.1 * legs.height
    for index, foot in enumerate(feet):
        of_this_leg = tied[index] - tied[1 - index]
        joints = [
            name
            for name in legs.joints
            if name in scalar_joints(model) and model.joint(name).id in of_this_leg
        ]
        if not joints:
            continue

        def angles(
            shift: tuple[float, ...], yaw: float = 0.0, foot: int = foot, joints: list[str] = joints
        ) -> np.ndarray:
            return _solved(model, couplings, legs, foot, joints, np.array(shift), yaw)

        ahead = (angles((reach, 0, 0)) - angles((-reach, 0, 0))) / (2 * reach)
        left = (angles((0, reach, 0)) - angles((0, -reach, 0))) / (2 * reach)
        turn = (angles((0, 0, 0), 0.1) - angles((0, 0, 0), -0.1)) / 0.2
        names, owners = names + joints, owners + [index] * len(joints)
        moves += np.transpose([ahead, left, angles((0, 0, lift)), turn]).tolist()
    # Rounded, so that they don't depend on the solver's last bits.
    return StepPattern(names, owners, (np.reshape(moves, (-1, 4)).T.round(2) + 0.0).tolist())


def _solved(
    model: mujoco.MjModel,
    couplings: Couplings,
    legs: Legs,
    foot: int,
    joints: list[str],
    shift: np.ndarray,
    yaw: float,
) -> np.ndarray:
    """The joints' changes from the home pose."""
    home, data = posed(model, legs.home), mujoco.MjData(model)
    columns = [model.joint(name).qposadr[0] for name in joints]
    turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    axes = (turn @ home.geom_xmat[foot].reshape(3, 3)).ravel()

    def errors(changes: np.ndarray) -> np.ndarray:
        pose = legs.home.copy()
        pose[columns] += changes
        data.qpos[:] = couplings.closed(pose)
        mujoco.mj_kinematics(model, data)
        missed = (data.geom_xpos[foot] - home.geom_xpos[foot] - shift) / legs.height
        return np.concatenate([missed, 0.1 * (data.geom_xmat[foot] - axes), 0.01 * changes])

    return np.asarray(least_squares(errors, np.full(len(joints), 0.01), diff_step=0.01, max_nfev=30).x)
