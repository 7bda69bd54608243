"""What the parameters of the library's terms may be. Their annotations say it, and a task checks it as it is built."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from dppo.errors import InputError
from dppo.robots.model.names import is_number


@dataclass(frozen=True)
class _Rule:
    wanted: str
    holds: Callable[[Any], bool]


def _number(wanted: str, holds: Callable[[Any], bool]) -> _Rule:
    return _Rule(wanted, lambda value: is_number(value) and holds(value))


def _are_finite(values: Any) -> bool:
    return all(is_number(value) and math.isfinite(value) for value in np.array(values, object).flat)


_ANY_NUMBER = _number("a number", lambda _: True)
_FINITE = _Rule("finite numbers", _are_finite)

Positive = Annotated[float, _number("a finite number above 0", lambda value: 0 < value < math.inf)]
NotNegative = Annotated[float, _number("a number of at least 0", lambda value: value >= 0)]
Chance = Annotated[float, _number("a chance from 0 to 1", lambda value: 0 <= value <= 1)]
Angle = Annotated[
    float, _number("an angle in radians, above 0 and up to pi", lambda value: 0 < value <= math.pi)
]
Count = Annotated[
    int, _Rule("a whole number above 0", lambda value: np.issubdtype(type(value), int) and value > 0)
]
Numbers = Annotated[Sequence[float], _FINITE]
Points = Annotated[Sequence[Sequence[float]], _FINITE]
PerJoint = Annotated[Any, _FINITE]
"""One number, or an array of one for each joint."""


def is_of_library(function: object) -> bool:
    """A user's wrapper may have taken over the `__module__` of what it wraps, but not its globals."""
    return bool(getattr(function, "__globals__", {}).get("__package__") == "dppo.robots.library")


def check_parameters(function: Callable[..., Any], params: Mapping[str, Any]) -> None:
    """A user's function may mean anything by its annotations, so only the library's are checked."""
    if not is_of_library(function):
        return
    for name, value in params.items():
        annotation = function.__annotations__.get(name)
        rules = [_ANY_NUMBER] if annotation is float else getattr(annotation, "__metadata__", ())
        for rule in rules:
            if not rule.holds(value):
                raise InputError(f"{name} must be {rule.wanted}, and is {value!r}")
