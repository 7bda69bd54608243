"""What shows in a robot at rest: its home pose, its ranges, links that overlap, and contacts that can't be."""

from collections.abc import Iterable, Sequence

import mujoco
import numpy as np

from dppo.envs.mujoco.record import colliding_geoms
from dppo.errors import InputError
from dppo.robots.model.controls import Control
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.names import listed
from dppo.robots.model.pose import extents, joints_above, posed
from dppo.robots.model.scene import ContactQuestion, Part

_LEAST_RANGE = np.radians(13)  # two turns in radians, read as degrees, come to 12.6
_WIDEST_GAP = 1e-3  # m or rad
_DEEPEST_TOUCH = 1e-4  # m
_HINGE = mujoco.mjtJoint.mjJNT_HINGE.value
_DIRECTIONS = np.random.default_rng(0).normal(size=(64, 3))


def closed_home(model: mujoco.MjModel, home: np.ndarray, notes: list[str]) -> np.ndarray:
    """The home pose, with the joints that follow others where those put them."""
    couplings = Couplings(model)
    if couplings.widest_gap(home)[0] < _WIDEST_GAP:
        return home
    closed = couplings.closed(home)
    gap, joints = couplings.widest_gap(closed)
    if gap > _WIDEST_GAP:
        raise InputError(
            f"in the home pose, the equality that ties {listed([model.joint(j).name for j in joints])} is off by "
            f"{gap:.3g} m or rad, and no pose within the joints' ranges closes it. Give another pose with home=."
        )
    notes.append("moved the joints that follow others, so that the home pose keeps the model's equalities")
    return closed


def check_ranges(model: mujoco.MjModel, controls: Sequence[Control]) -> None:
    driven = [model.joint(name) for control in controls for name in control.moved_joints]
    hinges = [joint for joint in driven if joint.type[0] == _HINGE and joint.limited[0]]
    tight = [joint for joint in hinges if np.ptp(joint.range) < _LEAST_RANGE]
    if 2 * len(tight) > len(hinges):
        raise InputError(
            f"{listed([joint.name for joint in tight])} can hardly move: the range of {tight[0].name} is "
            f"{np.degrees(np.ptp(tight[0].range)):.2g} degrees. If the file's angles are in radians, add "
            '<compiler angle="radian"/> to it. If this is meant, set trial=false.'
        )


def part_overlapping_links(
    spec: mujoco.MjSpec, model: mujoco.MjModel, home: np.ndarray, notes: list[str]
) -> None:
    """Links of one robot whose shapes overlap at home would jam it. Rough hulls do, and so does a fixed base."""
    mujoco.mj_collision(model, data := posed(model, home))
    pairs = set()
    for geoms, distance in zip(data.contact.geom, data.contact.dist, strict=True):
        if min(geoms) < 0:  # a flex
            continue
        inner, outer = sorted(model.geom_bodyid[geoms].tolist())
        is_ground = np.isin(
            model.geom_type[geoms], (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
        ).any()
        is_one_robot = model.body_rootid[inner] == model.body_rootid[outer]
        is_mount = (is_one_robot or not inner) and not (model.body_weldid[inner] or is_ground)
        if (is_mount and _is_first_link(model, outer)) or (is_one_robot and distance < -_DEEPEST_TOUCH):
            pairs.add((model.body(inner).name, model.body(outer).name))
    for inner_name, outer_name in sorted(pairs):
        spec.add_exclude(bodyname1=inner_name, bodyname2=outer_name)
    if pairs:
        names = listed([f"{one} and {other}" for one, other in sorted(pairs)])
        notes.append(f"these links overlap in the home pose, so they won't collide with each other: {names}")


def _is_first_link(model: mujoco.MjModel, body: int) -> bool:
    joints = sorted(joints_above(model, body))
    return len(joints) == 1 and model.jnt_type[joints[0]] != mujoco.mjtJoint.mjJNT_FREE.value


def geoms_of(model: mujoco.MjModel, parts: Iterable[Part | None]) -> set[str]:
    """Those that can collide. None stands for the whole model."""
    chosen = np.zeros(model.ngeom, bool)
    for part in parts:
        if part is None:
            chosen[:] = True
        elif part[0] == "geom":
            chosen[model.geom(part[1]).id] = True
        else:
            chosen |= model.geom_bodyid == model.body(part[1]).id
    return {model.geom(geom).name for geom in np.flatnonzero(chosen & colliding_geoms(model))}


def check_can_touch(model: mujoco.MjModel, home: np.ndarray, question: ContactQuestion) -> None:
    """Refuses a term that asks about a contact which the model's own physics never makes."""
    data = posed(model, home)
    geoms, others = (
        [model.geom(n).id for n in geoms_of(model, parts)] for parts in (question.parts, [question.other])
    )
    if any(_collides(model, geom, others) and not _is_enclosed(model, data, geom) for geom in geoms):
        return
    kind, name = question.parts[0]
    body = model.body(name).id if kind == "body" else model.geom(name).bodyid[0]
    solid = set(model.geom_bodyid[colliding_geoms(model)].tolist()) - {body}
    beside = [
        model.body(other).name
        for other in sorted(solid)
        if model.body_weldid[other] == model.body_weldid[body]
    ]
    raise InputError(
        f"the term {question.label} can never fire: {listed([name for _, name in question.parts])} has no shape that "
        f"can touch {question.other[1] if question.other else 'anything'}."
        + f" These links are fixed to it, and have shapes: {listed(beside)}."
        * bool(beside and not question.other)
    )


def _collides(model: mujoco.MjModel, geom: int, others: list[int]) -> bool:
    apart = np.array(others, int)
    apart = apart[model.body_weldid[model.geom_bodyid[apart]] != model.body_weldid[model.geom_bodyid[geom]]]
    kinds, affinities = model.geom_contype, model.geom_conaffinity
    paired = [*model.pair_geom2[model.pair_geom1 == geom], *model.pair_geom1[model.pair_geom2 == geom]]
    return bool(
        (kinds[geom] & affinities[apart] | affinities[geom] & kinds[apart]).any()
        or np.isin(paired, apart).any()
    )


def _is_enclosed(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> bool:
    """Whether it lies inside another shape of its link, as the token box of a URDF's root often does."""
    links = model.body_weldid[model.geom_bodyid]
    if not links[geom]:
        return False
    directions = _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
    reach = extents(model, data, geom, directions) + 0.005
    around = np.flatnonzero((links == links[geom]) & colliding_geoms(model))
    return any((extents(model, data, other, directions) > reach).all() for other in around.tolist())
