"""MuJoCo tasks from any model and a list of named terms. See docs/robots.md."""

from dppo.envs.mujoco.quiet import why_too_old
from dppo.errors import InputError

if too_old := why_too_old():  # this also imports MuJoCo
    raise InputError(f"robot tasks can't run: {too_old}. Upgrade it: pip install --upgrade mujoco")

from dppo.robots.actions import ActuatorControl, JointPosition, JointTorque, JointVelocity
from dppo.robots.arms import find_arm
from dppo.robots.legs import find_legs
from dppo.robots.markers import Arrow, Sphere
from dppo.robots.sides import Sides
from dppo.robots.speed import choose_fast_physics
from dppo.robots.state import SimState
from dppo.robots.task import MujocoTask
from dppo.robots.terms import (
    Command,
    Cost,
    Curriculum,
    Event,
    Goal,
    Metric,
    Observation,
    Reward,
    Termination,
)
from dppo.robots.terrain import add_floor, add_rough_terrain
from dppo.spaces.mirror import Mirror

__all__ = [
    "ActuatorControl",
    "Arrow",
    "Command",
    "Cost",
    "Curriculum",
    "Event",
    "Goal",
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
    "add_rough_terrain",
    "choose_fast_physics",
    "find_arm",
    "find_legs",
]
