"""For a host with a GPU and many cores. Each part stands alone, and is sized to take under eight minutes.

    benchmarks/gpu.sh [PART...]

equal     the same weights on 1, 2 and 4 ranks that share the GPU
tensors   PPO on a tensor env of 4,096 copies, against rsl_rl if that is installed
images    an image policy on the GPU, against the CPU
warp      Joystick on MuJoCo Warp, if that is installed
scaling   weak scaling over the host's cores, against the cost model

All samples go into gpu.json as they come, and the same command continues an interrupted part. With
DPPO_TEST_DEVICE=cpu, a small version of each part runs without a GPU, which only shows that the benchmark works.
"""

import importlib.util
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import common, samples
from benchmarks.peers.workload import WARMUP_ITERATIONS
from benchmarks.samples import Sample
from benchmarks.scaling import jobs, turns
from benchmarks.scaling.__main__ import CASES as SCALING_CASES
from benchmarks.scaling.__main__ import probes
from benchmarks.scaling.model import Cluster, Link
from benchmarks.throughput import steady_state

DEVICE = os.environ.get("DPPO_TEST_DEVICE", "cuda")
IS_REHEARSAL = DEVICE == "cpu"
PUCKS = "examples/tensor_pucks.py:Pucks"
QUIET = {"video": False, "validate_every": 0, "tensorboard": False, "log_level": "warning", "device": DEVICE}
LARGE_PPO = {
    "num_envs": 32 if IS_REHEARSAL else 4096,
    "rollout_steps": 24,
    "epochs": 5,
    "minibatches": 4,
    "hidden": (512, 256, 128),
    "activation": "elu",
    "lr": 1e-3,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "entropy_coef": 0.005,
    "log_std": 0.0,
    "device": DEVICE,
}
IMAGES = {
    "num_envs": 16 if IS_REHEARSAL else 256,
    "rollout_steps": 16,
    "epochs": 4,
    "minibatches": 4,
    "shared_network": True,
    "hidden": (),
    "cnn_features": 512,
}
EQUAL = {
    "PPO, tensor env": (PUCKS, {}),
    "PPO, LSTM, CPU physics": ("Hopper-v5", {"memory": "lstm"}),
    "SAC": (PUCKS, {"algo": "sac", "warmup_steps": 1000}),
    "Images and curiosity": ("benchmarks/gpu_tasks.py:Dots", {"curiosity": "rnd", "epochs": 1}),
}
Measurements = Iterator[tuple[str, str, Callable[[], Sample]]]
"""A case, a contender, and what measures the pair."""


def speed(env: str, options: Mapping[str, Any], iterations: int) -> Sample:
    batch = options["num_envs"] * options["rollout_steps"]
    length = {"steps": (WARMUP_ITERATIONS + (2 if IS_REHEARSAL else iterations)) * batch, "log_every": batch}
    with tempfile.TemporaryDirectory() as folder:
        return steady_state(common.train(env, Path(folder), QUIET | options | length), batch)


def weights(env: str, options: Mapping[str, Any]) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        common.train(env, Path(folder), QUIET | {"steps": 4096, "num_envs": 16, "shards": 4} | options)
        info = json.loads(common.run([sys.executable, "-m", "dppo", "info", folder, "--json"]))
    return {"weights_sha256": info["weights_sha256"]}


def equal() -> Measurements:
    for name, (env, options) in EQUAL.items():
        for ranks in (1, 2, 4):
            yield name, f"--ranks {ranks}", partial(weights, env, options | {"ranks": ranks})


def tensors() -> Measurements:
    case, peer = (
        "PPO, tensor env",
        [sys.executable, "-m", "benchmarks.peers.rsl_rl_pucks", json.dumps(LARGE_PPO)],
    )
    yield case, "dppo", partial(speed, PUCKS, LARGE_PPO, 60)
    yield case, "dppo --no-deterministic", partial(speed, PUCKS, LARGE_PPO | {"deterministic": False}, 60)
    if importlib.util.find_spec("rsl_rl"):
        yield case, "rsl_rl", lambda: json.loads(common.run(peer).splitlines()[-1])


def images() -> Measurements:
    env, on_every_core = "benchmarks/gpu_tasks.py:Dots", {"device": "cpu", "ranks": common.cores()}
    yield "Nature CNN", "one rank on the GPU", partial(speed, env, IMAGES, 30)
    yield "Nature CNN", "a CPU rank on each core", partial(speed, env, IMAGES | on_every_core, 2)


def warp() -> Measurements:
    for deterministic in (True, False) if importlib.util.find_spec("mujoco_warp") else ():
        options = LARGE_PPO | {"physics": "warp", "deterministic": deterministic, "shards": 1}
        flag = "--deterministic" if deterministic else "--no-deterministic"
        yield "Joystick on MuJoCo Warp", flag, partial(speed, "Joystick", options, 20)


def scaling() -> Measurements:
    for ranks in (2**power for power in range(1, common.cores().bit_length())):
        yield "HalfCheetah, 32 envs a rank", f"--ranks {ranks}", partial(efficiency, ranks)


def efficiency(ranks: int) -> Sample:
    """As measured, and as the cost model predicts it from a job of two ranks. The three jobs take turns."""
    case, pair_launcher = SCALING_CASES["cheetah"], jobs.two_ranks()
    launcher = [*pair_launcher[:-1], str(ranks)]
    with case.job([], 1) as alone, case.job(pair_launcher, 2) as pair, case.job(launcher, ranks) as many:
        for job in (alone, pair, many):
            job.ask("train", WARMUP_ITERATIONS)
        of_one, of_two, of_many = (case.turn(job) for job in (alone, pair, many))
        iteration = turns.pooled([of_two])
        link = Link.fitted(*probes(pair, max(iteration.sizes)))
    predicted = iteration.seconds(ranks, Cluster(link, link, ranks_per_host=ranks))
    return {"efficiency": of_one["seconds"] / of_many["seconds"], "predicted": of_one["seconds"] / predicted}


PARTS = {part.__name__: part for part in (equal, tensors, images, warp, scaling)}
FORMATS = {"steps_per_second": "{:,.0f} steps/s", "efficiency": "{:.0%}", "predicted": "predicted {:.0%}"}


def table(saved: list[Sample]) -> str:
    rows = []
    for key in dict.fromkeys((own["part"], own["case"], own["contender"]) for own in saved):
        runs = [own for own in saved if (own["part"], own["case"], own["contender"]) == key]
        medians = [
            form.format(statistics.median(run[name] for run in runs))
            for name, form in FORMATS.items()
            if name in runs[0]
        ]
        rows.append([*key, ", ".join(medians) or runs[0]["weights_sha256"][:16]])
    return common.markdown_table(["Part", "Case", "Run", "Median, or the weights' hash"], rows)


def main() -> int:
    args = samples.parse_arguments("gpu", __doc__, PARTS, repeats=3)
    if not args.table:
        name = "import torch; print(torch.cuda.get_device_name())"
        gpu = "none" if IS_REHEARSAL else common.run([sys.executable, "-c", name]).strip()
        saved = samples.Samples(args.file, {"gpu": gpu, "ppo": LARGE_PPO, "images": IMAGES}, args.fresh)
        for part in args.cases:
            for repeat in range(1 if part == "equal" else args.repeats):
                for case, contender, measure in PARTS[part]():
                    key = {"part": part, "case": case, "contender": contender, "repeat": repeat}
                    if not saved.has(**key):
                        saved.add(**key, **measure())
                        print(saved.samples[-1], file=sys.stderr)
    found = samples.read(args.file)["samples"]
    print(table(found))
    hashes = {(own["case"], own["weights_sha256"]) for own in found if own["part"] == "equal"}
    return int(len(hashes) > len(dict(hashes)))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except common.BenchmarkError as error:
        sys.exit(f"error: {error}")
