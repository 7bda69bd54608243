"""Finds the base, the feet, the legs' joints and a standing pose of a legged robot."""

from dataclasses import dataclass

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.model.axes import AXES, nearest_axis, turn_upright
from dppo.robots.model.compiling import compiled
from dppo.robots.model.couplings import Couplings, mimics
from dppo.robots.model.drives import drives_of, motorized
from dppo.robots.model.names import Names, find, find_one, listed, names_of
from dppo.robots.model.pose import (
    Home,
    ancestors,
    extents,
    free_bodies,
    free_joint,
    home_keyframe,
    home_pose,
    joints_above,
    lowest_point,
    posed,
    scalar_joints,
    set_down,
    solid_geoms,
    within_limits,
)
from dppo.robots.model.stance import bent_legs, centred

_DIAGONALS = np.array([[x, y, 0.0] for x in (-0.6, 0.6) for y in (-0.8, 0.8)])


@dataclass
class Legs:
    base: str
    feet: list[str]
    """One geom of each foot."""
    soles: list[str]
    """The geoms that the robot stands on. Of a sole of many, those at its corners."""
    phases: list[float]
    """Each foot's place in the gait, in cycles: a walk on two feet, a trot on four, a tripod on six."""
    home: np.ndarray
    """`[nq]`, standing on z = 0."""
    height: float
    """The base's height in the home pose."""
    mass: float
    summary: str
    warnings: list[str]
    joints: list[str]
    """The motorized joints and tendons of the legs."""
    other_joints: list[str]
    """Those of the rest, such as arms and a head."""
    ankles: list[str]
    """Those of the legs' joints that are near the ground."""
    least_gap: float
    """The distance between two feet's middles, side by side, that leaves some air between them."""


def find_legs(
    spec: mujoco.MjSpec,
    base: str | None = None,
    feet: Names | None = None,
    home: Home = None,
    forward: str | None = None,
    up: str | None = None,
) -> Legs:
    """Guesses what is None. `feet` names geoms or bodies, and `forward` and `up` axes of the base, such as `-y`.

    A robot that is welded to the world is set free, and is turned in its base so that x is forward and z up.
    """
    model, root = _with_free_base(spec, base)
    geoms = solid_geoms(model, root)
    if not len(geoms):
        raise InputError(f"the robot under {model.body(root).name} has no geom that can collide")
    axes = _guess_axes(model, posed(model, home_pose(model, home, root)), root, forward, up)
    if axes != ("x", "z"):
        turn_upright(spec, model, root, *axes)
        model = compiled(spec, looks=False)
    couplings, qpos = Couplings(model), home_pose(model, home, root)
    is_lying = home is None and home_keyframe(model) is not None and _lies_folded(model, qpos, root)
    qpos = within_limits(model, model.qpos0) if is_lying else qpos
    if feet is None:
        groups = _lowest_limbs(model, posed(model, within_limits(model, qpos)), root, geoms)
    else:
        groups = _named_feet(model, feet, geoms)
    is_guessed = is_lying or (home is None and home_keyframe(model) is None)
    if is_guessed:
        straight, qpos = couplings.closed(qpos), bent_legs(model, model.qpos0, root, groups)
        qpos = centred(model, qpos, root, groups) if len(groups) > 3 else qpos
        if set(couplings.followers) - set(
            mimics(model)
        ):  # a linkage that is bent far comes near its dead point
            qpos = (straight + qpos) / 2
        qpos = couplings.closed(qpos, _leg_joints(model, groups) - set(mimics(model)), straight)
    else:
        qpos = couplings.closed(qpos)
    qpos, first = set_down(model, qpos, root), free_joint(model, root)[0]
    qpos[first : first + 2] = 0.0
    data, height = posed(model, qpos), float(qpos[first + 2])
    if data.xmat[root][8] < 0.8 or height <= 0:
        raise InputError(
            f"in the home pose, the z axis of the base {model.body(root).name} must point up, above the feet. "
            "Name the base's axes with up= and forward=, such as up=y forward=-z, or give another pose with home=."
        )
    soles = [_sole(model, data, group, height) for group in groups]
    middles = [_middle(data, sole) for sole in soles]
    soles = [_corners(model, data, sole) for sole in soles]
    names = [model.geom(geom).name for geom in middles]
    pose = "guessed" if is_guessed else "as given" if home is not None else "from its keyframe"
    pose += ", since it lies down in its keyframe" * is_lying
    base, mass = model.body(root).name, float(model.body_subtreemass[root])
    shown = [model.body(model.geom(name).bodyid[0]).name if "#" in name else name for name in names]
    width = float(
        np.max(
            [extents(model, data, geom, np.array([[0, 1.0, 0], [0, -1.0, 0]])) for geom in groups[0]], 0
        ).sum()
    )
    joints, others = _split_joints(model, couplings, groups)
    turned = f"; its {axes[0]} axis is taken for forward and {axes[1]} for up" * (axes != ("x", "z"))
    return Legs(
        base=base,
        feet=names,
        soles=[model.geom(geom).name for sole in soles for geom in sole],
        phases=_phases((data.geom_xpos[middles] - data.xpos[root]) @ data.xmat[root].reshape(3, 3)),
        home=qpos,
        height=height,
        mass=mass,
        summary=f"base {base} ({mass:.3g} kg in all){turned}; "
        f"feet {listed(shown)}; home pose {pose}, {height:.2f} m high",
        warnings=_doubts(model, data, middles) if feet is None else [],
        joints=joints,
        other_joints=others,
        ankles=[
            name
            for name in joints
            if name in scalar_joints(model) and data.joint(name).xanchor[2] < 0.25 * height
        ],
        least_gap=round(min(width + 0.08 * height, 0.8 * float(np.ptp(data.geom_xpos[middles, 1]))), 3),
    )


def limb_ends(model: mujoco.MjModel, base: str) -> list[str]:
    """The last link of each limb, such as a foot, a hand or a head."""
    root = model.body(base).id
    links = {int(link) for link in model.body_weldid[model.body_rootid == root]} - {root}
    return [
        model.body(end).name
        for end in sorted(links - set(model.body_weldid[model.body_parentid[list(links)]]))
    ]


def _guess_axes(
    model: mujoco.MjModel, data: mujoco.MjData, root: int, forward: str | None, up: str | None
) -> tuple[str, str]:
    """Forward and up. The hips of four legs or more lie in a level plane, and are farthest apart along the way."""
    links = {int(link) for link in model.body_weldid[model.body_rootid == root]} - {root}
    ends = [model.body(name).id for name in limb_ends(model, model.body(root).name)]
    hips = [next(body for body in ancestors(model, end)[::-1] if body in links) for end in ends]
    axes = data.xmat[root].reshape(3, 3)
    limbs, places = (data.xipos[ends] - data.xpos[hips]) @ axes, data.xpos[hips] @ axes
    is_many_legged = len(set(hips)) >= 4 and len(set(hips)) == len(ends)
    if up is None:
        lengths = np.linalg.norm(limbs, axis=1)
        up = nearest_axis(-limbs.mean(0)) if is_many_legged else "z"
        all_hang = (-limbs @ AXES[up] > 0.7 * lengths).all()
        up = (
            up
            if is_many_legged and all_hang and np.ptp(places @ AXES[up]) < 0.2 * np.ptp(places, 0).max()
            else "z"
        )
        if up == "-z":
            raise InputError(
                f"the legs of {model.body(root).name} point up. Give a pose in which it stands with home=, or if the "
                "base's z axis points down, set up=-z."
            )
    if forward is None and str(up) in AXES:
        level = [name for name in "xyz" if not AXES[name] @ AXES[up]]
        first, second = (np.ptp(places @ AXES[name]) if is_many_legged else 0.0 for name in level)
        forward = level[int(second > 1.3 * first)]
    return str(forward), up


def _lies_folded(model: mujoco.MjModel, qpos: np.ndarray, root: int) -> bool:
    """Whether the base is far lower than with straight legs, or lower and resting on more than the feet."""
    geoms, heights = solid_geoms(model, root), []
    for pose in (model.qpos0, qpos):
        data = posed(model, pose)
        lows = np.array([lowest_point(model, data, geom) for geom in geoms])
        heights.append(data.xpos[root][2] - lows.min())
    ends = [model.body(name).id for name in limb_ends(model, model.body(root).name)]
    others = lows[~np.isin(model.body_weldid[model.geom_bodyid[geoms]], ends)]
    return bool(
        heights[1] < 0.3 * heights[0]
        or (heights[1] < 0.5 * heights[0] and (others < lows.min() + 0.05 * heights[0]).any())
    )


def _doubts(model: mujoco.MjModel, data: mujoco.MjData, feet: list[int]) -> list[str]:
    joints = model.body_jntadr[model.body_weldid[model.geom_bodyid[feet]]]
    off_axis = np.linalg.norm(
        np.cross(data.geom_xpos[feet] - data.xanchor[joints], data.xaxis[joints]), axis=1
    )
    doubts = {
        f"found {len(feet)} feet, which is unusual. If that is wrong, name them with feet=.": len(feet)
        not in (2, 4, 6),
        "its feet are wheels. They get position servos, so it will learn to walk on them and not to roll.": (
            (off_axis < 0.1 * model.geom_rbound[feet]).all() and not model.jnt_limited[joints].any()
        ),
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def _leg_joints(model: mujoco.MjModel, feet: list[np.ndarray]) -> set[int]:
    """Those between the base and a foot, and the base's own."""
    return {joint for foot in feet for joint in joints_above(model, model.geom_bodyid[foot[0]])}


def _split_joints(
    model: mujoco.MjModel, couplings: Couplings, feet: list[np.ndarray]
) -> tuple[list[str], list[str]]:
    drives, of_legs = drives_of(model), couplings.tied_to(_leg_joints(model, feet))
    names = motorized(model, drives, couplings)
    if not (joints := [name for name in names if of_legs.intersection(drives[name].joints)]):
        raise InputError("no hinge or slide of the legs has a motor. Name other feet with feet=.")
    return joints, [name for name in names if name not in joints]


def _with_free_base(spec: mujoco.MjSpec, base: str | None) -> tuple[mujoco.MjModel, int]:
    model = compiled(spec, looks=False)
    if base is not None:
        root = find_one(names_of(model, "body"), base, "body")
    else:
        joints = np.bincount(model.body_rootid[model.jnt_bodyid], minlength=model.nbody)
        root = int(joints.argmax())
    name = model.body(root).name
    if root in free_bodies(model):
        return model, root
    if not root or model.body_parentid[root] or model.body_jntnum[root]:
        raise InputError(
            f"a legged robot needs a base that moves freely, and {name} can't be one: it must be a child of "
            "the world with a free joint or with none, and carry the legs' joints. Name another with base=. "
            "A robot that is held in a plane needs a task of its own."
        )
    spec.body(name).add_freejoint(name=f"{name}#free")
    before = np.count_nonzero(model.jnt_bodyid < root)
    first = model.jnt_qposadr[before] if before < model.njnt else model.nq
    for key, qpos in zip(spec.keys, model.key_qpos, strict=True):
        key.qpos, key.qvel = np.insert(qpos, first, [*model.body_pos[root], *model.body_quat[root]]), []
    return compiled(spec, looks=False), root


def _lowest_limbs(
    model: mujoco.MjModel, data: mujoco.MjData, root: int, geoms: np.ndarray
) -> list[np.ndarray]:
    """The geoms of each last link of a limb that reaches about as low as any."""
    links = model.body_weldid[model.geom_bodyid[geoms]]
    inner = {body for link in set(links) for body in ancestors(model, link)[1:]}
    ends = [geoms[links == link] for link in dict.fromkeys(links.tolist()) if link not in inner | {root}]
    depths = [data.xpos[root][2] - min(lowest_point(model, data, geom) for geom in end) for end in ends]
    feet = [end for end, depth in zip(ends, depths, strict=True) if depth >= 0.75 * max(depths)]
    if len(feet) < 2:
        raise InputError(
            f"found {len(feet)} feet under {model.body(root).name}, so this is hardly a legged robot. "
            "If it is, name the feet's geoms or bodies with feet=, and give a standing pose with home=."
        )
    return feet


def _named_feet(model: mujoco.MjModel, feet: Names, geoms: np.ndarray) -> list[np.ndarray]:
    bodies = list(dict.fromkeys(model.geom_bodyid[geoms].tolist()))
    known = [*(model.geom(geom).name for geom in geoms), *(model.body(body).name for body in bodies)]
    parts = [[geom] for geom in geoms] + [geoms[model.geom_bodyid[geoms] == body] for body in bodies]
    named = np.unique(np.concatenate([parts[index] for index in find(known, feet, "solid geom or body")]))
    links = model.body_weldid[model.geom_bodyid[named]]
    return [named[links == link] for link in dict.fromkeys(links.tolist())]


def _sole(model: mujoco.MjModel, data: mujoco.MjData, foot: np.ndarray, height: float) -> np.ndarray:
    lowest = np.array([lowest_point(model, data, geom) for geom in foot])
    return foot[lowest <= lowest.min() + 0.01 * height]


def _corners(model: mujoco.MjModel, data: mujoco.MjData, sole: np.ndarray) -> np.ndarray:
    """They span the same ground as the whole sole, with far fewer contacts."""
    if len(sole) <= len(_DIAGONALS):
        return sole
    return np.unique(
        sole[np.array([extents(model, data, geom, _DIAGONALS) for geom in sole]).round(6).argmax(0)]
    )


def _middle(data: mujoco.MjData, geoms: np.ndarray) -> int:
    centres = data.geom_xpos[geoms]
    return int(geoms[np.linalg.norm(centres - centres.mean(0), axis=1).argmin()])


def _phases(places: np.ndarray) -> list[float]:
    """Feet `[K, 3]` in the base's frame. Along each side they alternate, and the sides are opposed."""
    left = places[:, 1] > places[:, 1].mean()
    along = places[:, 0]
    ahead = [np.count_nonzero((left == side) & (along > x)) for side, x in zip(left, along, strict=True)]
    return [(count + int(side)) % 2 / 2 for count, side in zip(ahead, left, strict=True)]
