"""Weak scaling on 32 real ranks of this machine, with envs that sleep, beside the cost model's prediction.

python -m benchmarks.waiting_ranks [CASE ...] [--table]      (on a quiet machine, with 14 GB of memory)

Lone ranks give the baseline and the model's input. Several run at once, since they mostly sleep.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import common, samples
from benchmarks.samples import Sample, Samples
from benchmarks.scaling.model import Iteration

RANKS, ENVS_A_RANK, ROLLOUT_STEPS, ITERATIONS, LONE_JOBS = 32, 2, 64, 4, 8
OPTIONS = {
    "rollout_steps": ROLLOUT_STEPS,
    "video": False,
    "tensorboard": False,
    "validate_every": 0,
    "log_every": 1,
    "rebalance": False,
}
STEADY, JITTERING = (
    {"env_kwargs": [f"least={0.1 - spread}", f"most={0.1 + spread}"]} for spread in (0, 0.09)
)
CASES = {"steady": STEADY, "jittering": JITTERING, "jittering-overlap": JITTERING | {"overlap": True}}


def iterations(ranks: int, options: dict[str, Any], name: str) -> list[dict[str, float]]:
    """After the first two, in which the losses are traced."""
    shutil.rmtree(out := common.WORK / "waiting-ranks" / name, ignore_errors=True)
    envs = ranks * ENVS_A_RANK
    sizes = {
        "ranks": ranks,
        "shards": ranks,
        "num_envs": envs,
        "steps": (2 + ITERATIONS) * envs * ROLLOUT_STEPS,
    }
    rows = common.train("benchmarks/waiting_tasks.py:Waiting", out, OPTIONS | options | sizes)[1:]
    seconds = np.diff([row["time/train_seconds"] for row in rows]).tolist()
    times = ({key: value for key, value in row.items() if key.startswith("time/")} for row in rows[1:])
    return [{"seconds": taken, **phases} for taken, phases in zip(seconds, times, strict=True)]


def measure(options: dict[str, Any]) -> Sample:
    with ThreadPoolExecutor(LONE_JOBS) as pool:
        lone = list(pool.map(lambda job: iterations(1, options, f"lone-{job}"), range(LONE_JOBS)))
    return {"lone": [one for job in lone for one in job], "together": iterations(RANKS, options, "together")}


def table(file: Path) -> str:
    lines = []
    for sample in samples.read(file)["samples"]:
        lone, together = (np.array([one["seconds"] for one in sample[key]]) for key in ("lone", "together"))
        predicted = lone.mean() + Iteration([0], lone[:, None]).stragglers(RANKS)
        shares = (f"{lone.mean() / seconds:.0%}" for seconds in (together.mean(), predicted))
        lines.append([sample["case"], f"{lone.mean():.2f}", f"{together.mean():.2f}", *shares])
    header = ["Steps", "Seconds an iteration, 1 rank", f"{RANKS} ranks", "Efficiency", "Predicted"]
    return common.markdown_table(header, lines)


def main() -> None:
    args = samples.parse_arguments("waiting_ranks", __doc__, CASES, repeats=1)
    if not args.table:
        saved = Samples(args.file, OPTIONS | {"cases": CASES, "envs_a_rank": ENVS_A_RANK}, args.fresh)
        for name in (name for name in args.cases if not saved.has(case=name)):
            saved.add(case=name, **measure(CASES[name]))
    print(table(args.file))


if __name__ == "__main__":
    main()
