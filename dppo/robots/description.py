"""What a controller on the real robot must know of a task. Exports carry it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco

from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model.controls import Control
from dppo.robots.model.pose import scalar_joints
from dppo.robots.model.scene import Scene
from dppo.robots.terms.observing import describe_term

_OF_MOTORS = ("kp", "kd", "max_torque", "armature", "max_speed", "stall_torque", "gravity_compensation")


def describe_robot(env: MujocoTaskEnv, whole: Scene, held: Sequence[Control], source: str) -> dict[str, Any]:
    """docs/robots.md lists the keys. `whole` has all joints, and `source` is where its model came from."""
    task, scene, model = env.task, env.scene, env.scene.model

    def column(name: str, controls: Sequence[Control] = scene.controls) -> list[Any]:
        values = (getattr(control, name) for control in controls)
        return [list(value) if isinstance(value, tuple) else value for value in values]

    base = None if scene.base is None else scene.base_columns[0]
    return {
        "task": type(task).__name__,
        "model": Path(source).name,
        "control_period": task.control_period,
        "timestep": model.opt.timestep,
        "base": scene.base,
        "base_pose": None if base is None else scene.home[base : base + 7].tolist(),
        "joint_names": column("joint"),
        "tendon_names": column("tendon"),
        "actuator_names": column("actuator"),
        "default_pose": [
            name and float(scene.home[model.joint(name).qposadr[0]]) for name in column("joint")
        ],
        "joint_limits": [name and _limits(model, name) for name in column("joint")],
        "home_pose": {
            name: float(whole.home_data.joint(name).qpos[0]) for name in scalar_joints(whole.model)
        },
        "observed_joints": list(scene.joints),
        **{
            f"action_{name}": column(name)
            for name in ("kind", "index", "offset", "scale", "relative", "smoothing", "delay")
        },
        "action_is_custom": [task.labelled("actions")[label].has_own_targets for label in column("label")],
        "target_limits": column("target_range"),
        **{name: column(name) for name in _OF_MOTORS},
        "held": {
            "joint_names": column("joint", held),
            "tendon_names": column("tendon", held),
            "target": column("offset", held),
            **{name: column(name, held) for name in _OF_MOTORS},
        },
        "observations": {
            name: group.layout() for name, group in env.groups.items() if name not in env.critic_keys
        },
        "commands": [describe_term(label, term, with_defaults=True) for label, term in env.commands.items()],
    } | ({"teacher_observations": env.groups["teacher"].layout()} if "teacher" in env.groups else {})


def _limits(model: mujoco.MjModel, joint: str) -> list[float] | None:
    return model.joint(joint).range.tolist() if model.joint(joint).limited[0] else None
