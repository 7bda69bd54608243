"""The height of the ground under any point."""

import mujoco
import numpy as np

from dppo.envs.mujoco.record import colliding_geoms
from dppo.robots.model.objects import object_geoms


def ground_geoms(model: mujoco.MjModel) -> np.ndarray:
    """The ids of the solid geoms that no joint moves."""
    return np.flatnonzero(colliding_geoms(model) & (model.body_treeid[model.geom_bodyid] < 0))


def seen_groups(with_objects: bool) -> tuple[int, ...]:
    """What rays see of a model that a `Ground` has sorted into the ground, the robot and loose objects."""
    return 1, 0, int(with_objects), 0, 0, 0


class Ground:
    """Level planes and height fields are looked up directly. Any other ground takes rays, which are slower."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        geoms, kinds = ground_geoms(model), mujoco.mjtGeom
        level = geoms[(data.geom_xmat[geoms] == np.eye(3).ravel()).all(1)]
        is_fixed = model.body_mocapid[model.body_rootid[model.geom_bodyid[level]]] < 0
        planes = level[is_fixed & (model.geom_type[level] == kinds.mjGEOM_PLANE.value)]
        fields = level[model.geom_type[level] == kinds.mjGEOM_HFIELD.value]
        self.fields = [HeightField(model, data, geom) for geom in fields]
        self.needs_rays = len(planes) + len(fields) < len(geoms)
        heights, radii = data.geom_xpos[geoms, 2], model.geom_rbound[geoms]
        floor = data.geom_xpos[planes, 2].max() if len(planes) else (heights - radii).min(initial=0)
        self.floor = float(floor)
        """The height where there is no other ground."""
        self.top = float((heights + radii).max(initial=0.0)) + 10.0
        # Rays choose geoms by group and skip invisible ones. This model is never drawn, so both are free to use.
        model.geom_group[:], model.geom_group[geoms], model.geom_rgba[:] = 1, 0, 1.0
        model.geom_group[object_geoms(model)] = 2


class HeightField:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> None:
        field = model.hfield(model.geom_dataid[geom])
        self.mocap = int(model.body_mocapid[model.body_rootid[model.geom_bodyid[geom]]])
        self.cells = np.array(field.data.shape[::-1]) - 1
        self.per_metre = self.cells / (2 * field.size[:2])
        corner = data.geom_xpos[geom] - [*field.size[:2], 0.0]
        self.origin = (corner - (data.mocap_pos[self.mocap] if self.mocap >= 0 else 0.0))[None]
        self.heights = field.data.astype(float).ravel() * field.size[2]

    def height(self, points: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """On the two triangles into which MuJoCo cuts each cell; minus infinity beyond the edges."""
        x = (points[..., 0] - origin[:, :1]) * self.per_metre[0]
        y = (points[..., 1] - origin[:, 1:2]) * self.per_metre[1]
        column, row, stride = np.floor(x), np.floor(y), self.cells[0] + 1
        inside = (np.minimum(column, row) >= 0) & (column < self.cells[0]) & (row < self.cells[1])
        x, y = x - column, y - row
        corner = ((row * stride + column) * inside).astype(np.int64)
        heights = np.asarray(self.heights, like=corner)
        near, far = heights[corner], heights[corner + stride + 1]
        side = heights[corner + np.where(x > y, 1, stride)]
        height = near + np.maximum(x, y) * (side - near) + np.minimum(x, y) * (far - side)
        return np.where(inside, height + origin[:, 2:], -np.inf)
