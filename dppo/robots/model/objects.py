"""Loose things in a scene, such as a cube to lift."""

from collections.abc import Sequence

import mujoco
import numpy as np

from dppo.envs.mujoco.record import colliding_geoms
from dppo.errors import InputError
from dppo.robots.model.pose import free_bodies
from dppo.robots.model.terrain import add_solid

_SHAPES = {"box": 3, "sphere": 1, "cylinder": 2, "capsule": 2, "ellipsoid": 3}


def add_object(
    spec: mujoco.MjSpec,
    name: str,
    shape: str = "box",
    size: float | Sequence[float] = 0.02,
    mass: float = 0.05,
    position: Sequence[float] = (0.0, 0.0, 0.02),
    rgba: Sequence[float] = (0.85, 0.25, 0.2, 1.0),
) -> None:
    """Adds a free body, with a joint and a geom of the same name. `size` is MuJoCo's: half widths, or a radius."""
    if shape not in _SHAPES:
        raise InputError(f"an object's shape is one of {', '.join(_SHAPES)}, and not {shape!r}")
    if spec.body(name) or spec.geom(name) or spec.joint(name):
        raise InputError(f"the model has a part named {name!r} already")
    if np.size(size) not in (1, _SHAPES[shape]) or np.min(size) <= 0 or mass <= 0:
        raise InputError(f"a {shape} needs a mass and 1 or {_SHAPES[shape]} sizes above 0")
    body = spec.worldbody.add_body(name=name, pos=position)
    body.add_freejoint(name=name)
    spec.add_text(name=f"{name}#object", data=shape)
    geom = add_solid(body, name, getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}"))
    geom.size[: _SHAPES[shape]], geom.mass, geom.rgba = size, mass, rgba
    # MuJoCo's contacts are as soft as their bodies are light, so fingers would sink deep into a small thing.
    geom.solimp[:2], geom.solref[:2], geom.priority, geom.friction[0] = (0.97, 0.99), (0.02, 1.0), 2, 1.0


def is_added_object(spec: mujoco.MjSpec, body: str) -> bool:
    return bool(spec.text(f"{body}#object"))


def object_bodies(model: mujoco.MjModel) -> list[int]:
    """The free bodies with no joint below them, but for one that is all there is to move."""
    counts = np.bincount(model.body_rootid[model.jnt_bodyid], minlength=model.nbody)
    loose = [body for body in free_bodies(model) if counts[body] == 1]
    return loose if len(loose) < model.njnt else loose[1:]


def object_geoms(model: mujoco.MjModel) -> np.ndarray:
    return np.flatnonzero(
        colliding_geoms(model) & np.isin(model.body_rootid[model.geom_bodyid], object_bodies(model))
    )
