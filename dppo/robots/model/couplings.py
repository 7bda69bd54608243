"""Joints that equalities tie to others: mimic joints, and those of closed chains."""

import copy

import mujoco
import numpy as np

from dppo.robots.model.pose import ancestors, free_bodies

_KINDS = mujoco.mjtEq
_SCALAR = mujoco.mjtJoint.mjJNT_SLIDE.value  # and hinges, which come after it
_CLOSED = 1e-7  # m or rad


def actuated_joints(model: mujoco.MjModel) -> set[int]:
    """Those on which an actuator acts, directly or through a tendon."""
    return {joint for actuator in range(model.nactuator) for joint in joints_of_actuator(model, actuator)}


def joints_of_actuator(model: mujoco.MjModel, actuator: int) -> list[int]:
    kinds, target = mujoco.mjtTrn, int(model.actuator_trnid[actuator, 0])
    if model.actuator_trntype[actuator] in (kinds.mjTRN_JOINT.value, kinds.mjTRN_JOINTINPARENT.value):
        return [target]
    return (
        joints_of_tendon(model, target)
        if model.actuator_trntype[actuator] == kinds.mjTRN_TENDON.value
        else []
    )


def joints_of_tendon(model: mujoco.MjModel, tendon: int) -> list[int]:
    wraps = np.arange(model.tendon_num[tendon]) + model.tendon_adr[tendon]
    kinds, parts = model.wrap_type[wraps], model.wrap_objid[wraps]
    if kinds[0] == mujoco.mjtWrap.mjWRAP_JOINT.value:
        return list(map(int, parts))
    bodies = model.site_bodyid[parts[kinds == mujoco.mjtWrap.mjWRAP_SITE.value]]
    return _joints_between(model, bodies.tolist())


def joints_of_equality(model: mujoco.MjModel, equality: int) -> list[int]:
    """None for one that ties the robot to something else, such as a mocap body or an object."""
    parts = [int(part) for part in (model.eq_obj1id[equality], model.eq_obj2id[equality]) if part >= 0]
    match model.eq_type[equality]:
        case _KINDS.mjEQ_JOINT.value:
            return parts
        case _KINDS.mjEQ_TENDON.value:
            return [joint for tendon in parts for joint in joints_of_tendon(model, tendon)]
        case _KINDS.mjEQ_CONNECT.value | _KINDS.mjEQ_WELD.value:
            if model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE.value:
                parts = model.site_bodyid[parts].tolist()
            roots = set(model.body_rootid[parts].tolist())
            is_loose = any(root in free_bodies(model) or model.body_mocapid[root] >= 0 for root in roots)
            return [] if len(roots) > 1 and is_loose else _joints_between(model, parts)
    return []


def mimics(model: mujoco.MjModel) -> list[int]:
    """The joints whose position is a function of another's."""
    return list(map(int, model.eq_obj1id[(model.eq_type == _KINDS.mjEQ_JOINT.value) & model.eq_active0]))


def _joints_between(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    chains = [set(ancestors(model, body)) for body in bodies]
    apart = set.union(*chains) - set.intersection(*chains)
    return [joint for joint in range(model.njnt) if model.jnt_bodyid[joint] in apart]


class Couplings:
    def __init__(self, model: mujoco.MjModel) -> None:
        of_each = {
            index: joints_of_equality(model, index) for index in np.flatnonzero(model.eq_active0).tolist()
        }
        self.ties = {index: joints for index, joints in of_each.items() if joints}
        """The joints of each equality within the robot."""
        self.model, self.followers = model, list[int]()
        """The joints that need no motor, since the others decide where they are."""
        if not self.ties:
            return
        self.model = copy.copy(model)
        bits = mujoco.mjtDisableBit
        self.model.opt.disableflags |= bits.mjDSBL_CONTACT | bits.mjDSBL_LIMIT | bits.mjDSBL_FRICTIONLOSS
        self.model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        self._data = mujoco.MjData(self.model)
        self._data.eq_active[:] = np.isin(np.arange(model.neq), list(self.ties))
        self.followers = self._choose_followers()

    def tied_to(self, joints: set[int]) -> set[int]:
        """These joints, and all that a chain of equalities leads to."""
        grown = joints.union(*(tie for tie in self.ties.values() if joints.intersection(tie)))
        return joints if grown == joints else self.tied_to(grown)

    def widest_gap(self, qpos: np.ndarray) -> tuple[float, list[int]]:
        """By how much a pose breaks an equality, in m or rad, and that one's joints."""
        if not self.ties or not len(gaps := abs(self._errors(qpos)[0])):
            return 0.0, []
        return float(gaps.max()), self.ties[self._data.efc_id[gaps.argmax()]]

    def closed(
        self, qpos: np.ndarray, kept: set[int] | None = None, start: np.ndarray | None = None
    ) -> np.ndarray:
        """The nearest pose that keeps the equalities. The `kept` joints, by default all but followers, move last.

        A linkage can close in several ways, so it is led there in steps from a `start` that is closed.
        """
        if self.widest_gap(qpos)[0] < _CLOSED:
            return qpos
        model = self.model
        kept = set(range(model.njnt)) - set(self.followers) if kept is None else kept
        stays = np.isin(model.dof_jntid, list(kept))
        pose, way = (qpos if start is None else start).copy(), np.zeros(model.nv)
        mujoco.mj_differentiatePos(model, way, 1.0, pose, qpos)
        steps = 1 if start is None else 8
        limited = np.flatnonzero((model.jnt_limited != 0) & (model.jnt_type >= _SCALAR))
        limited = limited[np.isin(limited, [joint for tie in self.ties.values() for joint in tie])]
        columns, ease = model.jnt_qposadr[limited], np.where(stays, 1e-3, 1.0)
        for _ in range(steps):
            mujoco.mj_integratePos(model, pose, way * stays, 1 / steps)
            for _ in range(20):
                errors, jacobian = self._errors(pose)
                if abs(errors).max() < _CLOSED:
                    break
                change = -ease * np.linalg.lstsq(jacobian * ease, errors, rcond=1e-7)[0]
                mujoco.mj_integratePos(model, pose, change, min(1.0, 0.5 / (abs(change).max() + 1e-12)))
                pose[columns] = pose[columns].clip(*model.jnt_range[limited].T)
        return pose.round(6) + 0.0  # the solver's last bits depend on the processor

    def rates(self, qpos: np.ndarray) -> list[tuple[int, int, float]]:
        """(follower, leader, rate): how far a follower moves with a leader, near this pose. Hinges and slides only."""
        if not self.followers:
            return []
        model, jacobian = self.model, self._errors(qpos)[1]
        follows = np.isin(model.dof_jntid, self.followers)
        rates = -np.linalg.lstsq(jacobian[:, follows], jacobian[:, ~follows], rcond=1e-6)[0].round(6)
        pairs = (
            (model.dof_jntid[follows][i], model.dof_jntid[~follows][j], rates[i, j])
            for i, j in np.argwhere(rates)
        )
        return [
            (int(a), int(b), float(rate)) for a, b, rate in pairs if min(model.jnt_type[[a, b]]) >= _SCALAR
        ]

    def _errors(self, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, data = self.model, self._data
        data.qpos[:] = qpos
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeConstraint):
            stage(model, data)
        return data.efc_pos[: data.ne].copy(), data.efc_J.reshape(-1, model.nv)[: data.ne].copy()

    def _choose_followers(self) -> list[int]:
        """As many as the equalities take freedoms away: first those with no motor, mimics, and outer ones."""
        model, actuated = self.model, actuated_joints(self.model)
        mimicking = set(mimics(model))
        tied = {joint for tie in self.ties.values() for joint in tie}
        jacobian, followers, rank = self._errors(model.qpos0)[1], list[int](), 0
        for joint in sorted(
            tied - (actuated - mimicking), key=lambda j: (j in actuated, j not in mimicking, -j)
        ):
            columns = np.isin(model.dof_jntid, [*followers, joint])
            if jacobian.size and (higher := np.linalg.matrix_rank(jacobian[:, columns], 1e-6)) > rank:
                followers, rank = [*followers, joint], higher
        return sorted(followers)
