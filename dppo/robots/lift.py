"""An arm picks up a cube and brings it to a target. Copy this file to make a task of your own.

dppo train Lift --env-kwargs model=ARM.urdf
"""

from typing import Any

import mujoco
import numpy as np

from dppo.robots import (
    Command,
    Event,
    Gripper,
    Hold,
    JointVelocity,
    Metric,
    MujocoTask,
    Observation,
    Reward,
    SimState,
    Sphere,
    Termination,
    add_floor,
    add_object,
    choose_fast_physics,
    find_arm,
    find_gripper,
)
from dppo.robots.library import commands, events, grasping, observations, rewards
from dppo.robots.model.grippers import pointing_down
from dppo.robots.model.pose import posed
from dppo.robots.models import GRIPPER_ARM
from dppo.robots.terms import require_number
from dppo.robots.trials.gripping import check_grip

CUBE = "cube"


class Lift(MujocoTask):
    model = GRIPPER_ARM
    fingers: str | list[str] | None = None
    cube_mass = 0.05
    tolerance = 0.03
    fast_physics = True
    control_period = 0.04
    episode_seconds = 4.0
    preset = MujocoTask.preset | {
        "steps": 4_000_000,
        "num_envs": 512,
        "gamma": 0.9,
        "epochs": 6,
        "entropy_coef": 0.01,
        "lr": 2e-3,
        "layer_norm": True,
        "popart": True,
        "rollout_steps": 10,
        "stagger": True,  # or each rollout holds only a tenth of the episode
        "validation_episodes": 20,
    }

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        if self.trial and "gripper" in self.actions:
            self.notes.append(check_grip(self.make(1), self._site, CUBE))

    def setup(self, spec: mujoco.MjSpec) -> None:
        require_number("cube_mass", self.cube_mass, least=1e-4)
        require_number("tolerance", self.tolerance, least=1e-4)
        gripper = find_gripper(spec, self.fingers)
        self._site = site = gripper.site
        width = gripper.width
        arm = find_arm(spec, site, self.home)
        size = min(arm.length, 1.0)  # the scene grows with the arm
        home = (
            arm.home
            if self.home is not None
            else pointing_down(arm.model, arm.home, arm.joints, 0.12 * size + width, 0.45 * size)
        )
        x, y, _ = posed(arm.model, home).site(site).xpos
        self.notes.append(
            f"{gripper.summary}; joints {', '.join(arm.joints)}; a cube of {1000 * width:.0f} mm"
        )
        add_floor(spec)
        add_object(spec, CUBE, "box", width / 2, self.cube_mass, (x, y, width / 2))
        self.home = {
            name: float(home[arm.model.joint(name).qposadr[0]]) for name in arm.joints
        } | gripper.opened
        self.marked["tip"] = [("site", site)]

        spread, fingers = 0.1 * size, list(gripper.closed)
        self.actions = {
            "joints": JointVelocity(arm.joints, scale=1.0, gravity_compensation=True),
            "gripper": Gripper(opened=gripper.opened, closed=gripper.closed),
            "held": Hold(),
        }
        corners = (
            np.array([[x - spread, y - spread, 0.1 * size], [x + spread, y + spread, 0.3 * size]])
            .round(3)
            .tolist()
        )
        self.commands = {"target": Command(commands.uniform, low=corners[0], high=corners[1])}
        self.events = {
            "joints": Event(events.reset_joints, position=0.1, joints=arm.joints),
            "cube": Event(events.reset_object, name=CUBE, spread=spread),
            "mass": Event(events.randomize_mass, factor=(0.5, 2.0), bodies=CUBE),
            "friction": Event(events.randomize_friction, between=(0.7, 1.3)),
            "push": Event(events.push_object, every=(1.0, 3.0), name=CUBE, speed=0.1),
        }
        self.observations = {
            "joint_position": Observation(observations.joint_position, noise=0.005, joints=arm.joints),
            "joint_velocity": Observation(observations.joint_velocity, noise=0.05, joints=arm.joints),
            "fingers": Observation(observations.joint_position, noise=0.0005, joints=fingers),
            "hand": Observation(observations.axes, noise=0.01, names=site),
            "to_cube": Observation(grasping.offset_to_object, noise=0.002, site=site, name=CUBE),
            "to_target": Observation(grasping.object_to_target, noise=0.002, name=CUBE),
            "cube_axes": Observation(observations.axes, noise=0.02, names=CUBE, kind="body"),
            "last_action": Observation(observations.last_action),
        }
        grip: dict[str, Any] = {"site": site, "name": CUBE, "sides": gripper.sides, "near": 0.5 * width}
        self.critic_observations = {"grasped": Observation(grasping.grasped, **grip)}
        self.rewards = {
            "reach": Reward(grasping.near_object, 1.0, site=site, name=CUBE, width=0.1 * size),
            "squeeze": Reward(grasping.squeeze_when_near, 0.5, site=site, name=CUBE, near=0.6 * width),
            "grasp": Reward(grasping.grasped, 0.5, **grip),
            "bring": Reward(grasping.brought, 4.0, width=0.1 * size, **grip),
            "success": Reward(grasping.object_at_target, 1.0, name=CUBE, tolerance=self.tolerance),
            "lift": Reward(grasping.lifted, 1.0, rest=width / 2, height=width, **grip),
            "scrape": Reward(grasping.too_low, -1.0, site=site, height=width / 2),
            "tilt": Reward(grasping.hand_tilt, -1.0, site=site),
            # Or joints that the cube's place leaves free go on turning, until the hand tilts away.
            "action_size": Reward(rewards.action_size, -0.15),
            "action_rate": Reward(rewards.action_rate, -0.01),
        }
        self.terminations = {
            "lost": Termination(grasping.object_lost, site=site, name=CUBE, distance=0.7 * size)
        }
        self.metrics = {
            "success": Metric(grasping.object_at_target, name=CUBE, tolerance=self.tolerance),
            "grasped": Metric(grasping.grasped, **grip),
        }
        if self.fast_physics:
            changes = choose_fast_physics(spec, gripper.geoms, timestep=0.01)
            # With other cones, what is held slowly slides out of the fingers.
            spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10.0
            self.notes.append(
                changes
                + "; for the grip, elliptic cones with impratio 10. fast_physics=false keeps the model's own"
            )

    def markers(self, sim: SimState) -> list[Sphere]:
        return [Sphere(sim.command("target")[0], self.tolerance)]
