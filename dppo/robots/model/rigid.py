"""Makes a model cheaper to step: held joints become rigid, and links that move as one become one body."""

from collections.abc import Collection

import mujoco
import numpy as np

from dppo.robots.model.couplings import Couplings, joints_of_actuator, joints_of_equality, joints_of_tendon
from dppo.robots.model.pose import posed


def weldable(model: mujoco.MjModel, held: Collection[str], in_use: Collection[str]) -> list[str]:
    """The held joints and those tied to them, but for any that is tied to a joint `in_use`."""
    couplings, tendons = (
        Couplings(model),
        [set(joints_of_tendon(model, index)) for index in range(model.ntendon)],
    )

    def with_ties(joints: set[int]) -> set[int]:
        grown = couplings.tied_to(joints.union(*(tendon for tendon in tendons if tendon & joints)))
        return joints if grown == joints else with_ties(grown)

    ids = [with_ties({model.joint(name).id for name in names}) for names in (held, in_use)]
    return [model.joint(joint).name for joint in sorted(ids[0] - ids[1])]


def weld(spec: mujoco.MjSpec, model: mujoco.MjModel, home: np.ndarray, joints: Collection[str]) -> None:
    """Removes the joints, with their bodies as they are at `home`. `model` was compiled from `spec`."""
    ids = {model.joint(name).id for name in joints}
    pose = model.qpos0.copy()
    is_welded = np.isin(np.searchsorted(model.jnt_qposadr, np.arange(model.nq), "right") - 1, list(ids))
    pose[is_welded] = home[is_welded]
    data = posed(model, pose)
    for index in {int(model.jnt_bodyid[joint]) for joint in ids}:
        parent, body = model.body_parentid[index], spec.body(model.body(index).name)
        bent = _after(_inverse(data.xpos[parent], data.xquat[parent]), (data.xpos[index], data.xquat[index]))
        bend = _after(_inverse(model.body_pos[index], model.body_quat[index]), bent)
        body.pos, body.quat = _after((body.pos, orientation(body)), bend)
        body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    tendons = {
        model.tendon(i).name for i in range(model.ntendon) if ids.intersection(joints_of_tendon(model, i))
    }
    doomed = [part for i, part in enumerate(spec.actuators) if ids.intersection(joints_of_actuator(model, i))]
    doomed += [
        part for i, part in enumerate(spec.equalities) if ids.intersection(joints_of_equality(model, i))
    ]
    for part in (*doomed, *map(spec.tendon, tendons), *spec.keys, *map(spec.joint, joints)):
        spec.delete(part)


def fuse(spec: mujoco.MjSpec, kept: Collection[str]) -> None:
    """MuJoCo's compiler merges each link without a joint into its parent, but for those that something names."""
    spec.compiler.fusestatic = True
    for exclude in list(spec.excludes):
        if not all(
            any(g.contype or g.conaffinity for g in spec.body(name).geoms)
            for name in (exclude.bodyname1, exclude.bodyname2)
        ):
            spec.delete(exclude)
    if kept:
        kinds = [mujoco.mjtObj.mjOBJ_BODY.value] * len(kept)
        spec.add_tuple(name="dppo#kept", objtype=kinds, objname=sorted(kept), objprm=[0.0] * len(kept))


def orientation(part: mujoco.MjsBody) -> np.ndarray:
    """Its quaternion, in whichever way the file gave it."""
    if part.alt.type == mujoco.mjtOrientation.mjORIENTATION_QUAT:
        return np.asarray(part.quat / np.linalg.norm(part.quat))
    return np.array(mujoco.MjSpec.resolve_orientation(part.compiler.degree, part.compiler.eulerseq, part.alt))


def carried_over(qpos: np.ndarray, old: mujoco.MjModel, new: mujoco.MjModel, rest: np.ndarray) -> np.ndarray:
    """A pose of the `old` model as one of the `new`. The joints that only the new one has are as in `rest`."""
    pose, starts = rest.copy(), [*old.jnt_qposadr, old.nq]
    for joint in range(old.njnt):
        if (twin := mujoco.mj_name2id(new, mujoco.mjtObj.mjOBJ_JOINT, old.joint(joint).name)) >= 0:
            values = qpos[starts[joint] : starts[joint + 1]]
            pose[new.jnt_qposadr[twin] :][: len(values)] = values
    return pose


def _after(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    position, quaternion = np.zeros(3), np.zeros(4)
    mujoco.mju_mulPose(position, quaternion, *first, *second)
    return position, quaternion


def _inverse(position: np.ndarray, quaternion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    back, turned_back = np.zeros(3), np.zeros(4)
    mujoco.mju_negPose(back, turned_back, position, quaternion)
    return back, turned_back
