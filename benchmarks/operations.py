"""Counts the torch operations of one control step on MuJoCo Warp, each of which a GPU's host would have to launch.

It collects a rollout as on a GPU, with Warp's own calls left out, and counts all that the env, its resets and the
collector's records need. Views launch nothing and don't count. The policy's operations are counted apart.
"""

import sys
from collections import Counter
from typing import Any
from unittest import mock

from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import common, samples
from dppo.algorithms.body import BodySpec
from dppo.config.resolve import new_config
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.parallel.hosting import Hosting
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.robots.physics.warp.worlds import Worlds
from dppo.training.team import Team

CASES = {
    "Joystick": ("Joystick", {}),
    "Joystick, humanoid": ("Joystick", {"model": "humanoid"}),
    "Reach": ("Reach", {}),
    "Lift": ("Lift", {}),
    "Track": ("Track", {}),
}
STEPS = 24


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.places: Counter[tuple[str, str]] = Counter()
        """By the part of the step, and by the innermost line of dppo outside its device arrays."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not function.is_view and function.overloadpacket.__name__ != "_unsafe_view":
            frame, lines = sys._getframe(), []
            while frame := frame.f_back:
                if "/dppo/" in (file := frame.f_code.co_filename) and "/device/" not in file:
                    lines.append(f"{file.rpartition('/dppo/')[2]}:{frame.f_code.co_name}")
            part = "reset" if "envs/encoded.py:reset" in lines else "step"
            self.places[
                "policy" if any("rollout/actor.py" in line for line in lines) else part, lines[0]
            ] += 1
        return function(*args, **kwargs or {})


def count(name: str) -> tuple[Counter[tuple[str, str]], int]:
    """The operations of a rollout, and how often the env made the host wait in it."""
    env, arguments = CASES[name]
    sizes = {"num_envs": 8, "shards": 1, "rollout_steps": STEPS, "physics": "warp", "kernels": False}
    factory = EnvFactory(config := new_config({"env": env, "env_kwargs": arguments} | sizes), device="cpu")
    with mock.patch.object(Worlds, "_launch"):
        team = Team(config, [BodySpec("", config, probe(factory))], Reducer(World(), 1), "cpu")
        team.host(Hosting.even(1, 1), {"": factory})
        simulation = team.bodies[0].groups[0].env.simulator.inner.simulation
        simulation.reads_freely = False
        team.start()
        team.bodies[0].collect()
        reads = simulation.storage.reads
        with Counting() as counting:
            team.bodies[0].collect()
    return counting.places, simulation.storage.reads - reads


def table(saved: list[dict[str, Any]]) -> str:
    rows = [
        [
            run["case"],
            *(f"{number:.0f}" for number in (run["step"] + run["reset"], run["reset"], run["policy"])),
        ]
        for run in saved
    ]
    return common.markdown_table(["", "Operations in a step", "Of those, for resets", "The policy's"], rows)


def main() -> None:
    args = samples.parse_arguments("operations", __doc__, CASES, repeats=1)
    if not args.table:
        saved = samples.Samples(args.file, {"steps": STEPS}, fresh=True)
        for name in args.cases:
            places, waits = count(name)
            parts = {
                part: sum(n for (of, _), n in places.items() if of == part) / STEPS for part, _ in places
            }
            saved.add(case=name, **parts, waits=waits)
    print(table(samples.read(args.file)["samples"]))


if __name__ == "__main__":
    main()
