"""What a task declares: its model, settings and terms. Malformed ones are refused before any term runs."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import mujoco
import numpy as np

from dppo import plugins
from dppo.envs.definition import EnvDefinition
from dppo.envs.mujoco.record import model_record
from dppo.errors import InputError
from dppo.robots.files.loading import Model, load
from dppo.robots.files.meshes import check_mesh_sizes
from dppo.robots.files.packages import Packages
from dppo.robots.model.compiling import compiled
from dppo.robots.model.names import Names, find, nearest
from dppo.robots.model.pose import Home
from dppo.robots.model.scene import Part
from dppo.robots.model.sides import Sides
from dppo.robots.physics.markers import Marker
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
    overrides,
    require_number,
)
from dppo.robots.terms.actions import Action
from dppo.robots.terms.parameters import check_parameters
from dppo.robots.terms.state import SimState
from dppo.spaces.mirror import Mirror

_URDF_READER = 2
"""Goes up when dppo makes another model of the same URDF."""

GROUPS: dict[str, type[Action | Term]] = {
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


class Declaration(EnvDefinition):
    """The half of a `MujocoTask` that the user writes, and all that its envs know of it."""

    model: Model | None = None
    """An MJCF, URDF or xacro file, relative to the file of the class; a Menagerie name; or an MjSpec."""
    packages: Packages = None
    """Where the ROS packages or meshes are that the file names, if they aren't near it."""
    xacro_arguments: Mapping[str, Any] | None = None
    skip_meshes: Names | None = None
    """Meshes to do without."""
    trial = True
    """Whether the robot is tried before it is used."""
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
        self.warnings: list[str] = []
        self.marked: dict[str, list[Part]] = {}
        """What a film of the trial marks as the `feet` and the `tip`."""
        self.whole_home: np.ndarray
        """The home pose of the model with all its joints, once the task is built."""

        if self.model is None:
            raise InputError(
                f"{type(self).__name__} has no model: set `model` in the class, or pass model=FILE"
            )
        folders = self._model_folders("model" in settings)
        loaded = load(self.model, folders, self.packages, self.xacro_arguments, self.skip_meshes)
        self._spec, self._source = loaded.spec, loaded.source
        self.notes += [f"the model was mended: {'; '.join(loaded.repairs)}"] * bool(loaded.repairs)
        check_mesh_sizes(model := compiled(self._spec, self._source), self._source)
        self.model_record = model_record(model, self._source)
        self.model_record |= {"reader": _URDF_READER} if loaded.is_urdf else {}
        self.setup(self._spec)
        if goal := self.goal:
            self.rewards["goal"] = Reward(_goal_reward, goal=goal)
        for path, value in changes:
            overrides.apply_change(self, path, value)
        _check_settings(self)
        _check_terms(self)
        _check_info_keys(self)

    @property
    @abstractmethod
    def _checked_mirrors(self) -> tuple[dict[str, Mirror], Mirror]:
        """The mirrors of each group of observations and of the action, once a trial has confirmed them."""

    def visual_model(self) -> mujoco.MjModel:
        """The task's model with its looks, which the simulated one lacks."""
        return compiled(self._spec, self._source)

    def labelled(self, group: str) -> dict[str, Any]:
        """A group's terms by the names that messages and overrides use, such as `rewards.torque`."""
        return {f"{group}.{name}": term for name, term in getattr(self, group).items()}

    def _setting_names(self) -> list[str]:
        cls = type(self)
        if misplaced := [group for group in GROUPS if hasattr(cls, group)]:
            raise InputError(f"{cls.__name__} must set self.{misplaced[0]} in setup, not in the class's body")
        reserved = ("preset", "dppo_presets", "notes", "warnings")
        public = {name: getattr(cls, name) for name in dir(cls) if name[:1] != "_" and name not in reserved}
        return [name for name, value in public.items() if not callable(value) and type(value) is not property]

    def _model_folders(self, is_argument: bool) -> list[Path]:
        if is_argument:
            return [Path.cwd(), *plugins.import_folders]
        owner = next(cls for cls in type(self).__mro__ if "model" in vars(cls))
        file = getattr(inspect.getmodule(owner), "__file__", None)
        return [Path(file).parent, Path.cwd()] if file else [Path.cwd()]


def _goal_reward(sim: SimState, goal: Goal) -> Any:
    """From the goals as observed, in float32, so that `compute_reward` gives the same."""
    achieved, desired = goal.function(sim, **goal.params).reshape(sim.num_envs, -1), sim.command(goal.command)
    return goal.reward(*(sim.xp.astype(values, sim.xp.float32) for values in (achieved, desired)))


def _check_settings(task: Declaration) -> None:
    for name in ("control_period", "episode_seconds"):
        require_number(name, getattr(task, name), least=1e-5)
    if task.episode_seconds < task.control_period:
        raise InputError(
            f"control_period is {task.control_period:g}, longer than an episode of "
            f"{task.episode_seconds:g} s. Is it in seconds?"
        )
    for name in ("min_reward", "level", "evaluation_level"):
        if (value := getattr(task, name)) is not None or name == "evaluation_level":
            require_number(name, value)
            if name != "min_reward" and not 0 <= value <= 1:
                raise InputError(f"{name} must be from 0 to 1, and is {value!r}")


def _check_terms(task: Declaration) -> None:
    for name, value in vars(task).items():
        entries = value.values() if isinstance(value, dict) else ()
        holds_terms = any(isinstance(entry, Term | Action) for entry in entries)
        if holds_terms and name not in GROUPS and name[0] != "_":
            raise InputError(f"self.{name} holds terms, and is no group. {nearest(name, list(GROUPS))}")
    for group, kind in GROUPS.items():
        if not isinstance(getattr(task, group), dict):
            raise InputError(f"self.{group} must be a dict of terms by name")
        if not getattr(task, group) and group in ("actions", "observations", "rewards"):
            raise InputError(f"{type(task).__name__} has no {group}: setup must put some in self.{group}")
        for label, term in task.labelled(group).items():
            with naming(label):
                if not isinstance(term, kind):
                    raise InputError(f"it must be a dppo.robots.{kind.__name__}, and is {term!r}")
                term.check()
                if isinstance(term, Term):
                    check_parameters(term.function, term.params)
    if task.goal:
        task.goal.check()


def _check_info_keys(task: Declaration) -> None:
    keys = [*task.costs, *task.terminations, *task.metrics, "diverged", "level"]
    keys += ["cost"] if task.costs.keys() - {"cost"} else []
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise InputError(
            f"{repeated[0]!r} would be in info twice: give that cost, termination or metric another name"
        )


@contextmanager
def naming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"the term {label}: {error}") from None


def grouped_observations(task: Declaration) -> dict[str, Mapping[str, Observation]]:
    """The terms by label, under their keys in the observation."""
    goal, terms = task.goal, task.labelled("observations")
    hidden = find(list(task.observations), task.teacher_only, "observation") if task.teacher_only else []
    seen = {label: term for index, (label, term) in enumerate(terms.items()) if index not in hidden}
    if not seen:
        raise InputError("teacher_only leaves the actor no observation")
    groups: dict[str, Mapping[str, Observation]] = {"observation" if goal else "actor": seen}
    groups |= {"teacher": terms} if hidden else {}
    if goal:
        achieved = Observation(lambda sim: goal.function(sim, **goal.params))
        groups["achieved_goal"] = {"goal.achieved": achieved}
        groups["desired_goal"] = {"goal.desired": Observation(lambda sim: sim.command(goal.command))}
    return groups | ({"critic": task.labelled("critic_observations")} if task.critic_observations else {})
