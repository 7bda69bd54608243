"""Small MujocoTasks, and one with every feature that has state."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import dppo
from dppo.robots import Cost, Curriculum, Event, JointPosition, Metric, Observation, Reward, Termination
from dppo.robots.joystick import Joystick
from dppo.robots.library import curricula, events, observations, rewards

PENDULUM = """
<mujoco>
  <option timestep="0.005" gravity="0 0 0"/>
  <worldbody>
    <body name="pole" pos="0 0 1">
      <joint name="hinge" axis="0 1 0" range="-170 170"/>
      <geom name="rod" type="capsule" fromto="0 0 0 0 0 0.5" size="0.02" mass="1"/>
      <geom name="paint" size="0.03" contype="0" conaffinity="0" mass="0"/>
      <site name="top" pos="0 0 0.5"/>
    </body>
  </worldbody>
  <sensor><jointpos name="angle" joint="hinge"/><accelerometer name="unused" site="top"/></sensor>
</mujoco>
"""


class Pole(dppo.MujocoTask):
    """`terms` adds to its groups, or replaces terms of the same names."""

    model = mujoco.MjSpec.from_string(PENDULUM)
    terms = None
    episode_seconds = 1.0

    def setup(self, spec):
        self.actions = {"hinge": JointPosition(kp=5.0, kd=0.5, scale=1.0)}
        self.observations = {"angle": Observation(observations.joint_position)}
        self.rewards = {"pose": Reward(rewards.pose_error, -1.0)}
        for group, terms in (self.terms or {}).items():
            getattr(self, group).update(terms)


class Clock(Pole):
    """Counts its steps, and ends at random."""

    def setup(self, spec):
        super().setup(spec)
        self.metrics = {"step": Metric(lambda sim: sim.time / sim.dt)}
        self.terminations = {"chance": Termination(lambda sim: sim.uniform()[:, 0] < 0.2)}


class AroundTheTop(JointPosition):
    def targets(self, sim, action, joints):
        return action + sim.position("site", "top")[:, 0, :1]


class Looking(Pole):
    """Its action reads what the last step left, as inverse kinematics would."""

    def setup(self, spec):
        super().setup(spec)
        self.actions = {"hinge": AroundTheTop(kp=5.0, kd=0.5, scale=1.0)}


class Everything(Joystick):
    """Episodes and intervals are so short that a tiny run meets them all."""

    terrain = "rough"
    episode_seconds = 0.22

    def setup(self, spec):
        super().setup(spec)
        feet = ".*_foot"
        self.actions["joints"].delay = (0.0, 0.03)
        self.commands["velocity"].every = (0.04, 0.1)
        self.observations["gyro"].history = 3
        self.observations["gravity"].scale = 0.5
        self.critic_observations["force"] = Observation(
            lambda sim: sim.contact_force("geom", feet), history=2
        )
        self.rewards["air_time"] = Reward(rewards.air_time, 1.0, feet=feet, least=0.0)
        self.rewards["slip"] = Reward(rewards.foot_slip, -0.1, feet=feet)
        self.costs["power"] = Cost(rewards.power, 0.01)
        self.events["push"].every = (0.02, 0.12)
        self.events["damping"] = Event(
            events.randomize, field="dof_damping", names=".*knee", between=(0, 0.5)
        )
        self.events["gravity"] = Event(events.randomize, every=0.1, field="opt.gravity", add=(-1, 1))
        self.events["load"] = Event(events.randomize_mass, every=(0.06, 0.2), bodies="trunk", factor=(1, 2))
        self.curricula["terrain"] = Curriculum(curricula.by_survival, step=0.4)


def started(task, count=3, seeds=None, **how):
    env = task.make(count, **how)
    obs, _ = env.reset(np.ones(count, bool), np.arange(count) + 7 if seeds is None else np.array(seeds))
    return env, obs


def still(env):
    return np.zeros((env.num_envs, *env.action_space.shape))


def refusal(make, *arguments, error=dppo.InputError, **settings):
    with pytest.raises(error) as raised:
        make(*arguments, **settings)
    return str(raised.value)


def written(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


ROD = '<cylinder radius="0.03" length="0.3"/>'


def link(name, shape=ROD, mass=1, moments=(0.01, 0.01, 0.002)):
    origin = '<origin xyz="0 0 0.15"/>'
    inertia = '<inertia ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"/>'.format(*moments)
    inertial = "" if mass is None else f'<inertial>{origin}<mass value="{mass}"/>{inertia}</inertial>'
    solid = f"<collision>{origin}<geometry>{shape}</geometry></collision>" if shape else ""
    return f'<link name="{name}">{inertial}{solid}</link>'


def revolute(child, parent, name=None, axis="0 1 0", kind="revolute", more=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="0 0 0.3"/><axis xyz="{axis}"/>'
    limit = '<limit lower="-2" upper="2" effort="30" velocity="3"/>'
    return f'<joint name="{name or child}" type="{kind}">{ends}{limit}{more}</joint>'


def arm_urdf(more="", base=ROD, turret=ROD, upper=ROD, elbow=""):
    links = link("base", base) + link("turret", turret) + link("upper", upper) + link("fore")
    joints = revolute("turret", "base", "pan", "0 0 1") + revolute("upper", "turret", "lift")
    return f'<robot name="arm">{links}{joints}{revolute("fore", "upper", "elbow", more=elbow)}{more}</robot>'


def legged_xml(motors, more="", on_thigh=""):
    """Four straight legs. In `motors` and `on_thigh`, {0} stands for a leg's name."""
    places = {"fl": "0.2 0.1", "fr": "0.2 -0.1", "hl": "-0.2 0.1", "hr": "-0.2 -0.1"}
    legs = "".join(
        f"""<body pos="{place} 0"><joint name="{leg}_hip" range="-60 60"/><geom fromto="0 0 0 0 0 -.2"/>
        <body name="{leg}_shin" pos="0 0 -.2"><joint name="{leg}_knee" range="-140 0"/>
        <geom name="{leg}" fromto="0 0 0 0 0 -.2"/></body>{on_thigh.format(leg)}</body>"""
        for leg, place in places.items()
    )
    return f"""<mujoco><default><joint axis="0 1 0" damping=".1" armature=".01"/>
    <geom type="capsule" size=".015" conaffinity="0"/></default><worldbody><body name="trunk" pos="0 0 .42">
    <freejoint/><geom type="box" size=".2 .08 .04"/>{legs}</body></worldbody>{more}
    <actuator>{"".join(map(motors.format, places))}</actuator></mujoco>"""
