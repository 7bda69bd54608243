"""Finds what an env's name means: a registered id, a built-in task, or a class or factory of the user's."""

import contextlib
import importlib.util
import inspect
import os
import re
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dppo import objects
from dppo.config.algorithms import BUILT_IN
from dppo.config.env_arguments import BUILT_IN_TASKS
from dppo.envs import rendering
from dppo.envs.definition import EnvDefinition
from dppo.envs.instances import copy_of
from dppo.envs.mujoco.quiet import import_mujoco
from dppo.errors import InputError, suggest
from dppo.plugins import Reference

Source = EnvSpec | Callable[..., Any]

# The start of a suite's ids, the module that registers them, and what to install.
_SUITES = (
    (r"ALE/|\w+NoFrameskip-v", "ale_py", "ale-py opencv-python-headless"),
    (r"dm_control/", "shimmy", "'shimmy[dm-control]'"),
    (r"Meta-World/", "metaworld", "metaworld"),
    (r"popgym-", "popgym", "popgym"),
    (r"myo[A-Z]", "myosuite", "myosuite"),
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    (
        r"Fetch[A-Z]|Hand(Reach|Manipulate)|AdroitHand|(Point|Ant)Maze_|FrankaKitchen",
        "gymnasium_robotics",
        "gymnasium-robotics",
    ),
)
_SAFETY_GYMNASIUM = (
    "Safety-Gymnasium pins Gymnasium 0.28, so it can't be installed beside dppo. Its velocity tasks are built in: "
    "dppo train HalfCheetah-v5 --cost-limit 25"
)
_RENDERERS = ("OpenGL.", "mujoco.", "dm_control._render.")


def find(reference: Reference, threads: int) -> Source:
    name = reference.name
    if reference.given or reference.is_object:
        made = reference.load()
        return made if not isinstance(made, gymnasium.Env) else partial(copy_of, made)
    if not reference.source and name.endswith(".py"):
        raise InputError(f"name the class or factory too: {name}:MyEnv")
    module = _import(reference) if reference.source else None
    if module and reference.source == "envpool" and name in module.list_all_envs():
        return lambda num_envs, seed, **kwargs: module.make_gymnasium(
            name, **{"num_threads": threads} | kwargs, num_envs=num_envs, seed=seed
        )
    if module is None and name not in gymnasium.registry:
        _import_suite(name)
    if name in gymnasium.registry and not (module and hasattr(module, name)):
        spec = gymnasium.registry[name]
        if not str(spec.entry_point).startswith("gymnasium."):
            rendering.choose_mujoco_backend()  # the entry point is yet to be imported
        if "mujoco" in str(spec.entry_point):
            import_mujoco()
        return spec
    if module is None and name in BUILT_IN_TASKS:
        return Reference(BUILT_IN_TASKS[name], name).load()
    if module is None:
        versions = sorted(key for key in gymnasium.registry if key.lower().startswith(name.lower() + "-v"))
        same_task = sorted(key for key in gymnasium.registry if key.split("-v")[0] == name.split("-v")[0])
        hint = suggest(name, (versions or same_task)[-1:] or [*gymnasium.registry, *BUILT_IN_TASKS])
        raise InputError(f"unknown env {name!r}.{hint} An env from another package is named as module:Id.")
    if not name.replace(".", "_").isidentifier():
        raise InputError(f"{reference.source} registers no env {name!r}.{suggest(name, gymnasium.registry)}")
    found = reference.load()
    if not callable(found):
        raise InputError(f"{reference.source}:{name} must be a class or a function that makes an env")
    return found


def own_preset(env: str, algo: str, env_kwargs: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
    """The options with which an env asks the algorithm to start. It imports the env's code, but makes no env.

    With `env_kwargs`, a task may look at its robot.
    """
    reference = Reference.parse(env)
    source: Any = find(reference, 1)
    presets = getattr(source, "dppo_presets", {})
    if not (isinstance(presets, Mapping) and all(isinstance(preset, Mapping) for preset in presets.values())):
        raise InputError(f"dppo_presets of {env} must hold a dict of options for each algorithm's name")
    for name in presets.keys() - BUILT_IN.keys():
        if ":" not in str(name):  # a name with a colon is a user's algorithm
            raise InputError(
                f"dppo_presets of {env} has {name!r}, which is no algorithm.{suggest(str(name), BUILT_IN)}"
            )
    if algo in BUILT_IN and BUILT_IN[algo].constrained and algo not in presets:
        algo = "ppo"
    if algo in presets or not (is_definition(source) and algo in ("ppo", "distill")):
        return presets.get(algo, {})
    if env_kwargs is None:
        return source.preset
    with contextlib.suppress(Exception):  # making the env reports it
        return source.preset_for(**objects.resolved(reference.kwargs | dict(env_kwargs)))
    return source.preset


def is_definition(source: object) -> bool:
    return isinstance(source, type) and issubclass(source, EnvDefinition)


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def takes_device(source: Callable[..., Any]) -> bool:
    """Whether it has an argument `device` that is required, or whose default names a device of torch."""
    device = parameters(source).get("device")
    return device is not None and (
        device.default is device.empty or bool(re.fullmatch(r"cpu|cuda(:\d+)?", str(device.default)))
    )


def is_one_per_process(source: Source) -> bool:
    """Whether a factory of batched envs may be called only once. One whose file mentions Isaac Lab needn't say so."""
    if isinstance(source, EnvSpec) or "num_envs" not in parameters(source):
        return False
    if (declared := getattr(source, "one_per_process", None)) is not None:
        return bool(declared)
    with contextlib.suppress(TypeError, OSError):  # it has no file
        return b"isaaclab" in Path(inspect.getfile(source)).read_bytes()
    return False


def _import_suite(name: str) -> None:
    if re.match(r"Safety[A-Z]", name):
        raise InputError(_SAFETY_GYMNASIUM)
    for start, module, packages in _SUITES:
        if re.match(start, name):
            if not importlib.util.find_spec(module):
                raise InputError(f"{name} needs the module {module}: pip install {packages}")
            _import(Reference(module, name))


def _import(reference: Reference) -> ModuleType:
    """MuJoCo and dm_control settle on a renderer when they are imported, so one must be chosen before."""
    package = reference.source.partition(".")[0]
    if package == "safety_gymnasium" and not importlib.util.find_spec(package):
        raise InputError(_SAFETY_GYMNASIUM)
    is_our_choice = rendering.choose_mujoco_backend()
    if package == "envpool":  # its renderer ends the process unless MuJoCo has loaded OpenGL first
        import_mujoco()
    try:
        return reference.module()
    except InputError as error:
        if not (is_our_choice and _came_from_a_renderer(error.__cause__)):
            raise
    del os.environ["MUJOCO_GL"]  # a broken driver may cost the video, but not the run
    return reference.module()


def _came_from_a_renderer(error: BaseException | None) -> bool:
    """A broken OpenGL raises almost any type of error, so what counts is the module that it passed through."""
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    return any(f"{frame.f_globals.get('__name__')}.".startswith(_RENDERERS) for frame, _ in frames)
