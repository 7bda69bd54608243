"""Finds an arm's gripper: its fingers, which way they close, and the point between them."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dppo.errors import InputError
from dppo.robots.model.arms import Clearance, finger_joints
from dppo.robots.model.axes import AXES, nearest_axis
from dppo.robots.model.compiling import compiled
from dppo.robots.model.couplings import Couplings
from dppo.robots.model.names import Names, find, listed, names_of
from dppo.robots.model.pose import ancestors, posed, scalar_joints, solid_geoms, within_limits

SITE = "gripper#grasp"
_LARGEST_CUBE = 0.04  # m


@dataclass
class Fingers:
    site: str
    """Between the fingertips. Its z axis points out of the hand, and its y axis along the way that they close."""
    opened: dict[str, float]
    closed: dict[str, float]
    sides: list[list[str]]
    """The bodies with shapes on each of the two sides. One side may be the hand itself."""
    geoms: list[str]
    """Those of the hand and the fingers that collide."""
    width: float
    """Of a cube that it grips well."""
    summary: str


def find_gripper(spec: mujoco.MjSpec, fingers: Names | None = None) -> Fingers:
    """Adds the site. `fingers` names the gripper's joints, which are otherwise guessed."""
    model = compiled(spec, looks=False)
    joints = _joints(model, fingers)
    hand = int(model.body_weldid[model.body_parentid[model.jnt_bodyid[joints[0]]]])
    jaws = _Jaws(
        model, hand, [joint for joint in joints if hand in ancestors(model, model.jnt_bodyid[joint])]
    )
    widest = jaws.gap(1.0)
    if widest < 0.01:
        raise InputError(
            f"the fingers on {model.body(hand).name} open by {1000 * max(widest, 0):.0f} mm, too little to grip. "
            "Name the gripper's joints with fingers=."
        )
    width = round(min(_LARGEST_CUBE, 0.55 * widest), 3)
    shares = np.linspace(0, 1, 51)
    gaps = [jaws.gap(share) for share in shares]
    gripping, opened = (
        next((s for s, gap in zip(shares, gaps, strict=True) if gap >= k * width), 1.0) for k in (1, 2.2)
    )
    tips, frame = jaws.tips(jaws.pose(gripping)), jaws.data.xmat[hand].reshape(3, 3)
    across = jaws.across
    point = tips.mean(0) - 0.3 * width * jaws.approach
    point += across * (jaws.middle(gripping) - point @ across)
    axes, turn = np.column_stack([np.cross(across, jaws.approach), across, jaws.approach]), np.zeros(4)
    mujoco.mju_mat2Quat(turn, (frame.T @ axes).ravel())
    place = ((point - jaws.data.xpos[hand]) @ frame).round(5)
    spec.body(model.body(hand).name).add_site(name=SITE, pos=place, quat=turn.round(6), group=5)
    names = [model.joint(joint).name for joint in jaws.joints]
    ends = [jaws.pose(share)[model.jnt_qposadr[jaws.joints]].tolist() for share in (opened, 0.0)]
    sides = [
        list(dict.fromkeys(model.body(body).name for body in model.geom_bodyid[side])) for side in jaws.sides
    ]
    return Fingers(
        SITE,
        opened=dict(zip(names, ends[0], strict=True)),
        closed=dict(zip(names, ends[1], strict=True)),
        sides=sides,
        geoms=[model.geom(geom).name for geom in jaws.geoms],
        width=width,
        summary=f"gripper {listed(names)} on {model.body(hand).name}, which opens by {1000 * widest:.0f} mm",
    )


def _joints(model: mujoco.MjModel, fingers: Names | None) -> list[int]:
    known = scalar_joints(model)
    if fingers is not None:
        return sorted(model.joint(known[index]).id for index in find(known, fingers, "hinge or slide joint"))
    if not (found := sorted(finger_joints(model) & {model.joint(name).id for name in known})):
        raise InputError(
            f"found no gripper among the joints {listed(names_of(model, 'joint'))}. If the arm has one, name its "
            "joints with fingers=."
        )
    return found


class _Jaws:
    """The two sides of a gripper. A share of 0 is closed, and 1 is wide open."""

    def __init__(self, model: mujoco.MjModel, hand: int, joints: list[int]) -> None:
        self.model, self.couplings, self.rest = model, Couplings(model), within_limits(model, model.qpos0)
        self.data = data = posed(model, self.rest)
        geoms = solid_geoms(model, model.body_rootid[hand])
        self.geoms = np.array(
            [geom for geom in geoms if hand in ancestors(model, model.geom_bodyid[geom])], int
        )
        moving = self.geoms[model.body_weldid[model.geom_bodyid[self.geoms]] != hand]
        tied = self.couplings.tied_to(set(joints)) - set(self.couplings.followers)
        self.joints = [
            j
            for j in sorted(tied)
            if model.jnt_limited[j] and abs(self._shifts(j, moving)).max(initial=0) > 1e-3
        ]
        if not self.joints:
            raise InputError(
                f"no joint of the gripper on {model.body(hand).name} has a range and moves a shape that can collide. "
                "fingers= takes the fingers' joints alone."
            )
        frame = data.xmat[hand].reshape(3, 3)
        self.approach = frame @ AXES[nearest_axis((data.geom_xpos[moving].mean(0) - data.xpos[hand]) @ frame)]
        shifts = np.concatenate([self._shifts(joint, moving) for joint in self.joints])
        across = np.linalg.svd(shifts - np.outer(shifts @ self.approach, self.approach))[2][0].round(3)
        self.across = across / np.linalg.norm(across) * np.sign(across[abs(across).argmax()])
        self.sides = self._sides(moving, np.setdiff1d(self.geoms, moving))
        # Each joint closes towards the end of its range at which the tips are nearer to each other.
        ends = model.jnt_range[self.joints]
        spans = [
            [abs(np.diff(self.tips(self._with({j: end})) @ self.across)[0]) for end in pair]
            for j, pair in zip(self.joints, ends, strict=True)
        ]
        self.ends = np.where((np.diff(spans) > 0), ends, ends[:, ::-1])

    def pose(self, share: float) -> np.ndarray:
        return self._with(dict(zip(self.joints, self.ends @ [1 - share, share], strict=True)))

    def tips(self, qpos: np.ndarray) -> np.ndarray:
        """`[2, 3]`: the middle of each side's outermost end."""
        return np.array([points.mean(0) for points in self._ends(qpos)])

    def gap(self, share: float) -> float:
        low, high = self._faces(share)
        return high - low

    def middle(self, share: float) -> float:
        return sum(self._faces(share)) / 2

    def _faces(self, share: float) -> tuple[float, float]:
        one, other = sorted((points @ self.across for points in self._ends(self.pose(share))), key=np.mean)
        return float(one.max()), float(other.min())

    def _ends(self, qpos: np.ndarray) -> list[np.ndarray]:
        """Points on the last centimetre of each side."""
        data, found = posed(self.model, qpos), []
        for side in self.sides:
            points = np.concatenate([_surface(self.model, data, geom) for geom in side])
            found.append(points[points @ self.approach > (points @ self.approach).max() - 0.01])
        return found

    def _sides(self, moving: np.ndarray, fixed: np.ndarray) -> list[np.ndarray]:
        """Fingers that move against each other, or else all that move against the hand."""
        places = self.data.geom_xpos[moving] @ self.across
        links = self.model.body_weldid[self.model.geom_bodyid[moving]]
        if len(self.joints) == 1 and (
            abs((ways := self._shifts(self.joints[0], moving) @ self.across).sum()) > 0.9 * abs(ways).sum()
        ):
            if not len(fixed):
                raise InputError(
                    "the gripper has one moving jaw, and the hand has no shape for it to press on"
                )
            return [moving, fixed]
        middles = {link: places[links == link].mean() for link in links}
        is_left = np.array([middles[link] for link in links]) > np.mean(
            [min(middles.values()), max(middles.values())]
        )
        if is_left.all() or not is_left.any():
            raise InputError(
                "found no two fingers that face each other. Name the gripper's joints with fingers=."
            )
        return [moving[is_left], moving[~is_left]]

    def _shifts(self, joint: int, geoms: np.ndarray) -> np.ndarray:
        low, high = (
            posed(self.model, self._with({joint: end})).geom_xpos[geoms]
            for end in self.model.jnt_range[joint]
        )
        return np.asarray(high - low)

    def _with(self, positions: dict[int, float]) -> np.ndarray:
        qpos = self.rest.copy()
        qpos[self.model.jnt_qposadr[list(positions)]] = list(positions.values())
        return self.couplings.closed(qpos, start=self.couplings.closed(self.rest))


def _surface(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """`[N, 3]`: a mesh's points, or the corners of the box around another shape."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH.value:
        mesh = model.mesh(model.geom_dataid[geom])
        local = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    else:
        local = model.geom_aabb[geom, 3:] * (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1)
    return np.asarray(local @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])


def pointing_down(
    model: mujoco.MjModel, home: np.ndarray, joints: list[str], height: float, reach: float
) -> np.ndarray:
    """A pose with the gripper at this height, this far from the first joint, pointing down and touching nothing."""
    ids = [model.joint(name).id for name in joints]
    columns, clearance, couplings = model.jnt_qposadr[ids], Clearance(model, home), Couplings(model)
    low, high = np.where(model.jnt_limited[ids, None], model.jnt_range[ids].clip(-7, 7), (-np.pi, np.pi)).T
    middle, span = (low + high) / 2, np.minimum(high - low, 2 * np.pi)
    data, site, rng = mujoco.MjData(model), model.site(SITE).id, np.random.default_rng(0)

    def whole(angles: np.ndarray) -> np.ndarray:
        qpos = home.copy()
        qpos[columns] = angles
        return couplings.closed(qpos) if len(couplings.tied_to(set(ids))) > len(ids) else qpos

    def errors(angles: np.ndarray) -> np.ndarray:
        data.qpos[:] = whole(angles)
        mujoco.mj_kinematics(model, data)
        place, down = data.site_xpos[site], data.site_xmat[site][2::3] - (0, 0, -1)
        out = np.linalg.norm(place[:2] - data.xanchor[ids[0]][:2])
        return np.concatenate(
            [[(out - reach) / reach, (place[2] - height) / reach], down, 0.05 * (angles - middle) / span]
        )

    def badness(angles: np.ndarray) -> tuple[bool, float]:
        misfit = float(np.linalg.norm(errors(angles)))
        lowest = min(data.xanchor[ids[2:], 2], default=height)  # the elbow belongs above the hand
        return not clearance.is_clear(whole(angles)) or lowest < height, round(misfit, 3)

    starts = middle + span * rng.uniform(-0.4, 0.4, (16, len(ids)))
    best = min(
        (least_squares(errors, start, bounds=(low, high)).x.round(2).clip(low, high) for start in starts),
        key=badness,
    )
    if np.linalg.norm(errors(best)[:5]) > 0.2:
        raise InputError(
            "found no pose in which the gripper points down above the floor. Give one with home=."
        )
    return whole(best)
