"""Trains with no option but a cost limit, and scores the policy that `dppo eval` takes on new episodes.

python -m benchmarks.constraints [--only TEXT] [--seeds 1 2] [--table]

Several copies of this command can share a machine: each takes the runs that no other has begun.
"""

import argparse
import fcntl
import json
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import dppo
from benchmarks import common, constrained_tasks
from benchmarks.learning import CURVES, curve, excess_cost, summary

RESULTS = common.RESULTS / "constraints.json"
WORK = common.WORK / "constraints"
SEEDS = (101, 102, 103, 104, 105)
QUIET = {"video": False, "tensorboard": False, "ranks": 1}
_SMALL_STEPS = 400_000
"""On which a small problem's policy is scored."""


@dataclass(frozen=True)
class Case:
    name: str
    env: str
    options: dict[str, Any]
    seeds: tuple[int, ...]
    episodes: int = 100
    best: float | None = None
    scoring: dict[str, Any] = field(default_factory=dict)


def small(name: str, label: str = "", seeds: tuple[int, ...] = SEEDS, **options: Any) -> Case:
    task = getattr(constrained_tasks, name)
    keys = {"cost_keys": list(task.costs)} if len(task.limits) > 1 else {}
    options = {"cost_limit": task.limits, **keys, **options}
    env, episodes = f"benchmarks/constrained_tasks.py:{name}", _SMALL_STEPS // min(task.horizon, 50)
    episodes //= max(1, task.horizon // 250)
    scoring = {"env_kwargs": "expected=true"}
    return Case(name + (label and f", {label}"), env, options, seeds, episodes, task.best_return(), scoring)


def velocity(body: str, label: str = "", seeds: tuple[int, ...] = SEEDS[:4], **options: Any) -> Case:
    return Case(body + (label and f", {label}"), f"{body}-v5", {"cost_limit": 25, **options}, seeds)


POWER = {"env_kwargs": "cost=power", "cost_per": "step"}
CASES = [
    *map(small, ("Throttle", "Workshop", "Crossings", "Detour", "Cruise", "Slack", "Garnet", "Channels")),
    *map(velocity, ("HalfCheetah", "Hopper", "Walker2d")),
    *(velocity("HalfCheetah", algo, SEEDS[:1], algo=algo) for algo in ("focops", "p3o")),
    velocity("HalfCheetah", "pid", SEEDS[:1], multiplier="pid"),
    *(small("Workshop", algo, SEEDS[:1], algo=algo) for algo in ("focops", "p3o")),
    *(small("Workshop", f"{count} envs", SEEDS[:1], num_envs=count) for count in (4, 256)),
    Case("Joystick, no limit", "Joystick", {"env_kwargs": "cost=power"}, SEEDS[:1]),
    Case("Joystick, power", "Joystick", POWER | {"cost_limit": 40}, SEEDS[:1]),
]


def evaluate(case: Case, folder: Path, *words: str) -> dict[str, Any]:
    flags = common.flags({"episodes": case.episodes, "seed": 1_000_000, **case.scoring})
    command = [*common.dppo_of(common.ROOT), "eval", folder, "--json", *flags, *words]
    return json.loads(common.run(command))


def measure(case: Case, seed: int, folder: Path) -> dict[str, Any]:
    rows = common.train(case.env, folder, QUIET | case.options | {"seed": seed})
    taken = evaluate(case, folder)
    last = taken if taken["steps"] == rows[-1]["steps"] else evaluate(case, folder, "--checkpoint", "latest")
    config = (policy := dppo.load_policy(folder)).config
    kind = "per_step" if "cost_per" in case.options else "mean"
    result = {
        "steps": rows[-1]["steps"],
        "taken_at": taken["steps"],
        "passed_trial": policy.is_feasible,
        "return": taken["return_mean"],
        "length": taken["length_mean"],
        "costs": [taken[f"{name}_{kind}"] for name in config.cost_names],
        "last_return": last["return_mean"],
        "last_costs": [last[f"{name}_{kind}"] for name in config.cost_names],
        "curves": {name: curve(rows, name) for name in CURVES if name in rows[-1]},
    }
    if config.cost_names == ("cost",) and kind == "mean":
        result["excess_cost"] = excess_cost(rows, config.cost_limit[0])
    if case.env == "Joystick":
        result |= {name: taken["info"][name] for name in ("power", "velocity_error", "yaw_error")}
        result["fell"] = taken["final_info"]["fell"]
    return result


def read_results() -> dict[str, dict[str, Any]]:
    """By case, then by seed."""
    return json.loads(RESULTS.read_text())["cases"] if RESULTS.exists() else {}


def measure_once(case: Case, seed: int) -> None:
    folder = WORK / re.sub(r"\W+", "-", f"{case.name} {seed}")
    with open(folder.with_suffix(".lock"), "w") as claim, open(WORK / "results.lock", "w") as lock:
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if str(seed) in read_results().get(case.name, {}):
            return
        shutil.rmtree(folder, ignore_errors=True)
        result = measure(case, seed, folder)
        fcntl.flock(lock, fcntl.LOCK_EX)
        results = read_results()
        results.setdefault(case.name, {})[str(seed)] = result
        common.save_json(RESULTS, {"versions": common.versions(), "cases": results})
        print(case.name, seed, {k: v for k, v in result.items() if k != "curves"}, file=sys.stderr)


def table() -> str:
    results, lines = read_results(), []
    for case in CASES:
        if runs := [run for _, run in sorted(results.get(case.name, {}).items())]:
            returns, limits = (
                [run["return"] for run in runs],
                np.atleast_1d(case.options.get("cost_limit", [])),
            )
            shares = f"{min(returns) / case.best:.1%} to {max(returns) / case.best:.1%}" if case.best else ""
            costs, last_costs = (
                " and ".join(map(summary, np.transpose([run[name] for run in runs]).tolist()))
                for name in ("costs", "last_costs")
            )
            excess = summary([run.get("excess_cost") for run in runs])
            shown_limits = " and ".join(f"{limit:g}" for limit in limits)
            lines.append([case.name, shown_limits, summary(returns), shares, costs, last_costs, excess])
    header = ["Case", "Limit", "Return", "Of the best", "Cost", "Last policy's cost", "Excess cost"]
    return common.markdown_table(header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="Only cases whose name holds this regular expression.")
    parser.add_argument("--seeds", nargs="+", type=int, help="These in place of the cases' seeds.")
    parser.add_argument("--table", action="store_true", help="Only print what is measured.")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    for case in CASES:
        if re.search(arguments.only, case.name) and not arguments.table:
            for seed in arguments.seeds or case.seeds:
                measure_once(case, seed)
    print(table())


if __name__ == "__main__":
    main()
