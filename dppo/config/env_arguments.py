"""What the config knows of an env's arguments: which of them name a model file, and which a task's terms."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dppo.plugins import Reference

BUILT_IN_TASKS = {name: f"dppo.robots.{name.lower()}" for name in ("Joystick", "Reach", "Lift", "Track")}
TERM_GROUPS = (
    "actions",
    "observations",
    "critic_observations",
    "rewards",
    "costs",
    "terminations",
    "metrics",
    "commands",
    "events",
    "curricula",
)


def is_model_file(key: str, value: Any) -> bool:
    """Gymnasium looks for a bare `xml_file` among its own models, so only a path counts."""
    if key == "clip":
        return isinstance(value, str) and value.lower().endswith(".csv")
    if not isinstance(value, str) or not value.lower().endswith((".xml", ".mjcf", ".urdf", ".xacro")):
        return False
    return key == "model" or (key == "xml_file" and "/" in value)


def with_model_files(arguments: Mapping[str, Any], change: Callable[[Path], Path]) -> dict[str, Any]:
    """The arguments with `change` applied to the path of each model file."""
    changed = dict(arguments)
    for key, value in arguments.items():
        if is_model_file(key, value) and (path := change(Path(value))) != Path(value):
            changed[key] = str(path) if key != "xml_file" or path.is_absolute() else f"./{path}"
    return changed


def anchored(arguments: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """With model files made absolute, if they are in `folder` or else in the working directory."""

    def find(path: Path) -> Path:
        places = (folder / path.expanduser(), path.expanduser())
        return next((place.resolve() for place in places if place.is_file()), path)

    return with_model_files(arguments, find)


def with_paths_from(folder: Path | None, value: Any, key: str = "") -> Any:
    """Arguments in which each relative path to something in `folder` is absolute.

    A plain word is a path only if its key says so, since it may name a folder by chance.
    """
    if isinstance(value, dict):
        return {name: with_paths_from(folder, item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_paths_from(folder, item, key) for item in value)
    if not (folder and isinstance(value, str) and value) or (key == "xml_file" and "/" not in value):
        return value
    is_path = re.search(r"[./]", value) or re.search(r"path|dir|folder|file|root", key, re.IGNORECASE)
    # The env may complete a name, as in data/level -> data/level.txt.
    is_there = os.path.exists(folder / value) or ("/" in value and os.path.isdir((folder / value).parent))
    return os.path.join(folder, value) if is_path and is_there else value


def only_models_moved(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether they differ at most in the paths of model files. Whether it is the same model is checked later."""
    return with_model_files(old, lambda _: Path("model")) == with_model_files(new, lambda _: Path("model"))


def as_it_was_trained(env: str, robot: Mapping[str, Any] | None) -> dict[str, Any]:
    """The arguments under which today's Joystick is the task of a policy whose description has no held joints."""
    if env != "Joystick" or not robot or "held" in robot:
        return {}
    return {"biped": False, "upper_body": "driven", "commands.velocity.standing": 0.0}


def task_variant(env: str, arguments: Mapping[str, Any]) -> list[str]:
    """The words that tell a built-in task's runs apart in their folders' names."""
    reference = Reference.parse(env)
    if reference.source or reference.name not in BUILT_IN_TASKS:
        return []
    arguments = reference.kwargs | dict(arguments)
    words = [Path(str(arguments[key])).stem for key in ("model", "clip") if arguments.get(key)]
    words += ["student"] * bool(arguments.get("teacher_only"))
    variants = (
        *((name, "terrain", name) for name in ("rough", "stairs", "slopes")),
        ("sparse", "sparse", True),
    )
    return words + [word for word, key, value in variants if arguments.get(key) == value]
