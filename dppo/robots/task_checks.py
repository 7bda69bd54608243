"""Refuses a task whose settings or terms are malformed, before any of them runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dppo.errors import InputError
from dppo.robots.actions import Action
from dppo.robots.names import nearest
from dppo.robots.terms import (
    Command,
    Cost,
    Curriculum,
    Event,
    Metric,
    Observation,
    Reward,
    Term,
    Termination,
    require_number,
)

if TYPE_CHECKING:
    from dppo.robots.task import MujocoTask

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


def check_task(task: "MujocoTask") -> None:
    _check_settings(task)
    _check_terms(task)
    _check_info_keys(task)


def _check_settings(task: "MujocoTask") -> None:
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


def _check_terms(task: "MujocoTask") -> None:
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
    if task.goal:
        task.goal.check()


def _check_info_keys(task: "MujocoTask") -> None:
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
