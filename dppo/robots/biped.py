"""What Joystick does otherwise for a robot on two legs, which must learn to balance."""

from typing import Any

import mujoco

from dppo.robots import JointPosition, MujocoTask, Reward
from dppo.robots.library import rewards
from dppo.robots.model.legs import Legs
from dppo.robots.model.steps import step_pattern

BIPED_PRESET: dict[str, Any] = {
    "steps": 7_000_000,
    "entropy_coef": 0.004,
    "rollout_steps": 12,
    "epochs": 5,
    "lr": 2e-3,
}


def teach_biped(task: MujocoTask, spec: mujoco.MjSpec, legs: Legs, gait: dict[str, Any]) -> None:
    feet, height, action = legs.feet, legs.height, task.actions["joints"]
    pattern = step_pattern(spec, legs, lift=0.12 * height)
    assert isinstance(action, JointPosition)
    action.scale = {".*": 0.25} | pattern.scales(stride=0.5 / gait["frequency"])
    # Soft ankles let the soles settle, and leave stepping as the way to keep balance.
    action.stiffness = {".*": 0.5} | dict.fromkeys(legs.ankles, 0.16)

    # A short history stands in for the velocity, which a real robot can't sense.
    for name in ("gyro", "gravity", "joint_position", "joint_velocity", "last_action"):
        task.observations[name].history = 2
    task.observations["joint_position"].noise = 0.01

    task.rewards |= {
        "alive": Reward(rewards.alive, 2.0),
        "velocity": Reward(rewards.track_velocity, 2.0, width=0.4),
        "velocity_error": Reward(rewards.velocity_error, -1.5),
        # Steps swing the trunk about, so a high price on that from the start would keep the robot from stepping.
        "yaw": Reward(rewards.track_yaw, [(2e6, 1.0), (4e6, 1.5)], width=0.5),
        "yaw_error": Reward(rewards.yaw_error, [(2e6, -0.2), (4e6, -0.6)]),
        # If standing always paid most, a pushed robot would keep its feet down and topple.
        "gait": Reward(rewards.gait_or_catch, 1.0, **gait),
        "foot_lift": Reward(rewards.foot_lift, 1.0, height=0.12 * height, **gait),
        "stride": Reward(rewards.stride_error, -2.0 / height, **gait),
        # It gets the robot stepping, and then gives way to what balance needs.
        "guide": Reward(rewards.step_guide, [(2e6, -1.5), (4e6, -0.5)], pattern=pattern, **gait),
        "crossing": Reward(rewards.feet_too_close, -2.0, feet=feet, least=legs.least_gap),
        "foot_tilt": Reward(rewards.foot_tilt, -1.0, feet=feet),
        "tilt": Reward(rewards.tilt, -10.0),
    }
    task.rewards["pose"].weight = 0.0  # the strides say where the legs belong
    if legs.other_joints and action.joints is None:  # the upper body is driven too
        task.rewards["pose"] = Reward(rewards.pose_error, -2.0, joints=legs.other_joints)
