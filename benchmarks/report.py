"""Times `dppo report` over 100 runs of 5,000 rows.

    python -m benchmarks.report

The rows have the metrics of a real constrained Hopper run on two ranks, with made-up values.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import common
from dppo.config import Config
from dppo.runs.folder import SUMMARY, RunFolder

ENV = "Hopper-v5"
OPTIONS = {"cost_limit": 25, "ranks": 2, "steps": 8192, "log_every": 1, "video": False}
GROUPS, SEEDS, ROWS = 10, 10, 5000
STEPS_IN_A_ROW, ROWS_BETWEEN_VALIDATIONS = 2048, 500
TARGET_SECONDS = 15
OWN = ("episode/return_mean", "episode/cost_mean", "time/train_seconds", "validation/return_mean")
"""These differ between the runs. The other values differ between rows only, which makes writing quick."""


def row_templates(real: dict[str, float], rng: np.random.Generator) -> list[str]:
    templates = []
    for index in range(1, ROWS + 1):
        validates = index % ROWS_BETWEEN_VALIDATIONS == 0
        row: dict[str, object] = {
            name: f"@{OWN.index(name)}@" if name in OWN else value * rng.uniform(0.9, 1.1)
            for name, value in real.items()
            if validates or not name.startswith("validation/")
        }
        row |= {
            "steps": index * STEPS_IN_A_ROW,
            "iteration": index,
            "time/slowest_rank": int(rng.integers(2)),
        }
        fields = json.dumps(row)[1:-1].replace('"@', "{").replace('@"', "}")
        templates.append("{{" + fields + "}}\n")
    return templates


def write_runs(folder: Path, model: RunFolder) -> None:
    rng, manifest, real = (
        np.random.default_rng(0),
        model.require_manifest(),
        common.read_metrics(model.path)[-1],
    )
    templates, steps = row_templates(real, rng), ROWS * STEPS_IN_A_ROW
    progress = np.arange(1, ROWS + 1) / ROWS
    seconds = ROWS * sum(real[f"time/{phase}_mean"] for phase in ("env", "act", "learn", "wait"))
    for group in range(GROUPS):
        for seed in range(SEEDS):
            run = RunFolder(folder / f"group{group}-seed{seed}")
            own = {"steps": steps, "seed": seed, "lr": (group + 1) / 10_000}
            run.write_manifest(Config(**manifest["config"] | own), manifest["launches"])
            level = rng.normal(1000 + 80 * group, 150) * (1 - np.exp(-(3 + group) * progress))
            cost = 22 + 100 * np.exp(-8 * progress) + rng.normal(0, 5, ROWS) + rng.normal(0, 2)
            columns = [
                level + rng.normal(0, 100, ROWS),
                cost,
                progress * seconds * rng.uniform(1, 1.1),
                level,
            ]
            with open(run.metrics_file, "w") as stream:
                stream.writelines(map(str.format, templates, *(column.tolist() for column in columns)))
            run.checkpoint(steps).mkdir(parents=True)
            (run.checkpoint(steps) / SUMMARY).write_text(json.dumps({"steps": steps}))


def timed_report(runs: Path, out: Path) -> dict[str, float]:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began, used = time.perf_counter(), cpu_seconds()
    common.run([sys.executable, "-m", "dppo", "report", runs, "--out", out])
    return {"seconds": round(time.perf_counter() - began, 2), "cpu_seconds": round(cpu_seconds() - used, 2)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", action="store_true", help="Keep the runs, which take about 3 GB.")
    parser.add_argument("--result", type=Path, default=common.RESULTS / "report.json")
    arguments = parser.parse_args()
    work = common.WORK / "report"
    shutil.rmtree(work, ignore_errors=True)
    metrics = len(common.train(ENV, work / "model", OPTIONS)[-1])
    write_runs(work / "runs", RunFolder(work / "model"))
    timings = [timed_report(work / "runs", work / "out") for _ in range(arguments.repeats)]
    summary = {
        "runs": GROUPS * SEEDS,
        "rows": ROWS,
        "metrics": metrics,
        "gigabytes": round(sum(file.stat().st_size for file in work.glob("runs/*/metrics.jsonl")) / 1e9, 2),
        "figures": len(list(work.glob("out/figures/*.pdf"))),
        **{f"median_{key}": statistics.median_high(timing[key] for timing in timings) for key in timings[0]},
        "load_average": round(os.getloadavg()[0], 1),
        "target_seconds": TARGET_SECONDS,
    }
    packages = ("dppo", "numpy", "scipy", "matplotlib")
    machine = {
        "commit": common.commit(),
        "hardware": common.hardware(),
        "versions": common.versions(packages),
    }
    common.save_json(arguments.result, summary | machine | {"each": timings})
    print(common.markdown_table(("", "dppo report"), summary.items()))
    if not arguments.keep:
        shutil.rmtree(work / "runs")
    return 0 if summary["median_seconds"] < TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
