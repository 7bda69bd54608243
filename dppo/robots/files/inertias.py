"""Mends masses and inertias that no body can have. Makers' files are full of such placeholders."""

from collections import defaultdict

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.model.compiling import compiled
from dppo.robots.model.names import listed

_DENSITY = 1000.0  # kg/m^3
_LEAST_MASS = 1e-3  # kg
_HAD_NONE = "worked out an inertia for the links with none:"
_TINY = 1e-14  # MuJoCo refuses a moving body with less


def repair_inertias(spec: mujoco.MjSpec, source: str, is_urdf: bool) -> list[str]:
    """Returns what was done."""
    done, bodies = defaultdict(list), spec.bodies[1:]
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
        return []
    stated = [body for body in bodies if body.explicitinertial]
    for body in stated:
        if not (np.isfinite([body.mass, *body.inertia]).all() and body.mass >= 0):
            raise InputError(
                f"the link {body.name} in {source} has a mass of {body.mass:g} or no finite inertia"
            )
        if not spec.compiler.balanceinertia or _moments(body)[0].min() <= 0:
            done[_mend(body)].append(body.name)
    if is_urdf and any(body.mass for body in stated):
        # In a URDF a link with no <inertial> weighs nothing, where MuJoCo would fill its shapes with water.
        for body in (body for body in bodies if not body.explicitinertial and body.geoms):
            if any(link.explicitinertial and link.mass for link in _rigid_group(body)):
                body.explicitinertial, body.mass, body.ipos = True, 0.0, (0, 0, 0)
    elif is_urdf:
        done["the file has no masses, so its shapes weigh as much as water:"] += [
            b.name for b in bodies if b.geoms
        ]
    if not (spec.compiler.boundmass and spec.compiler.boundinertia):
        for body in (body for body in bodies if body.joints and not any(map(_weighs, fixed_to(body)))):
            body.explicitinertial, body.mass, body.ipos = True, _LEAST_MASS, (0, 0, 0)
            _set_moments(body, np.full(3, _of_a_ball(_LEAST_MASS)), np.eye(3))
            done["gave 1 g to the moving links with no mass:"].append(body.name)
    _fill_shapes(spec, done.get(_HAD_NONE, []), source)
    return [f"{what} {listed(names)}" for what, names in done.items() if what and names]


def _mend(body: mujoco.MjsBody) -> str:
    """Returns what it did, or nothing."""
    moments, axes = _moments(body)
    if not body.mass:
        if np.isfinite(body.fullinertia[0]) or moments.any():
            _set_moments(body, np.zeros(3), np.eye(3))
        return ""
    if moments.max() < _TINY:
        _set_moments(body, np.full(3, _of_a_ball(body.mass)), np.eye(3))
        return _HAD_NONE
    small, middle, large = moments
    if small >= _TINY and small + middle >= large:
        return ""
    # Each moment is at most the sum of the other two. The smaller ones are raised as little as that needs.
    middle = max(middle, large / 2)
    _set_moments(body, np.array([max(small, large - middle, 0.01 * large) * 1.0001, middle, large]), axes)
    return "made possible the inertia of"


def _fill_shapes(spec: mujoco.MjSpec, names: list[str], source: str) -> None:
    """Spreads each link's mass evenly over its shapes. One without any stays a ball."""
    if not (names := [name for name in names if any(geom.density for geom in spec.body(name).geoms)]):
        return
    filled = spec.copy()
    for body in map(filled.body, names):
        body.explicitinertial, body.ipos[0], body.inertia = False, np.nan, (0, 0, 0)
    model = compiled(filled, source)
    for body, solid in ((spec.body(name), model.body(name)) for name in names):
        if solid.mass[0] > 0:
            body.inertia, body.iquat = solid.inertia * body.mass / solid.mass[0], solid.iquat


def _moments(body: mujoco.MjsBody) -> tuple[np.ndarray, np.ndarray]:
    """The principal moments, the smallest first, and their axes as columns in the inertial's frame."""
    xx, yy, zz, xy, xz, yz = (
        body.fullinertia if np.isfinite(body.fullinertia[0]) else (*body.inertia, 0, 0, 0)
    )
    moments, axes = np.linalg.eigh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    return moments, axes * np.sign(np.linalg.det(axes))


def _set_moments(body: mujoco.MjsBody, moments: np.ndarray, axes: np.ndarray) -> None:
    turn, turned = np.zeros(4), np.zeros(4)
    mujoco.mju_mat2Quat(turn, axes.ravel())
    mujoco.mju_mulQuat(turned, body.iquat, turn)
    # Rounded, since the last bits of an eigenvector depend on the processor.
    body.inertia, body.iquat = moments.astype(np.float32), turned.round(7)
    body.fullinertia[0] = np.nan


def _of_a_ball(mass: float) -> float:
    radius = (3 * mass / (4 * np.pi * _DENSITY)) ** (1 / 3)
    return float(0.4 * mass * radius**2)


def _weighs(body: mujoco.MjsBody) -> bool:
    if body.explicitinertial:
        return bool(body.mass)
    return any((geom.density if np.isnan(geom.mass) else geom.mass) > 0 for geom in body.geoms)


def fixed_to(body: mujoco.MjsBody) -> list[mujoco.MjsBody]:
    """The body and those below it that no joint parts from it."""
    return [body, *(link for child in body.bodies if not child.joints for link in fixed_to(child))]


def _rigid_group(body: mujoco.MjsBody) -> list[mujoco.MjsBody]:
    while not body.joints and body.parent.name != "world":
        body = body.parent
    return fixed_to(body)
