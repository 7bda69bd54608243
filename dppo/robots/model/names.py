"""Finds the parts of a model by name or pattern."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

import mujoco
import numpy as np

from dppo.errors import InputError

Names = str | Sequence[str]
"""A name, a regular expression or a shell pattern, or a list of these."""

PerName = float | Mapping[str, float]
"""One number for all, or numbers by name or pattern, of which the last that matches counts."""

_COUNTS = {
    "actuator": "nactuator",
    "body": "nbody",
    "equality": "neq",
    "geom": "ngeom",
    "joint": "njnt",
    "key": "nkey",
    "pair": "npair",
    "sensor": "nsensor",
    "site": "nsite",
    "tendon": "ntendon",
}
_MOST_LISTED = 12


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    if kind not in _COUNTS:
        raise InputError(f"{kind!r} is no kind of part. The kinds are {', '.join(_COUNTS)}.")
    return [getattr(model, kind)(index).name for index in range(getattr(model, _COUNTS[kind]))]


def find(known: Sequence[str], patterns: Names, kind: str) -> list[int]:
    """Places in `known`, in the order of the patterns. Each pattern must match something."""
    found: list[int] = []
    for pattern in patterns if isinstance(patterns, list | tuple | np.ndarray) else [patterns]:
        if not isinstance(pattern, str):
            raise InputError(f"expected the name of a {kind} or a pattern, got {pattern!r}")
        if pattern in known:
            found.append(known.index(pattern))
        elif matches := [index for index, name in enumerate(known) if _matches(name, pattern)]:
            found += matches
        else:
            raise InputError(f"there is no {kind} {pattern!r}. {nearest(pattern, known)}")
    if not found:
        raise InputError(f"the list of {kind} names is empty")
    return list(dict.fromkeys(found))


def find_one(known: Sequence[str], pattern: str, kind: str) -> int:
    found = find(known, pattern, kind)
    if len(found) > 1:
        raise InputError(f"one {kind} is needed, and {pattern!r} matches {listed([known[i] for i in found])}")
    return found[0]


def per_name(value: PerName | None, known: Sequence[str], kind: str, defaults: np.ndarray) -> np.ndarray:
    """A number for each of `known`. What `value` leaves open comes from `defaults`."""
    values = np.array(defaults, float)
    if value is None:
        return values
    for pattern, number in value.items() if isinstance(value, Mapping) else [(".*", value)]:
        if not is_number(number):
            raise InputError(f"expected a number, or a table of numbers by {kind} name, got {value!r}")
        values[find(known, pattern, kind)] = number
    return values


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool) and value == value


def nearest(word: str, known: Sequence[str]) -> str:
    """A sentence that offers the names nearest to a wrong one."""
    by_lower = {name.lower(): name for name in known if name}
    if close := get_close_matches(word.lower(), by_lower, n=4, cutoff=0.5):
        return (
            f"The nearest {'is' if len(close) == 1 else 'are'} {', '.join(by_lower[name] for name in close)}."
        )
    return f"There are {listed(list(by_lower.values()))}." if by_lower else "There is none at all."


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _matches(name: str, pattern: str) -> bool:
    try:
        return fnmatchcase(name, pattern) or bool(re.fullmatch(pattern, name))
    except re.error:  # such as *_foot, which is only a shell pattern
        return False
