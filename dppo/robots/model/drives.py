"""What a model says of the motor on each joint and tendon, read from its compiled actuators."""

from dataclasses import dataclass, field

import mujoco
import numpy as np

from dppo.robots.model.couplings import Couplings, joints_of_actuator
from dppo.robots.model.pose import free_bodies, lowest_point, posed, solid_geoms

_SAG = 0.05  # rad or m, of a fixed robot's joint under the weight that it can carry
_SCALAR = mujoco.mjtJoint.mjJNT_SLIDE.value  # and hinges, which come after it
_GAINS, _BIASES, _DYNAMICS = mujoco.mjtGain, mujoco.mjtBias, mujoco.mjtDyn
_UNLIMITED = (-np.inf, np.inf)
_POSES = 32


@dataclass
class Drive:
    """A joint, or a tendon over several, with all its actuators. Numbers are in its own units, after the gears."""

    name: str
    joints: list[int]
    """Those that it moves."""
    tendon: int | None = None
    actuators: list[int] = field(default_factory=list)
    """The one that sets the position comes first."""
    gears: list[float] = field(default_factory=list)
    kp: float = 0.0
    kd: float = 0.0
    torque_range: tuple[float, float] = _UNLIMITED
    target_range: tuple[float, float] = _UNLIMITED
    rotor: float = 0.0
    """The armature that its actuators bring."""
    stall_torque: float = 0.0
    max_speed: float = 0.0
    """Both are those of a DC motor."""
    is_linear: bool = True
    """Whether its actuators are motors and servos, and not muscles or the like."""

    def position(self, model: mujoco.MjModel, qpos: np.ndarray) -> float:
        if self.tendon is None:
            return float(qpos[model.jnt_qposadr[self.joints[0]]])
        mujoco.mj_tendon(model, data := posed(model, qpos))
        return float(data.ten_length[self.tendon])

    def lever(self, model: mujoco.MjModel, qpos: np.ndarray) -> tuple[int, float]:
        """The joint that it moves most, and its own travel for one unit of that joint's."""
        if self.tendon is None:
            return self.joints[0], 1.0
        joints = [joint for joint in self.joints if model.jnt_type[joint] >= _SCALAR]
        nudged = (qpos + 1e-4 * (np.arange(model.nq) == model.jnt_qposadr[joint]) for joint in joints)
        rates = [
            round(abs(self.position(model, pose) - self.position(model, qpos)) / 1e-4, 4) for pose in nudged
        ]
        return (joints[int(np.argmax(rates))], max(rates) or 1.0) if joints else (self.joints[0], 1.0)


def drives_of(model: mujoco.MjModel) -> dict[str, Drive]:
    """By name: every hinge and slide, and then each tendon that has an actuator and several joints."""
    scalars = np.flatnonzero(model.jnt_type >= _SCALAR).tolist()
    drives = {model.joint(joint).name: Drive(model.joint(joint).name, [joint]) for joint in scalars}
    for actuator in range(model.nactuator):
        joints, target = joints_of_actuator(model, actuator), int(model.actuator_trnid[actuator, 0])
        gear, limit = float(model.actuator(actuator).gear[0]), _UNLIMITED
        if (
            not set(joints) & set(scalars)
            or not gear
            or model.opt.disableactuator >> model.actuator_group[actuator] & 1
        ):
            continue
        name = model.joint(joints[0]).name
        if model.actuator_trntype[actuator] == mujoco.mjtTrn.mjTRN_TENDON.value:
            wrap = model.tendon_adr[target]
            is_one_joint = len(joints) == 1 and model.wrap_type[wrap] == mujoco.mjtWrap.mjWRAP_JOINT.value
            ratio = float(model.wrap_prm[wrap]) if is_one_joint else 1.0
            gear *= ratio
            if model.tendon_actfrclimited[target]:
                limit = _scaled(model.tendon_actfrcrange[target], ratio)
            if not is_one_joint:
                name = model.tendon(target).name
                name += "#tendon" * (name in drives and drives[name].tendon is None)
                drives.setdefault(name, Drive(name, joints, target))
        _add_actuator(drives[name], model, actuator, gear)
        drives[name].torque_range = _within(drives[name].torque_range, limit)
    for drive in drives.values():
        if drive.tendon is None and model.jnt_actfrclimited[drive.joints[0]]:
            drive.torque_range = _within(drive.torque_range, model.jnt_actfrcrange[drive.joints[0]])
    return drives


def motorized(model: mujoco.MjModel, drives: dict[str, Drive], couplings: Couplings) -> list[str]:
    """The drives with an actuator, or all if none has one. A joint that follows others is left out."""
    leading = [d for d in drives.values() if d.tendon is not None or d.joints[0] not in couplings.followers]
    return [drive.name for drive in leading if drive.actuators] or [drive.name for drive in leading]


def _add_actuator(drive: Drive, model: mujoco.MjModel, actuator: int, gear: float) -> None:
    gain, bias = model.actuator_gainprm[actuator], model.actuator_biasprm[actuator]
    gain_type, control = model.actuator_gaintype[actuator], model.actuator_ctrladr[actuator]
    inputs = model.actuator_ctrlrange[control] if model.actuator_ctrllimited[control] else _UNLIMITED
    forces = model.actuator_forcerange[actuator] if model.actuator_forcelimited[actuator] else _UNLIMITED
    is_affine = model.actuator_biastype[actuator] == _BIASES.mjBIAS_AFFINE.value
    stiffness, damping = (-bias[1], -bias[2]) if is_affine else (0.0, 0.0)
    if (
        gain_type == _GAINS.mjGAIN_DCMOTOR.value
        and not model.actuator_actnum[actuator]
        and not gain[2:].any()
    ):
        resistance, constant, volts = gain[0], gain[1], np.abs(inputs).max()
        if np.isfinite(volts):
            drive.stall_torque = float(abs(gear) * constant * volts / resistance)
            drive.max_speed = float(volts / constant / abs(gear))
    elif gain_type not in (_GAINS.mjGAIN_FIXED.value, _GAINS.mjGAIN_PID.value) or stiffness < 0:
        drive.is_linear = False
    elif stiffness and gain_type == _GAINS.mjGAIN_PID.value:
        drive.target_range = _scaled(inputs, 1 / gear)
    elif stiffness and gain[0] and model.actuator_dyntype[actuator] != _DYNAMICS.mjDYN_INTEGRATOR.value:
        drive.target_range = _scaled(np.add(_scaled(inputs, gain[0]), bias[0]), 1 / (stiffness * gear))
    elif not stiffness and not damping and gain[0]:
        forces = _within(forces, _scaled(inputs, gain[0]))
    low, high = _scaled(forces, gear)
    if drive.actuators:  # they act side by side
        low, high = low + drive.torque_range[0], high + drive.torque_range[1]
    drive.torque_range = low, high
    place = 0 if stiffness and not drive.kp else len(drive.actuators)
    drive.actuators.insert(place, actuator)
    drive.gears.insert(place, gear)
    drive.kp += float(gear**2 * stiffness)
    drive.kd += float(gear**2 * damping)
    drive.rotor += float(gear**2 * model.actuator_armature[actuator])


def guessed_strength(model: mujoco.MjModel, data: mujoco.MjData, joint: int) -> tuple[float, float]:
    """kp and the torque limit, from the weight that the joint has to carry."""
    body = model.jnt_bodyid[joint]
    root, gravity = model.body_rootid[body], -mujoco.MjOption().gravity[2]
    is_slide = model.jnt_type[joint] == _SCALAR
    if root in free_bodies(model):
        # Any joint may have to carry the whole robot, on a lever as long as the robot is high.
        lowest = min((lowest_point(model, data, geom) for geom in solid_geoms(model, root)), default=0.0)
        lever, weight = max(data.xpos[root][2] - lowest, 0.02), model.body_subtreemass[root] * gravity
        return (4 * weight / lever, weight) if is_slide else (weight * lever, 0.8 * weight * lever)
    distance = float(np.linalg.norm(data.subtree_com[body] - data.xanchor[joint]))
    lever = 1.0 if is_slide else max(distance, 0.05)
    load = model.body_subtreemass[body] * gravity * lever
    return load / _SAG, 5 * load


def inertias(model: mujoco.MjModel, home: np.ndarray, armature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[nv]` each, over poses around `home`: the least inertia that a torque meets, and the usual one to be moved.

    `armature` `[nv]` is added to the model's. The first lets the other joints give way, and the second holds them.
    """
    data, rng, matrix = mujoco.MjData(model), np.random.default_rng(0), np.zeros((model.nv, model.nv))
    joints = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value)
    limits = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], _UNLIMITED).T
    columns, least, usual = model.jnt_qposadr[joints], [], []
    for spread in np.linspace(0, 1.5, _POSES):
        data.qpos[:] = home
        data.qpos[columns] = (home[columns] + rng.uniform(-spread, spread, len(joints))).clip(*limits)
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeM):
            stage(model, data)
        mujoco.mju_sym2dense(matrix, data.M, model.M_rownnz, model.M_rowadr, model.M_colind)
        least.append(1 / np.linalg.inv(matrix + np.diag(armature)).diagonal())
        usual.append(matrix.diagonal() + armature)
    return np.min(least, 0), np.median(usual, 0)


def _scaled(limits: np.ndarray | tuple[float, float], factor: float) -> tuple[float, float]:
    low, high = sorted(float(end * factor) for end in limits)
    return low, high


def _within(
    one: np.ndarray | tuple[float, float], other: np.ndarray | tuple[float, float]
) -> tuple[float, float]:
    return float(max(one[0], other[0])), float(min(one[1], other[1]))
