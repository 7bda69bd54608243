"""Seconds from the start of a process until its training episodes reach a score.

    python -m benchmarks.time_to_score [--envs HalfCheetah-v5]

dppo runs tuned settings on two ranks, and SBX + EnvPool gets the same settings; the two take turns, with both
cores each. Stable-Baselines3 keeps its defaults, which use one core, so two of its runs share the machine.
A peer is stopped at a multiple of dppo's median so far. Once most of its seeds are, so is its median, and the
rest are left out. Samples are saved as they come, and the same command continues an interrupted run.
"""

import argparse
import dataclasses
import itertools
import json
import math
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import common, throughput
from benchmarks.common import BenchmarkError
from benchmarks.peers.finish import PROGRESS, REACHED
from benchmarks.peers.workload import Workload
from benchmarks.samples import Sample, Samples, read
from dppo import Config

SCORES = {"HalfCheetah-v5": 4000, "Hopper-v5": 2000, "Walker2d-v5": 2500}
SETTINGS: dict[str, dict[str, Any]] = {
    "HalfCheetah-v5": {"steps": 2_000_000, "lr": 7e-4, "log_std": -1, "gamma": 0.98, "gae_lambda": 0.9},
    "Hopper-v5": {"lr": 7e-4, "epochs": 6, "gamma": 0.995, "gae_lambda": 0.97, "reward_scaler": "popart"},
    "Walker2d-v5": {"lr": 5e-4, "log_std": -1, "epochs": 8},
}
"""Tuned for each env, with the 64x64 tanh networks that the peers also have."""
SEEDS = (81, 82, 83)
DPPO, SBX, SB3 = "dppo", "SBX + EnvPool, dppo's settings", "Stable-Baselines3, its defaults"
CAPS = {SBX: 1.5, SB3: 5.0}
"""Times dppo's median."""
SCRATCH = common.WORK / "time-to-score"
FILE = "time-to-score.json"


def config_of(env: str, seed: int = 0) -> Config:
    return Config(env=env, seed=seed, **SETTINGS[env])


def workload_of(config: Config) -> Workload:
    return Workload(**{field.name: getattr(config, field.name) for field in dataclasses.fields(Workload)})


def command(contender: str, env: str, seed: int, peers_python: Path) -> list[str]:
    config, score = config_of(env, seed), SCORES[env]
    if contender != DPPO:
        settings = json.dumps(dataclasses.asdict(workload_of(config)))
        peer, steps = ("sb3", 10**9) if contender == SB3 else ("sbx", config.steps)
        return [str(peers_python), "-m", "benchmarks.peers.race", settings, peer, str(score), str(steps)]
    shutil.rmtree(out := SCRATCH / "dppo", ignore_errors=True)
    options = SETTINGS[env] | {
        "preset": False,
        "ranks": 2,
        "seed": seed,
        "out": out,
        "validate_every": 0,
        "video": False,
        "tensorboard": False,
    }
    options |= {"log_level": "warning", "callbacks": f"benchmarks.finish_line:FinishLine(score={score})"}
    return [sys.executable, "-m", "dppo", "train", env, *common.flags(options)]


def race(words: Sequence[str], cap: float | None) -> Sample:
    """A contender that finishes its steps, or is stopped, below the score has not reached it."""
    sample: Sample = {"reached": False, "steps": 0}
    began, other_lines = time.perf_counter(), []
    environment = common.environment()
    with subprocess.Popen(
        words, cwd=SCRATCH, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        timer = threading.Timer(cap or threading.TIMEOUT_MAX, process.kill)
        timer.start()
        try:
            for line in process.stdout or ():
                label, _, steps = line.strip().rpartition(" ")
                if label not in (PROGRESS, REACHED):
                    other_lines.append(line)
                elif not sample["reached"]:
                    seconds = round(time.perf_counter() - began, 2)
                    sample = {"reached": label == REACHED, "steps": int(steps), "seconds": seconds}
        finally:
            timer.cancel()
    if not sample["reached"]:
        if process.returncode not in (0, -signal.SIGKILL):
            raise BenchmarkError(f"{' '.join(words)}\nfailed:\n{''.join(other_lines)[-4000:]}")
        sample["seconds"] = round(time.perf_counter() - began, 2)
    return sample


def runs_of(samples: Sequence[Sample], env: str, contender: str) -> list[Sample]:
    return sorted(
        (s for s in samples if (s["env"], s["contender"]) == (env, contender)), key=lambda s: s["seed"]
    )


def median_seconds(runs: Sequence[Sample]) -> tuple[float, bool]:
    """The median over all of SEEDS, and whether it is only a lower bound. A seed not run counts as instant."""
    missing = [0.0] * (len(SEEDS) - len(runs))
    least = statistics.median([run["seconds"] for run in runs] + missing)
    exact = statistics.median([run["seconds"] if run["reached"] else math.inf for run in runs] + missing)
    return least, bool(missing) or least != exact


class Contest:
    def __init__(self, path: Path, fresh: bool, peers_python: Path) -> None:
        self.peers_python, self.lock = peers_python, threading.Lock()
        presets = {env: dataclasses.asdict(workload_of(config_of(env))) for env in SCORES}
        settings = {"scores": SCORES, "presets": presets, "caps": CAPS}
        self.saved = Samples(path, settings, fresh, throughput.versions_with(peers_python))
        self.samples = self.saved.samples

    def run(self, contender: str, env: str, seed: int) -> None:
        runs = runs_of(self.samples, env, contender)
        is_settled = contender != DPPO and 2 * sum(not run["reached"] for run in runs) > len(SEEDS)
        if is_settled or any(run["seed"] == seed for run in runs):
            return
        cap = None
        if contender != DPPO:
            cap = CAPS[contender] * statistics.median(r["seconds"] for r in runs_of(self.samples, env, DPPO))
        sample = race(command(contender, env, seed, self.peers_python), cap)
        with self.lock:
            self.saved.add(env=env, contender=contender, seed=seed, **sample)
        print(f"{env}, {contender}, seed {seed}: {sample}", file=sys.stderr)

    def run_all(self, envs: Sequence[str], contenders: Sequence[str]) -> None:
        for env, seed, contender in itertools.product(envs, SEEDS, (DPPO, SBX)):
            if contender in contenders:
                self.run(contender, env, seed)
        for seeds in (SEEDS[:2], SEEDS[2:]) if SB3 in contenders else ():
            with ThreadPoolExecutor(2) as pool:
                for future in [pool.submit(self.run, SB3, env, s) for env in reversed(envs) for s in seeds]:
                    future.result()


def table(samples: Sequence[Sample]) -> str:
    rows = []
    for env, score in SCORES.items():
        ours = median_seconds(runs_of(samples, env, DPPO))[0]
        for contender in (DPPO, *CAPS):
            if runs := runs_of(samples, env, contender):
                seconds, is_bound = median_seconds(runs)
                each = "; ".join(f"{'>' * (not run['reached'])}{run['seconds']:.0f}" for run in runs)
                steps, over = statistics.median(run["steps"] for run in runs), "over " * is_bound
                ratio = f"{over}{seconds / ours:.1f}x" if contender != DPPO else ""
                name = f"{env} to {score:,}" if contender == DPPO else ""
                rows.append([name, contender, f"{over}{seconds:.1f} ({each})", f"{steps:,.0f}", ratio])
    return common.markdown_table(
        ["Task", "Contender", "Median seconds", "Median steps", "Later than dppo"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names: Mapping[str, str] = {"sbx": SBX, "sb3": SB3}
    parser.add_argument("--envs", nargs="+", choices=SCORES, default=list(SCORES), help="(default: all)")
    parser.add_argument("--peers", nargs="*", choices=names, default=list(names), help="(default: both)")
    parser.add_argument("--fresh", action="store_true", help="replace the saved samples")
    parser.add_argument("--table", action="store_true", help="only print what is measured")
    parser.add_argument("--peers-venv", type=Path, help="a venv with the peers (default: make .venv-peers)")
    parser.add_argument("--results", type=Path, default=common.RESULTS, help="folder of the saved samples")
    args = parser.parse_args()
    SCRATCH.mkdir(parents=True, exist_ok=True)
    try:
        if not args.table:
            contest = Contest(args.results / FILE, args.fresh, throughput.prepare_peers(args.peers_venv))
            contest.run_all(args.envs, [DPPO, *(names[peer] for peer in args.peers)])
        print(table(read(args.results / FILE)["samples"]))
    except BenchmarkError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
