"""What --overlap gains on two hosts, and what it costs in score.

speed    two jobs, with and without it, take turns on two network namespaces (as root, on a quiet machine)
others   the env's preset for so many steps, on seeds from 101; the final policy plays 20 new episodes
"""

import shutil
import statistics
from contextlib import nullcontext
from typing import Any

import dppo
from benchmarks import common, samples
from benchmarks.learning import score
from benchmarks.scaling import jobs, races
from benchmarks.shards import THROUGHPUT

STEPS = {"HalfCheetah-v5": 400_000, "Hopper-v5": 300_000, "Pendulum-v1": 150_000}
CASES = dict.fromkeys(("speed", *STEPS))
LINKS = {"veth": None, "veth at 200 Mbit/s": 200e6, "veth at 50 Mbit/s": 50e6}
FIRST_SEED, EPISODES, TURNS = 101, 20, 10


def speed() -> dict[str, Any]:
    options, links = THROUGHPUT | races.OPTIONS | {"steps": 10**12, "rebalance": False}, {}
    with jobs.two_hosts() as hosts:
        plain, overlapped = (
            jobs.Job(jobs.a_rank_on_each(hosts), 2, options | {"overlap": own}) for own in (False, True)
        )
        with plain, overlapped:
            for name, rate in LINKS.items():
                with hosts.limited_to(rate) if rate else nullcontext():
                    seconds = races.race([plain, overlapped], TURNS)
                links[name] = {
                    "seconds": list(map(statistics.median, seconds)),
                    "gain": races.median_ratio(*seconds),
                }
    return {"links": links}


def returns(env: str, seed: int) -> dict[str, Any]:
    found = []
    for overlap in (False, True):
        shutil.rmtree(out := common.WORK / "overlap" / f"{env}-{seed}", ignore_errors=True)
        quiet = races.OPTIONS | {"tensorboard": False, "log_level": "error"}
        dppo.train(env, out=out, seed=seed, steps=STEPS[env], overlap=overlap, **quiet)
        found.append(score(dppo.load_policy(out), EPISODES)["return_mean"])
    return {"returns": found}


def tables(saved: list[samples.Sample]) -> str:
    links = next((own["links"] for own in saved if own["case"] == "speed"), {})
    speeds = [
        [name, *(f"{1e3 * seconds:.0f} ms" for seconds in own["seconds"]), f"{own['gain']:.2f}x"]
        for name, own in links.items()
    ]
    scores = [
        [env, f"{steps:,}"]
        + [
            f"{statistics.mean(own):,.0f} ({'; '.join(map('{:,.0f}'.format, own))})"
            for own in zip(*pairs, strict=True)
        ]
        for env, steps in STEPS.items()
        if (pairs := [own["returns"] for own in saved if own["case"] == env])
    ]
    return "\n\n".join(
        [
            common.markdown_table(["Link", "An iteration", "With --overlap", "Gain"], speeds),
            common.markdown_table(["", "Steps", "Return", "With --overlap"], scores),
        ]
    )


def main() -> None:
    args = samples.parse_arguments("overlap", __doc__, CASES, repeats=3)
    if not args.table:
        saved = samples.Samples(args.file, {"steps": STEPS, "speed": THROUGHPUT}, args.fresh)
        for repeat in range(args.repeats):
            for case in args.cases:
                if case == "speed" and not saved.has(case=case):
                    saved.add(case=case, **speed())
                elif case != "speed" and not saved.has(case=case, repeat=repeat):
                    saved.add(case=case, repeat=repeat, **returns(case, FIRST_SEED + repeat))
    print(tables(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
