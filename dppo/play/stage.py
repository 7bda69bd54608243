"""Shows a MuJoCo model in a viser scene, and keeps it posed as the player's env."""

from typing import Any

import mujoco
import numpy as np
import trimesh

from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model.pose import posed
from dppo.robots.model.rigid import carried_over
from dppo.robots.physics.camera import show_first_env
from dppo.robots.physics.markers import Arrow, Marker

_KINDS = mujoco.mjtGeom
_TILES = 40


class Stage:
    """All hangs in one frame, which moves against the base so that the robot stays in view."""

    def __init__(self, scene: Any, env: MujocoTaskEnv) -> None:
        self.scene, self.env, self.model = scene, env, env.task.visual_model()
        model = self.model
        self.data = data = posed(model, env.task.whole_home)
        self.world = scene.add_frame("/world", show_axes=False)
        moves = (model.body_weldid[model.geom_bodyid] != 0) & (model.body_mocapid[model.geom_bodyid] < 0)
        self.size = float(np.linalg.norm(np.ptp(data.xpos[model.body_mocapid < 0], axis=0))) + 0.3
        self.middle = (0.0, 0.0, float(data.geom_xpos[moves, 2].mean()) if moves.any() else 0.3)
        shown = (model.geom_group < 3) | (not (model.geom_group[moves] < 3).any())
        self.bodies: dict[int, Any] = {}
        self.floor = None
        for geom in np.flatnonzero(shown).tolist():
            self._add_geom(geom)
        self.markers: list[Any] = []

    def update(self) -> None:
        env, model, data = self.env, self.model, self.data
        show_first_env(env.simulation, model, data)
        qpos = env.simulation.data("qpos")[0]
        data.qpos[:] = carried_over(qpos, env.scene.model, model, env.task.whole_home)
        mujoco.mj_kinematics(model, data)
        if env.scene.base:
            x, y, _ = data.body(env.scene.base).xpos
            self.world.position = -x, -y, 0.0
            if self.floor:  # the grid is finite, so it moves along by whole tiles
                self.floor.position = round(x), round(y), self.floor.position[2]
        for body, handle in self.bodies.items():
            handle.position, handle.wxyz = data.xpos[body].copy(), data.xquat[body].copy()
        for index, marker in enumerate(env.task.markers(env.state())):
            self._show_marker(index, marker)

    def _add_geom(self, geom: int) -> None:
        model, body = self.model, int(self.model.geom_bodyid[geom])
        if model.geom_type[geom] == _KINDS.mjGEOM_PLANE.value:
            place = tuple(self.data.geom_xpos[geom])
            self.floor = self.scene.add_grid(
                f"/world/floor{geom}", _TILES, _TILES, cell_size=0.25, section_size=1.0, position=place
            )
            return
        has_own_colour = model.geom_matid[geom] < 0 or (model.geom_rgba[geom] != (0.5, 0.5, 0.5, 1)).any()
        rgba = model.geom_rgba[geom] if has_own_colour else model.mat_rgba[model.geom_matid[geom]]
        if (shape := _shape(model, geom)) is None or not rgba[3]:
            return
        if body not in self.bodies:
            self.bodies[body] = self.scene.add_frame(f"/world/body{body}", show_axes=False)
        self.scene.add_mesh_simple(
            f"/world/body{body}/geom{geom}",
            *shape,
            color=_colour(rgba),
            flat_shading=model.geom_type[geom]
            in (_KINDS.mjGEOM_BOX.value, _KINDS.mjGEOM_HFIELD.value, _KINDS.mjGEOM_CYLINDER.value),
            position=model.geom_pos[geom],
            wxyz=model.geom_quat[geom],
        )

    def _show_marker(self, index: int, marker: Marker) -> None:
        if index == len(self.markers):
            unit = trimesh.creation.icosphere(2)
            if isinstance(marker, Arrow):
                unit = trimesh.creation.revolve([(0, 0), (1, 0), (1, 0.75), (2.2, 0.75), (0, 1)], sections=12)
            look = {"color": _colour(marker.rgba), "opacity": marker.rgba[3], "cast_shadow": False}
            self.markers.append(
                self.scene.add_mesh_simple(f"/world/marker{index}", unit.vertices, unit.faces, **look)
            )
        handle = self.markers[index]
        if isinstance(marker, Arrow):
            way, turn = np.subtract(marker.end, marker.start), np.zeros(4)
            mujoco.mju_quatZ2Vec(turn, way)
            handle.position, handle.wxyz = np.array(marker.start), turn
            handle.scale = 0.012 * self.size, 0.012 * self.size, max(0.5 * float(np.linalg.norm(way)), 1e-3)
        else:
            handle.position, handle.scale = np.array(marker.centre), float(marker.radius)


def _shape(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Points and triangles, in the geom's frame."""
    size, make = model.geom_size[geom], trimesh.creation
    match model.geom_type[geom]:
        case _KINDS.mjGEOM_SPHERE.value:
            shape = make.icosphere(2, size[0])
        case _KINDS.mjGEOM_ELLIPSOID.value:
            shape = make.icosphere(2).apply_scale(size)
        case _KINDS.mjGEOM_CAPSULE.value:
            shape = make.capsule(2 * size[1], size[0], count=(12, 16))
        case _KINDS.mjGEOM_CYLINDER.value:
            shape = make.cylinder(size[0], 2 * size[1])
        case _KINDS.mjGEOM_BOX.value:
            shape = make.box(2 * size)
        case _KINDS.mjGEOM_MESH.value:
            mesh = model.mesh(model.geom_dataid[geom])
            return model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]], model.mesh_face[mesh.faceadr[0] :][
                : mesh.facenum[0]
            ]
        case _KINDS.mjGEOM_HFIELD.value:
            return _height_field(model.hfield(model.geom_dataid[geom]))
        case _:
            return None
    return shape.vertices, shape.faces


def _height_field(field: Any) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = field.data.shape
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    near = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = np.concatenate(
        [near + np.array(corners) for corners in ((0, 1, columns + 1), (0, columns + 1, columns))]
    )
    return np.stack([x, y, field.data], -1).reshape(-1, 3) * field.size[:3], faces


def _colour(rgba: Any) -> tuple[int, ...]:
    return tuple(round(255 * float(share)) for share in rgba[:3])
