"""The actuators through which a task drives its robot, and how the model's own are made into those."""

import math
from dataclasses import dataclass, field

import mujoco
import numpy as np

from dppo.robots.model.drives import Drive

_FILTERS = (mujoco.mjtDyn.mjDYN_FILTER, mujoco.mjtDyn.mjDYN_FILTEREXACT)
_POSITION_INPUT = 1


@dataclass
class Control:
    """One actuator. Its target is `offset + scale * action[index]`."""

    kind: str
    actuator: str
    joint: str | None
    offset: float
    scale: float
    delay: tuple[float, float] = (0.0, 0.0)
    kp: float = 0.0
    kd: float = 0.0
    max_torque: float | None = None
    armature: float = 0.0
    index: int = 0
    tendon: str | None = None
    relative: bool = False
    """Whether the joint's present position stands in for `offset`."""
    smoothing: float = 0.0
    target_range: tuple[float, float] | None = None
    max_speed: float | None = None
    stall_torque: float | None = None
    gravity_compensation: bool = False

    # For dppo alone
    label: str = ""
    action_end: int = 0
    """Where the numbers of its action end, among those of all actions."""
    moved_joints: list[str] = field(default_factory=list)
    is_set_by_user: bool = False
    """Whether the user chose its gains or its strength."""
    has_guessed_kp: bool = False

    @property
    def name(self) -> str:
        return self.joint or self.tendon or self.actuator


def install(spec: mujoco.MjSpec, model: mujoco.MjModel, drive: Drive, control: Control) -> None:
    """Makes the drive's first actuator, or a new one, what `control` says, and switches off its others."""
    actuators = [spec.actuator(model.actuator(index).name) for index in drive.actuators]
    for actuator, gear in zip(actuators, drive.gears, strict=True):
        _ungear(actuator, gear, control)
    for actuator in actuators[1:]:
        switch_off(actuator)
    actuator = actuators[0] if actuators else _added(spec, control.actuator, control)
    if control.kind == "position" and actuator.dyntype == mujoco.mjtDyn.mjDYN_PID:
        actuator.ctrlspec = _POSITION_INPUT  # it keeps its integral and its slew rate
    else:
        lag = (actuator.dyntype, actuator.dynprm[0])
        _make_plain(actuator, {"position": control.kp, "velocity": control.kd, "torque": 1.0}[control.kind])
        if lag[0] in _FILTERS:
            (actuator.dyntype, actuator.dynprm[0]), actuator.actdim = lag, -1
    actuator.biasprm[:3], actuator.inheritrange = (0.0, -control.kp, -control.kd), 0.0
    actuator.ctrllimited, actuator.ctrlrange = _limit(control.target_range)
    most = control.max_torque or np.inf
    # A motor that only pulls, or is weaker one way, stays so.
    low, high = drive.torque_range
    share = (low / max(-low, high), high / max(-low, high)) if np.isfinite([low, high]).all() else (-1, 1)
    torques = (share[0] * most, share[1] * most) if control.max_torque else None
    actuator.forcelimited, actuator.forcerange = _limit(torques)
    if control.stall_torque and control.max_speed:
        _add_back_emf(spec, actuator, control.stall_torque, control.max_speed, control)
    target = spec.tendon(control.tendon) if control.tendon else spec.joint(control.joint)
    # The limit is on the sum where there is more than the one actuator's force.
    target.actfrclimited, target.actfrcrange = _limit(
        torques if control.gravity_compensation or control.max_speed else None
    )
    if control.armature < drive.rotor:
        for other in actuators:
            other.armature = 0.0
    target.armature = control.armature - drive.rotor * (control.armature >= drive.rotor)
    if control.gravity_compensation:
        for joint in map(spec.joint, control.moved_joints):
            joint.actgravcomp = True
            for body in (joint.parent, *joint.parent.find_all("body")):
                body.gravcomp = 1.0


def add_delay(actuator: mujoco.MjsActuator, delay: tuple[float, float], timestep: float) -> None:
    """Makes room for the longest."""
    if delay[1]:
        actuator.delay, actuator.nsample = delay[1], math.ceil(delay[1] / timestep) + 1


def switch_off(actuator: mujoco.MjsActuator) -> None:
    """It stays in the model, for the inertia and the damping of its rotor."""
    _make_plain(actuator, 0.0)
    actuator.biasprm[:], actuator.inheritrange = 0.0, 0.0


def _ungear(actuator: mujoco.MjsActuator, gear: float, control: Control) -> None:
    """The same physics with a gear of 1, so that its input and its force are in the joint's own units."""
    actuator.gear[0] = 1.0
    actuator.armature, actuator.damping = actuator.armature * gear**2, actuator.damping * gear**2
    if actuator.dyntype == mujoco.mjtDyn.mjDYN_PID:
        actuator.gainprm[0] *= gear**2
        actuator.dynprm[:2] /= abs(gear)
    if control.joint:
        actuator.trntype, actuator.target = mujoco.mjtTrn.mjTRN_JOINT, control.joint


def _added(spec: mujoco.MjSpec, name: str, control: Control) -> mujoco.MjsActuator:
    """Sets all that the model's defaults for actuators could have changed."""
    kind = mujoco.mjtTrn.mjTRN_TENDON if control.tendon else mujoco.mjtTrn.mjTRN_JOINT
    actuator = spec.add_actuator(name=name, trntype=kind, target=control.tendon or control.joint)
    actuator.gear[0], actuator.armature, actuator.damping[:], actuator.group = 1.0, 0.0, 0.0, 0
    actuator.dyntype = mujoco.mjtDyn.mjDYN_NONE
    return actuator


def _make_plain(actuator: mujoco.MjsActuator, gain: float) -> None:
    actuator.set_to_motor()
    actuator.dyntype, actuator.actdim, actuator.gainprm[0] = mujoco.mjtDyn.mjDYN_NONE, 0, gain
    actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    actuator.ctrllimited = actuator.actlimited = mujoco.mjtLimited.mjLIMITED_FALSE


def _add_back_emf(
    spec: mujoco.MjSpec, actuator: mujoco.MjsActuator, stall_torque: float, max_speed: float, control: Control
) -> None:
    """A DC motor loses torque in step with its speed. Its drive makes that good until it runs out of voltage."""
    loss = stall_torque / max_speed
    actuator.biasprm[2] += loss
    actuator.forcelimited, actuator.forcerange = _limit((-stall_torque, stall_torque))
    brake = _added(spec, f"{actuator.name}#back-emf", control)
    switch_off(brake)
    brake.biasprm[2], brake.forcelimited = -loss, mujoco.mjtLimited.mjLIMITED_FALSE


def _limit(limits: tuple[float, float] | None) -> tuple[mujoco.mjtLimited, tuple[float, float]]:
    kinds = mujoco.mjtLimited
    return (kinds.mjLIMITED_TRUE, limits) if limits else (kinds.mjLIMITED_FALSE, (0.0, 0.0))
