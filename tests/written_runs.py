"""Run folders with chosen rows, for tests that need to know the right answer."""

import json
from pathlib import Path

from dppo.config import Config
from dppo.runs.folder import SUMMARY, RunFolder


def write_run(path, rows, status="finished", ranks=1, seconds=None, **options):
    """`rows` holds each metric's values, with None for a gap. The steps are 100, 200, and so on."""
    count = len(next(iter(rows.values())))
    config = Config(**{"env": "CartPole-v1", "shards": ranks, "steps": 100 * count} | options)
    folder = RunFolder(path)
    folder.write_manifest(config, [{"ranks": ranks}])
    table = {"steps": range(100, 100 * count + 1, 100), "time/train_seconds": range(1, count + 1)} | rows
    lines = [
        json.dumps({name: values[index] for name, values in table.items() if values[index] is not None})
        for index in range(count)
    ]
    folder.metrics_file.write_text("".join(f"{line}\n" for line in lines))
    if status != "dead":
        summary = {"steps": 100 * count, "launch": 1, "seconds": {"train": count} | (seconds or {})}
        summary |= {"stopped_by": "SIGTERM" if status == "stopped" else None}
        folder.checkpoint(100 * count).mkdir(parents=True)
        (folder.checkpoint(100 * count) / SUMMARY).write_text(json.dumps(summary))
    return folder


def write_seeds(folder, scores, rows=10, **options):
    """A run for each score, whose return rises in a line to it."""
    for seed, score in enumerate(scores):
        returns = [score * (row + 1) / rows for row in range(rows)]
        write_run(Path(folder, f"seed{seed}"), {"episode/return_mean": returns}, seed=seed, **options)


def edit_config(folder, **values):
    manifest = json.loads(folder.manifest_file.read_text())
    manifest["config"] |= values
    folder.manifest_file.write_text(json.dumps(manifest))
