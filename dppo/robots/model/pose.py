"""The home pose of a model, and measures of the robot in it."""

from collections.abc import Mapping

import mujoco
import numpy as np

from dppo.envs.mujoco.record import colliding_geoms
from dppo.errors import InputError
from dppo.robots.model.names import find, find_one, is_number, names_of

Home = str | Mapping[str, float] | np.ndarray | None
"""A keyframe's name, positions by joint name or pattern, or a whole `qpos`."""

_HINGE_OR_SLIDE = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


def scalar_joints(model: mujoco.MjModel) -> list[str]:
    """The hinge and slide joints."""
    return [
        name
        for name, kind in zip(names_of(model, "joint"), model.jnt_type, strict=True)
        if kind in _HINGE_OR_SLIDE
    ]


def ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    """The body itself and those that carry it, without the world."""
    return [int(body), *ancestors(model, model.body_parentid[body])] if body else []


def joints_above(model: mujoco.MjModel, body: int) -> set[int]:
    """The joints that move the body: its own, and those of the bodies that carry it."""
    return set(np.flatnonzero(np.isin(model.jnt_bodyid, ancestors(model, body))).tolist())


def free_bodies(model: mujoco.MjModel) -> list[int]:
    """The bodies with a free joint, the one that carries the most joints first."""
    bodies = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value].tolist()
    return sorted(bodies, key=lambda body: -np.count_nonzero(model.body_rootid[model.jnt_bodyid] == body))


def free_joint(model: mujoco.MjModel, body: int) -> tuple[int, int]:
    """Where the body's free joint starts in `qpos` and in `qvel`."""
    if body not in free_bodies(model):
        raise InputError(f"the body {model.body(body).name!r} has no free joint")
    joint = model.body_jntadr[body]
    return int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])


def home_keyframe(model: mujoco.MjModel) -> int | None:
    """The keyframe that is named as a home pose, or else the first."""
    names = [name.lower() for name in names_of(model, "key")]
    named = (index for word in ("home", "stand") for index, name in enumerate(names) if word in name)
    return next(named, 0 if names else None)


def home_pose(model: mujoco.MjModel, home: Home, base: int | None) -> np.ndarray:
    """`[nq]`. Unless a keyframe or a whole `qpos` says otherwise, the base is set down on z = 0."""
    if isinstance(home, np.ndarray):
        if home.shape != (model.nq,):
            raise InputError(f"home has the shape {home.shape}, and the model's qpos has {model.nq} numbers")
        return home.astype(float)
    key = (
        find_one(names_of(model, "key"), home, "keyframe") if isinstance(home, str) else home_keyframe(model)
    )
    qpos = within_limits(model, model.qpos0) if key is None else np.array(model.key_qpos[key])
    if not (home is None or isinstance(home, str)):
        _set_joints(model, qpos, home)
    if key is not None:
        _check_keyframe(model, qpos, model.key(key).name)
    return qpos if base is None or not isinstance(home, Mapping) else set_down(model, qpos, base)


def within_limits(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    joints = np.flatnonzero((model.jnt_limited != 0) & np.isin(model.jnt_type, _HINGE_OR_SLIDE))
    clipped, columns = qpos.copy(), model.jnt_qposadr[joints]
    clipped[columns] = qpos[columns].clip(*model.jnt_range[joints].T)
    return clipped


def _set_joints(model: mujoco.MjModel, qpos: np.ndarray, home: Mapping[str, float]) -> None:
    if not isinstance(home, Mapping) or not all(map(is_number, home.values())):
        raise InputError(f"home must be a keyframe's name or a table of numbers by joint, and is {home!r}")
    joints = scalar_joints(model)
    for pattern, position in home.items():
        for joint in (model.joint(joints[index]) for index in find(joints, pattern, "joint")):
            low, high = joint.range
            if joint.limited[0] and not low <= position <= high:
                raise InputError(
                    f"home puts {joint.name} at {position:g}, outside its range {low:.3g} to {high:.3g}"
                )
            qpos[joint.qposadr] = position


def _check_keyframe(model: mujoco.MjModel, qpos: np.ndarray, name: str) -> None:
    for joint in map(model.joint, scalar_joints(model)):
        position, (low, high) = qpos[joint.qposadr[0]], joint.range
        slack = min(0.05, 0.1 * (high - low))
        if joint.limited[0] and not low - slack <= position <= high + slack:
            cause = "Keyframes are in radians, whatever the file's other angles are. "
            if high - low < np.radians(13):
                cause = 'If the ranges are in radians, add <compiler angle="radian"/> to the file. '
            cause *= int(joint.type[0] == mujoco.mjtJoint.mjJNT_HINGE.value)
            raise InputError(
                f"the keyframe {name} puts {joint.name} at {position:g}, outside its range {low:.3g} to {high:.3g}. "
                f"{cause}Mend it, or give a pose by joint with home=."
            )


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def solid_geoms(model: mujoco.MjModel, base: int) -> np.ndarray:
    """The ids of the robot's geoms that can collide."""
    return np.flatnonzero(colliding_geoms(model) & (model.body_rootid[model.geom_bodyid] == base))


def set_down(model: mujoco.MjModel, qpos: np.ndarray, base: int) -> np.ndarray:
    """The same pose, with the robot's lowest point at z = 0."""
    data, lowered = posed(model, qpos), qpos.copy()
    lowest = min((lowest_point(model, data, geom) for geom in solid_geoms(model, base)), default=0.0)
    lowered[free_joint(model, base)[0] + 2] -= lowest
    return lowered


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """The height of a geom's lowest point."""
    return -float(extents(model, data, geom, np.array([[0.0, 0.0, -1.0]]))[0])


def extents(model: mujoco.MjModel, data: mujoco.MjData, geom: int, directions: np.ndarray) -> np.ndarray:
    """Unit vectors `[N, 3]` in the world -> `[N]`: how far the geom reaches along each."""
    local, size, kinds = (
        directions @ data.geom_xmat[geom].reshape(3, 3),
        model.geom_size[geom],
        mujoco.mjtGeom,
    )
    match model.geom_type[geom]:
        case kinds.mjGEOM_SPHERE.value:
            reach = size[0]
        case kinds.mjGEOM_CAPSULE.value:
            reach = size[0] + size[1] * abs(local[:, 2])
        case kinds.mjGEOM_CYLINDER.value:
            reach = size[0] * np.hypot(local[:, 0], local[:, 1]) + size[1] * abs(local[:, 2])
        case kinds.mjGEOM_ELLIPSOID.value:
            reach = np.linalg.norm(size * local, axis=1)
        case kinds.mjGEOM_MESH.value:
            mesh = model.mesh(model.geom_dataid[geom])
            reach = (model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]] @ local.T).max(0)
        case _:
            reach = np.abs(size * local).sum(1)
    return np.asarray(directions @ data.geom_xpos[geom] + reach)
