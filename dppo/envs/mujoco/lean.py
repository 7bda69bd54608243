"""Takes from MuJoCo the work that changes no result. The steps stay Gymnasium's, bit for bit."""

import copy
import ctypes
import functools
import itertools
import logging
import warnings
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import Batch

_log = logging.getLogger(__name__)
_TRIAL_POSES = 96


def stop_profiling() -> None:
    """MuJoCo's Python package has the engine read a clock around each stage, which takes a fifth of a step.

    Its setter only puts that clock back, so the engine's pointer is cleared. A user's own clock stays.
    """
    if mujoco.get_mjcb_time() is None and (pointer := _clock_pointer()) is not None:
        pointer.value = None


@functools.cache
def _clock_pointer() -> ctypes.c_void_p | None:
    for library in Path(mujoco.__file__).parent.glob("libmujoco.*"):
        try:
            return ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjcb_time")
        except (OSError, ValueError):
            continue
    return None


def lean_model(model: mujoco.MjModel, xml_path: str) -> mujoco.MjModel:
    """A faster model that moves as `model` does; or a copy of it, if it was changed after it left the file."""
    found = _lean_twin(xml_path)
    return copy.copy(found[1] if found and found[0] == _physical_content(model) else model)


@functools.cache
def _lean_twin(xml_path: str) -> tuple[bytes, mujoco.MjModel] | None:
    """The file's model as bytes, and its twin. None if this release of MuJoCo tells the two apart."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of deprecated attributes in Gymnasium's files
        stock, spec = mujoco.MjModel.from_xml_path(xml_path), mujoco.MjSpec.from_file(xml_path)
        for scenery in (*spec.cameras, *spec.lights):
            spec.delete(scenery)
        _list_contact_pairs(spec, stock)
        twin = spec.compile()
    if stock.ntree == 1:
        twin.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND.value
    if not np.array_equal(trial(stock), trial(twin), equal_nan=True):
        _log.debug("%s is simulated as it is: its lean twin moves differently", xml_path)
        return None
    return _physical_content(stock), twin


def _list_contact_pairs(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Names the geoms that may touch. In models this small, searching for them costs more than testing all."""
    pairs = [list(pair) for pair in itertools.combinations(range(model.ngeom), 2) if _may_touch(model, *pair)]
    # Between moving bodies of several geoms, contacts would come in another order, and round differently.
    of_pairs = (model.geom_bodyid[both] for both in pairs)
    if any(bodies.all() and model.body_geomnum[bodies].max() > 1 for bodies in of_pairs):
        return
    geoms = list(spec.geoms)
    for index, geom in enumerate(geoms):
        geom.name = geom.name or f"geom {index}"
        geom.contype = geom.conaffinity = 0
    for both in pairs:
        sliding, torsional, rolling = model.geom_friction[both].max(0)
        spec.add_pair(
            geomname1=geoms[both[0]].name,
            geomname2=geoms[both[1]].name,
            condim=int(model.geom_condim[both].max()),
            friction=[sliding, sliding, torsional, rolling, rolling],
            solref=model.geom_solref[both].mean(0),
            solimp=model.geom_solimp[both].mean(0),
            margin=model.geom_margin[both].sum(),
            gap=model.geom_gap[both].sum(),
        )


def _may_touch(model: mujoco.MjModel, first: int, second: int) -> bool:
    """MuJoCo's filters: matching bits, and neither one rigid body nor a moving parent and its child."""
    kinds, affinities = model.geom_contype, model.geom_conaffinity
    if not (kinds[first] & affinities[second] or kinds[second] & affinities[first]):
        return False
    parent, child = np.sort(model.body_weldid[model.geom_bodyid[[first, second]]])
    return bool(parent != child and (not parent or model.body_weldid[model.body_parentid[child]] != parent))


def trial(model: mujoco.MjModel, poses: int = _TRIAL_POSES) -> np.ndarray:
    """The states a step after wild poses, in which limbs cross each other and the floor."""
    batch, rng = Batch(model, poses, nthread=1), np.random.default_rng(0)
    qpos = batch.bind("qpos")
    qpos += rng.uniform(-1, 1, qpos.shape) * np.linspace(0.3, np.pi, poses)[:, None]
    batch.step()
    return np.array(batch.state)


def _physical_content(model: mujoco.MjModel) -> bytes:
    model = copy.copy(model)
    model.vis.global_.offwidth = model.vis.global_.offheight = 0  # Gymnasium sets them
    content = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, buffer=content)
    return content.tobytes()
