"""`dppo train HalfCheetah-v5` at its defaults: wall time, memory, and what validation, video and checkpoints cost.

python -m benchmarks.overheads       (on a quiet machine)
"""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from typing import Any

import numpy as np
import psutil

from benchmarks import common
from dppo.runs.folder import RunFolder

ENV = "HalfCheetah-v5"


def watch(*flags: str) -> tuple[dict[str, Any], np.ndarray]:
    """The run's info with its wall time, and the resident MB of its largest process every half second."""
    folder = common.WORK / "overheads"
    shutil.rmtree(folder, ignore_errors=True)
    began, resident = time.monotonic(), []
    job = psutil.Popen(
        [sys.executable, "-m", "dppo", "train", ENV, "--ranks", "auto", "--out", folder, *flags]
    )
    while job.poll() is None:
        with contextlib.suppress(psutil.Error, ValueError):
            resident.append(max(child.memory_info().rss for child in job.children(recursive=True)) / 1e6)
        time.sleep(0.5)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, job.args)
    return vars(RunFolder(folder).info()) | {"wall_seconds": time.monotonic() - began}, np.array(resident)


def main() -> None:
    _, resident = watch("--no-video", "--steps", "1M")
    run, with_video = watch()
    quarters = [round(float(np.median(part)), 1) for part in np.array_split(resident, 4)]
    figures = {
        "steps": run["steps"],
        "ranks": run["ranks"],
        "wall_seconds": round(run["wall_seconds"], 1),
        "final_validation_return": round(run["validation"]["return_mean"]),
        "validation_and_video_share": round(run["validation_seconds"] / run["wall_seconds"], 4),
        "checkpoint_share": round(run["checkpoint_seconds"] / run["wall_seconds"], 5),
        "peak_mb_with_video": round(with_video.max()),
        "peak_mb_without_video": round(resident.max()),
        "mb_by_quarter_without_video": quarters,
    }
    about = {"hardware": common.hardware(), "versions": common.versions(), "commit": common.commit()}
    common.save_json(common.RESULTS / "overheads.json", about | figures)
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
