"""A legged robot follows a recorded motion. Copy this file to make a task of your own.

dppo train Track --env-kwargs model=ROBOT.xml clip=CLIP.csv clip_start=20 clip_seconds=10
"""

from pathlib import Path

import mujoco

from dppo import plugins
from dppo.errors import InputError
from dppo.robots import (
    Event,
    Metric,
    MujocoTask,
    Observation,
    Reward,
    SimState,
    Sphere,
    Termination,
    add_floor,
    choose_fast_physics,
    find_legs,
)
from dppo.robots.files.clips import fitted_clip, read_rows
from dppo.robots.library import events, observations, rewards, tracking
from dppo.robots.model.compiling import compiled
from dppo.robots.model.legs import Legs
from dppo.robots.model.pose import scalar_joints
from dppo.robots.models import HUMANOID, HUMANOID_CLIP
from dppo.robots.terms import require_number


class Track(MujocoTask):
    model = HUMANOID
    clip: str | Path = HUMANOID_CLIP
    clip_fps = 30.0
    clip_start = 0.0
    clip_seconds: float | None = None
    feet: str | list[str] | None = None
    fast_physics = True
    min_reward = 0.0
    preset = MujocoTask.preset | {
        "steps": 6_000_000,
        "gamma": 0.99,  # a robot topples for a second or two before its episode ends
        "epochs": 5,
        "lr": 8e-4,
        "entropy_coef": 0.003,
        "log_std": -1.3,
        "layer_norm": True,
        "popart": True,
    }

    def setup(self, spec: mujoco.MjSpec) -> None:
        legs = find_legs(spec, self.base, self.feet, self.home, forward="x", up="z")
        self.base, self.home, self.marked["feet"] = (
            legs.base,
            legs.home,
            [("geom", foot) for foot in legs.feet],
        )
        self.notes.append(legs.summary + "; added a floor" * add_floor(spec))
        self._clip = clip = self._read_clip(compiled(spec, looks=False), legs)
        self.episode_seconds = len(clip) * self.control_period
        size = legs.height / 0.76  # the widths below suit a robot as tall as Unitree's G1

        self.actions = {
            "joints": tracking.AroundClip(
                scale={".*": 0.2} | dict.fromkeys(legs.joints, 0.5),
                clip=clip,
                stiffness={".*": 0.5} | dict.fromkeys(legs.ankles, 0.2),
            )
        }
        self.observations = {
            "gyro": Observation(observations.base_angular_velocity, noise=0.2),
            "gravity": Observation(observations.gravity_direction, noise=0.05),
            "joint_position": Observation(observations.joint_position, noise=0.01),
            "joint_velocity": Observation(observations.joint_velocity, noise=0.5),
            "last_action": Observation(observations.last_action),
            "clip_joints": Observation(tracking.clip_joints, noise=0.01, clip=clip),
            "clip_base": Observation(tracking.clip_base, noise=0.02, clip=clip),
            "clip_bodies": Observation(tracking.clip_bodies, noise=0.01, clip=clip, seconds=0.2),
        }
        self.critic_observations = {
            "velocity": Observation(observations.base_linear_velocity),
            "height": Observation(observations.base_height),
            "contact": Observation(observations.foot_contact, feet=legs.feet),
        }
        errors = {
            "joints": (tracking.joint_error, 0.5, 0.25),
            "bodies": (tracking.body_error, 1.0, 0.15 * size),
            "orientation": (tracking.orientation_error, 1.0, 0.4),
            "velocity": (tracking.velocity_error, 1.0, 0.6),
            "spin": (tracking.spin_error, 0.3, 2.0),
        }
        self.rewards = {
            **{
                name: Reward(tracking.closeness, weight, error=error, clip=clip, width=width)
                for name, (error, weight, width) in errors.items()
            },
            "alive": Reward(rewards.alive, 0.5),
            "action_rate": Reward(rewards.action_rate, -0.02),
        }
        self.terminations = {
            "strayed": Termination(tracking.strayed, clip=clip, height=0.25 * size),
            "finished": Termination(tracking.finished, truncates=True, clip=clip),
        }
        self.metrics = {
            "success": Metric(tracking.finished, clip=clip),
            "joint_error": Metric(tracking.joint_error, clip=clip),
            "body_error": Metric(tracking.body_error, clip=clip),
        }
        self.events = {
            "start": Event(tracking.start_in_clip, clip=clip),
            "friction": Event(events.randomize_friction, between=(0.5, 1.25)),
            "mass": Event(events.randomize_mass, factor=(0.9, 1.1)),
            "gains": Event(events.randomize_gains, kp=(0.9, 1.1), kd=(0.9, 1.1)),
            "push": Event(events.push, every=(2.0, 5.0), speed=0.3),
            "shove": Event(events.push, every=(1.0, 3.0), speed=0.4, training_only=True),
        }
        if self.fast_physics:
            changes = choose_fast_physics(spec, [*legs.soles, *clip.on_floor], timestep=0.02 / 3)
            self.notes.append(f"{changes}. fast_physics=false keeps the model's own")

    def _read_clip(self, model: mujoco.MjModel, legs: Legs) -> tracking.Clip:
        is_built_in = Path(str(self.clip)) == HUMANOID_CLIP
        if is_built_in and scalar_joints(model) != scalar_joints(mujoco.MjModel.from_xml_path(str(HUMANOID))):
            raise InputError(
                "the built-in clip is for the built-in humanoid. Name one for this robot with clip=FILE.csv."
            )
        require_number("clip_fps", self.clip_fps, least=1)
        require_number("clip_start", self.clip_start, least=0)
        require_number("clip_seconds", self.clip_seconds or 0, least=0)
        rows, file = read_rows(self.clip, [Path.cwd(), *plugins.import_folders])
        first, whole = round(self.clip_start * self.clip_fps), (len(rows) - 1) / self.clip_fps
        if self.clip_start + (self.clip_seconds or 0.1) > whole + 1 / self.clip_fps:
            raise InputError(
                f"the clip {file} lasts {whole:.3g} s at {self.clip_fps:g} rows a second, "
                f"which is too short for this clip_start and clip_seconds"
            )
        rows = rows[first:][: round(self.clip_seconds * self.clip_fps) + 1 if self.clip_seconds else None]
        clip = fitted_clip(rows, str(file), self.clip_fps, model, legs, self.control_period)
        self.model_record["checksums"]["clip"] = clip.checksum
        self.notes.append(
            f"{(len(rows) - 1) / self.clip_fps:.1f} s of the clip {file.name}; key bodies {', '.join(clip.bodies)}"
        )
        return clip

    def markers(self, sim: SimState) -> list[Sphere]:
        """Where the key bodies should be."""
        frame = int(tracking.frame(sim, self._clip)[0])
        anchor = (*sim.base_position[0, :2], self._clip.position[frame, 2])
        return [Sphere(anchor + offset, 0.04) for offset in self._clip.body_offsets[frame]]
