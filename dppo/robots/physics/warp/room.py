"""How many contacts and rows of constraints MuJoCo Warp must have room for in each world."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from dppo.envs.mujoco.quiet import without_warnings

_EPISODES, _SECONDS, _SECONDS_AN_ACTION = 6, 1.5, 0.1
_MARGIN, _UNIT = 1.5, 16


class Room(NamedTuple):
    contacts: int
    constraints: int


def room_needed(model: mujoco.MjModel, home: mujoco.MjData) -> Room:
    """From a trial in the C library, in which the robot flails. In every other episode it is dropped askew."""
    rng, most = np.random.default_rng(0), np.zeros(2)
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1, 1)).T
    free = model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value]
    with without_warnings():
        for episode in range(_EPISODES):
            data = copy.copy(home)
            for first in free if episode % 2 else ():
                turn = rng.normal(size=4)
                data.qpos[first + 2] *= 1.5
                data.qpos[first + 3 : first + 7] = turn / np.linalg.norm(turn)
            for step in range(round(_SECONDS / model.opt.timestep)):
                if not step % max(1, round(_SECONDS_AN_ACTION / model.opt.timestep)):
                    data.ctrl[:] = home.ctrl + (rng.uniform(low, high) - home.ctrl) * episode / _EPISODES
                mujoco.mj_step(model, data)
                most = np.maximum(most, (data.ncon, data.nefc))
    return Room(*(_UNIT * np.ceil(_MARGIN * most / _UNIT)).astype(int).tolist())
