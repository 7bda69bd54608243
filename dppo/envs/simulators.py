"""Makes a user's batched simulator, and puts it behind the batched interface. It loads torch."""

from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec

from dppo.config import Config
from dppo.envs import lookup
from dppo.envs.adapters.rsl_rl import OwnGenerators, VecEnvAdapter, is_vec_env
from dppo.errors import InputError


def default_device() -> str:
    return "cuda:0" if torch.cuda.device_count() else "cpu"


def make_simulator(
    source: lookup.Source, kwargs: dict[str, Any], config: Config, count: int, seed: int, device: str | None
) -> tuple[Any, bool]:
    """Also returns whether it is an rsl_rl VecEnv."""
    if config.max_episode_steps:
        raise InputError("a batched env applies its own time limit: set it with --env-kwargs instead")
    if "num_envs" in kwargs:
        raise InputError("dppo gives each shard its own num_envs: set the total with --num-envs")
    if isinstance(source, EnvSpec):
        return gymnasium.make_vec(source, count, "vector_entry_point", **kwargs), False
    seeding = {"seed": seed} if "seed" in lookup.parameters(source) else {}
    if seeding.keys() & kwargs.keys():
        raise InputError("dppo gives each shard its own seed: set the run's with --seed")
    placing = {"device": device or default_device()} if lookup.takes_device(source) else {}
    generators = OwnGenerators(seed, placing.get("device") or device or "cpu")
    with generators():
        env = source(**placing | kwargs | seeding, num_envs=count)
    if is_vec_env(env):
        return VecEnvAdapter(env, generators, config.reset_mode == "rollout"), True
    return env, False
