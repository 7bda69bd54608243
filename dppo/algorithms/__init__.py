"""Algorithms: each is a loss and its schedule."""

from dppo.algorithms.policy_gradient import PolicyGradient
from dppo.algorithms.ppo import Ppo
from dppo.errors import InputError, suggest

ALGORITHMS: dict[str, type[PolicyGradient]] = {"ppo": Ppo}


def algorithm_named(name: str) -> type[PolicyGradient]:
    if name not in ALGORITHMS:
        raise InputError(
            f"unknown algorithm {name!r}.{suggest(name, ALGORITHMS)} Known: {', '.join(ALGORITHMS)}."
        )
    return ALGORITHMS[name]
