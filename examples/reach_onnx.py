"""Drives a Reach policy in plain MuJoCo, as a controller on the real arm would. It doesn't import dppo.

dppo export runs/Reach-ppo-seed0 --out reach.onnx
dppo check Reach --save-model arm.xml
python examples/reach_onnx.py reach.onnx arm.xml --episodes 100
"""

import argparse
import json

import mujoco
import numpy as np
from plain_robot import Controller


def draw_target(controller: Controller, tip: str, rng: np.random.Generator) -> np.ndarray:
    """Where the tip is in a pose within 1 rad of home in which the arm touches nothing."""
    model, data = controller.model, controller.data
    limits = np.array([pair or (-np.inf, np.inf) for pair in controller.robot["joint_limits"]]).T
    controller.reset()
    contacts_at_home = data.ncon
    while True:
        data.qpos[controller.positions] = rng.uniform(
            *(np.clip(controller.home + side, *limits) for side in (-1, 1))
        )
        mujoco.mj_forward(model, data)
        if data.ncon <= contacts_at_home:
            return data.site(tip).xpos.copy()


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints how often a policy brings the tip to its target.")
    parser.add_argument("policy", help="the ONNX file")
    parser.add_argument("model", help="the arm's MJCF, with the tip's site")
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--tolerance", type=float, default=0.03)
    args = parser.parse_args()
    controller, rng, distances = Controller(args.policy, args.model), np.random.default_rng(0), []
    tip = next(
        term["params"]["site"]
        for term in controller.robot["observations"]["actor"]
        if "site" in term["params"]
    )
    for _ in range(args.episodes):
        target = draw_target(controller, tip, rng)
        controller.reset()
        for _ in range(round(args.seconds / controller.robot["control_period"])):
            controller.step(target)
        distances.append(np.linalg.norm(controller.data.site(tip).xpos - target))
    print(
        json.dumps(
            {"success": np.mean(np.array(distances) <= args.tolerance), "distance": np.mean(distances)}
        )
    )


if __name__ == "__main__":
    main()
