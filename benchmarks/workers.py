"""What env workers gain on one rank, what `auto` costs a fast env, and whether faults change the weights.

python -m benchmarks.workers [CASE ...] [--table]      (on a quiet machine)

The variable PEERS_VENV may name a venv that has Stable-Baselines3, which spares installing all peers.
"""

import os
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import common, samples
from benchmarks.samples import Sample, Samples
from dppo.runs.folder import RunFolder

OUT = common.WORK / "workers"
QUIET = {"video": False, "tensorboard": False, "validate_every": 0, "log_every": 2048, "ranks": 1}
BATCH = 2048


def task(name: str) -> str:
    return f"benchmarks/waiting_tasks.py:{name}"


def train(env: str, iterations: int, **options: Any) -> list[dict[str, Any]]:
    shutil.rmtree(OUT, ignore_errors=True)
    return common.train(env, OUT, QUIET | {"steps": iterations * BATCH} | options)


def speed(env: str, iterations: int, **options: Any) -> float:
    """Steps a second after the first iteration."""
    first, *_, last = train(env, 1 + iterations, **options)
    return (last["steps"] - first["steps"]) / (last["time/train_seconds"] - first["time/train_seconds"])


def against_subproc() -> Sample:
    from benchmarks.throughput import prepare_peers

    python = prepare_peers(Path(venv) if (venv := os.environ.get("PEERS_VENV")) else None)
    theirs = float(common.run([python, "-m", "benchmarks.peers.sb3_subproc", 3]).split()[-1])
    return {"auto": speed(task("Waiting"), 4), "other": theirs}


def against_none(env: str, iterations: int) -> Sample:
    return {"auto": speed(env, iterations), "other": speed(env, iterations, env_workers=0)}


def faults() -> Sample:
    with mock.patch.dict(os.environ, CALM="1"):
        train(task("Flaky"), 30)
    calm = RunFolder(OUT).info().weights_sha256
    rows = train(task("Flaky"), 30, hang_timeout=2)
    counts = {
        name: sum(row.get(f"workers/{name}", 0) for row in rows) for name in ("faults", "lost_episodes")
    }
    return counts | {"equal_weights": RunFolder(OUT).info().weights_sha256 == calm}


CASES: dict[str, Callable[[], Sample]] = {
    "waiting": against_subproc,
    "computing": partial(against_none, task("Computing"), 3),
    "pendulum": partial(against_none, "Pendulum-v1", 30),
    "cheetah": partial(against_none, "HalfCheetah-v5", 40),
    "faults": faults,
}


def table(file: Path) -> str:
    lines = []
    for name in CASES:
        found = [sample for sample in samples.read(file)["samples"] if sample["case"] == name]
        if found and "auto" in found[0]:
            ours, theirs = (statistics.median(sample[key] for sample in found) for key in ("auto", "other"))
            ratios = [sample["auto"] / sample["other"] for sample in found]
            ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            lines.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", ratio])
        else:
            lines += [
                [name, *(f"{key}: {sample[key]}" for key in ("faults", "lost_episodes", "equal_weights"))]
                for sample in found
            ]
    return common.markdown_table(["Case", "Steps/s with auto", "The other's", "Ratio"], lines)


def main() -> None:
    args = samples.parse_arguments("workers", __doc__, CASES, repeats=3)
    if not args.table:
        saved = Samples(args.file, QUIET, args.fresh)
        for name in args.cases:
            for repeat in range(1 if name == "faults" else args.repeats):
                if not saved.has(case=name, repeat=repeat):
                    saved.add(case=name, repeat=repeat, **CASES[name]())
    print(table(args.file))


if __name__ == "__main__":
    main()
