"""Kills a run at random moments, resumes it on a changing number of ranks, and compares it with a calm one.

Run it as `python -m benchmarks.kills`. It exits with 1 if the weights or the metric rows differ.
"""

import argparse
import contextlib
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from benchmarks import common
from dppo.runs.folder import RunFolder

ENV = "Hopper-v5"
OPTIONS = {
    "steps": 153_600,
    "num_envs": 12,
    "shards": 3,
    "rollout_steps": 32,
    "epochs": 2,
    "minibatches": 2,
    "validate_every": 10_000,
    "validation_episodes": 2,
    "video": False,
}
CHECKPOINT_SECONDS = 0.15  # so often that some kills land in a write
SHARE_IN_START_UP = 0.1
PATIENCE_SECONDS = 600


def command(run: RunFolder, ranks: int) -> list[str]:
    options = OPTIONS | {"out": run.path, "ranks": ranks, "checkpoint_every": CHECKPOINT_SECONDS}
    return [sys.executable, "-m", "dppo", "train", ENV, *common.flags(options)]


def kill_once(run: RunFolder, ranks: int, at_steps: int, rng: random.Random) -> dict[str, Any]:
    """Sends SIGKILL to one rank or to every process, in start-up or soon after the run passes `at_steps`."""
    launches, in_start_up = _progress(run)[0], rng.random() < SHARE_IN_START_UP
    with open(run.path.with_suffix(".log"), "a") as log:
        job = psutil.Popen(command(run, ranks), stdout=log, stderr=subprocess.STDOUT)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not in_start_up and job.poll() is None and time.monotonic() < deadline:
        launch, steps = _progress(run)
        if launch > launches and steps >= at_steps:
            break
        time.sleep(0.02)
    time.sleep(rng.uniform(0, 3.0 if in_start_up else CHECKPOINT_SECONDS))
    if job.poll() is not None or time.monotonic() > deadline:
        raise common.BenchmarkError(f"the launch ended or hung before it was killed; see {log.name}")

    everyone = [job, *job.children(recursive=True)]
    one_rank = ranks > 1 and not in_start_up and rng.random() < 0.5
    victims = (
        [rng.choice([p for p in everyone[1:] if p.cmdline()[2:4] == ["-m", "dppo"]])]
        if one_rank
        else everyone
    )
    for process in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    job.wait(PATIENCE_SECONDS)
    return {
        "ranks": ranks,
        "victim": "one rank" if one_rank else "every process",
        "moment": "start-up" if in_start_up else "write" if _is_torn(run) else "training",
        "logged_steps": _progress(run)[1],
        "saved_steps": run.info().steps if run.manifest_file.exists() else 0,
    }


def _progress(run: RunFolder) -> tuple[int, int]:
    info = run.info() if run.manifest_file.exists() else None
    return (info.launches, info.logged_steps) if info else (0, 0)


def _is_torn(run: RunFolder) -> bool:
    return (run.checkpoints / ".partial").exists()


def timeless_rows(run: RunFolder) -> list[dict[str, Any]]:
    return [
        {k: v for k, v in row.items() if not k.startswith("time/")} for row in common.read_metrics(run.path)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the moments, victims and rank counts")
    parser.add_argument("--result", type=Path, default=common.RESULTS / "kills.json")
    arguments = parser.parse_args()

    work = common.WORK / "kills"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    calm, killed = RunFolder(work / "calm"), RunFolder(work / "killed")
    common.train(ENV, calm.path, OPTIONS)

    rng, kills, ranks = random.Random(arguments.seed), [], 0
    for at_steps in sorted(rng.sample(range(int(0.9 * calm.info().steps)), arguments.kills)):
        ranks = rng.choice([count for count in (1, 2, 3) if count != ranks])
        kills.append(kill_once(killed, ranks, at_steps, rng))
        print(len(kills), kills[-1], flush=True)
    common.run(command(killed, 2))

    hashes = {"uninterrupted": calm.info().weights_sha256, "killed": killed.info().weights_sha256}
    summary = {
        "kills": len(kills),
        **{f"by_{key}": dict(Counter(kill[key] for kill in kills)) for key in ("moment", "victim", "ranks")},
        "weights_sha256": hashes,
        "weights_equal": hashes["uninterrupted"] == hashes["killed"],
        "metric_rows": len(timeless_rows(killed)),
        "metric_rows_equal": timeless_rows(calm) == timeless_rows(killed),
    }
    setting = {"env": ENV, "options": OPTIONS, "seed": arguments.seed, "commit": common.commit()}
    machine = {"hardware": common.hardware(), "versions": common.versions()}
    common.save_json(arguments.result, summary | setting | machine | {"each_kill": kills})
    print(common.markdown_table(("", ENV), summary.items()))
    return 0 if summary["weights_equal"] and summary["metric_rows_equal"] else 1


if __name__ == "__main__":
    sys.exit(main())
