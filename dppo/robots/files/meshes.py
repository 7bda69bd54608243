"""Finds a model's meshes, and converts those that MuJoCo can't read."""

import logging
import re
from collections import defaultdict
from pathlib import Path

import mujoco
import numpy as np

from dppo.envs.mujoco.record import colliding_geoms
from dppo.errors import InputError
from dppo.robots.files.packages import Search
from dppo.robots.model.compiling import compiled, one_line
from dppo.robots.model.names import Names, find, listed

_SHELL = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
_LEAST_THICKNESS = 1e-4  # m


def repair_meshes(
    spec: mujoco.MjSpec, source: str, search: Search, skipped: Names | None, is_urdf: bool
) -> list[str]:
    """A mesh that can't be had is left out if it is only for the looks. Returns what was done."""
    done, users = defaultdict(list), defaultdict(list)
    for geom in spec.geoms:
        users[geom.meshname].append(geom)
    meshes = [mesh for mesh in spec.meshes if mesh.file and mesh.file not in spec.assets]
    unwanted = (
        find([mesh.name or Path(mesh.file).stem for mesh in meshes], skipped, "mesh") if skipped else []
    )
    for index, mesh in enumerate(meshes):
        mesh.name = name = mesh.name or Path(mesh.file).stem
        if index in unwanted:
            _leave_out(spec, mesh, users[name])
            done["left out the meshes"].append(name)
            continue
        solid = [geom for geom in users[name] if _is_solid(spec, geom)]
        try:
            if _make_readable(mesh, search, spec.strippath, bool(solid), is_urdf):
                done["converted the meshes"].append(name)
        except InputError as error:
            if needed := solid or [geom for geom in users[name] if _has_mass(spec, geom)]:
                raise InputError(
                    f"the mesh {name} of the link {needed[0].parent.name} in {source} can't be loaded: {error} "
                    f"To do without that shape, set skip_meshes={name}."
                ) from None
            _leave_out(spec, mesh, users[name])
            done["left out the unreadable visual meshes"].append(name)
    spec.strippath = False
    return [f"{what} {listed(names)}" for what, names in done.items()]


def check_mesh_sizes(model: mujoco.MjModel, source: str) -> None:
    """A mesh in millimetres that the file doesn't scale would bury the robot."""
    moves = model.body_weldid[model.geom_bodyid] != 0
    is_mesh = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH.value
    radii = model.geom_rbound * (is_mesh & moves & colliding_geoms(model))
    span = np.linalg.norm(model.body_pos[model.body_parentid != 0], axis=1).sum()
    if span and radii.max(initial=0) > max(10 * span, 5.0):
        geom = model.geom(radii.argmax())
        name = model.mesh(geom.dataid[0]).name
        raise InputError(
            f"the mesh {name} of the link {model.body(geom.bodyid[0]).name} in {source} is {2 * radii.max():.0f} m "
            f'wide. If it is in millimetres, give it scale="0.001 0.001 0.001" in the file, or set skip_meshes={name}.'
        )


def _make_readable(
    mesh: mujoco.MjsMesh, search: Search, strip_path: bool, must_collide: bool, is_urdf: bool
) -> bool:
    """Returns whether it had to be converted."""
    folder = mesh.compiler.meshdir
    file = (strip_path and search.file(Path(mesh.file).name, folder)) or search.file(mesh.file, folder)
    if not file:
        raise InputError(f"there is no file {mesh.file}. Say which folder has it with packages=FOLDER.")
    mesh.file = str(file)
    # An MJCF's author saw what MuJoCo makes of its meshes, and a URDF's did not.
    if not (is_urdf and _has_several_objects(file)) and _compiles(mesh, must_collide):
        return False
    points, faces = _read(file, must_collide)
    mesh.file, mesh.content_type = "", ""
    mesh.uservert, mesh.userface = points.ravel(), faces.ravel()
    if not _compiles(mesh, must_collide):
        mesh.inertia = _SHELL  # it encloses no volume
    return True


def _has_several_objects(file: Path) -> bool:
    """MuJoCo reads only the first object's faces from an OBJ file, such as one piece of a convex decomposition."""
    if file.suffix.lower() != ".obj":
        return False
    return sum(b"\nf " in part for part in re.split(rb"\n[og]\b", file.read_bytes())) > 1


def _compiles(mesh: mujoco.MjsMesh, must_collide: bool) -> bool:
    """MuJoCo caches what it reads, so the whole model compiles the sooner."""
    alone = mujoco.MjSpec()
    names = ("file", "content_type", "scale", "inertia", "uservert", "userface", "maxhullvert")
    alone.add_mesh(name="mesh", **{name: getattr(mesh, name) for name in names})
    bits = int(must_collide)
    alone.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh", contype=bits, conaffinity=bits)
    try:
        compiled(alone)
    except InputError:
        return False
    return True


def _read(file: Path, as_hull: bool) -> tuple[np.ndarray, np.ndarray]:
    """The points and the triangles. MuJoCo collides a mesh by its convex hull, so that is all that it needs."""
    import trimesh

    logging.getLogger("trimesh").setLevel(logging.ERROR)
    try:
        scene = trimesh.load_scene(file, skip_materials=True)
        shape = scene.to_mesh()
        # Of the formats, only COLLADA states its unit. ROS heeds that, and not its up axis.
        if file.suffix.lower() == ".dae" and (unit := next(iter(scene.geometry.values())).units):
            shape.apply_scale(trimesh.units.unit_conversion(unit, "meters"))
        if len(shape.faces) == 0:
            raise ValueError("it has no faces")
        if as_hull:
            points = shape.vertices
            if np.linalg.matrix_rank(points - points[0], 1e-9) < 3:
                points = np.concatenate([points, points + _LEAST_THICKNESS * shape.face_normals[0]])
            shape = trimesh.convex.convex_hull(points)
    except Exception as error:  # each format's reader has errors of its own
        raise InputError(f"{file} can't be read ({one_line(error) or type(error).__name__}).") from None
    return np.asarray(shape.vertices), np.asarray(shape.faces)


def _leave_out(spec: mujoco.MjSpec, mesh: mujoco.MjsMesh, geoms: list[mujoco.MjsGeom]) -> None:
    names = {geom.name for geom in geoms}
    pairs = [pair for pair in spec.pairs if names & {pair.geomname1, pair.geomname2}]
    for part in (*pairs, *geoms, mesh):
        spec.delete(part)


def _is_solid(spec: mujoco.MjSpec, geom: mujoco.MjsGeom) -> bool:
    is_paired = any(geom.name in (pair.geomname1, pair.geomname2) for pair in spec.pairs)
    return bool(geom.contype or geom.conaffinity or is_paired)


def _has_mass(spec: mujoco.MjSpec, geom: mujoco.MjsGeom) -> bool:
    always = spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    low, high = spec.compiler.inertiagrouprange
    weighs = (geom.density if np.isnan(geom.mass) else geom.mass) > 0 and low <= geom.group <= high
    return bool(weighs and (always or not geom.parent.explicitinertial) and geom.parent.name != "world")
