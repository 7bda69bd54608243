"""An exported policy and its robot in plain MuJoCo, built from the ONNX file's metadata. It doesn't import dppo.

The robot keeps its own timestep, solver and collisions. joystick_onnx.py and reach_onnx.py drive it.
"""

import json
import math

import mujoco
import numpy as np
import onnxruntime

MOTOR_KEYS = ("joint_names", "tendon_names", "kp", "kd", "max_torque", "armature", "gravity_compensation")


def load_model(file: str, robot: dict) -> mujoco.MjModel:
    """The robot on a floor, with a servo for each driven joint and then for each held one."""
    spec = mujoco.MjSpec.from_file(file)
    spec.compiler.fusestatic = False
    held = robot.get("held", {"joint_names": []})
    if missing := [
        name for name in robot["joint_names"] + held["joint_names"] if name and not spec.joint(name)
    ]:
        raise SystemExit(f"{file} has no joint {missing[0]}. The policy is for {robot['model']}.")
    for key in list(spec.keys):
        spec.delete(key)
    for actuator in spec.actuators:  # they stay for their rotors' inertia and damping
        actuator.group = 1
    spec.option.disableactuator = 1 << 1
    if robot["base"] and not spec.body(robot["base"]).joints:  # as in a URDF
        spec.body(robot["base"]).add_freejoint()
    if robot["base"] and not spec.worldbody.geoms:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), contype=1, conaffinity=1)
    for motors in (robot, held):
        for index in range(len(motors["joint_names"])):
            add_servo(spec, {key: values[index] for key, values in motors.items() if key in MOTOR_KEYS})
    if (
        "velocity" in robot["action_kind"] or held["joint_names"]
    ):  # such damping is too stiff for Euler's method
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.option.iterations = spec.option.ls_iterations = max(spec.option.iterations, 50)
    return spec.compile()


def add_servo(spec: mujoco.MjSpec, motor: dict) -> None:
    """torque = kp (target - position) - kd velocity, or without a kp, kd (target - velocity)."""
    name, kinds = motor["joint_names"] or motor["tendon_names"], mujoco.mjtTrn
    target = spec.joint(name) if motor["joint_names"] else spec.tendon(name)
    rotors = sum(other.armature * other.gear[0] ** 2 for other in spec.actuators if other.target == name)
    target.armature = max(motor["armature"] - rotors, 0)
    servo = spec.add_actuator(
        target=name, trntype=kinds.mjTRN_JOINT if motor["joint_names"] else kinds.mjTRN_TENDON
    )
    servo.set_to_motor()
    servo.gear[0], servo.group, servo.armature, servo.damping[:] = 1, 0, 0, 0
    servo.gainprm[0], servo.biastype = motor["kp"] or motor["kd"], mujoco.mjtBias.mjBIAS_AFFINE
    servo.biasprm[:3] = 0, -motor["kp"], -motor["kd"]
    servo.ctrllimited = servo.forcelimited = target.actfrclimited = False
    if limit := motor["max_torque"]:
        target.actfrclimited, target.actfrcrange = True, (-limit, limit)
    if motor.get("gravity_compensation"):
        target.actgravcomp = True
        for body in (target.parent, *target.parent.find_all("body")):
            body.gravcomp = 1


class Controller:
    def __init__(self, policy_file: str, model_file: str) -> None:
        self.session = onnxruntime.InferenceSession(policy_file)
        if "robot" not in (metadata := self.session.get_modelmeta().custom_metadata_map):
            raise SystemExit(f"{policy_file} is not the policy of a robot task.")
        self.robot = robot = json.loads(metadata["robot"])
        try:
            self.model = model = load_model(model_file, robot)
        except ValueError as error:
            raise SystemExit(
                f"MuJoCo can't load {model_file}: {error}\n`dppo check --save-model FILE` writes one that it can."
            ) from None
        self.data = mujoco.MjData(model)
        self.base = robot["base"] and self.data.joint(model.body(robot["base"]).jntadr[0])
        joints = [model.joint(name) for name in robot.get("observed_joints", robot["joint_names"])]
        self.positions = [joint.qposadr[0] for joint in joints]
        self.velocities = [joint.dofadr[0] for joint in joints]
        self.home_pose = robot.get("home_pose") or dict(
            zip(robot["joint_names"], robot["default_pose"], strict=True)
        )
        self.home = np.array([self.home_pose[joint.name] for joint in joints])
        self.offset, self.scale = np.array(robot["action_offset"]), np.array(robot["action_scale"])
        self.held_targets = robot.get("held", {}).get("target", [])
        self.substeps = math.ceil(robot["control_period"] / model.opt.timestep - 1e-9)
        model.opt.timestep = robot["control_period"] / self.substeps

    def reset(self) -> None:
        mujoco.mj_resetData(self.model, self.data)
        if self.base:
            self.base.qpos = self.robot["base_pose"]
        for name, position in self.home_pose.items():
            self.data.joint(name).qpos = position
        mujoco.mj_forward(self.model, self.data)
        self.action, self.histories = np.zeros(len(self.scale)), {}

    def rotation(self) -> np.ndarray:
        matrix = np.zeros(9)
        mujoco.mju_quat2Mat(matrix, self.base.qpos[3:])
        return matrix.reshape(3, 3)

    def measure(self, term: dict, command: np.ndarray) -> np.ndarray:
        """What the function of dppo's library gives."""
        match term["function"]:
            case "base_angular_velocity":
                return self.base.qvel[3:]
            case "gravity_direction":
                return -self.rotation()[2]
            case "joint_position":
                return self.data.qpos[self.positions] - self.home
            case "joint_velocity":
                return self.data.qvel[self.velocities]
            case "last_action":
                return self.action
            case "command":
                return command
            case "gait_clock":
                angle = math.tau * term["params"]["frequency"] * self.data.time
                runs = command.any() or not term["params"].get("command")
                return np.array([math.sin(angle), math.cos(angle)]) * runs
            case "height_scan":  # the floor is flat
                return np.full(term["size"], self.base.qpos[2])
            case "offset_to_target":
                return command - self.data.site(term["params"]["site"]).xpos
        raise SystemExit(f"This controller doesn't know the observation {term['function']}.")

    def observe(self, command: np.ndarray) -> np.ndarray:
        parts = []
        for term in self.robot["observations"]["actor"]:
            latest = self.measure(term, command) * term["scale"]
            history = self.histories.get(term["name"], [latest] * term["history"])
            self.histories[term["name"]] = [*history[1:], latest]
            parts += self.histories[term["name"]]
        return np.concatenate(parts, dtype=np.float32)

    def step(self, command: np.ndarray) -> None:
        self.action = self.session.run(["action"], {"obs/actor": self.observe(command)[None]})[0][0]
        targets = [*(self.offset + self.scale * self.action), *self.held_targets]
        self.data.ctrl[-len(targets) :] = targets
        mujoco.mj_step(self.model, self.data, self.substeps)
