"""Draws the first env of a batch, from a camera that follows the robot."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer
from PIL import Image, ImageDraw

from dppo.envs.rendering import RenderingError, backend_problem, choose_backend, drop_effects, free_viewer
from dppo.robots.model.names import names_of
from dppo.robots.model.pose import posed
from dppo.robots.model.rigid import carried_over
from dppo.robots.model.terrain import TERRAIN
from dppo.robots.physics.markers import Arrow, Marker
from dppo.robots.physics.simulation import Simulation

_WIDTH, _HEIGHT = 480, 360
_MOST_FACES_WITH_SHADOW = 50_000
_SHOWN_FIELDS = {
    **dict.fromkeys(("geom_size", "geom_pos", "geom_quat"), "geom"),
    **dict.fromkeys(("body_pos", "body_quat"), "body"),
    **dict.fromkeys(("jnt_pos", "jnt_axis"), "joint"),
    "site_pos": "site",
}
_STAGES = mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex, mujoco.mj_tendon


class Camera:
    def __init__(self, model: mujoco.MjModel, home: np.ndarray, base: str | None) -> None:
        """`model` is the task's model with its looks and all its joints, and `home` a pose of it."""
        choose_backend()
        drop_effects(model)
        model.vis.global_.offwidth, model.vis.global_.offheight = _WIDTH, _HEIGHT
        self.model, self.home, self.base, self.data = model, home, base, posed(model, home)
        self._measure_robot()
        self._allow_one_shadow()
        try:
            self.viewer = OffScreenViewer(model, self.data, _WIDTH, _HEIGHT, max_geom=model.ngeom + 2000)
        except Exception as error:  # GL bindings report a missing library as almost any type of error
            raise RenderingError(backend_problem(error)) from None
        self._aim()

    def pose(self, simulated: mujoco.MjModel, qpos: np.ndarray) -> None:
        self.data.qpos[:] = carried_over(qpos, simulated, self.model, self.home)
        for stage in _STAGES:
            stage(self.model, self.data)

    def follow(self, simulation: Simulation) -> None:
        """Shows its first env."""
        show_first_env(simulation, self.model, self.data)
        self.pose(simulation.scene.model, np.asarray(simulation.data("qpos")[0]))

    def hide_terrain(self) -> None:
        if (geom := mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_GEOM, TERRAIN)) >= 0:
            self.model.geom_rgba[geom, 3] = 0

    def picture(self, markers: Sequence[Marker], heading: str = "", footnote: str = "") -> np.ndarray:
        """uint8 `[height, width, 3]`"""
        model, data, viewer = self.model, self.data, self.viewer
        if self.base:
            viewer.cam.lookat[:2] = data.body(self.base).xpos[:2]
        for light in self.suns:
            data.light_xpos[light] = viewer.cam.lookat - 8 * self.size * data.light_xdir[light]
        viewer.make_context_current()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, viewer.vopt, None, viewer.cam, everything, viewer.scn)
        for geom in viewer.scn.geoms[: viewer.scn.ngeom]:
            if geom.type == mujoco.mjtGeom.mjGEOM_PLANE.value:
                geom.category = mujoco.mjtCatBit.mjCAT_DECOR.value  # keeps its own shadow off it
        for marker in markers[: viewer.scn.maxgeom - viewer.scn.ngeom]:
            self._draw(marker)
        mujoco.mjr_render(viewer.viewport, viewer.scn, viewer.con)
        pixels = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, viewer.viewport, viewer.con)
        return _captioned(pixels[::-1], heading, footnote) if heading else pixels[::-1]

    def close(self) -> None:
        free_viewer(self.viewer)

    def _measure_robot(self) -> None:
        model, data = self.model, self.data
        moving = model.body_weldid[model.geom_bodyid] != 0
        moving &= model.body_mocapid[model.body_rootid[model.geom_bodyid]] < 0
        if self.base:
            moving &= model.body_rootid[model.geom_bodyid] == model.body(self.base).id
        centres, radii = data.geom_xpos[moving], model.geom_rbound[moving, None]
        if not moving.any():  # a URDF may have no shapes but those for its looks, which MuJoCo doesn't read
            centres, radii = data.xpos, np.full((model.nbody, 1), 0.1)
        low, high = (centres - radii).min(0), (centres + radii).max(0)
        self.size, self.middle = float(np.linalg.norm(high - low)), (low + high) / 2
        self.has_looks = bool((model.geom_group[moving] < 3).any())
        model.stat.extent = self.size  # the clipping planes follow it, and a terrain makes it huge

    def _allow_one_shadow(self) -> None:
        """Without a shadow, feet seem to float. A small one that follows the robot is cheap unless meshes are fine."""
        model = self.model
        self.suns = np.flatnonzero(model.light_type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL.value)[:1]
        if self.base and model.nmeshface < _MOST_FACES_WITH_SHADOW:
            model.light_castshadow[self.suns] = 1
            model.vis.quality.shadowsize, model.vis.map.shadowclip = 512, 1.0

    def _aim(self) -> None:
        camera = self.viewer.cam
        camera.type, camera.lookat[:] = mujoco.mjtCamera.mjCAMERA_FREE, self.middle
        camera.distance = (1.45 if self.base else 2.2) * self.size
        camera.azimuth, camera.elevation = 120, -20
        if not self.has_looks:  # a model may have nothing but collision geoms
            self.viewer.vopt.geomgroup[:] = 1

    def _draw(self, marker: Marker) -> None:
        scene, kinds = self.viewer.scn, mujoco.mjtGeom
        geom, rgba, identity = scene.geoms[scene.ngeom], np.array(marker.rgba, np.float32), np.eye(3).ravel()
        scene.ngeom += 1
        if isinstance(marker, Arrow):
            start, end = np.array(marker.start, float), np.array(marker.end, float)
            mujoco.mjv_initGeom(geom, kinds.mjGEOM_ARROW, np.zeros(3), start, identity, rgba)
            mujoco.mjv_connector(geom, kinds.mjGEOM_ARROW, 0.012 * self.size, start, end)
        else:
            centre = np.array(marker.centre, float)
            size = np.full(3, float(marker.radius))
            mujoco.mjv_initGeom(geom, kinds.mjGEOM_SPHERE, size, centre, identity, rgba)


def show_first_env(simulation: Simulation, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Copies into a model with looks what events have changed of the first env's shapes and places."""
    simulated = simulation.scene.model
    for name in ("mocap_pos", "mocap_quat"):
        getattr(data, name)[:] = simulation.data(name)[0]
    for name, values in simulation.model_fields.items():
        if kind := _SHOWN_FIELDS.get(name):
            ids = [getattr(model, kind)(part).id for part in names_of(simulated, kind)]
            changed = (np.asarray(values[0]) != getattr(simulated, name)).any(-1)
            getattr(model, name)[np.array(ids)[changed]] = np.asarray(values[0])[changed]


def _captioned(pixels: np.ndarray, heading: str, footnote: str) -> np.ndarray:
    image = Image.fromarray(pixels)
    style: dict[str, Any] = {"fill": "white", "stroke_width": 1, "stroke_fill": "black", "font_size": 15}
    ImageDraw.Draw(image).text((8, 6), heading, **style)
    ImageDraw.Draw(image).text((8, _HEIGHT - 6), footnote, anchor="ld", **style)
    return np.asarray(image)
