"""Tries whether a gripper can hold its object."""

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.env import MujocoTaskEnv

_CLOSING_SECONDS, _HOLDING_SECONDS = 0.6, 1.0


def check_grip(env: MujocoTaskEnv, site: str, name: str) -> str:
    """Keeps the object between the fingers while they close, and then lets go of it. Returns a line on the result."""
    scene, simulation, everyone = env.scene, env.simulation, np.arange(1)
    simulation.reset(everyone)
    joint, grasp = scene.model.joint(name), scene.home_data.site(site)
    pose, velocity = (
        slice(joint.qposadr[0], joint.qposadr[0] + 7),
        slice(joint.dofadr[0], joint.dofadr[0] + 6),
    )
    turn = np.zeros(4)
    mujoco.mju_mat2Quat(turn, grasp.xmat)
    ctrl = scene.home_ctrl[None].copy()
    for control, column in zip(scene.controls, np.arange(scene.model.nu)[scene.ctrl_columns], strict=True):
        ctrl[0, column] += control.scale * (control.label == "actions.gripper")
    qpos, qvel = (simulation.writable(field, everyone, False) for field in ("qpos", "qvel"))
    for _ in range(round(_CLOSING_SECONDS / scene.model.opt.timestep)):
        qpos[0, pose], qvel[0, velocity] = [*grasp.xpos, *turn], 0.0
        simulation.step(ctrl, 1, None)
    simulation.step(ctrl, round(_HOLDING_SECONDS / scene.model.opt.timestep), None)
    slip, width = float(np.linalg.norm(qpos[0, pose][:3] - grasp.xpos)), 2 * scene.model.geom(name).size[0]
    if slip > 0.75 * width:
        raise InputError(
            f"the gripper fails its trial: it closes on the {name}, which then slips by {1000 * slip:.0f} mm. MuJoCo "
            "collides a mesh by its convex hull, so a jaw that is one piece with the hand needs a shape of its own. "
            "Otherwise raise actions.gripper.force or lower cube_mass. To go on all the same, set trial=false."
        )
    return f"the gripper holds the {name}, which slips by {1000 * slip:.1f} mm in a second"
