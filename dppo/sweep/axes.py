"""Reads what a sweep varies: seeds, lists of values and ranges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dppo.config.env_arguments import TERM_GROUPS
from dppo.config.files import checked_values
from dppo.config.resolve import show
from dppo.config.schema import OPTIONS
from dppo.config.values import literal
from dppo.errors import InputError, suggest

MOST_TRIALS = 100_000
_ARGUMENT = "env_kwargs."
_RANGE = re.compile(r"([-+\w.]*\w)\s*\.\.\s*([-+\w.]+)(?:[\s:]+(\w+))?")

Choices = dict[str, dict[str, Any]]
"""For each value, its text and the options that it sets."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool


Axis = Choices | Range


def read_seeds(given: Any, where: str) -> list[int]:
    """Takes 0 1 2, 0,1,2 and 0-2, in any mixture."""
    text = " ".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    seeds: list[int] = []
    for word in re.split(r"[\s,]+", text.strip("[], ").replace("\N{EN DASH}", "-")):
        match = re.fullmatch(r"([0-9]{1,18})(?:(?:-|\.\.)([0-9]{1,18}))?", word)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < MOST_TRIALS:
            raise InputError(f"{where}: expected seeds such as 0 1 2 or 0-4, got {word!r}")
        seeds += range(int(match[1]), int(match[2] or match[1]) + 1)
    return list(dict.fromkeys(seeds))


def table_of_words(words: Sequence[str], flag: str) -> dict[str, str]:
    """`["lr=1,", "2", "clip=3"]` as `{"lr": "1, 2", "clip": "3"}`: the shell cuts a list at its spaces."""
    table: dict[str, str] = {}
    name = ""
    for word in words:
        if name and (table[name].endswith(",") or not _is_balanced(table[name])):
            table[name] += f" {word}"
            continue
        name, equals, values = word.partition("=")
        if not (name and equals):
            raise InputError(f"{flag}: expected NAME=A,B as in lr=1e-3,3e-4, got {word!r}")
        if name in table:
            raise InputError(f"{flag} {name}: given twice; list its values once, as in {name}=A,B")
        table[name] = values
    return table


def read_axes(table: Any, where: str, folder: Path, ranges: bool) -> dict[str, Axis]:
    """Files that the values name are looked for in `folder`."""
    if not isinstance(table, Mapping):
        raise InputError(f"{where}: expected a table of options and their values, got {table!r}")
    axes: dict[str, Axis] = {}
    for key, values in _flattened(table):
        name, place = _axis_name(key, where), f"{where} {key}"
        if name in axes:
            raise InputError(f"{place}: set twice, under two spellings")
        if isinstance(values, str) and (match := _RANGE.fullmatch(values.strip())):
            if not ranges:
                raise InputError(f"{place}: a grid takes a list of values; a range is for a search")
            axes[name] = _range(name, match, place)
        else:
            axes[name] = _choices(name, values, place, folder)
    return axes


def options_setting(name: str, value: Any) -> dict[str, Any]:
    if name.startswith(_ARGUMENT):
        return {"env_kwargs": {name.removeprefix(_ARGUMENT): value}}
    return {name: value}


def _flattened(table: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """TOML reads `env_kwargs.g = [1, 2]` as a table within a table."""
    pairs = []
    for key, values in table.items():
        if isinstance(values, Mapping) and key.replace("-", "_") == "env_kwargs":
            pairs += [pair for inner, items in values.items() for pair in _arguments(key, inner, items)]
        else:
            pairs.append((key, values))
    return pairs


def _arguments(option: str, key: str, values: Any) -> list[tuple[str, Any]]:
    """Likewise `env_kwargs.rewards.torque.weight`, which names a task's term. Any other table is one value."""
    if not (isinstance(values, Mapping) and key.partition(".")[0] in TERM_GROUPS and key.count(".") < 2):
        return [(f"{option}.{key}", values)]
    return [pair for inner, items in values.items() for pair in _arguments(option, f"{key}.{inner}", items)]


def _axis_name(key: str, where: str) -> str:
    option, dot, argument = key.strip().lstrip("-").replace("-", "_").partition(".")
    option = "seed" if option.lower() == "seeds" else option.lower()
    if option not in OPTIONS or (dot and (option != "env_kwargs" or not argument)):
        raise InputError(
            f"{where} {key}: unknown option.{suggest(option, OPTIONS)} An env's argument is env_kwargs.NAME."
        )
    if option == "out":
        raise InputError(f"{where} {key}: the sweep names its runs' folders itself")
    return option + dot + argument


def _choices(name: str, values: Any, place: str, folder: Path) -> Choices:
    if name == "seed":
        values = read_seeds(values, place)
    elif isinstance(values, str):
        values = _split(values, place)
        if name.startswith(_ARGUMENT):
            values = [literal(text) for text in values]
        else:
            values = [text[1:-1] if re.fullmatch(r"""(["']).*\1""", text) else text for text in values]
    elif not isinstance(values, list):
        values = [values]
    if not values:
        raise InputError(f"{place}: there is no value to try")
    choices: Choices = {}
    for value in values:
        options = checked_values(options_setting(name, value), lambda _: place, folder)
        if not options:
            raise InputError(f"{place}: {value!r} names no env")
        (checked,) = (options["env_kwargs"] if name.startswith(_ARGUMENT) else options).values()
        choices[show(checked)] = options
    return choices


def _split(text: str, place: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    items: list[str] = []
    for part in text.split(","):
        if items and not _is_balanced(items[-1]):
            items[-1] += f",{part}"
        else:
            items.append(part)
    if not _is_balanced(items[-1]):
        raise InputError(f"{place}: a bracket or a quote in {text!r} is not closed")
    items = [item.strip() for item in items if item.strip()]
    if len(items) > 1 and any(re.fullmatch(r"0[0-9]+", item) for item in items):
        raise InputError(f"{place}: commas separate the values of {text!r}. Write numbers as 0.001 or 1_000.")
    return items


def _is_balanced(text: str) -> bool:
    bare = re.sub(r""""[^"]*"|'[^']*'""", "", text)
    opened, closed = (len(re.findall(brackets, bare)) for brackets in (r"[(\[{]", r"[)\]}]"))
    return opened == closed and not re.search("[\"']", bare)


def _range(name: str, match: re.Match[str], place: str) -> Range:
    if name in OPTIONS:
        ends = [checked_values({name: text}, lambda _: place, Path())[name] for text in match.group(1, 2)]
        ends = [end[0] if isinstance(end, tuple) and end else end for end in ends]
    else:
        ends = [literal(text) for text in match.group(1, 2)]
    if any(type(end) not in (int, float) for end in ends):
        raise InputError(f"{place}: only numbers have a range; list the values, as in A,B")
    if match[3] not in (None, "log"):
        raise InputError(f"{place}: expected LOW..HIGH or LOW..HIGH:log, got {match[0]!r}")
    low, high = ends if all(type(end) is int for end in ends) else map(float, ends)
    if low >= high or (match[3] and low <= 0):
        raise InputError(f"{place}: a range goes from low to high, and on a log scale it starts above 0")
    return Range(low, high, bool(match[3]))
