"""The ground: a floor, rough terrain, stairs and slopes."""

import mujoco
import numpy as np
from scipy import ndimage

from dppo.errors import InputError

TERRAIN = "terrain"
"""The name of the rough terrain's mocap body, geom and height field."""

_PLANE, _HEIGHT_FIELD = mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD
_POINTS_PER_BLOCK = 4
_BLOCKS = 44  # along each side
_ALL_BITS = 2**31 - 1


def add_floor(spec: mujoco.MjSpec, height: float = 0.0) -> bool:
    """Adds a plane with a light and a sky, unless the world has a solid geom. Returns whether it did."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    if any(geom.contype or geom.conaffinity or geom.name in paired for geom in spec.worldbody.geoms):
        return False
    builtin, kinds = mujoco.mjtBuiltin, mujoco.mjtTexture
    if not any(texture.type == kinds.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = {"rgb1": (0.55, 0.7, 0.88), "rgb2": (0.9, 0.93, 0.96), "width": 32, "height": 192}
        spec.add_texture(
            name="floor#sky", type=kinds.mjTEXTURE_SKYBOX, builtin=builtin.mjBUILTIN_GRADIENT, **sky
        )
    tiles = {"rgb1": (0.56, 0.6, 0.64), "rgb2": (0.44, 0.48, 0.53), "width": 64, "height": 64}
    spec.add_texture(name="floor#tiles", type=kinds.mjTEXTURE_2D, builtin=builtin.mjBUILTIN_CHECKER, **tiles)
    material = spec.add_material(name="floor#tiles", texrepeat=(2, 2), texuniform=True, specular=0.0)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "floor#tiles"
    floor = add_solid(spec.worldbody, "floor#added" if spec.geom("floor") else "floor", _PLANE)
    floor.pos, floor.size, floor.material = (0, 0, height), (0, 0, 1), material.name
    sun = spec.worldbody.add_light(
        dir=(0.3, 0.25, -0.9), diffuse=(0.5, 0.5, 0.5), ambient=(0.12, 0.12, 0.12), specular=(0.1, 0.1, 0.1)
    )
    sun.type, sun.mode = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, mujoco.mjtCamLight.mjCAMLIGHT_FIXED
    return True


def add_rough_terrain(spec: mujoco.MjSpec, height: float, block: float) -> float:
    """Adds square blocks of width `block` on rolling ground, up to `height` above the floor.

    The terrain is a mocap body, which `events.raise_terrain` sinks into the floor at levels below 1.
    Returns the distance from its middle to its edges.
    """
    rng = np.random.default_rng(0)  # part of the task, and the same in every run
    blocks = rng.random((_BLOCKS, _BLOCKS)).repeat(_POINTS_PER_BLOCK, 0).repeat(_POINTS_PER_BLOCK, 1)
    hills = ndimage.gaussian_filter(rng.random(blocks.shape), 1.5 * _POINTS_PER_BLOCK, mode="wrap")
    heights = 0.6 * blocks + 0.4 * (hills - hills.min()) / np.ptp(hills)
    return _add_terrain(spec, heights, height, _BLOCKS * block / 2)


def add_stairs(spec: mujoco.MjSpec, rise: float, tread: float, steps: int = 4) -> float:
    """Adds square pyramids of this many steps, side by side. It is a terrain as that of `add_rough_terrain`."""
    cells = _POINTS_PER_BLOCK * (2 * steps + 3)  # across a pyramid, with a landing on top and below
    rings = np.minimum(_from_the_edges(cells) // _POINTS_PER_BLOCK, steps)
    return _add_terrain(spec, rings / steps, rise * steps, (len(rings) - 1) * tread / _POINTS_PER_BLOCK / 2)


def add_slopes(spec: mujoco.MjSpec, grade: float, length: float) -> float:
    """Adds square hills with flat tops, whose sides rise by `grade` over this length. It is such a terrain too."""
    run = 4 * _POINTS_PER_BLOCK
    rings = (_from_the_edges(3 * run) - run // 4).clip(0, run)
    return _add_terrain(spec, rings / run, grade * length, (len(rings) - 1) * length / run / 2)


def _from_the_edges(cells: int) -> np.ndarray:
    """For each point of a grid of square tiles, how many cells it is from its tile's nearest edge."""
    along = np.arange(round(_BLOCKS * _POINTS_PER_BLOCK / cells + 1) * cells) % cells
    inward = np.minimum(along, cells - 1 - along)
    return np.asarray(np.minimum.outer(inward, inward))


def _add_terrain(spec: mujoco.MjSpec, heights: np.ndarray, height: float, reach: float) -> float:
    if spec.body(TERRAIN) or spec.geom(TERRAIN):
        raise InputError(f"the model has a part named {TERRAIN!r} already, so no terrain can be added")
    if not (height > 0 and reach > 0):
        raise InputError("a terrain's sizes must be above 0")
    points = len(heights)
    size = (reach, reach, height, height)
    spec.add_hfield(name=TERRAIN, nrow=points, ncol=points, size=size, userdata=heights.ravel().tolist())
    geom = add_solid(spec.worldbody.add_body(name=TERRAIN, mocap=True), TERRAIN, _HEIGHT_FIELD)
    geom.hfieldname, geom.rgba = TERRAIN, (0.62, 0.54, 0.42, 1.0)
    return reach


def add_solid(body: mujoco.MjsBody, name: str, kind: mujoco.mjtGeom) -> mujoco.MjsGeom:
    """Sets all that the model's defaults for the robot's geoms could have changed."""
    geom = body.add_geom(name=name, type=kind, contype=_ALL_BITS, conaffinity=_ALL_BITS, condim=3, group=0)
    geom.pos, geom.quat, geom.rgba, geom.material = (0, 0, 0), (1, 0, 0, 0), (0.5, 0.5, 0.5, 1), ""
    geom.fromto[0] = np.nan
    return geom
