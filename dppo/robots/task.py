"""MujocoTask: a model and named terms, from which dppo makes batches of envs."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np

from dppo import plugins
from dppo.envs.batched import BatchedEnv
from dppo.envs.definition import EnvDefinition, WarpSettings
from dppo.envs.mujoco.record import model_record
from dppo.envs.single import SingleEnv
from dppo.errors import InputError, NonFiniteError
from dppo.robots import overrides
from dppo.robots.actions import Action, Control
from dppo.robots.calls import call, call_for_numbers
from dppo.robots.cpu_simulation import CpuSimulation
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.independence import is_independent
from dppo.robots.loading import Model, compiled, load_spec
from dppo.robots.markers import Marker
from dppo.robots.mirroring import PAIRS, checked_mirrors
from dppo.robots.names import Names, find_one, names_of, nearest
from dppo.robots.observing import describe_term
from dppo.robots.pose import Home, free_bodies, home_pose
from dppo.robots.scene import Scene, Usage
from dppo.robots.sides import Sides
from dppo.robots.state import SimState
from dppo.robots.terms import (
    Command,
    Cost,
    Curriculum,
    Event,
    Goal,
    Metric,
    Observation,
    Reward,
    Term,
    Termination,
    require_number,
)
from dppo.spaces.mirror import Mirror

_KINDS: dict[str, type[Action | Term]] = {
    "actions": Action,
    "observations": Observation,
    "critic_observations": Observation,
    "rewards": Reward,
    "costs": Cost,
    "terminations": Termination,
    "metrics": Metric,
    "commands": Command,
    "events": Event,
    "curricula": Curriculum,
}
_TRIAL_ENVS = 11  # unlike the usual sizes of joints and feet, so that a term that mixes up its axes shows
_MOST_SUBSTEPS = 1000
_ALWAYS_FROM_GEOMS = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE.value


class MujocoTask(EnvDefinition):
    """Subclass it, name a `model`, and fill the groups of terms in `setup`.

    Each public class attribute is a setting that a keyword argument overrides, and so is each weight and
    parameter of a term: `Task(episode_seconds=5, **{"rewards.torque.weight": -0.1})`.
    """

    model: Model | None = None
    """An MJCF or URDF file, relative to the file of the class; a Menagerie name; or an MjSpec."""
    control_period: float = 0.02
    """Seconds between actions. The model's timestep is shortened if it doesn't divide this."""
    episode_seconds: float = 10.0
    home: Home = None
    """The pose of a reset and of a zero action. By default the keyframe `home`, or else the first."""
    base: str | None = None
    """The robot's body with a free joint. By default the one that carries the most joints."""
    min_reward: float | None = None
    """A floor on a step's reward, so that penalties can't make it pay to end the episode."""
    level: float | None = None
    """Holds the curriculum at this level, from 0 to 1, in training and in evaluation."""
    evaluation_level: float = 1.0
    """The level of validation and eval where `level` is None."""
    teacher_only: Names | None = None
    """Observation terms that are kept from the actor. A teacher and the critics still see them."""

    preset: ClassVar[dict[str, Any]] = {
        "num_envs": 256,
        "rollout_steps": 24,
        "epochs": 4,
        "minibatches": 8,
        "lr": 8e-4,
        "entropy_coef": 0.003,
        "hidden": (128, 128),
        "activation": "relu",
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "log_std": -1.0,
        "video_seconds": 10,
    }

    def setup(self, spec: mujoco.MjSpec) -> None:
        """Defines the terms, and may edit the model: add a floor, objects or sensors, or change options."""
        raise InputError(f"{type(self).__name__} must define setup(self, spec), which gives it its terms")

    def markers(self, sim: SimState) -> Sequence[Marker]:
        """Arrows and spheres for videos to show, such as a command. `sim` holds the one env that is filmed."""
        return ()

    def mirrors(self, sides: Sides) -> dict[str, Mirror]:
        """For --symmetry: how "actions", and each command and observation, look in a mirror. Terms go by label."""
        raise InputError(
            f"{type(self).__name__} must define mirrors(self, sides); docs/symmetry.md shows how"
        )

    def __init__(self, **arguments: Any) -> None:
        settings, changes = overrides.split_arguments(arguments)
        overrides.apply_settings(self, settings, self._setting_names())
        self.actions: dict[str, Action] = {}
        self.observations: dict[str, Observation] = {}
        self.critic_observations: dict[str, Observation] = {}
        self.rewards: dict[str, Reward] = {}
        self.costs: dict[str, Cost] = {}
        self.terminations: dict[str, Termination] = {}
        self.metrics: dict[str, Metric] = {}
        self.commands: dict[str, Command] = {}
        self.events: dict[str, Event] = {}
        self.curricula: dict[str, Curriculum] = {}
        self.goal: Goal | None = None
        self.notes: list[str] = []
        self.robot: dict[str, Any] = {}

        if self.model is None:
            raise InputError(
                f"{type(self).__name__} has no model: set `model` in the class, or pass model=FILE"
            )
        self._spec, self._source = load_spec(self.model, self._model_folders("model" in settings))
        self.model_record = model_record(compiled(self._spec, self._source), self._source)
        self.setup(self._spec)
        if goal := self.goal:
            self.rewards["goal"] = Reward(_goal_reward, goal=goal)
        for path, value in changes:
            overrides.apply_change(self, path, value)
        self._check()
        self._scene = self._build()

    def make(self, num_envs: int, *, threads: int = 1, evaluation: bool = False) -> MujocoTaskEnv:
        """A batch of envs. In one for `evaluation`, curricula stand still."""
        return MujocoTaskEnv(self, CpuSimulation(self._scene, num_envs, threads), self._level(evaluation))

    def make_on_warp(self, num_envs: int, settings: WarpSettings, *, evaluation: bool = False) -> BatchedEnv:
        from dppo.robots.warp import WarpSimulation, WarpTaskEnv

        return WarpTaskEnv(self, WarpSimulation(self._scene, num_envs, settings), self._level(evaluation))

    def make_gymnasium(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """One env as eval plays it, with Gymnasium's interface."""
        return SingleEnv(self.make(1, evaluation=True), render_mode)

    @cached_property
    def _checked_mirrors(self) -> tuple[dict[str, Mirror], Mirror]:
        return checked_mirrors(MujocoTaskEnv(self, CpuSimulation(self._scene, 2 * PAIRS, 1), 0.0))

    def visual_model(self) -> mujoco.MjModel:
        """The task's model with its looks, which the simulated one lacks."""
        return compiled(self._spec, self._source)

    def why_not_independent(self) -> str | None:
        with contextlib.suppress(NonFiniteError):  # training reports it
            if is_independent(lambda count: MujocoTaskEnv(self, CpuSimulation(self._scene, count, 1), None)):
                return None
        return "a term's last bits depend on the size of its batch, as those of a matrix product do"

    def labelled(self, group: str) -> dict[str, Any]:
        """A group's terms by the names that messages and overrides use, such as `rewards.torque`."""
        return {f"{group}.{name}": term for name, term in getattr(self, group).items()}

    def _level(self, evaluation: bool) -> float | None:
        return self.evaluation_level if evaluation and self.level is None else self.level

    def _setting_names(self) -> list[str]:
        cls = type(self)
        if misplaced := [group for group in _KINDS if hasattr(cls, group)]:
            raise InputError(f"{cls.__name__} must set self.{misplaced[0]} in setup, not in the class's body")
        public = [
            name
            for name in dir(cls)
            if not name.startswith("_") and name not in ("preset", "dppo_presets", "notes")
        ]
        return [
            name
            for name in public
            if not callable(value := getattr(cls, name)) and type(value) is not property
        ]

    def _model_folders(self, is_argument: bool) -> list[Path]:
        if is_argument:
            return [Path.cwd(), *plugins.import_folders]
        owner = next(cls for cls in type(self).__mro__ if "model" in vars(cls))
        file = getattr(inspect.getmodule(owner), "__file__", None)
        return [Path(file).parent, Path.cwd()] if file else [Path.cwd()]

    def _check(self) -> None:
        for name in ("control_period", "episode_seconds"):
            require_number(name, getattr(self, name), least=1e-5)
        if self.episode_seconds < self.control_period:
            raise InputError(
                f"control_period is {self.control_period:g}, longer than an episode of "
                f"{self.episode_seconds:g} s. Is it in seconds?"
            )
        for name, value in vars(self).items():
            entries = value.values() if isinstance(value, dict) else ()
            holds_terms = any(isinstance(entry, Term | Action) for entry in entries)
            if holds_terms and name not in _KINDS and name[0] != "_":
                raise InputError(f"self.{name} holds terms, and is no group. {nearest(name, list(_KINDS))}")
        for name in ("min_reward", "level", "evaluation_level"):
            if (value := getattr(self, name)) is not None or name == "evaluation_level":
                require_number(name, value)
                if name != "min_reward" and not 0 <= value <= 1:
                    raise InputError(f"{name} must be from 0 to 1, and is {value!r}")
        for group, kind in _KINDS.items():
            if not isinstance(getattr(self, group), dict):
                raise InputError(f"self.{group} must be a dict of terms by name")
            if not getattr(self, group) and group in ("actions", "observations", "rewards"):
                raise InputError(f"{type(self).__name__} has no {group}: setup must put some in self.{group}")
            for label, term in self.labelled(group).items():
                with _naming(label):
                    if not isinstance(term, kind):
                        raise InputError(f"it must be a dppo.robots.{kind.__name__}, and is {term!r}")
                    term.check()
        if self.goal:
            self.goal.check()
        keys = [*self.costs, *self.terminations, *self.metrics, "diverged", "level"]
        keys += ["cost"] if self.costs.keys() - {"cost"} else []
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise InputError(
                f"{repeated[0]!r} would be in info twice: give that cost, termination or metric another name"
            )

    def _build(self) -> Scene:
        """Installs the actions, tries the terms, and compiles a model with only what they use."""
        spec = self._spec
        self._fit_timestep()
        model = compiled(spec, self._source)
        bodies = names_of(model, "body")
        base = find_one(bodies, self.base, "body") if self.base else next(iter(free_bodies(model)), None)
        home = home_pose(model, self.home, base)
        controls = self._install_actions(model, home)
        base_name = None if base is None else bodies[base]

        lean, usage = spec.copy(), Usage()
        # Where all geoms give inertia, MuJoCo can't do without the visual ones.
        lean.compiler.discardvisual = int(lean.compiler.inertiafromgeom) != _ALWAYS_FROM_GEOMS
        # Sleep keeps state that a checkpoint can't hold.
        lean.option.enableflags &= ~mujoco.mjtEnableBit.mjENBL_SLEEP.value
        trial_model = compiled(lean, self._source)
        visual = set(names_of(model, "geom")) - set(names_of(trial_model, "geom"))
        self._try_terms(Scene(trial_model, home, controls, base_name, usage, sorted(visual)))
        for sensor in list(lean.sensors):
            if sensor.name not in usage.sensors:
                lean.delete(sensor)
        for name, arguments in usage.added_sensors.items():
            lean.add_sensor(name=name, **arguments)
        usage.is_final = True
        scene = Scene(compiled(lean, self._source), home, controls, base_name, usage, sorted(visual))
        self.robot = self._describe(scene, self._try_terms(scene))
        return scene

    def _fit_timestep(self) -> None:
        option = self._spec.option
        substeps = math.ceil(self.control_period / option.timestep - 1e-9)
        if substeps > _MOST_SUBSTEPS:
            raise InputError(
                f"a control period of {self.control_period:g} s takes {substeps:,} steps of {option.timestep:g} s, "
                f"and the most is {_MOST_SUBSTEPS:,}. Is it in seconds?"
            )
        if not math.isclose(timestep := self.control_period / substeps, option.timestep):
            self.notes.append(f"timestep {option.timestep:g} -> {timestep:g} s, to divide the control period")
            option.timestep = timestep

    def _install_actions(self, model: mujoco.MjModel, home: np.ndarray) -> list[Control]:
        spec, controls = self._spec, list[Control]()
        for label, action in self.labelled("actions").items():
            with _naming(label):
                own = action.install(spec, model, home, self.notes)
                driven = {control.actuator for control in controls}
                if twice := driven & {control.actuator for control in own}:
                    raise InputError(f"another action drives {min(twice)} already")
            controls += own
        for key in spec.keys:  # their sizes may no longer fit
            key.ctrl, key.act = [], []
        if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER and any(own.kd for own in controls):
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
            self.notes.append("integrator Euler -> implicitfast, which keeps the actuators' damping stable")
        return controls

    def _try_terms(self, scene: Scene) -> MujocoTaskEnv:
        """Calls every term, so that its faults show now and the scene learns what it uses."""
        env, everyone = (
            MujocoTaskEnv(self, CpuSimulation(scene, _TRIAL_ENVS, 1), None),
            np.arange(_TRIAL_ENVS),
        )
        with np.errstate(all="ignore"):
            env.reset(np.ones(_TRIAL_ENVS, bool), everyone)
            step = env.step(np.zeros((_TRIAL_ENVS, len(scene.controls))))
            for label, term in env.timed.items():
                call(label, term, env.state(everyone))
            sim = env.state()
            sim.terminated = step.terminated
            call_for_numbers(env.curricula, sim)
            for label, values in zip(env.terminations, call_for_numbers(env.terminations, sim), strict=True):
                if scene.usage.is_final and not np.isin(values, (0, 1)).all():
                    raise InputError(f"the term {label} must give true or false, and gave {values[0]:g}")
            self.markers(env.state(everyone[:1]))
        if scene.usage.is_final and step.terminated.all():
            causes = [name for name in (*self.terminations, "diverged") if step.info[name].any()]
            self.notes.append(
                f"every episode ends on its first step ({', '.join(causes)}); check the home pose"
            )
        return env

    def _describe(self, scene: Scene, env: MujocoTaskEnv) -> dict[str, Any]:
        """What a controller on the real robot must know. Exports carry it; docs/robots.md lists the keys."""
        columns = {
            field.name: [getattr(control, field.name) for control in scene.controls]
            for field in dataclasses.fields(Control)
        }
        base = None if scene.base is None else scene.base_columns[0]
        return {
            "task": type(self).__name__,
            "model": Path(self._source).name,
            "control_period": self.control_period,
            "timestep": scene.model.opt.timestep,
            "base": scene.base,
            "base_pose": None if base is None else scene.home[base : base + 7].tolist(),
            "joint_names": columns["joint"],
            "actuator_names": columns["actuator"],
            "default_pose": [
                name and float(scene.home[scene.model.joint(name).qposadr[0]]) for name in columns["joint"]
            ],
            **{f"action_{name}": columns[name] for name in ("kind", "offset", "scale")},
            "action_delay": list(map(list, columns["delay"])),
            **{name: columns[name] for name in ("kp", "kd", "max_torque", "armature")},
            "observations": {
                name: group.layout() for name, group in env.groups.items() if name not in env.critic_keys
            },
            "commands": [
                describe_term(label, term, with_defaults=True) for label, term in env.commands.items()
            ],
        } | ({"teacher_observations": env.groups["teacher"].layout()} if "teacher" in env.groups else {})


def _goal_reward(sim: SimState, goal: Goal) -> Any:
    """From the goals as observed, in float32, so that `compute_reward` gives the same."""
    achieved, desired = goal.function(sim, **goal.params).reshape(sim.num_envs, -1), sim.command(goal.command)
    return goal.reward(*(sim.xp.astype(values, sim.xp.float32) for values in (achieved, desired)))


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"the term {label}: {error}") from None
