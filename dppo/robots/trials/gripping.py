"""Tries whether a gripper can hold its object."""

import mujoco
import numpy as np

from dppo.envs.mujoco.quiet import without_warnings
from dppo.errors import InputError
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model.pose import posed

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
    width, escape = 2 * scene.model.geom(name).size[0], "To go on all the same, set trial=false."
    data = posed(scene.model, scene.home)
    data.qpos[pose] = [*grasp.xpos, *turn]
    mujoco.mj_forward(scene.model, data)
    for geoms in data.contact.geom[data.contact.dist < -0.15 * width]:
        bodies = {scene.model.body(body).name for body in scene.model.geom_bodyid[geoms]}
        if name in bodies:
            raise InputError(
                f"the gripper fails its trial: when it is open, the shape of {min(bodies - {name})} fills the room "
                "between the fingers. MuJoCo collides a mesh by its convex hull, so give the file a collision shape "
                f"for each jaw alone. {escape}"
            )
    diverged = False
    with without_warnings():
        for _ in range(round(_CLOSING_SECONDS / scene.model.opt.timestep)):
            qpos[0, pose], qvel[0, velocity] = [*grasp.xpos, *turn], 0.0
            diverged |= simulation.step(ctrl, 1, None)[0]
        diverged |= simulation.step(ctrl, round(_HOLDING_SECONDS / scene.model.opt.timestep), None)[0]
    if diverged:
        raise InputError(
            f"the gripper fails its trial: the simulation diverges as it holds the {name}. Lower actions.gripper.kp "
            f"or cube_mass, or set fast_physics=false. {escape}"
        )
    grasp = posed(scene.model, qpos[0]).site(site)  # the arm gives a little under the load
    if (slip := float(np.linalg.norm(qpos[0, pose][:3] - grasp.xpos))) > 0.75 * width:
        raise InputError(
            f"the gripper fails its trial: it closes on the {name}, and drops it. You can raise actions.gripper.force "
            f"or lower cube_mass, or raise actions.gripper.kp if the file has a servo there. {escape}"
        )
    return f"the gripper holds the {name}, which slips by {1000 * slip:.1f} mm in a second"
