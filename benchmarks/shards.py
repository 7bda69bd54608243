"""What the default shards cost on two ranks, and what moving them gains when one rank runs at half speed.

Real jobs take turns. A price is the extra time of an iteration over that with one shard for each rank.
"""

import statistics
import time
from contextlib import ExitStack
from typing import Any

from benchmarks import common, samples
from benchmarks.peers.workload import Workload
from benchmarks.scaling import jobs, races
from benchmarks.throughput import NATURE_CNN, options_of

THROUGHPUT = {key: own for key, own in options_of(Workload("HalfCheetah-v5")).items() if key != "ranks"}
PIXELS = {"env": "benchmarks/tasks.py:minigrid_pixels", "num_envs": 16, "epochs": 4, "hidden": []}
IN_TORCH = {"kernels": False}
PRICES: dict[str, tuple[str, dict[str, Any]]] = {
    "throughput": ("HalfCheetah-v5, with the settings of the throughput tables", THROUGHPUT),
    "cheetah": ("HalfCheetah-v5", {"env": "HalfCheetah-v5"}),
    "joystick": ("Joystick", {"env": "Joystick"}),
    "cartpole": ("CartPole-v1", {"env": "CartPole-v1"}),
    "gru": ("CartPole-v1 with a GRU", {"env": "CartPole-v1", "memory": "gru"}),
    "dqn": ("CartPole-v1 with DQN", {"env": "CartPole-v1", "algo": "dqn", "warmup_steps": 0}),
    "cnn": ("MiniGrid from pixels, in torch", PIXELS | NATURE_CNN | {"rollout_steps": 32} | IN_TORCH),
    "beta": (
        "HalfCheetah-v5 with a Beta policy, in torch",
        {"env": "HalfCheetah-v5", "distribution": "beta"} | IN_TORCH,
    ),
}
CASES = dict.fromkeys((*PRICES, "straggler"))
TURNS, MOST_SECONDS_TO_MOVE = 12, 30


def job_of(options: dict[str, Any], **more: Any) -> jobs.Job:
    # Rows come as often as in a run of the default length.
    return jobs.Job(
        jobs.two_ranks(), 2, options | races.OPTIONS | {"steps": 10**12, "log_every": 2000} | more
    )


def price(options: dict[str, Any]) -> dict[str, Any]:
    with job_of(options, rebalance=False) as default, job_of(options, shards=2) as fewest:
        seconds = races.race([default, fewest], TURNS)
        return {
            "price": races.median_ratio(*seconds) - 1,
            "shards": sum(default.ask("describe", 0)[0]["shards"]),
        }


def straggler() -> dict[str, Any]:
    """Ideally, a whole core and half a core give three quarters of the throughput of two whole ones."""
    with ExitStack() as stack:
        even, held, moved = (
            stack.enter_context(job_of(THROUGHPUT, rebalance=own)) for own in (False, False, True)
        )
        for job in (held, moved):
            job.ask("slow_down", 2)
        began, iterations = time.monotonic(), 0
        while (
            len(set(moved.ask("describe", 0)[0]["shards"])) == 1
            and time.monotonic() - began < MOST_SECONDS_TO_MOVE
        ):
            moved.ask("train", 1)
            iterations += 1
        until_moved = time.monotonic() - began
        for job in (even, held):
            job.ask("train", iterations)
        of_even, of_held, of_moved = races.race([even, held, moved], 2 * TURNS)
        ends = [job.ask("describe", 0)[0] for job in (even, held, moved)]
    return {
        "held": races.median_ratio(of_even, of_held) / 0.75,
        "moved": races.median_ratio(of_even, of_moved) / 0.75,
        "seconds": until_moved,
        "shards": ends[-1]["shards"],
        "is_equal": len({end["weights_sha256"] for end in ends}) == 1,
    }


def tables(saved: list[samples.Sample]) -> str:
    by_case = {case: [own for own in saved if own["case"] == case] for case in CASES}
    prices = [
        [title, own[0]["shards"], f"{statistics.median(sample['price'] for sample in own):.0%}"]
        for case, (title, _) in PRICES.items()
        if (own := by_case[case])
    ]
    moves = [
        [
            *(f"{own['held']:.0%}", f"{own['moved']:.0%}", f"{own['seconds']:.1f} s"),
            *("{} and {}".format(*own["shards"]), "yes" if own["is_equal"] else "no"),
        ]
        for own in by_case["straggler"]
    ]
    header = [
        "Share of the ideal with --no-rebalance",
        "With shards moved",
        "Moved after",
        "Shards",
        "Equal weights",
    ]
    return "\n\n".join(
        [common.markdown_table(["", "Default shards", "Price"], prices), common.markdown_table(header, moves)]
    )


def main() -> None:
    args = samples.parse_arguments("shards", __doc__, CASES, repeats=1)
    if not args.table:
        saved = samples.Samples(args.file, {case: own for case, (_, own) in PRICES.items()}, args.fresh)
        for repeat in range(args.repeats):
            for case in args.cases:
                if not saved.has(case=case, repeat=repeat):
                    saved.add(
                        case=case, repeat=repeat, **price(PRICES[case][1]) if case in PRICES else straggler()
                    )
    print(tables(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
