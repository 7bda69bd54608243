"""Every term of the library, against values worked out in a plain loop over one MuJoCo simulation."""

import inspect
import math

import mujoco
import numpy as np
import pytest

from dppo.robots import JointPosition, Metric, Observation, Reward, Termination, add_floor, add_rough_terrain
from dppo.robots.joystick import Joystick
from dppo.robots.library import observations, rewards, terminations
from dppo.robots.model.steps import StepPattern
from tests.robot_toys import Pole, started

LEGS = ("front_left", "front_right", "hind_left", "hind_right")
FEET, PHASES, FREQUENCY = [f"{leg}_foot" for leg in LEGS], (0.5, 0.0, 0.0, 0.5), 2.3
HOME, SCALE, DELAY_SUBSTEPS = np.tile([0, 0.8, -1.6], 4), 0.6, 6
GAIT = {"feet": FEET, "phases": PHASES, "frequency": FREQUENCY}
TARGET = {"site": "imu", "command": "velocity"}
PARAMS = {
    "command": {"name": "velocity"},
    "gait_clock": {"frequency": FREQUENCY},
    "position": {"names": ".*_thigh", "kind": "body"},
    "sensor": {"names": "imu_gyro"},
    "model_field": {"field": "geom_friction", "index": (1, 0)},
    "height_error": {"height": 0.3},
    "joint_limits": {"margin": 0.9},
    "torque": {"unit": 3.0},
    "gait_contact": GAIT,
    "gait_or_catch": GAIT,
    "foot_lift": GAIT | {"height": 0.08},
    "contacts": {"names": ".*_shank"},
    "near_target": TARGET | {"width": 2.0},
    "at_target": TARGET | {"tolerance": 2.5},
    "fell": {"min_height": 0.27, "max_tilt": 0.2},
    "touched": {"names": FEET[0], "kind": "geom"},
    "out_of_bounds": {"distance": 2.5},
    "orientation": {"bodies": "trunk"},
    "axes": {"names": "imu"},
    "depth_image": {"name": "trunk", "rows": 1, "columns": 1, "pitch": 1.0},
    "stride_error": GAIT,
    "step_guide": GAIT | {"pattern": StepPattern(["front_right_knee"], [1], [[1.0], [2.0], [3.0], [4.0]])},
    "feet_too_close": {"feet": FEET[:2], "least": 0.4},
    **{
        name: {"feet": FEET} for name in ("foot_tilt", "foot_contact", "foot_height", "foot_slip", "air_time")
    },
    **{name: TARGET for name in ("offset_to_target", "distance_to_target")},
}


def public(module):
    found = inspect.getmembers(module, inspect.isfunction)
    return {name: f for name, f in found if f.__module__ == module.__name__ and name[0] != "_"}


class Library(Joystick):
    terrain = "rough"
    level = 0.8

    def setup(self, spec):
        super().setup(spec)
        spec.add_sensor(
            name="imu_gyro",
            type=mujoco.mjtSensor.mjSENS_GYRO,
            objtype=mujoco.mjtObj.mjOBJ_SITE,
            objname="imu",
        )
        self.actions = {"joints": JointPosition(scale=SCALE, delay=DELAY_SUBSTEPS * 0.005)}
        self.observations = {n: Observation(f, **PARAMS.get(n, {})) for n, f in public(observations).items()}
        self.rewards = {n: Reward(f, 1.0, **PARAMS.get(n, {})) for n, f in public(rewards).items()}
        self.terminations = {n: Termination(f, **PARAMS.get(n, {})) for n, f in public(terminations).items()}
        self.metrics = {"lift": Metric(lambda sim: sim.contact_force("body", ".*_shank")[..., 2].sum(-1))}
        self.curricula = {}
        del self.events["push"]


class PlainLoop:
    """One env of the batch, from its model and its first state. It delays its controls by itself."""

    def __init__(self, env, index):
        self.model = model = env.simulation.batch.get_model(index)
        model.actuator_delay[:] = 0
        self.data, start = mujoco.MjData(model), env.simulation.batch.get_data(index)
        for name in ("qpos", "qvel", "mocap_pos"):
            getattr(self.data, name)[:] = getattr(start, name)
        self.command = env.episodes.commands["velocity"][index].copy()
        self.queue, self.action, self.air = [HOME] * DELAY_SUBSTEPS, np.zeros(12), np.zeros(4)

    def step(self, action):
        self.previous, self.action = self.action, action
        for _ in range(4):
            self.queue.append(HOME + SCALE * action)
            self.data.ctrl[:] = self.queue.pop(0)
            mujoco.mj_step(self.model, self.data)

    def ground(self, point):
        ray = np.array([*point[:2], 5.0]), np.array([0, 0, -1.0]), np.array([1, 0, 0, 0, 0, 0], np.uint8)
        return 5 - mujoco.mj_ray(self.model, self.data, *ray, True, -1, None)

    def contacts(self):
        forces, wrench = np.zeros((4, 3)), np.zeros(6)
        touching = np.zeros(4, bool)
        for index, contact in enumerate(self.data.contact):
            mujoco.mj_contactForce(self.model, self.data, index, wrench)
            for sign, geom in zip((-1, 1), contact.geom, strict=True):
                leg, _, link = self.model.body(self.model.geom_bodyid[geom]).name.rpartition("_")
                if link == "shank":  # it has the foot's geom too
                    touching[LEGS.index(leg)] = True
                    forces[LEGS.index(leg)] += sign * wrench[:3] @ contact.frame.reshape(3, 3)
        return touching, forces

    def expected(self):
        model, data, command = self.model, self.data, self.command
        inverse, local, down = np.zeros(4), np.zeros(3), np.zeros(3)
        mujoco.mju_negQuat(inverse, data.qpos[3:7])
        mujoco.mju_rotVecQuat(local, data.qvel[:3], inverse)
        mujoco.mju_rotVecQuat(down, np.array([0, 0, -1.0]), inverse)
        angles, speeds, torques, spin = data.qpos[7:], data.qvel[6:], data.qfrc_actuator[6:], data.qvel[3:6]
        height, (touching, forces) = data.qpos[2] - self.ground(data.qpos), self.contacts()
        lift = np.array(
            [data.geom(foot).xpos[2] - self.ground(data.geom(foot).xpos) - 0.024 for foot in FEET]
        )
        swing = np.sin(math.tau * (FREQUENCY * data.time + np.array(PHASES)))
        w, x, y, z = data.qpos[3:7]
        yaw = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        turn = np.array([[math.cos(yaw), -math.sin(yaw)], [math.sin(yaw), math.cos(yaw)]])
        grid = [data.qpos[:2] + turn @ (0.1 * a, 0.1 * b) for a in range(-3, 4) for b in range(-2, 3)]
        slip, twist = 0.0, np.zeros(6)
        for foot in np.array(FEET)[touching]:
            mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_GEOM, model.geom(foot).id, twist, 0)
            slip += twist[3] ** 2 + twist[4] ** 2
        landed, self.air = self.air[touching & (self.air > 0)], np.where(touching, 0, self.air + 0.02)
        error, yaw_error = np.linalg.norm(local[:2] - command[:2]), abs(spin[2] - command[2])
        offset = command - data.site("imu").xpos
        distance, (low, high) = np.linalg.norm(offset), model.jnt_range[1:].T
        places = np.array([turn.T @ (data.geom(foot).xpos - data.qpos[:3])[:2] for foot in FEET])
        homes = np.array([(x, y) for x in (0.19, -0.19) for y in (0.13, -0.13)])
        cycles = (FREQUENCY * data.time + np.array(PHASES)) % 1
        seconds = np.interp(cycles, (0, 0.5, 1), (-0.25, 0.25, -0.25)) / FREQUENCY
        strides = seconds[:, None] * (command[:2] + command[2] * homes[:, ::-1] * (-1, 1))
        up = max(swing[1], 0) * command.any()
        caught = strides[1] + min(2 * up, 1) * 0.15 * (local[:2] - command[:2])
        guided = caught @ (1, 2) + 3 * up + 4 * seconds[1] * command[2]
        trunk, groups = data.body("trunk"), np.array([1, 0, 0, 0, 0, 0], np.uint8)
        look = trunk.xmat.reshape(3, 3) @ (math.cos(1), 0, -math.sin(1))
        depth = mujoco.mj_ray(model, data, trunk.xpos, look, groups, True, -1, None)
        soles = [data.geom(foot).xmat[6:] @ (math.sin(0.8), 0, math.cos(0.8)) for foot in FEET]
        ends = {
            "fell": height < 0.27 or math.acos(-down[2]) > 0.2,
            "touched": model.geom(FEET[0]).id in data.contact.geom,
            "out_of_bounds": np.abs(data.qpos[:2]).max() > 2.5,
        }
        seen = {
            "joint_position": angles - HOME,
            "joint_velocity": speeds,
            "joint_torque": torques,
            "last_action": self.action,
            "is_moving": command.any(),
            "orientation": trunk.xquat,
            "axes": data.site("imu").xmat.reshape(3, 3)[:, 1:].ravel(),
            "depth_image": min(depth, 3) if depth > 0 else 3,
            "command": command,
            "base_linear_velocity": local,
            "base_angular_velocity": spin,
            "gravity_direction": down,
            "base_height": height,
            "gait_clock": [f(math.tau * FREQUENCY * data.time) for f in (math.sin, math.cos)],
            "foot_contact": touching,
            "foot_height": lift,
            "height_scan": [data.qpos[2] - self.ground(point) for point in grid],
            "position": np.ravel([data.body(f"{leg}_thigh").xpos for leg in LEGS]),
            "offset_to_target": offset,
            "sensor": data.sensor("imu_gyro").data,
            "model_field": model.geom_friction[1, 0],
        }
        earned = {
            "alive": not any(ends.values()),
            "terminated": any(ends.values()),
            "velocity_error": error,
            "yaw_error": yaw_error,
            "track_velocity": math.exp(-((error / 0.5) ** 2)),
            "track_yaw": math.exp(-((yaw_error / 0.5) ** 2)),
            "vertical_velocity": local[2] ** 2,
            "roll_and_pitch_rate": spin[0] ** 2 + spin[1] ** 2,
            "tilt": down[0] ** 2 + down[1] ** 2,
            "height_error": (height / 0.3 - 1) ** 2,
            "pose_error": np.sum((angles - HOME) ** 2),
            "joint_speed": speeds @ speeds,
            "joint_limits": np.maximum(0, 0.9 - np.minimum(angles - low, high - angles)).sum(),
            "torque": torques @ torques / 9,
            "power": np.abs(torques * speeds).sum(),
            "action_size": self.action @ self.action,
            "action_rate": np.sum((self.action - self.previous) ** 2),
            "gait_contact": np.mean(touching == (swing <= 0)),
            "gait_or_catch": np.mean(touching == (swing <= 0))
            if command.any()
            else touching.mean() + (not touching.all()) * (1 if error > 0.25 else -1),
            "foot_lift": math.exp(-np.sum((lift / 0.08 - np.maximum(swing, 0)) ** 2)),
            "stride_error": np.linalg.norm(places - homes - strides, axis=1).sum(),
            "step_guide": (SCALE * self.action[5] - guided) ** 2,
            "feet_too_close": max(1 - (places[0, 1] - places[1, 1]) / 0.4, 0),
            "foot_tilt": sum(1 - cosine**2 for cosine in soles),
            "foot_slip": slip,
            "air_time": np.sum(landed - 0.2),
            "contacts": touching.sum(),
            "distance_to_target": distance,
            "near_target": 1 - math.tanh(distance / 2),
            "at_target": distance <= 2.5,
        }
        info = {f"reward/{name}": value for name, value in earned.items()}
        return seen, info | ends | {"lift": forces[:, 2].sum()}


@pytest.mark.slow
def test_every_term_equals_its_value_in_a_plain_loop():
    task = Library(min_reward=None)
    env, _ = started(task, 4)
    loops, rng, history = [PlainLoop(env, index) for index in range(4)], np.random.default_rng(0), []
    for _ in range(30):
        actions = rng.uniform(-0.7, 0.7, (4, 12))
        step = env.step(actions)
        history.append(step.info)
        for index, loop in enumerate(loops):
            loop.step(actions[index])
            seen, info = loop.expected()
            np.testing.assert_allclose(env.state().qpos[index], loop.data.qpos, atol=1e-9)
            for term in task.robot["observations"]["actor"]:
                values = step.obs["actor"][index, term["start"] :][: term["size"]]
                np.testing.assert_allclose(values, seen.pop(term["name"]), 1e-5, 1e-5, err_msg=term["name"])
            assert not seen and set(step.info) == {*info, "diverged"}
            for key, value in info.items():
                assert float(step.info[key][index]) == pytest.approx(float(value), rel=1e-4, abs=1e-5), key
            assert step.reward[index] == pytest.approx(sum(v for k, v in info.items() if "/" in k), rel=1e-4)
    constant = [key for key in history[0] if len({float(v) for info in history for v in info[key]}) == 1]
    assert constant == ["diverged"]  # or agreeing would prove little


@pytest.mark.parametrize("with_box", [False, True])
def test_the_ground_is_where_rays_find_it(with_box):
    class Landscape(Pole):
        def setup(self, spec):
            super().setup(spec)
            add_floor(spec)
            add_rough_terrain(spec, height=0.2, block=0.1)
            if with_box:
                spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=(0.5, 0.5, 0.3), pos=(1, 1, 0))

    env, _ = started(Landscape(), 2)
    env.simulation.batch.mocap_pos[1, 0] = (0.3, -0.2, -0.08)
    points = np.random.default_rng(0).uniform(-3, 3, (2, 400, 2))
    origins = np.concatenate([points, np.full((2, 400, 1), 5.0)], -1)
    expected = 5 - env.simulation.batch.ray(origins, (0, 0, -1), geomgroup=(1, 0, 0, 0, 0, 0))[0]
    assert env.scene.ground.needs_rays == with_box and 0.2 < (expected > 1e-9).mean() < 0.7
    np.testing.assert_allclose(env.state().ground_height(points), expected, atol=1e-6)
    np.testing.assert_allclose(env.state(np.array([1])).ground_height(points[1:]), expected[1:], atol=1e-6)
