"""A legged robot follows velocity commands. Copy this file to make a task of your own.

dppo train Joystick --env-kwargs model=ROBOT.xml terrain=rough rewards.torque.weight=-0.2
"""

import math
from functools import partial
from typing import Any

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots import (
    Arrow,
    Command,
    Cost,
    Curriculum,
    Event,
    Hold,
    JointPosition,
    Metric,
    Mirror,
    MujocoTask,
    Observation,
    Reward,
    Sides,
    SimState,
    Termination,
    add_floor,
    add_rough_terrain,
    add_slopes,
    add_stairs,
    choose_fast_physics,
    find_legs,
)
from dppo.robots.biped import BIPED_PRESET, teach_biped
from dppo.robots.library import commands, curricula, events, observations, rewards, terminations
from dppo.robots.models import QUADRUPED
from dppo.robots.terms import require_number


class Joystick(MujocoTask):
    model = QUADRUPED
    terrain = "flat"
    feet: str | list[str] | None = None
    forward: str | None = None
    up: str | None = None
    biped: bool | None = None
    upper_body = "held"
    gait_frequency: float | None = None
    cost: str | None = None
    fast_physics = True
    episode_seconds = 20.0
    min_reward = 0.0
    preset = MujocoTask.preset | {
        "steps": 3_000_000,
        "num_envs": 512,
        "rollout_steps": 8,
        "lr": 3e-3,
        "log_std": -1.3,
        "layer_norm": True,
        "popart": True,
    }

    @classmethod
    def preset_for(cls, **arguments: Any) -> dict[str, Any]:
        if arguments.get("model", cls.model) == QUADRUPED or not (task := cls(**arguments))._is_biped:
            return cls.preset
        of_subclass = {key: value for key, value in cls.preset.items() if Joystick.preset.get(key) != value}
        return cls.preset | BIPED_PRESET | {"symmetry": task.is_symmetric} | of_subclass

    def setup(self, spec: mujoco.MjSpec) -> None:
        if self.terrain not in ("flat", "rough", "stairs", "slopes"):
            raise InputError(f"terrain must be flat, rough, stairs or slopes, and is {self.terrain!r}")
        if self.upper_body not in ("held", "driven"):
            raise InputError(f"upper_body must be held or driven, and is {self.upper_body!r}")
        if self.cost not in (None, "power", "torque"):
            raise InputError(f"cost must be power or torque, and is {self.cost!r}")
        legs = find_legs(spec, self.base, self.feet, self.home, self.forward, self.up)
        self.base, self.home, feet, height = legs.base, legs.home, legs.feet, legs.height
        self.feet, self.marked["feet"] = feet, [("geom", foot) for foot in feet]
        self.notes.append(legs.summary + "; added a floor" * add_floor(spec))
        self._is_biped = is_biped = len(feet) == 2 if self.biped is None else self.biped
        if self.biped not in (None, False) and (self.biped is not True or len(feet) != 2):
            raise InputError(
                f"biped must be false, or true for a robot with two feet, and this one has {len(feet)}"
            )
        self.warnings += legs.warnings
        # Like a pendulum, a longer leg swings more slowly.
        natural = round((0.53 if is_biped else 0.4) * math.sqrt(9.81 / height), 1)
        frequency = natural if self.gait_frequency is None else self.gait_frequency
        require_number("gait_frequency", frequency, least=0.01)
        self.notes[-1] += f"; {frequency:g} gait cycles a second"
        gait = {"feet": feet, "phases": legs.phases, "frequency": frequency, "command": "velocity"}

        joints = legs.joints if self.upper_body == "held" and legs.other_joints else None
        self.actions = {"joints": JointPosition(joints, scale=0.6), "held": Hold()}
        self.commands = {"velocity": Command(commands.velocity, every=(4.0, 8.0), standing=0.1)}
        self.observations = {
            "gyro": Observation(observations.base_angular_velocity, noise=0.2),
            "gravity": Observation(observations.gravity_direction, noise=0.05),
            "joint_position": Observation(observations.joint_position, noise=0.02),
            "joint_velocity": Observation(observations.joint_velocity, noise=1.0),
            "last_action": Observation(observations.last_action),
            "command": Observation(observations.command, name="velocity"),
            "clock": Observation(observations.gait_clock, frequency=frequency, command="velocity"),
        }
        self.critic_observations = {
            "velocity": Observation(observations.base_linear_velocity),
            "height": Observation(observations.base_height),
            "contact": Observation(observations.foot_contact, feet=feet),
        }
        self.rewards = {
            "velocity": Reward(rewards.track_velocity, 1.5, width=0.4),
            "yaw": Reward(rewards.track_yaw, 1.0, width=0.4),
            "gait": Reward(rewards.gait_contact, 0.5, **gait),
            "foot_lift": Reward(rewards.foot_lift, 0.5, height=0.22 * height, **gait),
            "bounce": Reward(rewards.vertical_velocity, -0.5),
            "wobble": Reward(rewards.roll_and_pitch_rate, -0.03),
            "tilt": Reward(rewards.tilt, -5.0),
            "pose": Reward(rewards.pose_error, -0.1),
            "torque": Reward(rewards.torque, -0.1, unit=legs.mass * 9.81 * height),
            "action_rate": Reward(rewards.action_rate, -0.02),
        }
        if is_biped:
            teach_biped(self, spec, legs, gait)
        if self.cost:
            self.costs[self.cost] = Cost(getattr(rewards, self.cost))
        self.terminations = {"fell": Termination(terminations.fell, min_height=0.5 * height)}
        self.metrics = {
            "velocity_error": Metric(rewards.velocity_error),
            "yaw_error": Metric(rewards.yaw_error),
        }
        if self.terrain != "flat":
            step = (0.15 if is_biped else 0.4) * height
            reach = {
                "rough": partial(add_rough_terrain, height=step, block=1.5 * height),
                "stairs": partial(add_stairs, rise=0.6 * step, tread=1.2 * height),
                "slopes": partial(add_slopes, grade=0.25, length=5 * height),
            }[self.terrain](spec)
            self.observations["scan"] = Observation(
                observations.height_scan, noise=0.01, spacing=0.5 * height, rows=5, columns=3
            )
            # The feet must clear the highest step.
            self.rewards["foot_lift"] = Reward(rewards.foot_lift, 1.0, height=step, **gait)
            self.terminations["left_terrain"] = Termination(
                terminations.out_of_bounds, truncates=True, distance=reach - 2 * height
            )
            self.events["terrain"] = Event(events.raise_terrain)
            self.curricula["terrain"] = Curriculum(
                curricula.by_reward, step=0.34, reward="velocity", raise_above=0.55, lower_below=0.35
            )
        # Falls under the pushes alone are too rare to learn from. A biped's come mostly while it stands.
        if is_biped:
            shove = Event(events.push_standing, every=(1.0, 2.0), speed=0.55, moving=0.5, training_only=True)
        else:
            shove = Event(events.push, every=(1.0, 3.0), speed=0.7, after_steps=900_000, training_only=True)
        self.events |= {
            "base": Event(events.reset_base, spread=10 * height, velocity=0.3, feet=feet),
            "joints": Event(events.reset_joints, position=0.1),
            "friction": Event(events.randomize_friction, between=(0.5, 1.25)),
            "mass": Event(events.randomize_mass, factor=(0.85, 1.15)),
            "center_of_mass": Event(
                events.randomize_center_of_mass, bodies=legs.base, distance=0.07 * height
            ),
            "gains": Event(events.randomize_gains, kp=(0.9, 1.1), kd=(0.9, 1.1)),
            "push": Event(events.push, every=(4.0, 8.0), speed=0.5),
            "shove": shove,
        }
        if self.fast_physics:
            changes = choose_fast_physics(spec, legs.soles, timestep=0.02 / 3 if is_biped else 0.005)
            self.notes.append(f"{changes}. fast_physics=false keeps the model's own")

    def mirrors(self, sides: Sides) -> dict[str, Mirror]:
        joints, command = sides.joints(), Mirror(signs=[1, -1, -1])
        scan = self.observations["scan"].params if "scan" in self.observations else {"rows": 1, "columns": 1}
        assert self.feet
        return {
            "actions": joints,
            "commands.velocity": command,
            "observations.gyro": sides.rotation,
            "observations.gravity": sides.vector,
            "observations.joint_position": joints,
            "observations.joint_velocity": joints,
            "observations.last_action": joints,
            "observations.command": command,
            "observations.clock": Mirror(signs=[-1, -1]),  # the two sides are half a cycle apart
            "observations.scan": Mirror(
                np.arange(scan["rows"] * scan["columns"]).reshape(scan["rows"], -1)[:, ::-1]
            ),
            "critic_observations.velocity": sides.vector,
            "critic_observations.height": sides.scalar,
            "critic_observations.contact": sides.geoms(self.feet),
        }

    def markers(self, sim: SimState) -> list[Arrow]:
        """The commanded velocity in green, and the actual one in blue."""
        lift = -0.85 if self._is_biped else 0.75  # above a biped's base is its trunk, which would hide them
        start = sim.base_position[0] + (0.0, 0.0, lift * sim.base_height[0])
        axes = sim.base_rotation[0, :, :2]
        wanted, actual = sim.command("velocity")[0, :2], sim.base_linear_velocity[0, :2]
        blue = (0.2, 0.4, 0.9, 1.0)
        return [Arrow(start, start + axes @ wanted), Arrow(start, start + axes @ actual, blue)]
