"""Tries dppo on a GPU. Run as a module with a device, it prints a line of JSON for each check as it ends."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from dppo.algorithms.body import BodySpec
from dppo.config import Config
from dppo.config.resolve import given_values
from dppo.envs.adapters.tensors import TensorAdapter
from dppo.envs.batched import BatchedEnv
from dppo.envs.checks.probe import probe
from dppo.envs.definition import WarpSettings
from dppo.envs.factory import EnvFactory
from dppo.launch.devices import using_device
from dppo.launch.doctor.findings import Finding
from dppo.launch.start import start_job
from dppo.parallel.hosting import Hosting
from dppo.parallel.reductions import Reducer
from dppo.parallel.torch_collectives import torch_collectives
from dppo.parallel.world import World
from dppo.plugins import explain
from dppo.robots.joystick import Joystick
from dppo.runs import treefile
from dppo.runs.folder import RunFolder
from dppo.training.team import Team

LEARNING_TOLERANCE = 0.01
"""The distance between the two devices' weights, as a share of how far the CPU's have moved."""
WARP_TOLERANCE = 1e-3
"""For nine in ten of the numbers. Rounding may make a foot touch down a step sooner."""
_RUN: dict[str, Any] = {"env": "Pendulum-v1", "num_envs": 8, "rollout_steps": 32, "epochs": 2, "shards": 2}
_QUIET = {"preset": False, "video": False, "validate_every": 0, "tensorboard": False, "log_level": "error"}
_ITERATIONS, _WARP_ENVS, _WARP_STEPS = 3, 8, 10
Verdict = tuple[bool, str]


def learning(device: str) -> Verdict:
    """The two devices draw other noise, so both learn from the rollouts that the CPU's policy collects."""
    config = Config(**_RUN)
    factory = EnvFactory(config)
    spec, teams = BodySpec("", config, probe(factory)), []
    with using_device(device, config):
        for place in ("cpu", device):
            teams.append(team := Team(config, [spec], Reducer(World(), _RUN["shards"]), place))
            team.host(Hosting.even(_RUN["shards"], 1), {"": factory})
            team.start()
        first = _weights(teams[0])
        for _ in range(_ITERATIONS):
            rollouts = teams[0].bodies[0].collect()
            for agent in (team.agents[0] for team in teams):
                agent.iterate([[rollout.to(agent.storage) for rollout in rollouts]], 0.0)
        on_cpu, on_device = map(_weights, teams)
    share = np.linalg.norm(on_device - on_cpu) / np.linalg.norm(on_cpu - first)
    text = f"after {_ITERATIONS} updates its weights differ from the CPU's by {share:.1e} of their change"
    return bool(share <= LEARNING_TOLERANCE), f"{text} (tolerance {LEARNING_TOLERANCE:g})"


def resume(device: str) -> Verdict:
    whole, pieces = _trained(device, [{}]), _trained(device, [{"stop_after_steps": 1}, {}])
    return whole == pieces, f"a resumed run ends on {'the same' if whole == pieces else 'other'} weights"


def nccl(device: str) -> Verdict | None:
    if device != "cpu" and not torch.distributed.is_nccl_available():
        return None
    with torch_collectives(World(), ["localhost"], device) as collectives:
        numbers = torch.arange(4, device=device) + 2**60
        if collectives.allreduce_tensor(numbers.clone(), "sum").tolist() != numbers.tolist():
            return False, "an all-reduce of one rank changes its integers"
    if device != "cpu" and torch.cuda.device_count() < 2:
        return True, "it starts and adds on one GPU; trying two ranks needs two"
    is_same = _trained(device, [{"ranks": 2, "collectives": "nccl"}]) == _trained(device, [{}])
    return is_same, f"two ranks end on {'the weights of' if is_same else 'other weights than'} one"


def warp(device: str) -> Verdict | None:
    if not find_spec("mujoco_warp"):
        return None
    task = Joystick()
    with using_device(device, Config(**_RUN)):
        env, restored = (task.make_on_warp(_WARP_ENVS, WarpSettings(device)) for _ in range(2))
        first, second = TensorAdapter(env), TensorAdapter(restored)
        error = np.quantile(abs(_play(first, 0) - _play(task.make(_WARP_ENVS), 0)), 0.9)
        second.load_state_dict(treefile.copied(first.state_dict()))  # type: ignore[attr-defined]
        is_exact = np.array_equal(_play(first, _WARP_STEPS), _play(second, _WARP_STEPS))
    graphs = vars(env)["graphed"].values()
    has_graphs = bool(graphs) and all(graph.is_replayed for graph in graphs)
    lines = [
        f"90% of Joystick's numbers are within {error:.1e} of C MuJoCo's (tolerance {WARP_TOLERANCE:g})",
        f"a restored copy goes on with {'the same' if is_exact else 'other'} bits",
        f"the terms run {'as' if has_graphs else 'without'} CUDA graphs",
    ]
    return bool(error <= WARP_TOLERANCE and is_exact), "\n".join(lines)


CHECKS: dict[str, Callable[[str], Verdict | None]] = {
    "learning": learning,
    "resume": resume,
    "NCCL": nccl,
    "Warp": warp,
}


def findings(device: str) -> Iterator[Finding]:
    for topic, check in CHECKS.items():
        try:
            with contextlib.redirect_stdout(sys.stderr):
                has_passed, text = check(device) or (True, "not installed")
        except Exception as error:
            has_passed, text = False, f"it raised {explain(error)}"
        yield Finding(topic, "ok" if has_passed else "error", text)


def _weights(team: Team) -> np.ndarray:
    return (
        torch.cat([weight.detach().flatten() for weight in team.bodies[0].model.parameters()]).cpu().numpy()
    )


def _trained(device: str, launches: list[dict[str, Any]]) -> str | None:
    steps = _ITERATIONS * _RUN["num_envs"] * _RUN["rollout_steps"]
    options = _RUN | _QUIET | {"steps": steps, "memory": "gru", "device": device.partition(":")[0]}
    with tempfile.TemporaryDirectory() as folder:
        for launch in launches:
            start_job(partial(given_values, options | launch | {"out": f"{folder}/run"}))
        return RunFolder(f"{folder}/run").info().weights_sha256


def _play(env: BatchedEnv, first: int) -> np.ndarray:
    """Observations and rewards. One env starts anew after each step."""
    numbers, table = np.arange(_WARP_ENVS), []
    if not first:
        env.reset(numbers >= 0, numbers)
    for t in range(first, first + _WARP_STEPS):
        actions = np.random.default_rng(t).uniform(-0.5, 0.5, (_WARP_ENVS, *(env.action_space.shape or ())))
        step = env.step(actions.astype(np.float32))
        table.append(np.column_stack([*step.obs.values(), step.reward]))
        env.reset(step.terminated | (numbers == t % _WARP_ENVS), 100 * t + numbers)
    return np.array(table)


if __name__ == "__main__":
    for finding in findings(sys.argv[1]):
        print(json.dumps(asdict(finding)), flush=True)
