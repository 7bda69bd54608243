"""Distillation and symmetry on Joystick. Each repeat takes the next seed from 201 on, and each run takes one core.

student    a teacher with a height scan on rough terrain, and then a blind student with a GRU
plain      the first 2M steps of Joystick's preset
symmetry   the same with --symmetry
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

import dppo
from benchmarks import common, learning, samples
from benchmarks.peers import walking
from benchmarks.robot_play import play
from benchmarks.robot_speed import errors_of
from benchmarks.robots import FIRST_SEED, QUIET, folder_of
from benchmarks.suites import Case
from dppo.robots import Sides
from dppo.robots.joystick import Joystick

SUITE = "robot-methods"
ROUGH = {"terrain": "rough"}
STUDENT = {
    "algo": "distill",
    "memory": "gru",
    "steps": 1_000_000,
    "env_kwargs": ROUGH | {"teacher_only": "scan"},
}
FIRST_STEPS = 2_000_000


def trained(name: str, seed: int, **options: Any) -> tuple[Path, dict[str, Any]]:
    out = folder_of(name, seed)
    dppo.train("Joystick", out=out, seed=seed, sim_threads=1, log_level="warning", **QUIET | options)
    policy = dppo.load_policy(out)
    return out, play(policy, policy.config)


def student(seed: int) -> dict[str, Any]:
    folder, of_teacher = trained("teacher", seed, env_kwargs=ROUGH)
    return {"teacher": of_teacher, "student": trained("student", seed, teacher=folder, **STUDENT)[1]}


def gait(seed: int, symmetry: bool) -> dict[str, Any]:
    options = {"symmetry": symmetry, "stop_after_steps": FIRST_STEPS, "log_every": 1}
    folder, scores = trained("symmetry" if symmetry else "plain", seed, **options)
    rows = common.read_metrics(folder)
    errors = list(map(errors_of, rows))
    first = next((row for count, row in enumerate(rows, 1) if walking.walks(errors[:count])), {})
    return scores | {"steps_to_walk": first.get("steps"), "seconds_to_walk": first.get("time/train_seconds")}


def left_right_difference(by_foot: list[float]) -> float:
    """Between each foot and its counterpart, as a share of the feet's mean."""
    env: Any = Joystick().make(1)
    values = np.array(by_foot)
    return float(abs(values - Sides(env.scene).geoms(env.task.feet)(values)).mean() / values.mean())


def tables() -> str:
    saved = {
        name: [run for _, run in sorted(runs.items())] for name, runs in learning.read_results(SUITE).items()
    }

    def cell(name: str, form: str, value: Any) -> str:
        values = map(value, saved.get(name, ()))
        return ", ".join("not yet" if own is None else format(own, form) for own in values)

    students = [
        [
            who,
            cell("student", ",.0f", lambda run, who=who: run[who]["return"]),
            cell("student", ".0%", lambda run, who=who: run[who]["return"] / run["teacher"]["return"]),
            cell("student", ".1%", lambda run, who=who: run[who]["fell"]),
        ]
        for who in ("teacher", "student")
    ]
    gaits = [
        [
            name,
            cell(name, ",", lambda run: run["steps_to_walk"]),
            cell(name, ".0f", lambda run: run["seconds_to_walk"]),
            cell(name, ".1%", lambda run: left_right_difference(run["lift_by_foot"])),
            cell(name, ".1%", lambda run: left_right_difference(run["contact_by_foot"])),
        ]
        for name in ("plain", "symmetry")
    ]
    differences = ["Left-right difference in foot lift", "In time on the ground"]
    return "\n\n".join(
        [
            common.markdown_table(["", "Return", "Share of the teacher's", "Falls"], students),
            common.markdown_table(["", "Steps to walk", "Seconds", *differences], gaits),
        ]
    )


def main() -> None:
    args = samples.parse_arguments(
        "robot_methods", __doc__, dict.fromkeys(("student", "plain", "symmetry")), repeats=3
    )
    torch.set_num_threads(1)
    for seed in () if args.table else range(FIRST_SEED, FIRST_SEED + args.repeats):
        for name in args.cases:
            if str(seed) not in learning.read_results(SUITE).get(name, {}):
                result = student(seed) if name == "student" else gait(seed, name == "symmetry")
                learning.record(SUITE, Case(name, "Joystick"), seed, result)
    print(tables())


if __name__ == "__main__":
    main()
