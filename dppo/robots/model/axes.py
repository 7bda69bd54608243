"""Turns a robot inside its base, so that the base's x axis points forward and its z axis up."""

import mujoco
import numpy as np

from dppo.errors import InputError

AXES = {
    sign + name: int(f"{sign}1") * row
    for sign in ("", "-")
    for name, row in zip("xyz", np.eye(3), strict=True)
}


def nearest_axis(vector: np.ndarray) -> str:
    return max(AXES, key=lambda name: float(AXES[name] @ vector))


def turn_upright(spec: mujoco.MjSpec, model: mujoco.MjModel, base: int, forward: str, up: str) -> None:
    """`forward` and `up` name axes of the base as the file has it. `model` was compiled from `spec`."""
    if not {str(forward), str(up)} <= AXES.keys() or AXES[forward] @ AXES[up]:
        raise InputError(
            f"forward and up must be two of {', '.join(AXES)} at a right angle, and are {forward} and {up}"
        )
    matrix, turn = np.array([AXES[forward], np.cross(AXES[up], AXES[forward]), AXES[up]]), np.zeros(4)
    mujoco.mju_mat2Quat(turn, matrix.ravel())
    body = spec.body(model.body(base).name)
    parts = [*body.frames, *body.bodies, *body.geoms, *body.sites, *body.cameras, *body.lights]
    frame = body.add_frame(quat=turn)
    for part in (part for part in parts if not part.frame):
        part.set_frame(frame)
    if body.explicitinertial:
        mujoco.mju_mulQuat(body.iquat, turn, model.body_iquat[base])
        body.ipos, body.inertia = matrix @ model.body_ipos[base], model.body_inertia[base]
        body.fullinertia[0], body.ialt.type = np.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
    body.quat, body.alt.type = (1, 0, 0, 0), mujoco.mjtOrientation.mjORIENTATION_QUAT
    first = model.jnt_qposadr[model.body_jntadr[base]] + 3
    for key, qpos in zip(spec.keys, model.key_qpos.copy(), strict=True):
        qpos[first : first + 4] = 1, 0, 0, 0
        key.qpos = qpos
