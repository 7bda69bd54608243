"""Reads a robot's model from a file, an MjSpec or MuJoCo Menagerie."""

import itertools
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import mujoco

from dppo.errors import InputError, MissingModelError, suggest
from dppo.robots.files import xacro
from dppo.robots.files.inertias import fixed_to, repair_inertias
from dppo.robots.files.meshes import repair_meshes
from dppo.robots.files.packages import Packages, Search
from dppo.robots.model.compiling import broken
from dppo.robots.model.names import Names, listed
from dppo.robots.models import BY_NAME

Model: TypeAlias = str | os.PathLike[str] | mujoco.MjSpec

_TEXT_SUFFIXES = (".xml", ".mjcf", ".urdf", ".xacro")
_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
_ROOT_TAG = re.compile(rb"<(\w+)")


@dataclass
class Loaded:
    spec: mujoco.MjSpec
    """An editable copy, in which all parts have names."""
    source: str
    """Where it came from."""
    is_urdf: bool
    repairs: list[str]
    """A line for each kind of thing that was mended."""


def load_model(
    model: Model,
    packages: Packages = None,
    xacro_arguments: Mapping[str, Any] | None = None,
    skip_meshes: Names | None = None,
) -> mujoco.MjSpec:
    """The model as a task's `setup` gets it."""
    return load(model, [Path.cwd()], packages, xacro_arguments, skip_meshes).spec


def load(
    model: Model,
    folders: Sequence[Path],
    packages: Packages = None,
    xacro_arguments: Mapping[str, Any] | None = None,
    skip_meshes: Names | None = None,
) -> Loaded:
    """A relative path is looked for in each of `folders`."""
    if isinstance(model, mujoco.MjSpec):
        spec, source, is_urdf = model.copy(), f"the MjSpec {model.modelname!r}", False
        search, repairs = Search(Path(spec.modelfiledir), packages, folders), list[str]()
    elif isinstance(model, str | os.PathLike):
        file = _locate(os.fspath(model), folders)
        source, search = str(file), Search(file.parent, packages, folders)
        spec, is_urdf, repairs = _read(file, search, xacro_arguments)
    else:
        raise InputError(f"model must be a path, a Menagerie name or an MjSpec, and is {model!r}")
    # For a URDF both are on, and would drop its root link and its looks.
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    for kind in ("body", "joint", "geom", "site", "actuator", "sensor", "tendon"):
        parts = list(spec.bodies if kind == "body" else getattr(spec, kind + "s"))
        for index, part in enumerate(parts):
            part.name = part.name or f"{kind}#{index}"
    if is_urdf:
        _part_base_from_first_links(spec)
        for mimic in spec.equalities:  # gears and linkages hardly give
            mimic.solimp[:2] = 0.99, 0.999
    repairs += repair_meshes(spec, source, search, skip_meshes, is_urdf)
    repairs += repair_inertias(spec, source, is_urdf)
    return Loaded(spec, source, is_urdf, repairs)


def _read(
    file: Path, search: Search, xacro_arguments: Mapping[str, Any] | None
) -> tuple[mujoco.MjSpec, bool, list[str]]:
    """Also returns whether it is a URDF, and what was done to it."""
    try:
        if file.suffix.lower() not in _TEXT_SUFFIXES:
            return mujoco.MjSpec.from_file(str(file)), False, []
        text, repairs = file.read_bytes(), []
        if xacro.has_macros(_COMMENT.sub(b"", text)):
            text, repairs = xacro.expanded(file, search, xacro_arguments), ["expanded its xacro macros"]
        elif xacro_arguments:
            raise InputError(f"xacro_arguments is set, and {file} has no xacro macros")
        text = _COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), text)  # errors keep their lines
        is_urdf = _ROOT_TAG.findall(text)[:1] == [b"robot"]
        if is_urdf and b"<link" not in text:
            raise InputError(f"{file} has no link. If it only defines macros, name the file that calls them.")
        with warnings.catch_warnings(action="ignore"):
            name = f"{file}.xml"  # MuJoCo goes by the suffix
            spec = mujoco.MjSpec.from_file(name, include={name: text})
    except InputError:
        raise
    except (ValueError, OSError, mujoco.FatalError) as error:
        raise broken(str(file), ValueError(str(error).replace(f"{file}.xml", str(file)))) from None
    return spec, is_urdf, repairs + (_swap_limits(spec) if is_urdf else [])


def _part_base_from_first_links(spec: mujoco.MjSpec) -> None:
    """In a URDF no link collides with the next. MuJoCo makes an exception of those that are fixed to the world."""
    fixed = fixed_to(spec.worldbody)
    firsts = [link for body in fixed for child in body.bodies if child.joints for link in fixed_to(child)]
    is_free = any(joint.type == mujoco.mjtJoint.mjJNT_FREE for link in firsts for joint in link.joints)
    for base, link in itertools.product(fixed, [] if is_free else firsts):
        if base.geoms and link.geoms:
            spec.add_exclude(bodyname1=base.name, bodyname2=link.name)


def _swap_limits(spec: mujoco.MjSpec) -> list[str]:
    """MuJoCo takes a URDF's limits that are the wrong way round for none at all."""
    swapped = [joint for joint in spec.joints if joint.range[0] > joint.range[1]]
    for joint in swapped:
        joint.range, joint.limited = joint.range[::-1].copy(), mujoco.mjtLimited.mjLIMITED_TRUE
    names = listed([joint.name for joint in swapped])
    return [f"swapped the limits of {names}, whose lower one was above the upper"] * bool(swapped)


def _locate(model: str, folders: Sequence[Path]) -> Path:
    places = list(dict.fromkeys(folder / Path(model).expanduser() for folder in folders))
    if found := next((place for place in places if place.is_file()), None):
        return found.resolve()
    if model in BY_NAME:
        return BY_NAME[model]
    if re.fullmatch(r"\w+", model):
        return _from_menagerie(model)
    raise MissingModelError(f"there is no model file {' or '.join(map(str, places))}")


def _from_menagerie(name: str) -> Path:
    try:
        import mujoco_menagerie as menagerie
    except ImportError:
        raise MissingModelError(
            f"there is no model file {name}. For a robot of MuJoCo Menagerie: pip install mujoco-menagerie"
        ) from None
    if name not in menagerie.names():
        raise InputError(
            f"{name} is neither a file nor a robot of MuJoCo Menagerie.{suggest(name, [*BY_NAME, *menagerie.names()])}"
        )
    robot = menagerie.get(name)
    try:
        return Path(robot.xml(robot.default_model))
    except (menagerie.MenagerieError, OSError) as error:
        raise InputError(
            f"can't get {name} from MuJoCo Menagerie: {error}. Without a network, set MENAGERIE_ROOT to a checkout."
        ) from None
