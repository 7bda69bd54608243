"""Drives a Joystick policy in plain MuJoCo, as a controller on the real robot would. It doesn't import dppo.

dppo export runs/Joystick-ppo-seed0 --out joystick.onnx
python examples/joystick_onnx.py joystick.onnx dppo/robots/models/quadruped.xml --command 0.8 0 0.5

The robot keeps its own timestep, solver and collisions. All else comes from the ONNX file's metadata.
"""

import argparse
import json
import math

import mujoco
import numpy as np
import onnxruntime


def load_model(file: str, robot: dict) -> mujoco.MjModel:
    """The robot on a floor, without actuators: the loop below applies the torques."""
    spec = mujoco.MjSpec.from_file(file)
    if missing := [name for name in robot["joint_names"] if not spec.joint(name)]:
        raise SystemExit(f"{file} has no joint {missing[0]}. The policy is for {robot['model']}.")
    for part in (*spec.actuators, *spec.keys):
        spec.delete(part)
    if not spec.body(robot["base"]).joints:  # as in a URDF
        spec.body(robot["base"]).add_freejoint()
    if not spec.worldbody.geoms:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), contype=1, conaffinity=1)
    for name, armature in zip(robot["joint_names"], robot["armature"], strict=True):
        spec.joint(name).armature = armature
    return spec.compile()


class Controller:
    def __init__(self, policy_file: str, model_file: str) -> None:
        self.session = onnxruntime.InferenceSession(policy_file)
        self.robot = robot = json.loads(self.session.get_modelmeta().custom_metadata_map["robot"])
        self.model = model = load_model(model_file, robot)
        self.data = mujoco.MjData(model)
        self.base = self.data.joint(model.body(robot["base"]).jntadr[0])
        self.positions = [model.joint(name).qposadr[0] for name in robot["joint_names"]]
        self.velocities = [model.joint(name).dofadr[0] for name in robot["joint_names"]]
        self.home, self.scale, self.kp, self.kd = (
            np.array(robot[key]) for key in ("default_pose", "action_scale", "kp", "kd")
        )
        self.max_torque = np.array([limit or np.inf for limit in robot["max_torque"]])
        self.substeps = math.ceil(robot["control_period"] / model.opt.timestep - 1e-9)
        model.opt.timestep = robot["control_period"] / self.substeps

    def reset(self) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.base.qpos, self.data.qpos[self.positions] = self.robot["base_pose"], self.home
        self.action, self.histories = np.zeros(len(self.home)), {}

    def rotation(self) -> np.ndarray:
        matrix = np.zeros(9)
        mujoco.mju_quat2Mat(matrix, self.base.qpos[3:])
        return matrix.reshape(3, 3)

    def observe(self, command: np.ndarray) -> np.ndarray:
        parts = []
        for term in self.robot["observations"]["actor"]:
            angle = math.tau * term["params"].get("frequency", 0) * self.data.time
            value = {
                "base_angular_velocity": self.base.qvel[3:],
                "gravity_direction": -self.rotation()[2],
                "joint_position": self.data.qpos[self.positions] - self.home,
                "joint_velocity": self.data.qvel[self.velocities],
                "last_action": self.action,
                "command": command,
                "gait_clock": [math.sin(angle), math.cos(angle)],
                "height_scan": np.full(term["size"], self.base.qpos[2]),  # the floor is flat
            }[term["function"]]
            latest = np.array(value) * term["scale"]
            history = self.histories.get(term["name"], [latest] * term["history"])
            self.histories[term["name"]] = [*history[1:], latest]
            parts += self.histories[term["name"]]
        return np.concatenate(parts, dtype=np.float32)

    def step(self, command: np.ndarray) -> None:
        self.action = self.session.run(["action"], {"obs/actor": self.observe(command)[None]})[0][0]
        target, data = self.home + self.scale * self.action, self.data
        for _ in range(self.substeps):
            torque = self.kp * (target - data.qpos[self.positions]) - self.kd * data.qvel[self.velocities]
            data.qfrc_applied[self.velocities] = torque.clip(-self.max_torque, self.max_torque)
            mujoco.mj_step(self.model, data)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Prints the mean errors with which a policy follows commands."
    )
    parser.add_argument("policy", help="the ONNX file")
    parser.add_argument("model", help="the robot's MJCF or URDF")
    parser.add_argument(
        "--command", type=float, nargs=3, help="m/s, m/s and rad/s (default: new ones every 5 s)"
    )
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=20.0)
    args = parser.parse_args()
    controller, rng = Controller(args.policy, args.model), np.random.default_rng(0)
    ranges = [controller.robot["commands"][0]["params"][name] for name in ("forward", "sideways", "yaw")]
    period, errors, falls = controller.robot["control_period"], [], 0
    for _ in range(args.episodes):
        controller.reset()
        for step in range(round(args.seconds / period)):
            if step % round(5 / period) == 0:
                command = np.array(args.command or [rng.uniform(*np.broadcast_to(own, 2)) for own in ranges])
            controller.step(command)
            rotation, base = controller.rotation(), controller.base
            velocity = rotation.T @ base.qvel[:3]
            errors.append([np.linalg.norm(velocity[:2] - command[:2]), abs(base.qvel[5] - command[2])])
            if rotation[2, 2] < math.cos(1.0) or base.qpos[2] < 0.5 * controller.robot["base_pose"][2]:
                falls += 1
                break
    velocity_error, yaw_error = np.mean(errors, 0)
    print(
        json.dumps({"velocity_error": velocity_error, "yaw_error": yaw_error, "fell": falls / args.episodes})
    )


if __name__ == "__main__":
    main()
