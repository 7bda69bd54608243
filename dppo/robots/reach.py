"""An arm brings its tip to a target and holds it there. Copy this file to make a task of your own.

dppo train Reach --env-kwargs model=ARM.xml sparse=true
"""

from typing import Any, ClassVar

import mujoco

from dppo.robots import (
    Command,
    Event,
    Goal,
    Hold,
    JointVelocity,
    Metric,
    MujocoTask,
    Observation,
    Reward,
    SimState,
    Sphere,
    add_floor,
    choose_fast_physics,
    find_arm,
)
from dppo.robots.library import commands, events, observations, rewards
from dppo.robots.models import ARM
from dppo.robots.terms import require_number


class Reach(MujocoTask):
    model = ARM
    tip: str | None = None
    tolerance = 0.03
    sparse = False
    fast_physics = True
    control_period = 0.04
    episode_seconds = 3.0
    preset = MujocoTask.preset | {
        "steps": 3_000_000,
        "gamma": 0.8,
        "gae_lambda": 0.8,
        "rollout_steps": 25,
        "validation_episodes": 20,
    }
    dppo_presets: ClassVar[dict[str, dict[str, Any]]] = {
        algo: {
            "steps": 150_000,
            "gamma": 0.95,
            "n_steps": 1,
            "lr_schedule": "linear",
            "validation_episodes": 20,
        }
        for algo in ("sac", "td3")
    }

    def setup(self, spec: mujoco.MjSpec) -> None:
        require_number("tolerance", self.tolerance, least=1e-4)
        arm = find_arm(spec, self.tip, self.home)
        self.home, self.tip = arm.home, arm.tip
        self.notes.append(arm.summary + "; added a floor" * add_floor(spec, arm.floor))
        self.marked["tip"] = [("site", arm.tip)]

        self.actions = {
            "joints": JointVelocity(arm.joints, scale=1.5, gravity_compensation=True),
            "held": Hold(),
        }
        self.commands = {"target": Command(commands.choice, points=arm.reachable_points(spread=1.0))}
        self.events = {"joints": Event(events.reset_joints, position=0.3)}
        self.observations = {
            "joint_position": Observation(observations.joint_position, noise=0.005),
            "joint_velocity": Observation(observations.joint_velocity, noise=0.05),
        }
        self.metrics = {
            "success": Metric(rewards.at_target, site=arm.tip, tolerance=self.tolerance),
            "distance": Metric(rewards.distance_to_target, site=arm.tip),
        }
        if self.sparse:
            self.goal = Goal(observations.position, command="target", tolerance=self.tolerance, names=arm.tip)
        else:
            self.observations["target"] = Observation(observations.command, name="target")
            self.observations["offset"] = Observation(observations.offset_to_target, site=arm.tip)
            self.rewards = {
                "distance": Reward(rewards.distance_to_target, -1 / arm.length, site=arm.tip),
                "near": Reward(rewards.near_target, 0.5, site=arm.tip, width=0.1 * arm.length),
                "action_size": Reward(rewards.action_size, -0.01),
            }
        if self.fast_physics:
            changes = choose_fast_physics(spec, solid=(), timestep=0.01)
            self.notes.append(changes + ". fast_physics=false keeps the model's own")

    def markers(self, sim: SimState) -> list[Sphere]:
        return [Sphere(sim.command("target")[0], self.tolerance)]
