"""Trains the robot tasks with their presets, and scores each final policy on new episodes.

Each repeat takes the next seed from 201 on, or from 401 where those had a part in the tuning. Each run takes
one core, and has the two shards and so the weights of a run on two ranks.

The G1's clip is dance1_subject2.csv of the LAFAN1 data set, as Unitree retargeted it. Its licence forbids
shipping it, so name your copy in the variable G1_CLIP.
"""

import json
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

import dppo
from benchmarks import common, samples
from benchmarks.robot_models import model_file
from benchmarks.robot_play import play, stillness
from dppo.envs.factory import EnvFactory

FIRST_SEED, LATER_SEED = 201, 401
EPISODES, PLAIN_EPISODES = 300, {"Joystick": 40, "Reach": 200}
QUIET = {"video": False, "validate_every": 0, "tensorboard": False}


@dataclass(frozen=True)
class Case:
    env: str
    model: str
    arguments: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    first_seed: int = FIRST_SEED


QUADRUPEDS = ("quadruped", "solo12", "mini-cheetah", "go2", "aliengo", "anymal-c", "b1")
ARMS = ("arm", "panda", "ur5", "so101", "iiwa", "sawyer", "wx250s")
DANCE = {"clip": os.environ.get("G1_CLIP"), "clip_seconds": 10}
DANCES = {
    f"track-g1-from-{start}{ending}": Case("Track", "g1", DANCE | {"clip_start": start}, options, LATER_SEED)
    for start, ending, options in [
        (0, "", {}),
        (10, "", {}),
        (10, "-long", {"steps": 30_000_000}),
        (10, "-long-wide", {"steps": 30_000_000, "num_envs": 512, "entropy_coef": 0.001}),
    ]
}
CASES = {
    **{name: Case("Joystick", name) for name in QUADRUPEDS},
    **{name: Case("Joystick", name, first_seed=LATER_SEED) for name in ("humanoid", "g1")},
    "talos": Case("Joystick", "talos", options={"steps": 8_000_000}, first_seed=LATER_SEED),
    **{name: Case("Joystick", "quadruped", {"terrain": name}) for name in ("rough", "stairs")},
    **{name: Case("Reach", name) for name in ARMS},
    **{f"lift-{name}": Case("Lift", name, first_seed=LATER_SEED) for name in ("gripper_arm", "panda", "yam")},
    "track-humanoid": Case("Track", "humanoid", first_seed=LATER_SEED),
    **(DANCES if DANCE["clip"] else {}),
}


def folder_of(name: str, seed: int) -> Path:
    return common.WORK / "robots" / f"{name}-{seed}"


def measure(name: str, seed: int, model: Path) -> dict[str, Any]:
    case, out = CASES[name], folder_of(name, seed)
    arguments = case.arguments | {"model": str(model)}
    options = QUIET | {"env_kwargs": arguments, "seed": seed, "shards": 2, "out": out, "log_level": "warning"}
    shutil.rmtree(out, ignore_errors=True)
    torch.set_num_threads(1)
    threadpool_limits(1, "blas")
    began = os.times().user
    info = dppo.train(case.env, sim_threads=1, **options | case.options)
    result = {
        "case": name,
        "task": case.env,
        "seed": seed,
        "steps": info.steps,
        "seconds": os.times().user - began,
    }
    policy = dppo.load_policy(out)
    result |= play(policy, policy.config, EPISODES)
    if case.env == "Joystick" and not case.arguments:
        result["still"] = stillness(policy)
    if case.env in PLAIN_EPISODES and not case.arguments:
        result["plain_mujoco"] = in_plain_mujoco(out, policy.config)
    return result


def in_plain_mujoco(run: Path, config: dppo.Config) -> dict[str, float]:
    """The export under the file's own physics, with all of its collisions."""
    policy, model = run / "policy.onnx", run / "robot.xml"
    common.run([sys.executable, "-m", "dppo", "export", run, "--out", policy])
    model.write_text(EnvFactory(config).definition.model_text())
    script = f"examples/{config.env.lower()}_onnx.py"
    return json.loads(
        common.run([sys.executable, script, policy, model, "--episodes", PLAIN_EPISODES[config.env]])
    )


def tables(saved: list[dict[str, Any]]) -> str:
    def table(task: str, columns: dict[str, tuple[str, str, float]]) -> str:
        """A column has a key, which may lead into `plain_mujoco`, a format and a factor."""
        rows = []
        for name in dict.fromkeys([*CASES, *(run["case"] for run in saved)]):
            runs = sorted(
                (run for run in saved if (run["case"], run["task"]) == (name, task)),
                key=lambda run: run["seed"],
            )
            runs = [
                run | {f"plain {key}": value for key, value in run.get("plain_mujoco", {}).items()}
                for run in runs
            ]
            cells = (
                "; ".join(dict.fromkeys(values) if key == "mass" else values)
                for key, form, factor in columns.values()
                for values in [[format(run[key] * factor, form) for run in runs if key in run]]
            )
            rows += [[name, *cells]] * bool(runs)
        return common.markdown_table(["", *columns], rows)

    minutes, success = {"CPU minutes": ("seconds", ".1f", 1 / 60)}, {"Success": ("success", ".1%", 1)}
    walking = {
        "kg": ("mass", ".3g", 1),
        **minutes,
        "Velocity error, m/s": ("velocity_error", ".2f", 1),
        "Yaw error, rad/s": ("yaw_error", ".2f", 1),
        "Falls": ("fell", ".1%", 1),
        "Plain: m/s": ("plain velocity_error", ".2f", 1),
        "Plain: rad/s": ("plain yaw_error", ".2f", 1),
        "Plain: falls": ("plain fell", ".0%", 1),
    }
    gait = {
        "On one pair of feet": ("on_one_pair", ".0%", 1),
        "Foot lift, cm": ("foot_lift", ".1f", 100),
        "Slip, cm/s": ("slip", ".1f", 100),
        "Feet crossed": ("crossed", ".1%", 1),
        "Still at zero": ("still", ".0%", 1),
    }
    return "\n\n".join(
        [
            table("Joystick", walking),
            table("Joystick", gait),
            table("Reach", success | {"Plain: success": ("plain success", ".1%", 1)}),
            table("Lift", minutes | success),
            table("Track", minutes | success | {"Error of hands and feet, cm": ("body_error", ".1f", 100)}),
        ]
    )


def main() -> None:
    args = samples.parse_arguments("robots", __doc__, CASES, repeats=1)
    if not args.table:
        saved = samples.Samples(
            args.file, {"episodes": EPISODES, "plain_episodes": PLAIN_EPISODES}, args.fresh
        )
        runs = [(name, CASES[name].first_seed + n) for n in range(args.repeats) for name in args.cases]
        wanted = [(name, seed) for name, seed in runs if not saved.has(case=name, seed=seed)]
        files = {name: model_file(CASES[name].model) for name in args.cases}
        with ProcessPoolExecutor(common.cores(), get_context("spawn")) as pool:
            for done in as_completed(pool.submit(measure, *run, files[run[0]]) for run in wanted):
                saved.add(**done.result())
                print(saved.samples[-1], flush=True)
    print(tables(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
