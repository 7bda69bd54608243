"""Makes one ordinary env from an id, a class or a function, and checks that it is one."""

import dataclasses
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from dppo.config import Config
from dppo.config.refusals import MULTI_AGENT, check_options
from dppo.envs.adapters.atari import make_atari
from dppo.envs.adapters.multi_agent import JointEnv, as_parallel, has_agents
from dppo.envs.adapters.wrappers import Env, StandardStep
from dppo.envs.mujoco.quiet import import_mujoco
from dppo.errors import InputError
from dppo.parallel.watchdog import beat


def make_env(
    source: EnvSpec | Callable[..., Any],
    kwargs: dict[str, Any],
    config: Config,
    wrap_agents: Callable[[Any], Any],
) -> Env:
    """`wrap_agents` puts the user's wrappers around a PettingZoo env, before it becomes a Gymnasium one."""
    beat()
    limit = config.max_episode_steps
    if config.atari:
        return make_atari(source, kwargs, limit)
    if isinstance(source, EnvSpec):
        settings: dict[str, Any] = {"max_episode_steps": limit, "disable_env_checker": True} | kwargs
        return gymnasium.make(_with_standard_step(source), **settings)
    if "mujoco" in sys.modules:  # or each copy would print MuJoCo's remarks on its model
        import_mujoco()
    env = source(**kwargs)
    if has_agents(env):
        check_options(config, {MULTI_AGENT: True})
        env = JointEnv(wrap_agents(as_parallel(env, config.env)), config, kwargs.get("render_mode"))
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"{config.env} made a {type(env).__name__}, not a gymnasium.Env or a PettingZoo env. "
            "A class or factory of batched envs must take the argument num_envs, and a MujocoTask is named "
            "by its class."
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise InputError(f"{config.env} has no {name} from gymnasium.spaces")
    if not type(env.unwrapped).__module__.startswith("gymnasium.") or config.wrappers:
        env = StandardStep(env)
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def use_of_generator(env: Env) -> tuple[bool, bool]:
    """Whether a reset with a seed leaves `np_random` unseeded, and whether it then draws from it."""
    with suppress(Exception):  # the probe's own reset reports it
        before = (generator := env.unwrapped.np_random).bit_generator.state
        env.reset(seed=0)
        if env.unwrapped.np_random is generator:
            return True, generator.bit_generator.state != before
    return False, False


def _with_standard_step(spec: EnvSpec) -> EnvSpec:
    """Gymnasium's own wrappers can't pass on a six-value step, so it is converted inside them."""
    entry = spec.entry_point
    if isinstance(entry, str) and entry.startswith("gymnasium."):
        return spec
    create: Any = load_env_creator(entry) if isinstance(entry, str) else entry
    return dataclasses.replace(spec, entry_point=lambda **kwargs: StandardStep(create(**kwargs)))
