"""Snapshots of the plain data in users' objects, and patches that bring it back in another process.

Plain data is numbers, text, dates, arrays, tensors, random generators and the usual containers. The user's own
objects are followed into their attributes, and anything else, such as a simulator's handle, is left as it is.
"""

import copy
import datetime
import enum
import functools
import pickle
import random
import sys
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

MOST_VALUES = 20_000
"""In one attribute. An array may have `_VALUES_AS_ONE` times as many."""
_VALUES_AS_ONE = 16
_MOST_PARTS = 256
_DEPTH = 3
_SCALARS = frozenset(
    {type(None), bool, int, float, str, np.bool_, np.int32, np.int64, np.float32, np.float64}
)
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": deque}

Patch = dict[Any, Any]
"""By attribute or key: None for one that has gone, or (kind, content, whether it is still the first object)."""


class Snapshot(NamedTuple):
    source: Any
    plain: Any
    parts: dict[Any, "Snapshot | None"] | None = None
    """For what isn't plain as a whole. None stands for a part that can't be followed."""


class _NotPlainError(Exception):
    pass


def snapshot_of(parts: Mapping[Any, Any], depth: int = _DEPTH) -> dict[Any, Snapshot | None]:
    return {
        key: Snapshot(value, value) if type(value) in _SCALARS else _snapshot(value, depth)
        for key, value in parts.items()
    }


def changes(now: Mapping[Any, Snapshot | None], first: Mapping[Any, Snapshot | None]) -> Patch:
    """What has stayed as it was, such as a port or a process id, may differ in another launch and is no state."""
    patch: Patch = dict.fromkeys(key for key in first if key not in now)
    for key, part in now.items():
        if part is None:
            continue
        before = first.get(key)
        is_same_object = before is not None and part.source is before.source
        if part.parts is None:
            earlier = pickle.dumps(before.plain) if before and before.parts is None else None
            if pickle.dumps(part.plain) != earlier:
                patch[key] = "plain", part.plain, is_same_object
        elif before and _can_become(before, part) and (inner := changes(part.parts, before.parts or {})):
            patch[key] = "parts", inner, is_same_object
    return patch


def restore(owner: Any, patch: Patch) -> None:
    """What has kept its object is changed in place, since others may hold it too."""
    is_container = isinstance(owner, dict | list)
    parts = owner if is_container else _attributes(owner)
    # An instance's own __setattr__ may refuse, as a frozen dataclass does.
    kind_of_owner: Any = type if isinstance(owner, type) else object
    for key, change in patch.items():
        if change is None:
            if key in parts:
                parts.pop(key) if is_container else kind_of_owner.__delattr__(owner, key)
            continue
        kind, content, is_same_object = change
        present = parts[key] if isinstance(parts, list) else parts.get(key)
        if kind == "parts":
            restore(value := present if is_same_object else copy.copy(present), content)
        else:
            value = _rebuilt(content, present, is_same_object)
        if is_container:
            parts[key] = value
        elif key in getattr(owner, "__dict__", ()) and not isinstance(owner, type):
            vars(owner)[key] = value
        else:
            kind_of_owner.__setattr__(owner, key, value)


@functools.cache
def is_users(cls: type) -> bool:
    """Whether it comes from a script, a notebook or a file that isn't installed."""
    top = cls.__module__.partition(".")[0]
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file or top in sys.stdlib_module_names
    return top == "__main__" or not (is_installed or top in ("dppo", "gymnasium", "numpy", "torch"))


def _snapshot(value: Any, depth: int) -> Snapshot | None:
    if isinstance(value, enum.Enum):
        return Snapshot(value, ("member", value.name))
    try:
        return Snapshot(value, _plain(value, [MOST_VALUES], is_outermost=True))
    except (_NotPlainError, RecursionError):
        parts = _parts_of(value) if depth else None
    return None if parts is None else Snapshot(value, None, snapshot_of(parts, depth - 1))


def _parts_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, list) and len(value) <= _MOST_PARTS:
        return dict(enumerate(value))
    if isinstance(value, dict) and len(value) <= _MOST_PARTS and _SCALARS.issuperset(map(type, value)):
        return value
    cls: type = type(value)
    is_followed = is_users(cls) or cls.__name__ == "RunningMeanStd"
    if is_followed and not callable(value) and not isinstance(value, gymnasium.Env):
        return _attributes(value)
    return None


def _attributes(owner: Any) -> dict[str, Any]:
    slots = (name for cls in type(owner).__mro__ for name in vars(cls).get("__slots__", ()))
    filled = {name: getattr(owner, name) for name in slots if name[:2] != "__" and hasattr(owner, name)}
    return filled | dict(getattr(owner, "__dict__", {}))


def _can_become(before: Snapshot, now: Snapshot) -> bool:
    """A patch changes the parts that are there, and can't make an object or lengthen a list."""
    if before.parts is None or now.parts is None or type(before.source) is not type(now.source):
        return False
    return not isinstance(now.source, list) or len(before.parts) == len(now.parts)


def _plain(value: Any, budget: list[int], is_outermost: bool = False) -> Any:
    """A copy that a checkpoint can hold. Only the outermost container may be of a subclass, which it keeps."""
    if type(value) in _SCALARS or (isinstance(value, np.generic) and value.dtype.kind in "biuf"):
        return value
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        _spend(budget, value.size // _VALUES_AS_ONE)
        return value.copy()
    if isinstance(value, np.random.Generator):
        return "generator", value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return "random state", value.get_state()
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return "random", value.getstate()
    if type(value) in (datetime.date, datetime.datetime) and getattr(value, "tzinfo", None) is None:
        return type(value).__name__, value.isoformat()
    torch: Any = sys.modules.get("torch")  # an env worker has it only if its env does
    if (
        torch
        and type(value) is torch.Tensor
        and value.is_cpu
        and not value.requires_grad
        and value.dtype != torch.bfloat16
    ):
        return "tensor", _plain(value.numpy(), budget)
    if type(value) is SimpleNamespace:
        return "namespace", _plain(vars(value), budget)
    if type(value) is dict or (is_outermost and isinstance(value, dict)):
        return "dict", _plain(list(value), budget), _plain(list(value.values()), budget)
    if type(value) not in _SEQUENCES.values():
        raise _NotPlainError
    _spend(budget, len(value))
    is_flat = _SCALARS.issuperset(map(type, value))
    items = list(value) if is_flat else [_plain(item, budget) for item in value]
    return type(value).__name__, items, getattr(value, "maxlen", None)


def _spend(budget: list[int], values: int) -> None:
    budget[0] -= values
    if budget[0] < 0:
        raise _NotPlainError


def _rebuilt(plain: Any, present: Any = None, in_place: bool = False) -> Any:
    if isinstance(plain, np.ndarray):
        fits = isinstance(present, np.ndarray) and present.shape == plain.shape and present.flags.writeable
        if not (in_place and fits):
            return plain.copy()
        present[...] = plain
        return present
    if not isinstance(plain, tuple):
        return plain
    kind, content, *more = plain
    if kind in ("date", "datetime"):
        return getattr(datetime, kind).fromisoformat(content)
    if kind == "tensor":
        import torch

        tensor = torch.from_numpy(content.copy())
        return present.copy_(tensor) if in_place and present.shape == tensor.shape else tensor
    if kind == "namespace":
        namespace = present if in_place else SimpleNamespace()
        _rebuilt(content, vars(namespace), in_place=True)
        return namespace
    if kind == "member":
        return type(present)[content] if isinstance(present, enum.Enum) else present
    if kind == "generator":
        rng = present if in_place else np.random.Generator(getattr(np.random, content["bit_generator"])())
        rng.bit_generator.state = content
        return rng
    if kind == "random state":
        (rng := present if in_place else np.random.RandomState()).set_state(content)
        return rng
    if kind == "random":
        (rng := present if in_place else random.Random()).setstate(content)
        return rng
    if kind == "dict":
        container = (present if in_place else copy.copy(present)) if isinstance(present, dict) else {}
        container.clear()
        for key, item in zip(_rebuilt(content), _rebuilt(more[0]), strict=True):
            container[key] = item
        return container
    items = list(map(_rebuilt, content))
    if not in_place or kind == "tuple":
        return deque(items, more[0]) if kind == "deque" else _SEQUENCES[kind](items)
    present.clear()
    (present.update if kind == "set" else present.extend)(items)
    return present
