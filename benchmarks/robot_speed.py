"""Joystick's speed: what the task layer adds to its physics, and training beside rsl_rl.

layer        needs the runs of `python -m benchmarks.robots quadruped go2 rough --repeats 1`, whose policies it plays
throughput   the first iterations of training, on both cores
walking      training time until the errors are small; repeats take the seeds from 201 on, and rsl_rl the first
command      the whole of `dppo train Joystick --ranks auto`, with its validations and videos
"""

import copy
import json
import shutil
import statistics
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from threadpoolctl import threadpool_limits

import dppo
from benchmarks import common, samples
from benchmarks.peers import walking
from benchmarks.robots import FIRST_SEED, QUIET, folder_of
from dppo.config.resolve import new_config
from dppo.envs.checks.probe import probe
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.robots.joystick import Joystick

CASES = dict.fromkeys(("layer", "throughput", "walking", "command"))
CONFIG = new_config({"env": "Joystick"}, Joystick.preset)
ITERATIONS = 25
# rsl_rl has no LayerNorm and no PopArt, which the high rate of Joystick's preset needs.
FOR_PEERS = new_config({"env": "Joystick"}, dppo.MujocoTask.preset | {"steps": CONFIG.steps})
# The policy's name among the runs of benchmarks.robots, whether it is trained, and the envs in one simulator.
LAYERS = [
    ("quadruped", True, CONFIG.num_envs // 2),
    ("quadruped", False, CONFIG.num_envs // 2),
    ("go2", True, CONFIG.num_envs // 2),
    ("rough", True, CONFIG.num_envs // 2),
    ("quadruped", True, 128),
    ("quadruped", True, 512),
]
PEERS = {
    "throughput": {"rsl_rl": ("--threads", "2"), "rsl_rl, one torch thread": ("--threads", "1")},
    "walking": {"rsl_rl": ()},
}


class UntilWalking(dppo.Callback):
    def __init__(self) -> None:
        self.errors: list[tuple[float, float]] = []

    def on_metrics(self, row: Mapping[str, float]) -> None:
        self.errors.append(errors_of(row))

    def should_stop(self) -> bool:
        return walking.walks(self.errors)


def errors_of(row: Mapping[str, float]) -> tuple[float, float]:
    return row["info/velocity_error_mean"], row["info/yaw_error_mean"]


def turns(name: str, is_trained: bool, count: int, threads: int, steps: int) -> Iterator[np.ndarray]:
    """For each step, the seconds of the task's step and resets, and of bare and varied physics from the same states.

    Bare physics is the task's model with no sensors, no fields of each env's own, and no outputs. Varied physics
    has the contact sensors and each env's own masses, friction and gains, which MuJoCo itself pays for.
    """
    policy, rng = (
        dppo.load_policy(folder_of(name, FIRST_SEED)) if is_trained else None,
        np.random.default_rng(0),
    )
    factory = EnvFactory(policy.config if policy else CONFIG, threads)
    task: Any = factory.batched(count, evaluation=True)
    model = copy.copy(task.scene.model)
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR.value
    bare, encode = Batch(model, count, nthread=threads), probe(factory)
    env = EncodedEnv(task, encode, (), name)
    env.reset(env.everyone, np.arange(count))
    varied = Batch(copy.copy(task.scene.model), count, nthread=threads)
    for field, values in task.simulation.model_fields.items():
        varied.expand(field)[:] = values
    varied.set_const()
    log_std = policy.model.distribution.log_std.detach().numpy() if policy else CONFIG.log_std
    obs, sigma = env.obs, np.exp(log_std)
    # As in a long run, time limits and events fall evenly over the steps.
    task.episodes.steps[:] = rng.integers(task.max_episode_steps, size=count)
    for due in task.timers.due.values():
        due[:] = task.episodes.steps + rng.integers(due)
    for _ in range(steps):
        with torch.no_grad():
            mean = (
                policy.model.act(obs, {}, None)[0].numpy() if policy else np.zeros(task.episodes.action.shape)
            )
        actions = (mean + sigma * rng.standard_normal(mean.shape)).clip(-1, 1).astype(np.float32)
        bare.state[:] = varied.state[:] = task.simulation.batch.state
        seeds, times = rng.integers(2**31, size=count), [time.perf_counter()]
        step = task.step(actions)
        ended = step.terminated | step.truncated
        raw = task.reset(ended, seeds)[0] if ended.any() else step.obs
        times.append(time.perf_counter())
        for batch in (bare, varied):
            batch.ctrl = task.ctrl
            batch.step(nstep=task.substeps)
            times.append(time.perf_counter())
        yield np.diff(times)
        obs = encode.first_window(encode.observations.encode(raw))


def measure_layer(name: str, is_trained: bool, count: int, threads: int = 1) -> dict[str, float]:
    steps, warmup = max(200, 25_000 // count), 50
    with threadpool_limits(1, "blas"):
        task, bare, varied = np.array(list(turns(name, is_trained, count, threads, warmup + steps)))[
            warmup:
        ].sum(0)
    return {
        "added": task / bare - 1,
        "added_to_varied": task / varied - 1,
        "steps_per_second": steps * count / bare,
    }


def run_dppo(seed: int, iterations: int | None) -> dict[str, Any]:
    out = common.WORK / "robots" / "speed"
    shutil.rmtree(out, ignore_errors=True)
    limit = {"stop_after_steps": iterations * CONFIG.batch_size} if iterations else {}
    options = QUIET | limit | {"seed": seed, "log_every": CONFIG.batch_size, "log_level": "warning"}
    dppo.train("Joystick", out=out, ranks=2, callbacks=["benchmarks.robot_speed:UntilWalking"], **options)
    rows = common.read_metrics(out)
    return walking.result(
        list(map(errors_of, rows)), [row["time/train_seconds"] for row in rows], CONFIG.batch_size
    )


def run_command() -> dict[str, Any]:
    out = common.WORK / "robots" / "command"
    shutil.rmtree(out, ignore_errors=True)
    began = time.monotonic()
    common.run([sys.executable, "-m", "dppo", "train", "Joystick", "--ranks", "auto", "--out", out])
    return {"seconds": time.monotonic() - began, "videos": len(list((out / "videos").iterdir()))}


def run_peer(python: Path, seed: int, iterations: int | None, flags: tuple[str, ...]) -> dict[str, Any]:
    options = json.dumps((CONFIG if iterations else FOR_PEERS).replace(seed=seed).saved_values())
    limit = ("--iterations", str(iterations)) if iterations else ()
    return json.loads(common.run([python, "-m", "benchmarks.peers.rsl_rl_joystick", options, *flags, *limit]))


def measure(case: str, repeat: int, python: Path, saved: samples.Samples) -> None:
    def add(name: str, take: Any, *arguments: Any) -> None:
        if not saved.has(case=case, name=name, repeat=repeat):
            saved.add(case=case, name=name, repeat=repeat, **take(*arguments))
            print(saved.samples[-1], flush=True)

    if case == "layer":
        for name, is_trained, count in LAYERS:
            add(
                f"{name}, {'trained' if is_trained else 'untrained'}, {count} envs",
                measure_layer,
                name,
                is_trained,
                count,
            )
    elif case == "command":
        if not repeat:
            add("dppo train Joystick --ranks auto", run_command)
    else:
        seed, iterations = FIRST_SEED + repeat, ITERATIONS if case == "throughput" else None
        add("dppo", run_dppo, seed, iterations)
        for name, flags in PEERS[case].items() if case == "throughput" or not repeat else ():
            add(name, run_peer, python, seed, iterations, flags)
        if case == "throughput":
            add("bare physics", measure_layer, "quadruped", False, CONFIG.num_envs, 2)


def tables(saved: list[dict[str, Any]]) -> str:
    def grouped(case: str) -> dict[str, list[dict[str, Any]]]:
        own = [sample for sample in saved if sample["case"] == case]
        return {
            name: [sample for sample in own if sample["name"] == name] for name in (s["name"] for s in own)
        }

    def spread(own: list[dict[str, Any]], key: str, form: str) -> list[str]:
        values = [sample[key] for sample in own]
        return [f"{statistics.median(values):{form}}", f"{min(values):{form}} to {max(values):{form}}"]

    def ratio(case: str, name: str, key: str) -> float:
        ours, theirs = (
            statistics.median(sample[key] for sample in grouped(case)[own]) for own in ("dppo", name)
        )
        return ours / theirs

    layer = [
        [
            name,
            spread(own, "steps_per_second", ",.0f")[0],
            *spread(own, "added", ".0%"),
            spread(own, "added_to_varied", ".0%")[0],
        ]
        for name, own in grouped("layer").items()
    ]
    speed = [
        [
            name,
            *spread(own, "steps_per_second", ",.0f"),
            f"{ratio('throughput', name, 'steps_per_second'):.2f}x",
        ]
        for name, own in grouped("throughput").items()
    ]
    times = [
        [
            name,
            ", ".join(f"{'' if run['walks'] else 'over '}{run['seconds']:.0f}" for run in own),
            ", ".join(f"{run['steps'] / 1e6:.2f}M" for run in own),
            f"{1 / ratio('walking', name, 'seconds'):.2f}x",
        ]
        for name, own in grouped("walking").items()
    ]
    return "\n\n".join(
        [
            common.markdown_table(
                ["", "Bare steps/s", "Added to bare physics", "Range", "Added to varied physics"], layer
            ),
            common.markdown_table(["", "Median steps/s", "Range", "dppo / this"], speed),
            common.markdown_table(["", "Seconds to walk", "Steps", "This / dppo, medians"], times),
            *(f"`{name}`: {own[0]['seconds']:.0f} s" for name, own in grouped("command").items()),
        ]
    )


def main() -> None:
    args = samples.parse_arguments("robot_speed", __doc__, CASES, repeats=3)
    files = {
        case: args.file.with_stem("robot_throughput") if case == "throughput" else args.file for case in CASES
    }
    if not args.table:
        torch.set_num_threads(1)
        python, settings = Path(sys.executable), {"preset": Joystick.preset, "iterations": ITERATIONS}
        versions = common.versions() | {
            "peers": common.versions(("rsl-rl-lib", "tensordict", "torch"), python)
        }
        saved = {
            files[case]: samples.Samples(files[case], settings, args.fresh, versions) for case in args.cases
        }
        for case in args.cases:
            for repeat in range(args.repeats):
                measure(case, repeat, python, saved[files[case]])
    print(tables([own for file in dict.fromkeys(files.values()) for own in samples.read(file)["samples"]]))


if __name__ == "__main__":
    main()
