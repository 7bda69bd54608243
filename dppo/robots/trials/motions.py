"""The motions by which a robot is tried: it holds its home pose, follows each action, and is shaken."""

import copy
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from dppo.envs.mujoco.quiet import without_warnings
from dppo.robots.model.controls import Control
from dppo.robots.model.objects import object_bodies
from dppo.robots.model.pose import lowest_point, solid_geoms
from dppo.robots.model.scene import Scene, Usage
from dppo.robots.model.terrain import TERRAIN
from dppo.robots.physics.cpu import CpuSimulation

HOLD_SECONDS, DRIVE_SECONDS = 1.0, 0.4
_SHAKEN = 3
_STEP = {True: 0.02, False: 0.15}  # m for a slide, and rad for a hinge
_FAR = 1000.0  # m
_SLIDE = mujoco.mjtJoint.mjJNT_SLIDE.value


@dataclass
class Motion:
    """Some envs after each substep, `[T, B, ...]`."""

    qpos: np.ndarray
    qvel: np.ndarray
    torque: np.ndarray
    lengths: np.ndarray
    """Where each control's joint or tendon is."""
    diverged: bool


class Motions:
    """Each is played when it is first asked for, with no noise and no randomization."""

    def __init__(self, scene: Scene, directions: np.ndarray | None = None) -> None:
        """`directions` says to which side each control is driven. By default to the one where it has more room."""
        self.whole_scene = scene
        if scene.base and scene.base_id in object_bodies(scene.model):  # the robot itself is fixed
            scene = copy.copy(scene)
            scene.base = None
        self.scene, self.model, self.controls = scene, scene.model, scene.controls
        self.home_lengths = np.array([scene.home_data.actuator(index).length[0] for index in scene.actuators])
        self.directions = (
            np.array([self._roomier_side(c) for c in self.controls]) if directions is None else directions
        )
        self._may_turn = directions is None

    @cached_property
    def on_ground(self) -> Motion:
        """The first env holds the home pose, and the others get random actions."""
        actions = np.random.default_rng(0).uniform(-1, 1, (5, 1 + _SHAKEN, len(self.controls)))
        actions[:, 0] = 0
        return self._play(self.model, self._set_down, actions * self._scales, HOLD_SECONDS)

    @cached_property
    def driven(self) -> Motion:
        """One env for each control, and one that holds still. A free robot floats."""
        motion = self._drive()
        if self._may_turn and (blocked := self.is_servo & (self._progress(motion) < 0.7)).any():
            first, self.directions = (
                self._progress(motion),
                np.where(blocked, -self.directions, self.directions),
            )
            is_better = self._progress(turned := self._drive()) > first
            self.directions = np.where(blocked & ~is_better, -self.directions, self.directions)
            for name in ("qpos", "qvel", "torque", "lengths"):
                envs = np.flatnonzero(blocked & is_better)
                getattr(motion, name)[:, envs] = getattr(turned, name)[:, envs]
        return motion

    @cached_property
    def swung(self) -> Motion:
        """Some envs with the largest actions, in which nothing collides."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (1, _SHAKEN, len(self.controls)))
        return self._play(*self._afloat(collides=False), signs * self._scales * self.is_servo, DRIVE_SECONDS)

    @cached_property
    def progress(self) -> np.ndarray:
        """`[controls]`: how far each got. For a servo, 1 is as far as it was asked."""
        return self._progress(self.driven)

    @cached_property
    def free_progress(self) -> np.ndarray:
        """The same where nothing collides. The fast physics is meant to lack contacts, so it is compared by this."""
        return self._progress(self._drive(collides=False))

    @property
    def is_servo(self) -> np.ndarray:
        return np.array([control.kind in ("position", "velocity") for control in self.controls])

    @cached_property
    def standing_height(self) -> float | None:
        """The base's height, if the robot rests on so many feet that it needs no balancing."""
        scene, model, data = self.scene, self.model, self.scene.home_data
        if scene.base is None or not len(self._feet) or any(c.kind != "position" for c in self.controls):
            return None
        base, ground = data.body(scene.base), self._ground_heights
        lowest = min(lowest_point(model, data, geom) for geom in self._feet)
        height = float(base.xpos[2] - lowest)
        try:
            edges = ConvexHull(data.geom_xpos[self._feet, :2]).equations
        except QhullError:
            return None
        margin = -(edges @ [*base.subtree_com[:2], 1]).max()
        rests = (
            np.ptp(ground) < 0.02 * height
            and lowest < ground.max() + 0.05 * height
            and model.opt.gravity[2] < 0
        )
        return height if rests and margin > 0.15 * height > 0 else None

    @cached_property
    def _feet(self) -> np.ndarray:
        model, data, base = self.model, self.scene.home_data, self.model.body(self.scene.base).id
        geoms = solid_geoms(model, base)
        lows = np.array([lowest_point(model, data, geom) for geom in geoms])
        return geoms[lows <= lows.min() + 0.1 * abs(data.xpos[base][2] - lows.min())] if len(geoms) else geoms

    @cached_property
    def _ground_heights(self) -> np.ndarray:
        simulation = self._simulation(self.model, self.scene.home, 1)
        return np.asarray(simulation.ground_height(self.scene.home_data.geom_xpos[None, self._feet], None)[0])

    @property
    def _set_down(self) -> np.ndarray:
        """The home pose, lifted out of the ground as a reset would."""
        scene, pose = self.scene, self.scene.home.copy()
        if scene.base and len(self._feet):
            lowest = min(lowest_point(self.model, scene.home_data, geom) for geom in self._feet)
            pose[scene.base_columns[0] + 2] += max(self._ground_heights.max() - lowest, 0.0)
        return pose

    @property
    def _scales(self) -> np.ndarray:
        return np.array([abs(control.scale) for control in self.controls])

    def _roomier_side(self, control: Control) -> float:
        if control.joint is None or not self.model.joint(control.joint).limited[0]:
            return 1.0
        joint = self.model.joint(control.joint)
        return 1.0 if self.scene.home[joint.qposadr[0]] <= joint.range.mean() else -1.0

    def _asked(self, control: Control) -> float:
        """How far a servo is asked to go."""
        if control.joint is None:
            return 0.25 * abs(control.scale)
        joint = self.model.joint(control.joint)
        return float(
            min(_STEP[joint.type[0] == _SLIDE], 0.3 * np.ptp(joint.range) if joint.limited[0] else np.inf)
        )

    def _afloat(self, collides: bool) -> tuple[mujoco.MjModel, np.ndarray]:
        model, pose = copy.copy(self.model), self.scene.home.copy()
        if self.scene.base:
            model.opt.gravity[:] = 0
            pose[self.scene.base_columns[0] + 2] += _FAR
        if not collides:
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT.value
        return model, pose

    def _drive(self, collides: bool = True) -> Motion:
        sizes = {"position": lambda c: self._asked(c), "velocity": lambda c: self._asked(c) / DRIVE_SECONDS}
        steps = [sizes[c.kind](c) if c.kind in sizes else 0.3 * abs(c.scale) for c in self.controls]
        changes = np.concatenate([np.diag(steps * self.directions), np.zeros((1, len(steps)))])
        return self._play(*self._afloat(collides), changes[None], DRIVE_SECONDS)

    def _progress(self, motion: Motion) -> np.ndarray:
        count = len(self.controls)
        moved = motion.lengths[:, range(count), range(count)] - motion.lengths[:, count]
        asked = np.where(self.is_servo, [self._asked(control) or 1.0 for control in self.controls], 1.0)
        return np.asarray(np.where(self.is_servo, moved * self.directions, abs(moved)).max(0) / asked)

    def _simulation(self, model: mujoco.MjModel, pose: np.ndarray, count: int) -> CpuSimulation:
        scene = copy.copy(self.scene)
        scene.model, scene.home = model, pose
        scene.usage = Usage(data_fields={"actuator_length", "qfrc_actuator"})
        simulation, everyone = CpuSimulation(scene, count, 1), np.arange(count)
        simulation.reset(everyone)
        if (
            (terrain := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, TERRAIN))
            >= 0
            <= model.body_mocapid[terrain]
        ):
            simulation.writable("mocap_pos", everyone, True)[:, model.body_mocapid[terrain], 2] = -_FAR
        return simulation

    def _play(self, model: mujoco.MjModel, pose: np.ndarray, changes: np.ndarray, seconds: float) -> Motion:
        """`changes` `[phases, B, controls]` are added to the targets of a zero action."""
        scene, simulation = self.scene, self._simulation(model, pose, changes.shape[1])
        ctrl, steps = np.tile(scene.home_ctrl, (changes.shape[1], 1)), round(seconds / model.opt.timestep)
        outputs = getattr(model, "actuator_outadr", np.arange(model.nactuator))[scene.actuators]
        frames, diverged = [], False
        for step in range(max(steps, 2)):
            ctrl[:, scene.ctrl_columns] = (
                scene.home_ctrl[scene.ctrl_columns] + changes[step * len(changes) // max(steps, 2)]
            )
            with without_warnings():
                diverged |= bool(simulation.step(ctrl, 1, None).any())
            state = [simulation.data(name).copy() for name in ("qpos", "qvel", "qfrc_actuator")]
            frames.append((*state, simulation.data("actuator_length")[:, outputs]))
        qpos, qvel, torque, lengths = map(np.array, zip(*frames, strict=True))
        return Motion(qpos, qvel, torque, lengths, diverged)
