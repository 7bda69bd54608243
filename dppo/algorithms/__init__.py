"""Algorithms. Each makes its own model and buffer, checks its options, and turns rollouts into gradient steps."""

import inspect
from collections.abc import Iterator
from difflib import get_close_matches

from dppo import plugins
from dppo.algorithms.a2c import A2c
from dppo.algorithms.base import Algorithm
from dppo.algorithms.distillation import Distillation
from dppo.algorithms.dqn import DQN, DoubleDQN
from dppo.algorithms.focops import Focops
from dppo.algorithms.option_critic import OptionCritic
from dppo.algorithms.p3o import P3O
from dppo.algorithms.ppo import PPO
from dppo.algorithms.ppo import PolicyGradient as PolicyGradient
from dppo.algorithms.sac import SAC
from dppo.algorithms.sarsa import Sarsa
from dppo.algorithms.td3 import TD3
from dppo.errors import InputError, suggest
from dppo.nets.models import MODELS

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "a2c": A2c,
    "a3c": A2c,
    "reinforce": A2c,
    "option-critic": OptionCritic,
    "focops": Focops,
    "p3o": P3O,
    "dqn": DQN,
    "double-dqn": DoubleDQN,
    "sarsa": Sarsa,
    "sac": SAC,
    "td3": TD3,
    "distill": Distillation,
}
_HOOKS = ("policy_loss", "actor_terms", "critic_terms", "next_values", "actor_values", "td_error")


def algorithm_named(name: str) -> type[Algorithm]:
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if name.lower() in ("mappo", "ippo"):
        raise InputError(
            "on an env with several agents, --algo ppo is MAPPO, and IPPO with --no-centralized-critic"
        )
    if ":" not in name:
        known = ", ".join(ALGORITHMS)
        raise InputError(
            f"unknown algorithm {name!r}.{suggest(name, ALGORITHMS)} Use {known} or file.py:Class."
        )
    found, kwargs = plugins.load(name)
    if problem := _problem_of(found):
        raise InputError(f"--algo {name} {problem}")
    for key, value in kwargs.items():
        if not hasattr(found, key):
            raise InputError(
                f"--algo {name}: the class has no attribute {key!r} to set.{suggest(key, dir(found))}"
            )
        if isinstance(value, str) and isinstance(getattr(found, key), int | float):
            raise InputError(f"--algo {name}: {key} is a number, so write it without quotes")
    return type(found.__name__, (found,), kwargs | {"__module__": found.__module__})


def misspelt_methods(algorithm: type[Algorithm]) -> Iterator[tuple[str, str]]:
    """Pairs of a user's method that overrides nothing, and one of nearly that name that is not overridden."""
    ours = next(base for base in algorithm.__mro__ if base.__module__.startswith("dppo."))
    not_overridden = [name for name in dir(ours) if getattr(algorithm, name) is getattr(ours, name)]
    for name, _ in inspect.getmembers(algorithm, inspect.isfunction):
        if not (name.startswith("_") or hasattr(ours, name)):
            yield from ((name, near) for near in get_close_matches(name, not_overridden, 1, cutoff=0.9))
            if name in _HOOKS or name in ("actor_loss", "critic_loss"):  # that of another family, or a guess
                yield name, " or ".join(hook for hook in _HOOKS if hasattr(ours, hook)) or "update"


def _problem_of(found: object) -> str | None:
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        return "must be a subclass of dppo.PolicyGradient, dppo.PPO, dppo.SAC, dppo.TD3, dppo.DQN or dppo.OffPolicy"
    if inspect.isabstract(found):
        return f"must define {' and '.join(sorted(found.__abstractmethods__))}"
    if found.model_class not in MODELS.values():
        return "has a model_class of its own, which a saved policy could not load. Use --encoder instead."
    return None
