"""Small MujocoTasks, and one with every feature that has state."""

import mujoco
import numpy as np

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
