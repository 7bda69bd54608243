"""An env's own attributes: those that it may declare, and checksums that show state which a replay loses."""

import itertools
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from dppo.envs.adapters.ordinary import GymnasiumAdapter
from dppo.envs.adapters.wrappers import layers

_DEPTH = 3
_MOST_VALUES = 500  # of one attribute
_MOST_ENTRIES = 4096  # of one array
_MOST_ENVS = 64
_LIBRARIES = ("builtins", "abc", "typing", "gymnasium", "dppo", "threading", "subprocess", "multiprocessing")


def checksums(simulator: Any, rows: slice, so_far: dict[str, int] | None = None) -> dict[str, int]:
    """By `Class.attribute`, over the user's own envs and wrappers. Native objects stay unseen."""
    sums = dict(so_far or {})
    if hasattr(simulator, "beside_env"):
        for row in range(rows.start, rows.stop)[:_MOST_ENVS]:
            sums = simulator.beside_env(row, checksums, slice(0, 1), sums)
        return sums
    if isinstance(simulator, GymnasiumAdapter):
        envs = simulator.envs[rows][:_MOST_ENVS]
    else:  # an independent one's attributes span several shards, and it has promised to keep no other state
        envs = [] if simulator.independent else [getattr(simulator, "inner", simulator)]
    for env in envs:
        for layer in layers(env):
            classes = [cls for cls in reversed(type(layer).__mro__) if not is_library(cls)]
            attributes: dict[str, Any] = {}
            for owner in (*classes, layer) if classes else ():
                attributes |= getattr(owner, "__dict__", {})
            for name, value in attributes.items():
                if not (name.startswith("__") or isinstance(value, gymnasium.Env)):
                    key = f"{type(layer).__name__}.{name}"
                    content = b",".join(itertools.islice(_values(value, _DEPTH), _MOST_VALUES))
                    sums[key] = zlib.crc32(content, sums.get(key, 0))
    return sums


def is_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _LIBRARIES


def _values(value: Any, depth: int) -> Iterator[bytes]:
    if value is None or isinstance(value, bool | int | float | str | np.number | np.bool_):
        yield ascii(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield value.flat[:: value.size // _MOST_ENTRIES + 1].tobytes()
    elif isinstance(value, np.random.Generator):
        yield ascii(value.bit_generator.state).encode()
    elif isinstance(value, itertools.count):
        yield ascii(value).encode()
    elif isinstance(value, set | frozenset):
        yield b"%d" % len(value)
    elif depth and isinstance(value, list | tuple | deque | dict):
        yield b"%d" % len(value)
        items = value.values() if isinstance(value, dict) else value
        for item in list(itertools.islice(items, _MOST_VALUES)):
            yield from _values(item, depth - 1)
    elif depth and not is_library(type(value)) and isinstance(getattr(value, "__dict__", None), dict):
        yield from _values(vars(value), depth)


def beside_first_env(simulator: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(batch, *arguments)`, with a batch whose first env is in the process that calls it."""
    if hasattr(simulator, "beside_env"):
        return simulator.beside_env(0, function, *arguments)
    return function(simulator, *arguments)


def attribute_of(simulator: Any, name: str) -> Any:
    """Looks in a batched env, or in its first env's layers from the outside in. None if none has it."""
    for owner in layers(simulator.first_env) if hasattr(simulator, "first_env") else [simulator]:
        if (found := getattr(owner, name, None)) is not None:
            return found
    return attribute_of(simulator.inner, name) if hasattr(simulator, "inner") else None
