"""Films a robot's trial, with the parts that dppo took for its base, its feet and its tip marked."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import mujoco
import numpy as np

from dppo.robots.model.scene import Part
from dppo.robots.physics.camera import Camera
from dppo.robots.physics.markers import Arrow, Marker, Sphere
from dppo.robots.trials.motions import DRIVE_SECONDS, HOLD_SECONDS, Motions

FPS = 15
_COLOURS = {"base": (0.9, 0.15, 0.15, 0.7), "feet": (0.1, 0.8, 0.3, 0.7), "tip": (0.15, 0.35, 0.95, 0.7)}
_LEGEND = {"base": "red: base and forward", "feet": "green: feet", "tip": "blue: tip"}


def film(
    model: mujoco.MjModel, home: np.ndarray, all_motions: Sequence[Motions], marked: dict[str, list[Part]]
) -> Iterator[np.ndarray]:
    """Pictures of the robot's own physics, with the fast one to its right. `model` has the looks."""
    reference = all_motions[0]
    shots = [("holds its home pose", "on_ground", 0, HOLD_SECONDS)]
    shots += [
        (f"drives {control.name}", "driven", env, DRIVE_SECONDS)
        for env, control in enumerate(reference.controls)
    ]
    legend = "\n".join(_LEGEND[name] for name in marked)
    with closing(Camera(model, home, reference.scene.base)) as camera:
        camera.hide_terrain()
        for caption, name, env, seconds in shots:
            for share in np.linspace(0, 1, round(1.5 * seconds * FPS)):
                pictures = []
                for motions, physics in zip(all_motions, ("own physics", "fast physics"), strict=False):
                    poses = getattr(motions, name).qpos[:, env]
                    pose = poses[round(share * (len(poses) - 1))].copy()
                    if (
                        name == "driven" and motions.scene.base
                    ):  # it floats far away, and is shown as if it hung
                        base = slice(motions.scene.base_columns[0], motions.scene.base_columns[0] + 7)
                        pose[base] = motions.scene.home[base] + (0, 0, 0.1 * camera.size, 0, 0, 0, 0)
                    camera.pose(motions.model, pose)
                    pictures.append(camera.picture(_markers(camera, marked), f"{physics}: {caption}", legend))
                yield np.hstack(pictures)


def _markers(camera: Camera, marked: dict[str, list[Part]]) -> list[Marker]:
    markers: list[Marker] = []
    for role, parts in marked.items():
        for kind, name in parts:
            part = getattr(camera.data, kind)(name)
            markers.append(Sphere(part.xpos, 0.04 * camera.size, _COLOURS[role]))
            if role == "base":
                markers.append(
                    Arrow(part.xpos, part.xpos + 0.9 * camera.size * part.xmat[::3], _COLOURS[role])
                )
    return markers
