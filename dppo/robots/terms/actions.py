"""Actions, from -1 to 1, and the actuators that carry them out inside MuJoCo's own substeps."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dppo.errors import InputError
from dppo.robots.model import controls
from dppo.robots.model.controls import Control
from dppo.robots.model.couplings import joints_of_actuator
from dppo.robots.model.drives import Drive, guessed_strength
from dppo.robots.model.names import Names, PerName, find, listed, names_of, per_name
from dppo.robots.model.pose import free_bodies, home_pose
from dppo.robots.terms import Seconds, bounds, require_number
from dppo.robots.terms.rigging import Motors, Rigging

if TYPE_CHECKING:
    from dppo.robots.terms.state import Array, SimState

_LONGEST_DELAY = 1.0


class Action:
    """Its attributes can be overridden. An action of your own extends one of the built-in ones with `targets`."""

    size: int | None = None
    """How many numbers the policy gives it. By default one for each actuator."""
    delay: Seconds
    smoothing: float

    def targets(self, sim: "SimState", action: "Array", joints: list[str]) -> "Array":
        """`[B, size]` -> `[B, J]`: the position, velocity or torque that each of its `joints` is asked for."""
        raise NotImplementedError

    @property
    def has_own_targets(self) -> bool:
        return type(self).targets is not Action.targets

    def check(self) -> None:
        low, high = bounds(self.delay, "delay")
        if low < 0 or high > _LONGEST_DELAY:
            raise InputError(f"delay is in seconds, from 0 to {_LONGEST_DELAY:g}, and is {self.delay!r}")
        require_number("smoothing", self.smoothing, least=0)
        if self.size is not None and not (self.has_own_targets and type(self.size) is int and self.size > 0):
            raise InputError(
                "size must be a whole number above 0, and goes with a method targets(sim, action, joints)"
            )

    def install(self, rigging: Rigging) -> list[Control]:
        """Gives the rigging's spec the actuators. Each control's `index` counts within this action."""
        raise InputError(
            "an action of your own must extend JointPosition, JointVelocity, JointTorque or ActuatorControl"
        )

    def _delay_of(self, rigging: Rigging, actuators: list[int]) -> tuple[float, float]:
        """The file's, unless the action has one."""
        of_file = float(rigging.model.actuator_delay[actuators[0]]) if actuators else 0.0
        return bounds(self.delay if np.any(self.delay) else of_file, "delay")


@dataclass
class ActuatorControl(Action):
    """The model's own actuators as they are, of any kind. An action spans its actuator's `ctrlrange`."""

    actuators: Names = ".*"
    delay: Seconds = 0.0
    smoothing: float = 0.0

    def install(self, rigging: Rigging) -> list[Control]:
        model, installed = rigging.model, list[Control]()
        names = names_of(model, "actuator")
        for index in find(names, self.actuators, "actuator"):
            low, high = map(float, model.actuator_ctrlrange[model.actuator_ctrladr[index]])
            if low >= high or model.actuator_ctrlnum[index] != 1:
                raise InputError(f"the actuator {names[index]} needs one input with a ctrlrange")
            moved = [model.joint(joint).name for joint in joints_of_actuator(model, index)]
            joint = moved[0] if moved == [rigging.spec.actuator(names[index]).target] else None
            control = Control("control", names[index], joint, (low + high) / 2, (high - low) / 2)
            control.delay, control.smoothing = self._delay_of(rigging, [index]), self.smoothing
            control.index, control.moved_joints = len(installed), [joint] if joint else []
            installed.append(control)
            rigging.taken |= {name for name, drive in rigging.drives.items() if index in drive.actuators}
        return installed


@dataclass
class _JointAction(Action):
    """A setting that is None comes from the joint's actuators, or is guessed if the model doesn't say."""

    joints: Names | None = None
    """By default the joints and tendons that have an actuator, or all hinges and slides if none has."""
    scale: PerName | None = None
    max_torque: PerName | None = None
    armature: PerName | None = None
    delay: Seconds = 0.0
    """A range is drawn from once for each episode."""
    _: KW_ONLY
    smoothing: float = 0.0
    """The time constant of a low-pass filter on the targets, in seconds."""
    max_speed: PerName | None = None
    """The speed at which a motor has no torque left. It falls in a straight line from `max_torque` at rest."""
    gravity_compensation: bool | None = None

    kind: ClassVar[str]

    def install(self, rigging: Rigging) -> list[Control]:
        drives = self._drives(rigging)
        if odd := [drive.name for drive in drives if not drive.is_linear and self.max_torque is None]:
            raise InputError(
                f"the actuator of {odd[0]} is no plain motor or servo. Drive it as it is with ActuatorControl, or "
                "set this action's max_torque to put an ideal motor in its place."
            )
        installed = self._controls(rigging, drives) if drives else []
        for drive, control in zip(drives, installed, strict=True):
            controls.install(rigging.spec, rigging.model, drive, control)
        if installed:
            rigging.notes.append(self._summary(installed, sum(not drive.actuators for drive in drives)))
        return installed

    def _drives(self, rigging: Rigging) -> list[Drive]:
        return rigging.take(self.joints)

    def _motors(self, rigging: Rigging, drives: list[Drive]) -> Motors:
        return rigging.motors(drives)

    def _controls(self, rigging: Rigging, drives: list[Drive]) -> list[Control]:
        model, names, motors = rigging.model, [drive.name for drive in drives], self._motors(rigging, drives)
        motors.max_torque = self._per_joint("max_torque", names, motors.max_torque)
        motors.armature = self._per_joint("armature", names, motors.armature)
        if not motors.max_torque.all():
            raise InputError("max_torque must be above 0")
        kp, kd, scale = self._gains(rigging, drives, motors)
        if not np.isfinite(scale).all():
            raise InputError("scale must be finite")
        rigging.note_damping(drives, motors.armature, kd)
        max_speed = self._per_joint("max_speed", names, np.array([drive.max_speed for drive in drives]))
        given = [
            name for name in ("kp", "kd", "max_torque", "armature") if getattr(self, name, None) is not None
        ]
        taken, installed = {actuator.name for actuator in rigging.spec.actuators}, []
        for i, drive in enumerate(drives):
            name = drive.name + "#motor" * (drive.name in taken)
            name = model.actuator(drive.actuators[0]).name if drive.actuators else name
            joint, tendon = (
                (drive.name, None) if drive.tendon is None else (None, model.tendon(drive.tendon).name)
            )
            control = Control(
                self.kind, name, joint, 0.0, float(scale[i]), self._delay_of(rigging, drive.actuators)
            )
            control.kp, control.kd, control.armature = float(kp[i]), float(kd[i]), float(motors.armature[i])
            control.max_torque = float(motors.max_torque[i]) if np.isfinite(motors.max_torque[i]) else None
            control.index, control.tendon, control.smoothing = i, tendon, self.smoothing
            control.moved_joints = [
                model.joint(j).name for j in drive.joints if model.joint(j).name in rigging.drives
            ]
            control.is_set_by_user, control.has_guessed_kp = bool(given), not drive.kp and "kp" not in given
            control.gravity_compensation = self._compensates(rigging, drive)
            if max_speed[i]:
                control.max_speed = float(max_speed[i])
                control.stall_torque = max(drive.stall_torque, control.max_torque or 0.0)
                if not control.stall_torque:
                    raise InputError(f"max_speed needs a max_torque, and {drive.name} has none")
            installed.append(control)
        return installed

    def _gains(self, rigging: Rigging, drives: list[Drive], motors: Motors) -> tuple[np.ndarray, ...]:
        """kp, kd and the scale, each `[J]`."""
        raise NotImplementedError

    def _compensates(self, rigging: Rigging, drive: Drive) -> bool:
        return bool(self.gravity_compensation)

    def _per_joint(self, setting: str, joints: list[str], defaults: np.ndarray) -> np.ndarray:
        values = per_name(getattr(self, setting), joints, "joint", defaults)
        if (values < 0).any():
            raise InputError(f"{setting} can't be negative, and is {getattr(self, setting)!r}")
        return values

    def _summary(self, installed: list[Control], added: int) -> str:
        settings = ("kp", "kd", "max_torque", "max_speed", "armature")
        columns = {name: [getattr(control, name) or 0.0 for control in installed] for name in settings}
        shown = [f"{name} {_span(values)}" for name, values in columns.items() if any(values)]
        shown += ["gravity compensated"] * any(control.gravity_compensation for control in installed)
        return f"{len(installed)} {self.kind} actuators, {added or 'none'} of them added: {', '.join(shown)}"


@dataclass
class JointPosition(_JointAction):
    """torque = kp (home + scale * action - position) - kd * velocity. The default scale is 0.5."""

    kp: PerName | None = None
    kd: PerName | None = None
    _: KW_ONLY
    relative: bool = False
    """Whether the target starts from the joint's present position, and not from home."""
    stiffness: PerName = 1.0
    """A factor on each kp that is guessed. The guesses of kd and of the armature follow."""
    kind = "position"

    def _motors(self, rigging: Rigging, drives: list[Drive]) -> Motors:
        names = [drive.name for drive in drives]
        return rigging.motors(drives, sizes=self._per_joint("stiffness", names, np.ones(len(names))))

    def _controls(self, rigging: Rigging, drives: list[Drive]) -> list[Control]:
        installed = super()._controls(rigging, drives)
        for drive, control in zip(drives, installed, strict=True):
            if self.relative and drive.tendon is not None:
                raise InputError(f"a relative action needs joints, and {drive.name} is a tendon")
            control.offset, control.relative = drive.position(rigging.model, rigging.home), self.relative
            control.target_range = drive.target_range if np.isfinite(drive.target_range).all() else None
        return installed

    def _gains(self, rigging: Rigging, drives: list[Drive], motors: Motors) -> tuple[np.ndarray, ...]:
        names = [drive.name for drive in drives]
        scale = per_name(self.scale, names, "joint", np.full(len(names), 0.5)) * motors.lever
        return self._per_joint("kp", names, motors.kp), self._per_joint("kd", names, motors.kd), scale


@dataclass
class JointVelocity(_JointAction):
    """torque = kd (scale * action - velocity). The default scale is 1."""

    kd: PerName | None = None
    kind = "velocity"

    def _gains(self, rigging: Rigging, drives: list[Drive], motors: Motors) -> tuple[np.ndarray, ...]:
        names = [drive.name for drive in drives]
        scale = per_name(self.scale, names, "joint", np.ones(len(names))) * motors.lever
        guessed = rigging.velocity_gains(drives, motors.armature, motors.max_torque, scale)
        return np.zeros(len(names)), self._per_joint("kd", names, guessed), scale

    def _compensates(self, rigging: Rigging, drive: Drive) -> bool:
        """A real velocity controller holds its arm up, and a guessed kd alone would let it sink."""
        if self.gravity_compensation is not None:
            return self.gravity_compensation
        model = rigging.model
        return self.kd is None and model.body_rootid[model.jnt_bodyid[drive.joints[0]]] not in free_bodies(
            model
        )


@dataclass
class JointTorque(_JointAction):
    """torque = scale * action. The default scale is `max_torque`."""

    kind = "torque"

    def _gains(self, rigging: Rigging, drives: list[Drive], motors: Motors) -> tuple[np.ndarray, ...]:
        guessed = [guessed_strength(rigging.model, rigging.data, drive.joints[0])[1] for drive in drives]
        strength = np.where(np.isfinite(motors.max_torque), motors.max_torque, guessed)
        scale = per_name(self.scale, [drive.name for drive in drives], "joint", strength)
        return np.zeros(len(drives)), np.zeros(len(drives)), scale


@dataclass
class Gripper(JointPosition):
    """One number for all fingers: -1 asks for the pose `opened` and 1 for `closed`. Both are tables by joint."""

    _: KW_ONLY
    opened: Mapping[str, float]
    closed: Mapping[str, float]
    force: float = 10.0
    """Newtons with which a finger that has no servo in the file presses on something half as wide as the opening."""

    def _motors(self, rigging: Rigging, drives: list[Drive]) -> Motors:
        require_number("force", self.force, least=1e-3)
        travels, strengths = abs(np.diff(self._ends(rigging, drives))[:, 0]), []
        for drive, travel in zip(drives, travels, strict=True):
            torque = self.force * rigging.finger_lever(drive)
            strengths.append((2 * torque / max(travel, 1e-6), 2 * torque))
        return rigging.motors(drives, strengths)

    def _ends(self, rigging: Rigging, drives: list[Drive]) -> np.ndarray:
        """`[J, 2]`: opened and closed."""
        model = rigging.model
        poses = [
            rigging.couplings.closed(home_pose(model, ends, None), start=rigging.home)
            for ends in (self.opened, self.closed)
        ]
        return np.array([[drive.position(model, pose) for pose in poses] for drive in drives])

    def _drives(self, rigging: Rigging) -> list[Drive]:
        return rigging.take(self.joints or rigging.drives_for(_matching(rigging, list(self.closed))))

    def _controls(self, rigging: Rigging, drives: list[Drive]) -> list[Control]:
        installed = super()._controls(rigging, drives)
        for control, (opened, closed) in zip(installed, self._ends(rigging, drives).tolist(), strict=True):
            control.index, control.offset, control.scale = 0, (opened + closed) / 2, (closed - opened) / 2
        return installed


@dataclass
class Hold(JointPosition):
    """Keeps at home those of its joints that no other action drives. The policy gives it no number."""

    def _drives(self, rigging: Rigging) -> list[Drive]:
        asked = _matching(rigging, self.joints or ".*")
        moved = rigging.couplings.tied_to({j for name in rigging.taken for j in rigging.drives[name].joints})
        idle = [
            name for name in rigging.drives_for(asked) if not moved.intersection(rigging.drives[name].joints)
        ]
        return rigging.take(idle) if idle else []

    def _summary(self, installed: list[Control], added: int) -> str:
        return f"held at home: {listed([control.name for control in installed])}"


def _matching(rigging: Rigging, patterns: Names) -> list[str]:
    known = list(rigging.drives)
    return [known[index] for index in find(known, patterns, "hinge or slide joint")]


def _span(values: list[Any]) -> str:
    low, high = (f"{float(f'{end:.3g}'):g}" for end in (min(filter(None, values)), max(values)))
    return low if low == high else f"{low} to {high}"
