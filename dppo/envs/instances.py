"""An env that was handed to dppo.train ready made. A run needs many, so it trains on copies."""

import copy
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from dppo.envs.adapters.multi_agent import has_agents
from dppo.envs.mujoco import are_alike, is_mujoco
from dppo.errors import InputError
from dppo.plugins import explain


def check_copyable(env: Any) -> None:
    if has_agents(env):
        raise _refusal(env, "is a PettingZoo env that is already made")
    if not isinstance(env, gymnasium.Env):
        raise _refusal(env, "is a batch that is already made", "a function that takes num_envs and makes it")
    try:
        twin = copy_of(env)
    except Exception as error:
        raise _refusal(env, f"can't be copied ({explain(error)})") from error
    # Such an env is copied by making it again, which loses whatever was changed since.
    if isinstance(env.unwrapped, EzPickle) and not (is_mujoco(env) and are_alike([env, twin])):
        raise _refusal(env, "is copied by making it anew, and a copy may lack what was changed in it")


def copy_of(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    return copy.deepcopy(env)


def _refusal(env: Any, why: str, cure: str = "its class, or a function that makes it") -> InputError:
    spec = getattr(env, "spec", None)
    cure += f", or its id {spec.id!r}" if spec and isinstance(env, gymnasium.Env) else ""
    return InputError(
        f"dppo makes many envs, and the {type(env).__name__} that you passed {why}. Pass {cure}."
    )
