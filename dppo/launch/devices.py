"""Chooses a run's device and physics by its work, and sets torch up for them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import NamedTuple

import torch
import torch.utils.deterministic

from dppo import plugins
from dppo.algorithms import algorithm_named
from dppo.config import Config
from dppo.device.gpus import why_unusable
from dppo.envs import lookup
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.errors import InputError
from dppo.launch.checks.footprint import network_weights
from dppo.launch.command import Command

# A few cores make a gradient step of this size while a GPU's kernels are still being launched.
_LEAST_FLOP_FOR_A_GPU = 1e9
_LEAST_ENVS_FOR_WARP = 1024
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


class Choice(NamedTuple):
    uses_gpu: bool
    physics: str
    note: str | None = None
    """What `auto` chose, and why."""


def choose(command: Command, config: Config, gpus_by_rank: Sequence[int]) -> Choice:
    """The choice follows from the run and not from the number of ranks, which must not change the weights."""
    has_gpus = all(gpus_by_rank)
    physics = _physics(config, may_use_gpu=has_gpus and config.device != "cpu")
    warp = f"Physics runs on MuJoCo Warp, because the run has {config.num_envs:,} envs and a GPU. "
    said = warp * (physics == "warp" != config.physics)
    if config.device == "auto" and (problem := why_unusable()):
        return Choice(False, physics, f"Training uses the CPU, because {problem}.")
    if config.device != "auto" or not any(gpus_by_rank):
        return Choice(config.device == "cuda", physics, said.strip() or None)
    if not has_gpus:
        uses_gpu, reason = False, f"rank {gpus_by_rank.index(0)} sees no GPU"
    elif not command.is_new:
        uses_gpu, reason = command.launches[-1]["device"] != "cpu", "the run's last launch did"
    elif physics == "warp":
        uses_gpu, reason = True, "the physics is there"
    else:
        uses_gpu, reason = _by_work(config, command.first_folder)
    chosen, other = ("the GPU", "cpu") if uses_gpu else ("the CPU", "cuda")
    return Choice(
        uses_gpu, physics, f"{said}Training uses {chosen}, because {reason}. --device {other} overrides that."
    )


@contextmanager
def using_device(device: str, config: Config) -> Iterator[None]:
    """torch's global settings are the caller's again afterwards."""
    with ExitStack() as stack:
        if device != "cpu":
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
            torch.cuda.set_device(device)
        if device != "cpu" and config.deterministic:
            if _WORKSPACE not in os.environ:
                os.environ[_WORKSPACE] = ":4096:8"
                stack.callback(os.environ.pop, _WORKSPACE, None)
            before = torch.are_deterministic_algorithms_enabled()
            only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, before, warn_only=only_warns)
            torch.use_deterministic_algorithms(True, warn_only=True)
            # Timing picks another convolution in each launch, and filling new memory only costs time.
            for owner, name in (
                (torch.backends.cudnn, "benchmark"),
                (torch.utils.deterministic, "fill_uninitialized_memory"),
            ):
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, False)
        yield


def _physics(config: Config, may_use_gpu: bool) -> str:
    if config.physics == "cpu":
        return "cpu"
    sources = (lookup.find(plugins.Reference.parse(body.env), 1) for body in config.by_body().values())
    if config.physics == "auto":
        pays = may_use_gpu and config.num_envs >= _LEAST_ENVS_FOR_WARP and find_spec("mujoco_warp")
        return "warp" if pays and all(map(lookup.is_definition, sources)) else "cpu"
    if not all(map(lookup.is_definition, sources)):
        raise InputError(
            f"--physics warp runs a MujocoTask, such as Joystick, and {config.task_label} is none"
        )
    return "warp"


def _by_work(config: Config, first_folder: str) -> tuple[bool, str]:
    flop = 0.0
    for body in config.by_body().values():
        if (factory := EnvFactory(body, 1, first_folder, "cuda:0")).is_one_per_process:
            return True, f"{body.env} runs there"
        interface = probe(factory)
        if (interface.env_device or "cpu") != "cpu":
            return True, f"{body.env} runs there"
        if interface.observations.has_images:
            return True, "the policy sees images"
        flop += 6 * network_weights(body, interface) * algorithm_named(body.algo).sizes(body).minibatch
    work = f"a gradient step takes about {flop / 1e9:.2g} GFLOP"
    if flop >= _LEAST_FLOP_FOR_A_GPU:
        return True, work
    return False, f"the envs run there and {work}, too little to repay a GPU's latency"
