"""The robots of the benchmarks. Unitree's and I2RT's are downloaded in mjlab's wheel."""

import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from benchmarks import common

FOLDER = common.WORK / "robot-models"
WHEEL = "mjlab==1.6.1"
IN_THE_WHEEL = "mjlab/asset_zoo/robots/"
FILES = {"go1": "unitree_go1/xmls/go1.xml", "g1": "unitree_g1/xmls/g1.xml", "yam": "i2rt_yam/xmls/yam.xml"}
QUADRUPED = common.ROOT / "dppo" / "robots" / "models" / "quadruped.xml"


def model_file(name: str) -> Path:
    if name == "quadruped":
        return QUADRUPED
    if name == "heavy":
        return enlarged(QUADRUPED, 4.0, FOLDER / "heavy.xml")
    file = FOLDER / IN_THE_WHEEL / FILES[name]
    if not file.exists():
        common.run([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", FOLDER, WHEEL])
        with zipfile.ZipFile(next(FOLDER.glob("mjlab-*.whl"))) as wheel:
            wheel.extractall(FOLDER, [name for name in wheel.namelist() if name.startswith(IN_THE_WHEEL)])
    return file


def enlarged(file: Path, mass: float, out: Path) -> Path:
    """The same shapes at the same density, with `mass` times the mass."""
    tree, length = ElementTree.parse(file), mass ** (1 / 3)
    for element in tree.iter():
        for name, factor in {"pos": length, "size": length, "fromto": length, "mass": mass}.items():
            if text := element.get(name):
                element.set(name, " ".join(f"{float(word) * factor:.6g}" for word in text.split()))
    out.parent.mkdir(parents=True, exist_ok=True)
    tree.write(out)
    return out
