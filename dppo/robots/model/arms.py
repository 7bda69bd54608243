"""Finds the tip and the joints of an arm, and points that it can reach."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from dppo.errors import InputError
from dppo.robots.model.compiling import compiled
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.drives import drives_of, motorized
from dppo.robots.model.names import find_one, listed, names_of
from dppo.robots.model.pose import (
    Home,
    ancestors,
    extents,
    home_keyframe,
    home_pose,
    joints_above,
    lowest_point,
    posed,
    scalar_joints,
    solid_geoms,
)

_TIP_NAMES = ("grasp|pinch", "tcp|tool|tip", r"(\b|_)eef?(\b|_)|effector|flange|gripper|attachment|hand")
_FINGERS = re.compile("finger|jaw|claw|knuckle|thumb", re.IGNORECASE)
_SENSORS = re.compile("cam|sensor|imu|optical|lidar|realsense|screen", re.IGNORECASE)
_POINTS = 4000
_TOUCH = 1e-4  # m


@dataclass
class Arm:
    model: mujoco.MjModel
    tip: str
    """A site."""
    joints: list[str]
    """The joints that move the tip, less those that follow others."""
    home: np.ndarray
    length: float
    """From the first joint to the tip, along the links."""
    floor: float
    """The height of a floor that the robot stands on: 0, unless it reaches below that."""
    summary: str

    def reachable_points(self, spread: float) -> np.ndarray:
        """`[N, 3]`: the tip's places above the floor, with each joint within `spread` of home and nothing touching."""
        model, couplings, clearance = self.model, Couplings(self.model), Clearance(self.model, self.home)
        ids = [model.joint(name).id for name in self.joints]
        columns, limits = model.jnt_qposadr[ids], model.jnt_range[ids]
        limits = np.where(model.jnt_limited[ids, None], limits, (-np.inf, np.inf))
        low, high = (np.clip(self.home[columns] + side, *limits.T) for side in (-spread, spread))
        poses = np.tile(self.home, (_POINTS, 1))
        poses[:, columns] = np.random.default_rng(0).uniform(low, high, (_POINTS, len(ids)))
        is_tied = len(couplings.tied_to(set(ids))) > len(ids)
        points, is_clear = np.empty((_POINTS, 3)), np.empty(_POINTS, bool)
        for index, pose in enumerate(poses):
            is_clear[index] = clearance.is_clear(couplings.closed(pose) if is_tied else pose)
            points[index] = clearance.data.site(self.tip).xpos
        is_above = points[:, 2] > self.floor + 0.05 * self.length
        # The arm may lie flat, or hang.
        return next(
            (points[kept] for kept in (is_above & is_clear, is_clear) if kept.sum() > _POINTS // 10), points
        )


class Clearance:
    """Tells whether anything touches in a pose, but for links that do so at home as well."""

    def __init__(self, model: mujoco.MjModel, home: np.ndarray) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.always = self.touching(home)

    def touching(self, qpos: np.ndarray) -> set[tuple[int, ...]]:
        model, data = self.model, self.data
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if not data.ncon:
            return set()
        return set(map(tuple, model.geom_bodyid[data.contact.geom[data.contact.dist < -_TOUCH]].tolist()))

    def is_clear(self, qpos: np.ndarray) -> bool:
        return self.touching(qpos) <= self.always


def find_arm(spec: mujoco.MjSpec, tip: str | None = None, home: Home = None) -> Arm:
    """Guesses what is None. `tip` names a site or a body, to which a site is then added."""
    model = compiled(spec, looks=False)
    sites = names_of(model, "site")
    known = [*sites, *names_of(model, "body")]
    found, offset = _guess_tip(model) if tip is None else (find_one(known, tip, "site or body"), np.zeros(3))
    tip = shown = known[found]
    if found >= len(sites):
        tip = spec.body(tip).add_site(name=f"{tip}#tip", pos=offset, group=5).name
        shown = f"at the end of {shown}" if offset.any() else shown
        model = compiled(spec, looks=False)
    chain = sorted(joints_above(model, model.site(tip).bodyid[0]))
    if not chain or not {model.joint(joint).name for joint in chain} <= set(scalar_joints(model)):
        raise InputError(
            f"an arm's tip must hang on hinges and slides alone, and {tip} doesn't. Name it with tip=."
        )
    couplings = Couplings(model)
    ids = sorted(couplings.tied_to(set(chain)) - set(couplings.followers))
    is_guessed = home is None and home_keyframe(model) is None
    qpos = home_pose(model, home, None)
    qpos = _guess_home(model, couplings, qpos, ids) if is_guessed else qpos
    data, joints = posed(model, qpos), _drives_of(model, couplings, ids)
    anchors = np.array([*data.xanchor[chain], data.site(tip).xpos])
    length = max(float(np.linalg.norm(np.diff(anchors, axis=0), axis=1).sum()), 0.05)
    geoms = solid_geoms(model, model.body_rootid[model.jnt_bodyid[chain[0]]])
    lows = {geom: lowest_point(model, data, geom) for geom in geoms.tolist()}
    # A link that moves must clear the floor.
    floor = min(
        [0.0, *(low - 0.002 for geom, low in lows.items() if model.body_weldid[model.geom_bodyid[geom]])]
    )
    pose = "guessed" if is_guessed else "as given" if home is not None else "from its keyframe"
    summary = f"tip {shown}; joints {listed(joints)}; home pose {pose}"
    return Arm(model, tip, joints, qpos, length, round(floor, 3), summary)


def finger_joints(model: mujoco.MjModel) -> set[int]:
    """The joints of grippers: those that are named so, and those of short links that fork from one hand."""
    depths = [len(joints_above(model, body)) for body in range(model.nbody)]
    names = {j: (model.joint(j).name, model.body(model.jnt_bodyid[j]).name) for j in range(model.njnt)}
    named = {
        j for j, (own, body) in names.items() if _FINGERS.search(f"{own} {body}") or "grip" in own.lower()
    }
    named -= {j for j, (own, _) in names.items() if "wrist" in own.lower()}  # it may carry a fixed jaw
    links = model.body_weldid[model.body_parentid[model.jnt_bodyid]]
    above = {j: joints_above(model, links[j]) for j in names}
    below = {
        j: max(depths[body] for body in range(model.nbody) if model.jnt_bodyid[j] in ancestors(model, body))
        for j in names
    }
    forks = {
        j
        for j in names
        if np.count_nonzero(links == links[j]) > 1 and len(above[j]) >= 4 > below[j] - len(above[j])
    }
    first = {joint for joint in named if len(above[joint] - named) >= 2} | forks
    return first | {joint for joint in names if above[joint] & first}


def _drives_of(model: mujoco.MjModel, couplings: Couplings, joints: list[int]) -> list[str]:
    """The joints' names, or where the file drives some through a tendon, that tendon's."""
    drives = drives_of(model)
    tendons = [
        drives[name] for name in motorized(model, drives, couplings) if drives[name].tendon is not None
    ]
    tendons = [drive for drive in tendons if set(drive.joints) & set(joints)]
    pulled = {joint for drive in tendons for joint in drive.joints}
    names = [(joint, model.joint(joint).name) for joint in joints]
    return [name for joint, name in names if joint not in pulled or drives[name].actuators] + [
        d.name for d in tendons
    ]


def _guess_home(
    model: mujoco.MjModel, couplings: Couplings, qpos: np.ndarray, joints: list[int]
) -> np.ndarray:
    """Away from the limits, where the arm could move only one way, from itself, and from the floor."""
    columns, is_limited = model.jnt_qposadr[joints], model.jnt_limited[joints] != 0
    low, high = np.where(is_limited[:, None], model.jnt_range[joints], (-np.pi, np.pi)).T
    pose, rng = qpos.copy(), np.random.default_rng(0)
    middle = qpos[columns].clip(low + (high - low) / 3, high - (high - low) / 3)
    pose[columns] = np.where(is_limited, middle, qpos[columns])
    tries = np.tile(pose, (40, 1))
    steps = rng.uniform(-1, 1, (len(tries), len(joints))) * np.linspace(0, 1.5, len(tries))[:, None]
    tries[1:, columns] = (
        (pose[columns] + steps[1:]).clip(low + (high - low) / 6, high - (high - low) / 6).round(2)
    )
    clearance, outer = Clearance(model, pose), model.jnt_bodyid[joints[2:]]

    def badness(qpos: np.ndarray) -> tuple[int, bool]:
        touches, heights = len(clearance.touching(qpos)), clearance.data.xpos[:, 2]
        size = np.linalg.norm(clearance.data.xpos[outer] - clearance.data.xanchor[joints[0]], axis=1).max(
            initial=0
        )
        return touches, bool((heights[outer] < 0.2 * size).any())

    return min((couplings.closed(each) for each in tries), key=badness)


def _guess_tip(model: mujoco.MjModel) -> tuple[int, np.ndarray]:
    """Its place among the sites and then the bodies, and its offset there: a telling name, or else the last link."""
    fingers = finger_joints(model)
    joints = [joints_above(model, b) for b in range(model.nbody)]
    depths = [0 if above & fingers else len(above) for above in joints]
    bodies = [*model.site_bodyid.tolist(), *range(model.nbody)]
    names = [*names_of(model, "site"), *names_of(model, "body")]
    usable = [
        place for place, name in enumerate(names) if depths[bodies[place]] and not _SENSORS.search(name)
    ]
    at_the_end = [place for place in usable if depths[bodies[place]] == max(depths)]
    sites, frames = [p for p in usable if p < model.nsite], [p for p in at_the_end if p >= model.nsite]
    fixed_fingers = [p for p in frames if _FINGERS.search(names[p]) and not model.body_jntnum[bodies[p]]]
    frames = [
        place
        for place in frames
        if place not in fixed_fingers or (len(fixed_fingers) == 1 and "tip" in names[place])
    ]
    # A frame on the hand beats one on a jaw that has no telling name.
    of_hand = [
        p
        for p in usable
        if p >= model.nsite
        and depths[bodies[p]] == max(depths) - 1
        and re.search("tcp|grasp", names[p].lower())
    ]
    for places in (sites, [place for place in of_hand + frames if not model.body_jntnum[bodies[place]]]):
        for pattern in _TIP_NAMES:
            if found := [place for place in places if re.search(pattern, names[place].lower())]:
                return found[0] if found[0] < model.nsite else _outermost(model, found), np.zeros(3)
    if not frames:
        raise InputError("the model has no link that a joint moves, so it is hardly an arm")
    link = model.body_weldid[bodies[frames[0]]]
    if on_link := [place for place in sites if model.body_weldid[bodies[place]] == link]:
        return on_link[-1], np.zeros(3)
    last = _outermost(model, frames)
    return last, _far_end(model, link) if bodies[last] == link else np.zeros(3)


def _outermost(model: mujoco.MjModel, places: list[int]) -> int:
    """Of the bodies at these places that are fixed to the first one, the farthest from its joint."""
    data, link = posed(model, model.qpos0), model.body_weldid[places[0] - model.nsite]
    alike = [place for place in places if model.body_weldid[place - model.nsite] == link]
    return max(
        alike,
        key=lambda p: (round(float(np.linalg.norm(data.xpos[p - model.nsite] - data.xpos[link])), 6), p),
    )


def _far_end(model: mujoco.MjModel, link: int) -> np.ndarray:
    """In the link's frame: where its shapes end, on the line from its origin through their middle."""
    data, geoms = posed(model, model.qpos0), np.flatnonzero(model.geom_bodyid == link)
    if (
        not len(geoms)
        or (distance := np.linalg.norm(way := data.geom_xpos[geoms].mean(0) - data.xpos[link])) < 1e-3
    ):
        return np.zeros(3)
    reach = (
        max(extents(model, data, int(geom), way[None] / distance)[0] for geom in geoms)
        - data.xpos[link] @ way / distance
    )
    return np.asarray((way / distance * reach @ data.xmat[link].reshape(3, 3)).round(4))
