"""PPO's general preset on envs that played no part in tuning it, beside Stable-Baselines3's defaults.

python -m benchmarks.defaults [--only TEXT] [--table]

It needs `pip install box2d popgym 'shimmy[dm-control]'`. Several copies of the command can share a machine, and
finished runs are not repeated. A score is scaled so that a random policy has 0 and the env's best run has 1.
"""

import argparse
import functools
import itertools
import json
import math
import re

import numpy as np
from scipy import stats

from benchmarks import common, learning, tasks
from benchmarks.suites import Case
from benchmarks.throughput import prepare_peers
from dppo.config.algorithms import GENERAL, preset_tables
from dppo.report.statistics import interquartile_mean

# The split was fixed before any tuning, which used HalfCheetah, Hopper, Walker2d, LunarLander, Pendulum, Reach,
# dm_control's cartpole-swingup and POPGym's HigherLowerEasy. Each env has its steps.
HELD_OUT = {
    "Ant-v5": 200_000,
    "Swimmer-v5": 200_000,
    "Pusher-v5": 200_000,
    "BipedalWalker-v3": 200_000,
    "Acrobot-v1": 100_000,
    "dm_control/finger-spin-v0": 200_000,
    "popgym-CountRecallEasy-v0": 100_000,
    "Joystick": 200_000,
}
SUITE, SEEDS, EPISODES = "defaults", (41, 42, 43), 20
NOW, SB3 = "dppo", "Stable-Baselines3"


def case_of(env: str, contender: str) -> Case:
    general = preset_tables("ppo")[GENERAL] if contender == NOW else {}
    options = {"preset": False, "steps": HELD_OUT[env], **general}
    return Case(f"{env}, {contender}", env, options, seeds=SEEDS, episodes=EPISODES)


def measure(env: str, contender: str, seed: int) -> None:
    case = case_of(env, contender)
    if contender != SB3:
        learning.measure_once(SUITE, case, seed)
    elif str(seed) not in learning.read_results(SUITE).get(case.name, {}):
        command = [
            prepare_peers(None),
            "-m",
            "benchmarks.peers.sb3_defaults",
            env,
            HELD_OUT[env],
            seed,
            EPISODES,
        ]
        learning.record(SUITE, case, seed, json.loads(common.run(command).splitlines()[-1]))


@functools.cache
def random_return(name: str) -> float:
    env, total = tasks.plain_env(name), 0.0
    env.action_space.seed(0)
    for episode in range(EPISODES):
        env.reset(seed=episode)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, ended = total + float(reward), terminated or truncated
    return total / EPISODES


def table() -> str:
    """Of the seeds that have been run."""
    results, contenders = learning.read_results(SUITE), (NOW, SB3)
    rows, scaled = [], []
    for env, steps in HELD_OUT.items():
        returns = [
            [run["return"] for _, run in sorted(results[f"{env}, {own}"].items())] for own in contenders
        ]
        lowest, highest = random_return(env), max(map(max, returns))
        rows.append([env, f"{steps:,}", *map(learning.summary, returns)])
        scaled.append([(np.array(own) - lowest) / (highest - lowest) for own in returns])
    rows.append(["Interquartile mean, scaled", "", *map(with_interval, zip(*scaled, strict=True))])
    return common.markdown_table(["Env", "Steps", *contenders], rows)


def with_interval(scores: tuple[np.ndarray, ...]) -> str:
    """Each env's seeds are resampled, and each env counts alike. An env with one seed rules the interval out."""
    count = math.lcm(*map(len, scores))

    def overall(*by_env: np.ndarray, axis: int) -> np.ndarray:
        repeated = [own.repeat(count // own.shape[axis], axis) for own in by_env]
        return interquartile_mean(np.concatenate(repeated, axis), axis)

    if min(map(len, scores)) < 2:
        return f"{overall(*scores, axis=-1):.2f}"
    rng = np.random.default_rng(0)
    low, high = stats.bootstrap(scores, overall, method="percentile", rng=rng).confidence_interval
    return f"{overall(*scores, axis=-1):.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", help="Only runs whose 'ENV, CONTENDER, SEED' holds this regular expression."
    )
    parser.add_argument("--table", action="store_true", help="Only print what is measured.")
    args = parser.parse_args()
    for run in () if args.table else itertools.product(HELD_OUT, (NOW, SB3), SEEDS):
        if re.search(args.only or "", ", ".join(map(str, run))):
            measure(*run)
    if not args.only:
        print(table())


if __name__ == "__main__":
    main()
