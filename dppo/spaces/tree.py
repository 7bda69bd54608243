"""Walks nested spaces and their values, and describes spaces as plain data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from dppo.errors import InputError

Space = spaces.Space[Any]
Path = tuple[str | int, ...]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def children(space: Space) -> list[tuple[Any, Space]] | None:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    return None


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    parts = children(space)
    if parts is None:
        yield path, space
    for key, part in parts or ():
        yield from leaves(part, (*path, key))


def path_name(path: Path) -> str:
    return "/".join(map(str, path))


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def nest(space: Space, parts: Sequence[Any]) -> Any:
    return dict(zip(space.spaces, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)


def stack(space: Space, values: Sequence[Any]) -> Any:
    """One value of each env -> the batched value. Leaves that are no arrays stay lists."""
    if isinstance(space, ARRAY_SPACES):
        return np.array(values)
    parts = children(space)
    if parts is None:
        return list(values)
    return nest(space, [stack(part, [value[key] for value in values]) for key, part in parts])


def unstack(space: Space, batched: Any, count: int) -> list[Any]:
    """The batched value -> one value of each env."""
    if isinstance(space, spaces.Box) and not space.shape:
        return [np.asarray(item) for item in batched]
    parts = children(space)
    if parts is None:
        return list(batched)
    columns = [unstack(part, batched[key], count) for key, part in parts]
    return [nest(space, [column[index] for column in columns]) for index in range(count)]


def is_fixed_text(space: Space) -> bool:
    return isinstance(space, spaces.Text) and space.min_length == space.max_length


def refuse(role: str, path: Path, space: Space, hint: str = "") -> InputError:
    part = f" at {path_name(path)!r}" if path else ""
    return InputError(
        f"the {role} space{part} is a {type(space).__name__}, which has no fixed size that dppo knows. "
        f"Convert it with a wrapper (--wrappers).{hint}"
    )


def describe(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": space.low, "high": space.high, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"kind": "Text", "charset": space.characters, **lengths}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "spaces": [(key, describe(part)) for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"kind": kind, "spaces": [describe(part) for part in space.spaces]}
    return {"kind": "Space"}  # a part that the policy ignores


def rebuild(description: dict[str, Any]) -> Space:
    arguments = dict(description)
    kind = arguments.pop("kind")
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in arguments["spaces"]])
    if kind in ("Tuple", "OneOf"):
        arguments["spaces"] = [rebuild(part) for part in arguments["spaces"]]
    known = (*ARRAY_SPACES, spaces.Text, spaces.Tuple, spaces.OneOf, spaces.Space)
    return {space.__name__: space for space in known}[kind](**arguments)
