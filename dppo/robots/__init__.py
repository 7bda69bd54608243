"""MuJoCo tasks from any model and a list of named terms. See docs/robots.md."""

from dppo.envs.mujoco.quiet import why_too_old
from dppo.errors import InputError

if too_old := why_too_old():  # this also imports MuJoCo
    raise InputError(f"robot tasks can't run: {too_old}. Upgrade it: pip install --upgrade mujoco")

from dppo.robots.files.loading import load_model
from dppo.robots.model.arms import find_arm
from dppo.robots.model.grippers import find_gripper
from dppo.robots.model.legs import find_legs
from dppo.robots.model.objects import add_object
from dppo.robots.model.sides import Sides
from dppo.robots.model.speed import choose_fast_physics
from dppo.robots.model.terrain import add_floor, add_rough_terrain, add_slopes, add_stairs
from dppo.robots.physics import quaternions
from dppo.robots.physics.markers import Arrow, Sphere
from dppo.robots.task import MujocoTask
from dppo.robots.terms import Command, Cost, Curriculum, Event, Goal, Metric, Observation, Reward, Termination
from dppo.robots.terms.actions import (
    ActuatorControl,
    Gripper,
    Hold,
    JointPosition,
    JointTorque,
    JointVelocity,
)
from dppo.robots.terms.state import SimState
from dppo.spaces.mirror import Mirror

__all__ = [
    "ActuatorControl",
    "Arrow",
    "Command",
    "Cost",
    "Curriculum",
    "Event",
    "Goal",
    "Gripper",
    "Hold",
    "JointPosition",
    "JointTorque",
    "JointVelocity",
    "Metric",
    "Mirror",
    "MujocoTask",
    "Observation",
    "Reward",
    "Sides",
    "SimState",
    "Sphere",
    "Termination",
    "add_floor",
    "add_object",
    "add_rough_terrain",
    "add_slopes",
    "add_stairs",
    "choose_fast_physics",
    "find_arm",
    "find_gripper",
    "find_legs",
    "load_model",
    "quaternions",
]
