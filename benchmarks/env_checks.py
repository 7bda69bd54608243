"""What the checks of an env's observations, infos and physics cost in throughput.

Two trainers, with and without --env-corrections, take turns in one process, an iteration at a time.
They make the same steps and reach the same weights, so the checks are all that differs.
"""

import statistics
import time
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from benchmarks import common, samples
from dppo.algorithms.base import BodySpec
from dppo.config import Config
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.rollout.shard import Shard
from dppo.team import Team

CASES: dict[str, dict[str, Any]] = {
    "batched": {"env": "HalfCheetah-v5"},
    "singly": {"env": "HalfCheetah-v5", "batched_physics": False},
    "vectors": {"env": "CartPole-v1"},
    "categories": {"env": "Taxi-v4"},
    "images": {"env": "benchmarks.tasks:minigrid_pixels", "num_envs": 8, "rollout_steps": 32},
}
SHARED = {"num_envs": 32, "rollout_steps": 64, "epochs": 4, "minibatches": 4, "shards": 1}
SECONDS = 6


def new_team(config: Config) -> Team:
    factory = EnvFactory(config)
    team = Team(config, [BodySpec("", config, probe(factory))], Reducer(World(), 1), "cpu")
    (body,) = team.bodies
    body.shards.append(Shard(0, config, factory, body.interface, body.model))
    body.shards[0].start()
    return team


def iterate(team: Team) -> float:
    began = time.perf_counter()
    team.learn(team.collect(), 0.0)
    return time.perf_counter() - began


def measure(case: str) -> dict[str, float]:
    checked, unchecked = (
        new_team(Config(**SHARED | CASES[case], env_corrections=on)) for on in (True, False)
    )
    ratios, deadline = list[float](), time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        seconds = {team: iterate(team) for team in (checked, unchecked)[:: 1 if len(ratios) % 2 else -1]}
        ratios.append(seconds[unchecked] / seconds[checked])
    if checked.sha256() != unchecked.sha256():
        raise common.BenchmarkError(f"the two trainers of {case} did not do the same work")
    return {"lost": 1 - statistics.median(ratios[1:]), "iterations": len(ratios)}


def main() -> None:
    args = samples.parse_arguments("env_checks", __doc__, CASES, repeats=3)
    if not args.table:
        saved = samples.Samples(args.file, {"shared": SHARED, "cases": CASES}, args.fresh)
        torch.set_num_threads(1)
        for repeat in range(args.repeats):
            for case in args.cases:
                if not saved.has(case=case, repeat=repeat):
                    with threadpool_limits(1, "blas"):
                        saved.add(case=case, repeat=repeat, **measure(case))
    rows = []
    for case, options in CASES.items():
        if lost := [own["lost"] for own in samples.read(args.file)["samples"] if own["case"] == case]:
            name = options["env"].rpartition(":")[2] + ", one env at a time" * ("batched_physics" in options)
            rows.append([name, f"{statistics.median(lost):.1%}", f"{min(lost):.1%} to {max(lost):.1%}"])
    print(common.markdown_table(["", "Throughput lost", "Range"], rows))


if __name__ == "__main__":
    main()
