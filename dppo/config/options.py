"""How an option is declared, and the table of declared options that flags, TOML and docs are made from."""

import dataclasses
import functools
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Rules:
    help: str
    least: float | None = None
    above: float | None = None
    most: float | None = None
    duration: bool = False
    """Seconds, which may be written as 90s, 30m, 2h or 1:30:00."""
    code: bool = False
    """Names users' code, so a relative file is made absolute."""
    free: bool = False
    """Leaves the maths alone, so it may change when a run resumes."""
    per_launch: bool = False
    """Belongs to one launch and is not saved with the run."""
    none: str = "off"
    """What `none` means, for the help."""
    earlier: Any = None
    """The value for a stored run that lacks the option, if the default would not keep its behaviour."""


class _Unset:
    def __repr__(self) -> str:
        return "<default>"


UNSET = _Unset()
"""Stands for a default until the algorithm, which may have its own, is known."""


def option(default: Any, help: str, **rules: Any) -> Any:
    return dataclasses.field(default=UNSET, metadata={"default": default, "rules": Rules(help, **rules)})


@dataclass(frozen=True)
class Option:
    name: str
    group: type
    """The class in groups.py that declares it."""
    default: Any
    kind: type
    """The type of the value, or of each item of a list."""
    rules: Rules
    choices: tuple[str, ...] = ()
    is_list: bool = False
    optional: bool = False

    @property
    def flag(self) -> str:
        return flag(self.name)

    def default_if_none(self, separator: str) -> str:
        """For the help and the manual."""
        return "auto" if self.rules.none == "auto" else f"none{separator} {self.rules.none}"

    @property
    def heading(self) -> str:
        """The heading of its group in the help and the manual."""
        return (self.group.__doc__ or "").rstrip(".")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@functools.cache
def options_of(schema: type) -> dict[str, Option]:
    """The options of a dataclass made of groups, in the order of its bases."""
    table = {}
    for group in schema.__bases__:
        for field in dataclasses.fields(group):
            default, rules = field.metadata["default"], field.metadata["rules"]
            table[field.name] = Option(field.name, group, default, rules=rules, **_shape(field.type))
    return table


def _shape(annotation: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return _shape(arguments[0]) | {"optional": True}
    if origin is tuple:
        return _shape(arguments[0]) | {"is_list": True}
    if origin is Literal:
        return {"kind": str, "choices": arguments}
    return {"kind": origin or annotation}
