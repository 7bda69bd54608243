"""Compiles a spec without changing it."""

import warnings

import mujoco

from dppo.errors import InputError

_ALWAYS_FROM_GEOMS = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE.value


def compiled(spec: mujoco.MjSpec, source: str = "the model", looks: bool = True) -> mujoco.MjModel:
    """Compiles a copy, since compiling changes a spec. Without `looks`, only geoms that collide are kept."""
    spec = spec.copy()
    if not looks:  # where all geoms give inertia, MuJoCo can't do without the visual ones
        spec.compiler.discardvisual = int(spec.compiler.inertiafromgeom) != _ALWAYS_FROM_GEOMS
    try:
        with warnings.catch_warnings(action="ignore"):
            return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise broken(source, error) from None


def broken(source: str, error: Exception) -> InputError:
    return InputError(f"MuJoCo can't load {source}: {one_line(error)}")


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
