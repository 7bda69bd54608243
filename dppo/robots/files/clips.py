"""Reads a motion in Unitree's CSV layout, and holds it against the robot that is to follow it."""

import csv
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from dppo.errors import InputError, MissingModelError
from dppo.robots.model.legs import Legs, limb_ends
from dppo.robots.model.pose import free_joint, lowest_point, scalar_joints, solid_geoms

_LAYOUT = (
    "A row has the base's x, y and z, its quaternion as x, y, z, w, and then the joints' angles in radians."
)
_MOST_BYTES = 100_000_000
_FASTEST = 60.0  # rad/s


@dataclass(frozen=True, eq=False)
class Clip:
    """A motion at the task's control rate. Each array is `[frames, ...]`, in the world unless it says otherwise."""

    joints: list[str]
    bodies: list[str]
    """The key bodies, such as hands and feet."""
    position: np.ndarray
    orientation: np.ndarray
    velocity: np.ndarray
    angular_velocity: np.ndarray
    """In the base's frame."""
    joint_position: np.ndarray
    joint_velocity: np.ndarray
    body_offsets: np.ndarray
    """From the base, `[frames, bodies, 3]`."""
    checksum: int
    on_floor: list[str]
    """The geoms above the feet that come down to the floor, such as a knee."""

    def __len__(self) -> int:
        return len(self.position)


def read_rows(path: str | os.PathLike[str], folders: Sequence[Path]) -> tuple[np.ndarray, Path]:
    """`[frames, columns]`, and the file. Empty lines, and a first one that names the columns, are skipped."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"clip must be the path of a CSV file, and is {path!r}")
    places = list(dict.fromkeys(folder / Path(path).expanduser() for folder in folders))
    if not (file := next((place for place in places if place.is_file()), None)):
        raise MissingModelError(f"there is no clip {' or '.join(map(str, places))}")
    if file.stat().st_size > _MOST_BYTES:
        raise InputError(f"the clip {file} is larger than {_MOST_BYTES // 10**6} MB")
    try:
        lines = list(csv.reader(file.read_text("utf-8-sig").splitlines()))
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"the clip {file} is no CSV file in UTF-8: {error}") from None
    rows: list[list[float]] = []
    for number, cells in enumerate(lines, 1):
        while cells and not cells[-1].strip():
            cells.pop()
        numbers = list(map(_number, cells))
        if not cells or (not rows and len(cells) > 7 and np.isnan(numbers).all()):
            continue
        if not np.isfinite(numbers).all():
            column = int(np.isfinite(numbers).argmin())
            raise InputError(
                f"line {number} of the clip {file} has {cells[column][:40]!r} in column {column + 1}. It must hold "
                "only numbers with decimal points, and commas between them."
            )
        if rows and len(numbers) != len(rows[0]):
            raise InputError(
                f"line {number} of the clip {file} has {len(numbers)} columns, and the first has {len(rows[0])}"
            )
        rows.append(numbers)
    if len(rows) < 2:
        raise InputError(f"the clip {file} has fewer than two frames")
    return np.array(rows), file


def fitted_clip(
    rows: np.ndarray, name: str, fps: float, model: mujoco.MjModel, legs: Legs, period: float
) -> Clip:
    """`rows` are `fps` a second, with the joints in the model's order. The clip has a frame for each `period`."""
    root, feet, bodies = model.body(legs.base).id, legs.feet, limb_ends(model, legs.base)
    joints = [each for each in scalar_joints(model) if model.body_rootid[model.joint(each).bodyid[0]] == root]
    given, times = (
        np.arange(len(rows)) / fps,
        np.arange(int((len(rows) - 1) / fps / period + 1e-9) + 1) * period,
    )
    if len(times) < 3:
        raise InputError(f"the clip {name} lasts {given[-1]:.2g} s, which is too short to follow")
    _check_numbers(rows, name, fps, model, joints)
    turns = Slerp(given, Rotation.from_quat(rows[:, 3:7]))(times.clip(max=given[-1]))
    values = np.column_stack(
        [np.interp(times, given, column) for column in np.delete(rows, range(3, 7), 1).T]
    )
    position, angles = values[:, :3] - (*values[0, :2], 0), values[:, 3:]
    orientation, first = turns.as_quat(scalar_first=True), free_joint(model, root)[0]
    poses = np.tile(model.qpos0, (len(times), 1))
    poses[:, first : first + 7] = np.hstack([position, orientation])
    poses[:, [model.joint(each).qposadr[0] for each in joints]] = angles
    data, offsets, lows, geoms = mujoco.MjData(model), [], [], solid_geoms(model, root)
    for frame, pose in enumerate(poses):
        data.qpos[:] = pose
        mujoco.mj_kinematics(model, data)
        offsets.append([data.body(body).xpos - data.xpos[root] for body in bodies])
        if frame % max(len(poses) // 100, 1) == 0:
            lows.append([lowest_point(model, data, geom) for geom in geoms])
    position[:, 2] -= (floor := _height_above_floor(np.min(lows, 1), position[:, 2], name))
    links = model.body_weldid[model.geom_bodyid[geoms]]
    is_low = (np.min(lows, 0) < floor + 0.005) & ~np.isin(
        links, [model.body_weldid[model.geom(foot).bodyid[0]] for foot in feet]
    )
    spin = (turns[:-1].inv() * turns[1:]).as_rotvec() / period
    rates = [np.gradient(each, period, axis=0) for each in (position, angles)]
    arrays = {
        "position": position,
        "orientation": orientation,
        "velocity": rates[0],
        "angular_velocity": np.vstack([spin, spin[-1:]]),
        "joint_position": angles,
        "joint_velocity": rates[1],
        "body_offsets": np.array(offsets),
    }
    # Rounded, since the last bits of a slerp depend on the processor.
    rounded = {key: values.round(7) for key, values in arrays.items()}
    on_floor = [model.geom(geom).name for geom in geoms[is_low]]
    return Clip(joints, bodies, checksum=zlib.crc32(rows.tobytes()), on_floor=on_floor, **rounded)


def _check_numbers(rows: np.ndarray, name: str, fps: float, model: mujoco.MjModel, joints: list[str]) -> None:
    if rows.shape[1] != 7 + len(joints):
        raise InputError(
            f"the clip {name} has {rows.shape[1]} columns, and this robot's {len(joints)} joints need "
            f"{7 + len(joints)}. {_LAYOUT}"
        )
    lengths = np.linalg.norm(rows[:, 3:7], axis=1)
    if (abs(lengths - 1) > 0.05).any():
        frame = abs(lengths - 1).argmax()
        raise InputError(
            f"in frame {frame + 1} of the clip {name}, the quaternion has the length {lengths[frame]:.3g}. {_LAYOUT}"
        )
    steps = np.linalg.norm(np.diff(rows[:, :3], axis=0), axis=1)
    if steps.max() * fps > _FASTEST / 3 * max(np.median(rows[:, 2]), 1):
        raise InputError(
            f"after frame {steps.argmax() + 1} of the clip {name}, the base jumps by {steps.max():.2g} m"
        )
    x, y, z, _ = rows[:, 3:7].T
    upright, if_w_first = np.mean(1 - 2 * (x * x + y * y)), np.mean(1 - 2 * (y * y + z * z))
    if upright < 0.5 and if_w_first > 0.8:
        raise InputError(
            f"in the clip {name} the robot is not upright. Its quaternions seem to have w first. {_LAYOUT}"
        )
    for column, joint in enumerate(map(model.joint, joints), 7):
        (low, high), angles = joint.range, rows[:, column]
        excess = np.maximum(low - angles, angles - high) * joint.limited[0]
        if excess.max() > 0.2:
            raise InputError(
                f"frame {excess.argmax() + 1} of the clip {name} puts {joint.name} (column {column + 1}) at "
                f"{angles[excess.argmax()]:.3g}, outside its range {low:.3g} to {high:.3g}. Is the clip in degrees, "
                "for another robot, or are its joints in another order than the model's?"
            )
        if (speeds := abs(np.diff(angles)) * fps).max() > _FASTEST:
            raise InputError(
                f"after frame {speeds.argmax() + 1} of the clip {name}, {joint.name} jumps at "
                f"{speeds.max():.0f} rad/s. Leave that part out with clip_start= and clip_seconds=, or check clip_fps=."
            )


def _height_above_floor(lows: np.ndarray, heights: np.ndarray, name: str) -> float:
    """A retargeted clip floats or sinks by a little. Much more shows another robot or another unit."""
    size, offset = float(np.median(heights - np.median(lows))), float(np.percentile(lows, 25))
    if abs(offset) > 0.15 * abs(size):
        raise InputError(
            f"in the clip {name} the robot's feet are {abs(offset):.2f} m {'above' if offset > 0 else 'below'} the "
            "floor. Is it for a robot of another size, or not in metres?"
        )
    return offset


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan
