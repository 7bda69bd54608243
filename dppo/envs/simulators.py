"""Makes a user's batched simulator, and puts it behind the batched interface. It loads torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dppo.config import Config
from dppo.device.gpus import usable_gpus
from dppo.envs import lookup
from dppo.envs.adapters.rsl_rl import OwnGenerators, VecEnvAdapter, is_vec_env
from dppo.errors import InputError

_kept: dict[str, Any] = {}
"""By its name and arguments, the one simulator of this process, if it allows no other."""


def default_device() -> str:
    return "cuda:0" if usable_gpus() else "cpu"


def make_simulator(
    source: lookup.Source,
    kwargs: dict[str, Any],
    config: Config,
    count: int,
    seed: int,
    device: str | None,
    evaluation: bool,
    sole: tuple[int, int] | None,
) -> Any:
    """An rsl_rl VecEnv comes in its adapter.

    `sole` holds the envs and the seed with which a simulator that allows no second one is made for the whole process.
    """
    if config.max_episode_steps:
        raise InputError("a batched env applies its own time limit: set it with --env-kwargs instead")
    if "num_envs" in kwargs:
        raise InputError("dppo gives each shard its own num_envs: set the total with --num-envs")
    if isinstance(source, EnvSpec):
        return gymnasium.make_vec(source, count, "vector_entry_point", **kwargs)
    takes_seed = "seed" in lookup.parameters(source)
    if takes_seed and "seed" in kwargs:
        raise InputError("dppo gives each shard its own seed: set the run's with --seed")
    placing = (
        {"device": kwargs.get("device") or device or default_device()} if lookup.takes_device(source) else {}
    )
    generators_for = partial(OwnGenerators, device=placing.get("device") or device or "cpu")

    def make(envs: int, seed: int, generators: OwnGenerators) -> Any:
        with generators():
            return source(**placing | kwargs | ({"seed": seed} if takes_seed else {}), num_envs=envs)

    generators = generators_for(seed)
    if sole:
        env = _sole(f"{config.env} {kwargs}", count, lambda: make(*sole, generators_for(sole[1])))
    elif not is_vec_env(env := make(count, seed, generators)):
        return env
    staggers = config.stagger and not evaluation
    return VecEnvAdapter(env, generators, config.reset_mode == "rollout", staggers, count * bool(sole))


def _sole(name: str, count: int, make: Callable[[], Any]) -> Any:
    if not _kept:
        if not is_vec_env(env := make()):
            raise InputError(
                f"a simulator of which a process can have only one must follow rsl_rl's VecEnv protocol, and this is "
                f"a {type(env).__name__}. Wrap it in RslRlVecEnvWrapper, or set one_per_process = False on its factory."
            )
        _kept[name] = env
    if name not in _kept or _kept[name].num_envs < count:
        raise InputError(
            "this process already has a simulator with other arguments or fewer envs, and it allows no second one. "
            "Start a new process."
        )
    return _kept[name]
