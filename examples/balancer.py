"""A two-wheeled robot keeps its balance and follows velocity commands.

dppo train examples/balancer.py:Balancer --ranks auto
"""

import mujoco

import dppo
from dppo.robots import (
    Command,
    Event,
    JointTorque,
    Metric,
    Observation,
    Reward,
    SimState,
    Termination,
    add_floor,
)
from dppo.robots.library import commands, events, observations, rewards, terminations


def wheel_power(sim: SimState):
    """A term of our own: the watts that the wheels take, one number for each env."""
    return abs(sim.joint_torque() * sim.joint_velocity()).sum(-1)


class Balancer(dppo.MujocoTask):
    model = "balancer.xml"
    top_speed = 1.0
    preset = dppo.MujocoTask.preset | {"steps": 1_000_000, "num_envs": 64, "hidden": (64, 64), "gamma": 0.98}

    def setup(self, spec: mujoco.MjSpec) -> None:
        add_floor(spec)
        forward = (-self.top_speed, self.top_speed)
        self.actions = {"wheels": JointTorque(".*_wheel", max_torque=1.5, delay=(0.0, 0.01))}
        self.commands = {"velocity": Command(commands.velocity, every=(3, 6), forward=forward, sideways=0)}
        self.observations = {
            "gyro": Observation(observations.base_angular_velocity, noise=0.1),
            "gravity": Observation(observations.gravity_direction, noise=0.02),
            "wheels": Observation(observations.joint_velocity, noise=0.2, history=2),
            "last_action": Observation(observations.last_action),
            "command": Observation(observations.command, name="velocity"),
        }
        self.critic_observations = {"velocity": Observation(observations.base_linear_velocity)}
        self.rewards = {
            "velocity": Reward(rewards.track_velocity, 1.0),
            "yaw": Reward(rewards.track_yaw, 0.5),
            "alive": Reward(rewards.alive, 0.5),
            "power": Reward(wheel_power, -0.005),
        }
        self.terminations = {"fell": Termination(terminations.fell, max_tilt=0.8)}
        self.metrics = {"velocity_error": Metric(rewards.velocity_error)}
        self.events = {
            "start": Event(events.reset_base, velocity=0.2),
            "mass": Event(events.randomize_mass, factor=(0.8, 1.2), bodies="chassis"),
            "push": Event(events.push, every=(2, 5), speed=0.3),
        }
