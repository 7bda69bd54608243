"""Drives a Joystick policy in plain MuJoCo, as a controller on the real robot would. It doesn't import dppo.

dppo export runs/Joystick-ppo-seed0 --out joystick.onnx
python examples/joystick_onnx.py joystick.onnx dppo/robots/models/quadruped.xml --command 0.8 0 0.5

A file that MuJoCo can't load as it is goes through this first:

dppo check Joystick --env-kwargs model=FILE --save-model robot.xml
"""

import argparse
import json
import math

import numpy as np
from plain_robot import Controller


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
