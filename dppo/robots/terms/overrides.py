"""Applies `--env-kwargs` to a task: its settings, and the weights and parameters of its terms."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from dppo.config.env_arguments import TERM_GROUPS
from dppo.errors import InputError
from dppo.robots.model.names import is_number, nearest
from dppo.robots.terms import EACH_STEP, Term

Path = tuple[str, ...]


def split_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[tuple[Path, Any]]]:
    """The task's own settings, and the changes to its terms, each with a path `(group, term[, name])`.

    A dotted key, as a flag gives it, comes after the tables of a config file and so overrides them.
    """
    settings, changes = {}, list[tuple[Path, Any]]()
    for key in sorted(arguments, key=lambda key: key.count(".")):
        path = tuple(key.split("."))
        if path[0] in TERM_GROUPS:
            changes += _leaves(path, arguments[key])
        else:
            settings[key] = arguments[key]
    return settings, changes


def apply_settings(task: Any, settings: Mapping[str, Any], known: list[str]) -> None:
    for name, value in settings.items():
        if name not in known:
            raise InputError(
                f"{type(task).__name__} has no setting {name!r}. {nearest(name, [*known, *TERM_GROUPS])}"
            )
        setattr(task, name, _like(getattr(task, name), value, name))


def apply_change(task: Any, path: Path, value: Any) -> None:
    where = ".".join(path)
    if not 2 <= len(path) <= 3:
        raise InputError(f"{where}: write GROUP.TERM.NAME=VALUE, as in rewards.torque.weight=-0.1")
    group, name, terms = path[0], path[1], getattr(task, path[0])
    if name not in terms:
        raise InputError(f"{where}: there is no term {name!r} in {group}. {nearest(name, list(terms))}")
    if len(path) == 3:
        terms[name] = _changed(terms[name], path[2], value, where)
    elif value is False or value is None:
        del terms[name]
    elif value is not True:
        raise InputError(
            f"{where}={value!r}: false removes a term. To change it, name one of its "
            f"{', '.join(_adjustable(terms[name]))}, as in {where}.{next(iter(_adjustable(terms[name])), 'NAME')}"
        )


def _leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping) and len(path) < 3:
        for key, item in value.items():
            yield from _leaves((*path, *key.replace("-", "_").split(".")), item)
    else:
        yield path, value


def _adjustable(term: Any) -> dict[str, Any]:
    """The present values of a term's settings and parameters, or of an action's attributes."""
    if not isinstance(term, Term):
        return dict(vars(term))
    parameters = list(inspect.signature(term.function).parameters.values())[1:]
    defaults = {p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    settings = {name: getattr(term, name) for name in term.settings}
    return settings | defaults | term.params | settings


def _changed(term: Any, name: str, value: Any, where: str) -> Any:
    """A copy, since tasks may share a term."""
    present = _adjustable(term)
    if name not in present:
        raise InputError(f"{where}: this term has no {name!r}. {nearest(name, list(present))}")
    term, value = copy.copy(term), _like(present[name], value, where)
    if isinstance(term, Term) and name not in term.settings:
        term.params = term.params | {name: value}
    else:
        setattr(term, name, value)
    return term


def _like(present: Any, value: Any, where: str) -> Any:
    """Refuses what would otherwise be misread in silence, such as the text `no` for a switch."""
    if isinstance(value, str) and value.lower() == "none":
        return None
    if isinstance(present, bool) and not isinstance(value, bool):
        raise InputError(f"{where} must be true or false, and is {value!r}")
    is_numeric = is_number(present) or (isinstance(present, tuple) and all(map(is_number, present)))
    if is_numeric and value != EACH_STEP and (isinstance(value, str | bool) or value != value):
        raise InputError(f"{where} takes numbers, such as {present!r}, and is {value!r}")
    return value
