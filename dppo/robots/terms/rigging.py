"""A robot while its actions are installed: what its file says of each motor, and dppo's guesses for the rest."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.model.controls import switch_off
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.drives import Drive, drives_of, guessed_strength, inertias, motorized
from dppo.robots.model.names import Names, find
from dppo.robots.model.pose import posed

_DAMPING_SECONDS = 0.025  # kd / kp of a guessed motor
_ROTOR_FREQUENCY = math.tau * 10  # of a guessed motor without its load, which gives its armature
_RESPONSE_SECONDS = 0.01  # of a guessed velocity servo, and the longest step that it is meant for


@dataclass
class Motors:
    """What the model says or what is guessed, for some drives. Each is `[J]`."""

    kp: np.ndarray
    kd: np.ndarray
    max_torque: np.ndarray
    armature: np.ndarray
    lever: np.ndarray
    """A tendon's travel for one radian of its joint, and 1 for a joint."""


class Rigging:
    def __init__(
        self, spec: mujoco.MjSpec, model: mujoco.MjModel, home: np.ndarray, stiffness: float = 1.0
    ) -> None:
        """`model` is `spec` before any action was installed. `stiffness` is a factor on guessed gains."""
        self.spec, self.model, self.home, self.stiffness = spec, model, home, stiffness
        self.drives, self.couplings, self.data = drives_of(model), Couplings(model), posed(model, home)
        self.motorized = motorized(model, self.drives, self.couplings)
        self.taken: set[str] = set()
        """The drives that an action has."""
        self.notes: list[str] = []
        self.damps_explicitly = False
        """Whether a damping of dppo's is too strong for Euler's method."""

    def take(self, names: Names | None) -> list[Drive]:
        """The drives of these joints or tendons. A joint that follows another of them is left to follow."""
        known = list(self.drives)
        drives = [
            self.drives[known[i]]
            for i in find(known, names or self.motorized or ".*", "hinge or slide joint")
        ]
        leaders = {drive.joints[0] for drive in drives} - set(self.couplings.followers)
        followers = self.couplings.tied_to(leaders) & set(self.couplings.followers)
        drives = [drive for drive in drives if drive.tendon is not None or drive.joints[0] not in followers]
        if twice := [drive.name for drive in drives if drive.name in self.taken]:
            raise InputError(f"another action drives {twice[0]} already")
        self.taken |= {drive.name for drive in drives}
        return drives

    def drives_for(self, joints: list[str]) -> list[str]:
        """The motorized drives that move any of these joints, or one that is tied to them."""
        asked = self.couplings.tied_to({joint for name in joints for joint in self.drives[name].joints})
        return [name for name in self.motorized if asked.intersection(self.drives[name].joints)]

    def release_followers(self) -> None:
        """A servo of the file's on a mimic joint would hold it at home, against its leader."""
        driven = {joint for name in self.taken for joint in self.drives[name].joints}
        for joint in self.couplings.tied_to(driven) & set(self.couplings.followers):
            if (drive := self.drives.get(self.model.joint(joint).name)) and drive.name not in self.taken:
                for actuator in drive.actuators:
                    switch_off(self.spec.actuator(self.model.actuator(actuator).name))

    def finger_lever(self, drive: Drive) -> float:
        """The drive's torque for one newton at the end of what it moves."""
        joint, lever = drive.lever(self.model, self.home)
        if self.model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE.value:
            return 1 / lever
        middle = self.data.subtree_com[self.model.jnt_bodyid[joint]]
        return max(2 * float(np.linalg.norm(middle - self.data.xanchor[joint])), 0.02) / lever

    def motors(
        self,
        drives: list[Drive],
        strengths: list[tuple[float, float]] | None = None,
        sizes: np.ndarray | None = None,
    ) -> Motors:
        """`strengths` are guesses of kp and of the torque limit, in place of those from the robot's weight.

        `sizes` are factors on the guesses of kp.
        """
        model, rows = self.model, []
        for index, drive in enumerate(drives):
            joint, lever = drive.lever(model, self.home)
            kp, max_torque = guessed_strength(model, self.data, joint)
            kp, max_torque = strengths[index] if strengths else (kp / lever**2, max_torque / lever)
            size, armature = (
                1.0 if sizes is None or drive.kp else float(sizes[index]),
                self._own_armature(drive),
            )
            kp *= size
            if not drive.actuators:
                armature = armature or kp / _ROTOR_FREQUENCY**2
            kp = drive.kp or kp * self.stiffness
            # A servo with no damping at all only rings.
            kd = (
                drive.kd
                if drive.kp and (drive.kd or self._own_damping(drive))
                else kp * _DAMPING_SECONDS / (size or 1) ** 0.3
            )
            stated = min(float(np.abs(drive.torque_range).max()), drive.stall_torque or np.inf)
            is_servo = drive.kp or drive.kd
            rows.append((kp, kd, stated if is_servo or np.isfinite(stated) else max_torque, armature, lever))
        return Motors(*np.array(rows, float).T)

    def velocity_gains(
        self, drives: list[Drive], armature: np.ndarray, max_torque: np.ndarray, speed: np.ndarray
    ) -> np.ndarray:
        """kd of velocity servos that are quick, are hardly slowed by friction, and don't chatter at their limit."""
        least, usual = self._inertias(drives, armature)
        damping = np.array([self._own_damping(drive) for drive in drives])
        friction = self.model.dof_frictionloss[[self.model.jnt_dofadr[drive.joints[0]] for drive in drives]]
        of_file = np.array([drive.kd for drive in drives])
        wanted = np.max([usual / _RESPONSE_SECONDS, 30 * damping, 100 * friction, of_file], 0)
        # MuJoCo integrates a saturated servo explicitly. So it must be soft enough for that, or never saturate.
        safe = np.maximum(1.8 * (least / _RESPONSE_SECONDS + damping), max_torque / (3 * abs(speed) + 1e-9))
        guessed = [float(f"{gain:.3g}") for gain in np.minimum(wanted, safe)]
        return np.where([drive.kd and not drive.kp for drive in drives], of_file, guessed)

    def note_damping(self, drives: list[Drive], armature: np.ndarray, kd: np.ndarray) -> None:
        option, added = self.model.opt, kd > [drive.kd for drive in drives]
        if (
            option.integrator in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4)
            and added.any()
        ):
            least = self._inertias(drives, armature)[0]
            self.damps_explicitly |= bool((added & (kd * option.timestep > least)).any())

    def _inertias(self, drives: list[Drive], armature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        joints, levers = zip(*(drive.lever(self.model, self.home) for drive in drives), strict=True)
        dofs, added = self.model.jnt_dofadr[list(joints)], np.zeros(self.model.nv)
        added[dofs] = (armature - [self._own_armature(drive) for drive in drives]) * np.square(levers)
        least, usual = inertias(self.model, self.home, added)
        return least[dofs] / np.square(levers), usual[dofs] / np.square(levers)

    def _own_armature(self, drive: Drive) -> float:
        model = self.model
        if drive.tendon is None:
            return float(model.dof_armature[model.jnt_dofadr[drive.joints[0]]] + drive.rotor)
        return float(model.tendon_armature[drive.tendon] + drive.rotor)

    def _own_damping(self, drive: Drive) -> float:
        model = self.model
        of_rotors = np.square(drive.gears) @ model.actuator_damping[drive.actuators]
        return float(model.dof_damping[model.jnt_dofadr[drive.joints[0]]] + of_rotors)
