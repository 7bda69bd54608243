"""What the checks of an env's observations, infos and physics cost in throughput.

Two trainers, with and without --env-corrections, take turns in one process, an iteration at a time.
They make the same steps and reach the same weights, so the checks are all that differs.
"""

import statistics
from typing import Any

from benchmarks import common, samples, turns
from dppo.config import Config

CASES: dict[str, dict[str, Any]] = {
    "batched": {"env": "HalfCheetah-v5"},
    "singly": {"env": "HalfCheetah-v5", "batched_physics": False},
    "vectors": {"env": "CartPole-v1"},
    "categories": {"env": "Taxi-v4"},
    "images": {"env": "benchmarks.tasks:minigrid_pixels", "num_envs": 8, "rollout_steps": 32},
}
SHARED = {"num_envs": 32, "rollout_steps": 64, "epochs": 4, "minibatches": 4, "shards": 1}


def measure(case: str) -> dict[str, float]:
    checked, unchecked = (
        turns.new_team(Config(**SHARED | CASES[case], env_corrections=on)) for on in (True, False)
    )
    ratio = turns.speed_ratio(checked, unchecked)
    if checked.sha256() != unchecked.sha256():
        raise common.BenchmarkError(f"the two trainers of {case} did not do the same work")
    return {"lost": 1 - ratio}


def main() -> None:
    args = samples.parse_arguments("env_checks", __doc__, CASES, repeats=3)
    if not args.table:
        saved = samples.Samples(args.file, {"shared": SHARED, "cases": CASES}, args.fresh)
        for repeat in range(args.repeats):
            for case in args.cases:
                if not saved.has(case=case, repeat=repeat):
                    saved.add(case=case, repeat=repeat, **measure(case))
    rows = []
    for case, options in CASES.items():
        if lost := [own["lost"] for own in samples.read(args.file)["samples"] if own["case"] == case]:
            name = options["env"].rpartition(":")[2] + ", one env at a time" * ("batched_physics" in options)
            rows.append([name, f"{statistics.median(lost):.1%}", f"{min(lost):.1%} to {max(lost):.1%}"])
    print(common.markdown_table(["", "Throughput lost", "Range"], rows))


if __name__ == "__main__":
    main()
