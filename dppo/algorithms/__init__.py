"""Algorithms: each is a loss and its schedule."""

import inspect

from dppo import plugins
from dppo.algorithms.a2c import A2c
from dppo.algorithms.base import Algorithm
from dppo.algorithms.dqn import DoubleDqn, Dqn
from dppo.algorithms.option_critic import OptionCritic
from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.algorithms.ppo import Ppo
from dppo.algorithms.sarsa import Sarsa
from dppo.errors import InputError, suggest

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": Ppo,
    "a2c": A2c,
    "a3c": A2c,
    "reinforce": A2c,
    "option-critic": OptionCritic,
    "dqn": Dqn,
    "double-dqn": DoubleDqn,
    "sarsa": Sarsa,
}


def algorithm_named(name: str) -> type[Algorithm]:
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" not in name:
        known = ", ".join(ALGORITHMS)
        raise InputError(
            f"unknown algorithm {name!r}.{suggest(name, ALGORITHMS)} Use {known} or file.py:Class."
        )
    found, kwargs = plugins.load(name)
    if not (isinstance(found, type) and issubclass(found, PolicyGradient)) or inspect.isabstract(found):
        raise InputError(f"--algo {name} must be a subclass of dppo.PolicyGradient that defines policy_loss")
    for key in kwargs:
        if not hasattr(found, key):
            raise InputError(
                f"--algo {name}: the class has no attribute {key!r} to set.{suggest(key, dir(found))}"
            )
    return type(found.__name__, (found,), kwargs)
