"""The ground: a floor, rough terrain, and their height under any point."""

from typing import Any

import mujoco
import numpy as np
from scipy import ndimage

from dppo.envs.mujoco.record import colliding_geoms
from dppo.errors import InputError

TERRAIN = "terrain"
"""The name of the rough terrain's mocap body, geom and height field."""

_PLANE, _HEIGHT_FIELD = mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD
_POINTS_PER_BLOCK = 4
_BLOCKS = 44  # along each side
_ALL_BITS = 2**31 - 1


def add_floor(spec: mujoco.MjSpec) -> bool:
    """Adds a plane at z = 0 with a light and a sky, unless the world has a solid geom. Returns whether it did."""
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
    floor = _add_ground(spec.worldbody, "floor#added" if spec.geom("floor") else "floor", _PLANE)
    floor.size, floor.material = (0, 0, 1), material.name
    sun = spec.worldbody.add_light(dir=(0.5, 0.3, -0.8), diffuse=(0.6, 0.6, 0.6), specular=(0.1, 0.1, 0.1))
    sun.type, sun.mode = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, mujoco.mjtCamLight.mjCAMLIGHT_FIXED
    return True


def add_rough_terrain(spec: mujoco.MjSpec, height: float, block: float) -> float:
    """Adds square blocks of width `block` on rolling ground, up to `height` above the floor.

    The terrain is a mocap body, which `events.raise_terrain` sinks into the floor at levels below 1.
    Returns the distance from its middle to its edges.
    """
    if spec.body(TERRAIN) or spec.geom(TERRAIN):
        raise InputError(f"the model has a part named {TERRAIN!r} already, so no rough terrain can be added")
    rng = np.random.default_rng(0)  # part of the task, and the same in every run
    blocks = rng.random((_BLOCKS, _BLOCKS)).repeat(_POINTS_PER_BLOCK, 0).repeat(_POINTS_PER_BLOCK, 1)
    hills = ndimage.gaussian_filter(rng.random(blocks.shape), 1.5 * _POINTS_PER_BLOCK, mode="wrap")
    heights = 0.6 * blocks + 0.4 * (hills - hills.min()) / np.ptp(hills)
    reach, points = _BLOCKS * block / 2, len(heights)
    size = (reach, reach, height, height)
    spec.add_hfield(name=TERRAIN, nrow=points, ncol=points, size=size, userdata=heights.ravel().tolist())
    geom = _add_ground(spec.worldbody.add_body(name=TERRAIN, mocap=True), TERRAIN, _HEIGHT_FIELD)
    geom.hfieldname, geom.rgba = TERRAIN, (0.62, 0.54, 0.42, 1.0)
    return reach


def ground_geoms(model: mujoco.MjModel) -> np.ndarray:
    """The ids of the solid geoms that no joint moves."""
    return np.flatnonzero(colliding_geoms(model) & (model.body_treeid[model.geom_bodyid] < 0))


def _add_ground(body: mujoco.MjsBody, name: str, kind: mujoco.mjtGeom) -> mujoco.MjsGeom:
    """Sets all that the model's defaults for the robot's geoms could have changed."""
    geom = body.add_geom(name=name, type=kind, contype=_ALL_BITS, conaffinity=_ALL_BITS, condim=3, group=0)
    geom.pos, geom.quat, geom.rgba, geom.material = (0, 0, 0), (1, 0, 0, 0), (0.5, 0.5, 0.5, 1), ""
    geom.fromto[0] = np.nan
    return geom


class Ground:
    """Level planes and height fields are looked up directly. Any other ground takes rays, which are slower."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.model, self.data, geoms = model, data, ground_geoms(model)
        is_level = (data.geom_xmat[geoms] == np.eye(3).ravel()).all(1)
        planes = geoms[is_level & (model.geom_type[geoms] == _PLANE.value)]
        self.fields = geoms[is_level & (model.geom_type[geoms] == _HEIGHT_FIELD.value)].tolist()
        self.needs_rays = len(planes) + len(self.fields) < len(geoms)
        # Where there is no ground, it counts as lying below all that there is.
        bottom = (data.geom_xpos[geoms, 2] - model.geom_rbound[geoms]).min(initial=0.0)
        self.floor = float(data.geom_xpos[planes, 2].max() if len(planes) else bottom)
        self.top = float((data.geom_xpos[geoms, 2] + model.geom_rbound[geoms]).max(initial=0.0)) + 1.0
        # Rays choose geoms by group and skip invisible ones. This model is never drawn, so both are free to use.
        model.geom_group[:], model.geom_group[geoms], model.geom_rgba[:] = 1, 0, 1.0

    def height(
        self, points: np.ndarray, mocap_pos: np.ndarray, batch: Any, ids: np.ndarray | None
    ) -> np.ndarray:
        """points `[B, K, 2 or 3]`, mocap_pos `[B, nmocap, 3]` -> `[B, K]`"""
        if self.needs_rays:
            origins = np.concatenate([points[..., :2], np.full((*points.shape[:2], 1), self.top)], axis=-1)
            distances, _ = batch.ray(origins, (0, 0, -1), geomgroup=(1, 0, 0, 0, 0, 0), ids=ids)
            return np.where(distances < 0, self.floor, self.top - distances)
        heights = np.full(points.shape[:2], self.floor)
        for geom in self.fields:
            origin, mocap = (
                self.data.geom_xpos[geom][None],
                self.model.body_mocapid[self.model.geom_bodyid[geom]],
            )
            if mocap >= 0:
                origin = origin + (mocap_pos[:, mocap] - self.data.mocap_pos[mocap])
            heights = np.maximum(heights, self._field_height(geom, points, origin))
        return heights

    def _field_height(self, geom: int, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """On the two triangles into which MuJoCo cuts each cell."""
        model, field = self.model, self.model.geom_dataid[geom]
        (reach_x, reach_y, top, _), rows, columns = (
            model.hfield_size[field],
            model.hfield_nrow[field],
            model.hfield_ncol[field],
        )
        x = (points[..., 0] - (origin[:, :1] - reach_x)) * ((columns - 1) / (2 * reach_x))
        y = (points[..., 1] - (origin[:, 1:2] - reach_y)) * ((rows - 1) / (2 * reach_y))
        column, row = np.floor(x), np.floor(y)
        inside = (column >= 0) & (column < columns - 1) & (row >= 0) & (row < rows - 1)
        x, y = x - column, y - row
        corner = ((row * columns + column) * inside).astype(np.int64) + model.hfield_adr[field]
        data = model.hfield_data
        near, side, far = (
            data[corner],
            data[corner + np.where(x > y, 1, columns)],
            data[corner + (columns + 1)],
        )
        share = near + np.maximum(x, y) * (side - near) + np.minimum(x, y) * (far - side)
        return np.where(inside, origin[:, 2:] + share * top, self.floor)
