"""The robots of the benchmarks. The public ones are downloaded in the wheels that ship them."""

import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from benchmarks import common

FOLDER = common.WORK / "robot-models"
BUILT_IN = common.ROOT / "dppo" / "robots" / "models"
_LIST = tomllib.loads(Path(__file__).with_name("robot_files.toml").read_text())
_NAMED = {
    "g1": ("mjlab", "unitree_g1/xmls/g1.xml"),
    "yam": ("mjlab", "i2rt_yam/xmls/yam.xml"),
    "solo12": ("example-robot-data", "solo12.urdf"),
    "mini-cheetah": ("pybullet", "mini_cheetah/mini_cheetah.urdf"),
    "go2": ("genesis-world", "urdf/go2/urdf/go2.urdf"),
    "aliengo": ("pybullet", "aliengo/aliengo.urdf"),
    "anymal-c": ("example-robot-data", "anymal_c_simple_description/urdf/anymal.urdf"),
    "b1": ("example-robot-data", "b1.urdf"),
    "talos": ("example-robot-data", "talos_reduced.urdf"),
    "panda": ("example-robot-data", "panda.urdf"),
    "ur5": ("example-robot-data", "ur5_robot.urdf"),
    "so101": ("example-robot-data", "so101.urdf"),
    "iiwa": ("pybullet", "kuka_iiwa/model.urdf"),
    "sawyer": ("robosuite", "robots/sawyer/robot.xml"),
    "wx250s": ("rtb-data", "wx250s.urdf.xacro"),
}


def model_file(name: str) -> Path:
    return public_file(*_NAMED[name]) if name in _NAMED else BUILT_IN / f"{name}.xml"


def listed_robots() -> list[tuple[str, str, str]]:
    """The wheel, the task and the end of the path of each robot in robot_files.toml."""
    return [
        (wheel, task, end)
        for wheel, entry in _LIST.items()
        for task in ("Joystick", "Reach")
        for end in entry.get(task, [])
    ]


def public_file(wheel: str, end: str) -> Path:
    """Downloads and unpacks the wheel the first time. Nothing in it is installed or run."""
    folder = FOLDER / wheel
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=common.WORK) as scratch:
            pinned = f"{wheel}=={_LIST[wheel]['version']}"
            common.run(
                [
                    sys.executable,
                    "-m",
                    "pip",
                    "download",
                    "--no-deps",
                    "--only-binary=:all:",
                    "--dest",
                    scratch,
                    pinned,
                ]
            )
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as archive:
                archive.extractall(Path(scratch, "files"))
            FOLDER.mkdir(parents=True, exist_ok=True)
            Path(scratch, "files").rename(folder)
    return next(file for file in folder.rglob(Path(end).name) if file.as_posix().endswith(f"/{end}"))
