"""Throughput of this checkout over that of an earlier commit: python -m benchmarks.regression COMMIT

The two take turns on the same commands, on two ranks.
"""

import argparse
import json
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks import common

CASES = {
    "ppo": "HalfCheetah-v5 --steps 150k",
    "robot": "Joystick --steps 80k",
    "memory": "HalfCheetah-v5 --memory gru --steps 40k",
    "dqn": "CartPole-v1 --algo dqn --steps 30k",
    "curiosity": "CartPole-v1 --curiosity icm --steps 60k",
}
QUIET = "--ranks 2 --no-video --validate-every 0 --no-tensorboard"
REPEATS = 3


def throughput(tree: Path, case: str) -> float:
    out = common.WORK / "regression" / "run"
    shutil.rmtree(out, ignore_errors=True)
    # The ranks start with -P, so only PYTHONPATH tells them which tree to import.
    dppo = ["env", f"PYTHONPATH={tree}", sys.executable, "-P", "-m", "dppo"]
    common.run([*dppo, "train", *CASES[case].split(), *QUIET.split(), "--out", out])
    return json.loads(common.run([*dppo, "info", out, "--json"]))["steps_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit, earlier = parser.parse_args().commit, common.WORK / "regression" / "earlier"
    shutil.rmtree(earlier, ignore_errors=True)
    earlier.mkdir(parents=True)
    common.run(["git", "archive", "--output", earlier / "tree.tar", commit, "dppo"])
    shutil.unpack_archive(earlier / "tree.tar", earlier)
    ratios: dict[str, list[float]] = {case: [] for case in CASES}
    for repeat in range(REPEATS):
        for case in CASES:
            speeds = {tree: throughput(tree, case) for tree in (common.ROOT, earlier)[:: (-1) ** repeat]}
            ratios[case].append(speeds[common.ROOT] / speeds[earlier])
    rows = [
        [CASES[case], f"{statistics.median(own):.2f}x", f"{min(own):.2f} to {max(own):.2f}"]
        for case, own in ratios.items()
    ]
    print(common.markdown_table(["", f"Throughput against {commit}", "Range"], rows))


if __name__ == "__main__":
    main()
