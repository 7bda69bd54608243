"""Trains Joystick and Reach with their presets, and scores each final policy on new episodes.

Each repeat takes the next seed from 101 on. No setting was tuned on those. Each run takes one core,
and has the two shards and so the weights of a run on two ranks.
"""

import json
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import dppo
from benchmarks import common, samples
from benchmarks.robot_models import model_file
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.robots.library import observations
from dppo.training.evaluation.episode_info import EpisodeInfos, info_means

FIRST_SEED = 101
EPISODES, PLAIN_EPISODES = 300, 50
QUIET = {"video": False, "validate_every": 0, "tensorboard": False}


@dataclass(frozen=True)
class Case:
    env: str
    model: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    in_plain_mujoco: bool = False


QUADRUPEDS = ("solo12", "mini-cheetah", "go2", "aliengo", "anymal-c", "b1")
ARMS = ("panda", "ur5", "so101", "iiwa", "sawyer", "wx250s")
CASES = {
    **{name: Case("Joystick", name, in_plain_mujoco=True) for name in ("quadruped", *QUADRUPEDS)},
    "rough": Case("Joystick", "quadruped", {"terrain": "rough"}),
    **{name: Case("Reach", name, in_plain_mujoco=True) for name in ("arm", *ARMS)},
}


def folder_of(name: str, seed: int) -> Path:
    return common.WORK / "robots" / f"{name}-{seed}"


def measure(name: str, seed: int, model: Path | None) -> dict[str, Any]:
    case, out = CASES[name], folder_of(name, seed)
    arguments = case.arguments | ({"model": str(model)} if model else {})
    options = QUIET | {"env_kwargs": arguments, "seed": seed, "shards": 2, "out": out, "log_level": "warning"}
    shutil.rmtree(out, ignore_errors=True)
    torch.set_num_threads(1)
    threadpool_limits(1, "blas")
    info = dppo.train(case.env, sim_threads=1, **options)
    result = {"case": name, "seed": seed, "steps": info.steps}
    policy = dppo.load_policy(out)
    result |= play(policy, policy.config)
    if case.arguments.get("terrain") == "rough":
        result["training_level"] = common.read_metrics(out)[-1]["info/level_mean"]
    elif name == "quadruped":
        blind = policy.config.replace(env_kwargs=arguments | {"terrain": "rough", "observations.scan": False})
        result["on_rough_terrain"] = play(policy, blind)
    if case.in_plain_mujoco:
        result["plain_mujoco"] = in_plain_mujoco(out, policy.config)
    return result


def in_plain_mujoco(run: Path, config: dppo.Config) -> dict[str, float]:
    """The export under the file's own physics, with all of its collisions."""
    common.run([sys.executable, "-m", "dppo", "export", run, "--out", run / "policy.onnx"])
    (run / "robot.xml").write_text(EnvFactory(config).definition.model_text())
    script, episodes = (
        f"examples/{config.env.lower()}_onnx.py",
        PLAIN_EPISODES * (4 if config.env == "Reach" else 1),
    )
    return json.loads(
        common.run([sys.executable, script, run / "policy.onnx", run / "robot.xml", "--episodes", episodes])
    )


@torch.no_grad()
def play(policy: dppo.Policy, config: dppo.Config) -> dict[str, Any]:
    """Greedy episodes as `dppo eval` plays them, but all at once, and with a look at the feet."""
    simulator: Any = EnvFactory(config).batched(EPISODES, evaluation=True)
    env, infos = EncodedEnv(simulator, policy.interface, (), config.env), EpisodeInfos(EPISODES)
    env.reset(env.everyone, 1_000_000 + np.arange(EPISODES))
    gait = simulator.task.rewards.get("gait")
    playing, contacts, heights = np.ones(EPISODES, bool), [], []
    states, total = policy.model.blank_states(EPISODES), 0.0
    while playing.any():
        outcome = env.step(policy.model.act(env.obs, states, None)[0].numpy(), playing)
        total += float(outcome.signals[playing, 0].sum())
        infos.add(outcome.info, outcome.valid)
        playing = playing & ~outcome.ended
        if gait:
            contacts.append(simulator.state().foot_contact(gait.params["feet"]))
            heights.append(observations.foot_height(simulator.state(), gait.params["feet"]))
    means = info_means(infos.by_episode())
    result = {key: value for key, value in means["info"].items() if key.endswith("_error")}
    result["return"] = total / EPISODES
    result |= {
        key: value
        for key, value in means["final_info"].items()
        if key in ("fell", "success", "distance", "finished")
    }
    if gait:
        whole = np.array([own["fell"][1] == len(contacts) for own in infos.by_episode()])
        result["length"] = float(np.mean([own["fell"][1] for own in infos.by_episode()]))
        result |= describe_gait(
            np.array(contacts)[:, whole], np.array(heights)[:, whole], gait.params, simulator.dt
        )
    return result


def describe_gait(
    contacts: np.ndarray, heights: np.ndarray, gait: dict[str, Any], dt: float
) -> dict[str, Any]:
    """contacts and heights are `[steps, episodes, feet]`."""
    if not contacts.size:
        return {}
    first_pair, cycle = np.array(gait["phases"]) == 0, round(1 / gait["frequency"] / dt)
    on_a_pair = (contacts == first_pair).all(-1) | (contacts == ~first_pair).all(-1)
    cycles = heights[: len(heights) // cycle * cycle].reshape(-1, cycle, *heights.shape[1:])
    return {
        "on_one_pair": float(on_a_pair.mean()),
        "foot_lift": float(np.median(cycles.max(1))),
        "lift_by_foot": cycles.max(1).mean((0, 1)).tolist(),
        "contact_by_foot": contacts.mean((0, 1)).tolist(),
    }


def tables(saved: list[dict[str, Any]]) -> str:
    def cell(runs: list[dict[str, Any]], key: str, form: str, factor: float = 1.0) -> str:
        return ", ".join(format(run[key] * factor, form) for run in runs if key in run)

    def errors(runs: list[dict[str, Any]]) -> list[str]:
        return [
            cell(runs, "velocity_error", ".3f"),
            cell(runs, "yaw_error", ".3f"),
            cell(runs, "fell", ".1%"),
        ]

    saved = sorted(saved, key=lambda run: run["seed"])
    by_case = {name: [run for run in saved if run["case"] == name] for name in CASES}
    legged = {name: runs for name, runs in by_case.items() if runs and CASES[name].env == "Joystick"}
    walking = [
        [
            name,
            *errors(runs),
            cell(runs, "on_one_pair", ".0%"),
            cell(runs, "foot_lift", ".1f", 100),
        ]
        for name, runs in legged.items()
    ]
    elsewhere = [
        [f"{name}, {key.replace('_', ' ')}", *errors([run[key] for run in runs])]
        for key in ("plain_mujoco", "on_rough_terrain")
        for name, runs in legged.items()
        if key in runs[0]
    ]
    reaching = [
        [name, cell(runs, "success", ".1%"), cell(runs, "distance", ".1f", 1000)]
        for name, runs in by_case.items()
        if runs and name not in legged
    ]
    header = ["", "Velocity error, m/s", "Yaw error, rad/s", "Falls"]
    return "\n\n".join(
        [
            common.markdown_table([*header, "Time on one pair of feet", "Foot lift, cm"], walking),
            common.markdown_table(header, elsewhere),
            common.markdown_table(["", "Success", "Final distance, mm"], reaching),
        ]
    )


def main() -> None:
    args = samples.parse_arguments("robots", __doc__, CASES, repeats=1)
    if not args.table:
        saved = samples.Samples(
            args.file, {"episodes": EPISODES, "plain_episodes": PLAIN_EPISODES}, args.fresh
        )
        wanted = [
            (name, seed)
            for seed in range(FIRST_SEED, FIRST_SEED + args.repeats)
            for name in args.cases
            if not saved.has(case=name, seed=seed)
        ]
        files = {name: CASES[name].model and model_file(CASES[name].model) for name in args.cases}
        with ProcessPoolExecutor(common.cores(), get_context("spawn")) as pool:
            for done in as_completed(pool.submit(measure, *run, files[run[0]]) for run in wanted):
                saved.add(**done.result())
                print(saved.samples[-1], flush=True)
    print(tables(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
