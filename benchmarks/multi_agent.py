"""MAPPO on PettingZoo envs with the general preset, and its speed beside BenchMARL's.

A learning case takes one core, and scores the final greedy policies on new episodes. Each repeat takes the next seed
from 301 on. `deaf-listener` is Speaker-Listener with the message blanked. `speed` takes all cores, on Spread.
"""

import json
import shutil
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import common, samples
from benchmarks.env_suites import install

FIRST_SEED = 301
SPREAD, SPEAKER = "mpe2.simple_spread_v4:parallel_env", "mpe2.simple_speaker_listener_v4:parallel_env"
CHEETAH = (
    "gymnasium_robotics:mamujoco_v1.parallel_env(scenario='HalfCheetah', agent_conf='2x3', agent_obsk=None)"
)
PEER = ("benchmarl==1.5.2", "torch==2.13.0")
QUIET = {"video": False, "validate_every": 0, "tensorboard": False}
TIMED_ITERATIONS, BATCH = 12, 2048


class Case(NamedTuple):
    env: str
    steps: int
    episodes: int = 500
    same_reward: int = 1
    """How many agents get the same reward, which published scores count once."""
    packages: tuple[str, ...] = ()


LEARNING = {
    "spread": Case(SPREAD, 2_000_000),
    "speaker-listener": Case(SPEAKER, 300_000),
    "deaf-listener": Case(f"{common.ROOT}/benchmarks/deaf_listener.py:DeafListener", 300_000),
    "half-cheetah": Case(CHEETAH, 2_000_000, 20, 2, ("gymnasium-robotics",)),
}


def learn(name: str, seed: int, python: Path) -> dict[str, Any]:
    case, out = LEARNING[name], common.WORK / "multi_agent" / f"{name}-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    options = QUIET | {"steps": case.steps, "seed": seed, "env_workers": 0, "out": out}
    common.run([python, "-m", "dppo", "train", case.env, *common.flags(options)])
    scores = json.loads(
        common.run([python, "-m", "dppo", "eval", out, "--episodes", case.episodes, "--json"])
    )
    first = next(row for row in common.read_metrics(out) if "episode/return_mean" in row)
    returns = {"return": scores["return_mean"], "first_return": first["episode/return_mean"]}
    versions = common.versions(("pettingzoo", "mpe2", "gymnasium-robotics"), python)
    return {"case": name, "seed": seed, "versions": versions} | {
        k: v / case.same_reward for k, v in returns.items()
    }


def dppo_speed() -> float:
    shutil.rmtree(out := common.WORK / "multi_agent" / "speed", ignore_errors=True)
    options = QUIET | {"ranks": "auto", "steps": (2 + TIMED_ITERATIONS) * BATCH, "log_every": BATCH}
    rows = common.train(SPREAD, out, options)
    return TIMED_ITERATIONS * BATCH / (rows[-1]["time/train_seconds"] - rows[1]["time/train_seconds"])


def measure_speed(repeats: int, saved: samples.Samples) -> None:
    peer = [install("benchmarl", PEER), "-m", "benchmarks.peers.benchmarl_mappo"]
    ways = {
        "dppo": dppo_speed,
        "BenchMARL with dppo's sizes": lambda: float(common.run([*peer, "matched"]).split()[-1]),
        "BenchMARL with dppo's sizes, on two threads": lambda: float(
            common.run([*peer, "threads"]).split()[-1]
        ),
        "BenchMARL with its defaults": lambda: float(common.run([*peer, "defaults"]).split()[-1]),
    }
    for repeat in range(repeats):
        for name, measure in ways.items():
            if not saved.has(case="speed", name=name, repeat=repeat):
                saved.add(case="speed", name=name, repeat=repeat, steps_per_second=measure())


def tables(saved: list[dict[str, Any]]) -> str:
    scores = []
    for name, case in LEARNING.items():
        if runs := sorted((run for run in saved if run["case"] == name), key=lambda run: run["seed"]):
            first = statistics.mean(run["first_return"] for run in runs)
            finals = "; ".join(f"{run['return']:,.1f}" for run in runs)
            scores.append([name, f"{case.steps:,}", f"{first:,.0f}", finals])
    timed = [sample for sample in saved if sample["case"] == "speed"]
    speeds = {
        name: statistics.median(sample["steps_per_second"] for sample in timed if sample["name"] == name)
        for name in (sample["name"] for sample in timed)
    }
    rows = [[name, f"{speed:,.0f}", f"{speeds['dppo'] / speed:.1f}x"] for name, speed in speeds.items()]
    return "\n\n".join(
        [
            common.markdown_table(
                ["", "Steps", "First training return", "Final return of each seed"], scores
            ),
            common.markdown_table(["", "Median steps/s", "dppo / this"], rows),
        ]
    )


def main() -> None:
    args = samples.parse_arguments("multi_agent", __doc__, {**LEARNING, "speed": None}, repeats=3)
    if not args.table:
        saved = samples.Samples(args.file, {"peer": PEER}, args.fresh)
        pythons = {
            name: install(name, case.packages) if case.packages else Path(sys.executable)
            for name, case in LEARNING.items()
            if name in args.cases
        }
        seeds = range(FIRST_SEED, FIRST_SEED + args.repeats)
        wanted = [(name, seed) for seed in seeds for name in pythons if not saved.has(case=name, seed=seed)]
        with ThreadPoolExecutor(common.cores()) as pool:
            for done in as_completed(pool.submit(learn, *run, pythons[run[0]]) for run in wanted):
                saved.add(**done.result())
                print(saved.samples[-1], flush=True)
        if "speed" in args.cases:
            measure_speed(args.repeats, saved)
    print(tables(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
