"""Turns what people type, in flags, TOML or Python, into checked values."""

import ast
import math
import numbers
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import Any

from dppo import objects
from dppo.config.options import Option
from dppo.errors import InputError, suggest

_NUMBER = re.compile(r"([+-]?(?:\d[\d_]*\.?[\d_]*|\.\d+)(?:e[+-]?\d{1,3})?) ?([kmbg]?)", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3}){2,}|(?:[ ']\d{3})+)")
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_TIME_UNITS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NOTHING = ("none", "null", "off")
_LARGEST_INT = 2**63 - 1
MOST_NESTING = 32


class NestingError(InputError):
    def __init__(self) -> None:
        super().__init__(f"lists and tables may be nested at most {MOST_NESTING} deep")


def convert(option: Option, value: Any, where: str) -> Any:
    """`value` as the option's type. `where` names the flag, or the file and key, in messages."""
    try:
        check_nesting(value)
        if option.kind is dict:
            return _keywords(value)
        if option.name == "env_workers" and isinstance(value, str):
            value = None if value.lower() == "auto" else 0 if _means_none(option, value) else value
        if _means_none(option, value):
            return None if option.optional else ()
        if option.is_list:
            return tuple(_scalar(option, item) for item in _items(option, value))
        return _scalar(option, value)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def check_nesting(value: Any) -> None:
    """Python's own limit on recursion would otherwise end in a traceback, here or when the run is saved."""
    level = [value]
    for _ in range(MOST_NESTING + 1):
        containers = [item for item in level if isinstance(item, Mapping | list | tuple)]
        level = [
            item for group in containers for item in (group.values() if isinstance(group, Mapping) else group)
        ]
        if not level:
            return
    raise NestingError()


def literal(text: str) -> Any:
    """A value of unknown type: a TOML or Python literal if it is one, otherwise the text."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except RecursionError:
        raise NestingError() from None
    except tomllib.TOMLDecodeError:
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            depths = accumulate((letter in "([{") - (letter in ")]}") for letter in text)
            if max(depths, default=0) > MOST_NESTING:
                raise NestingError() from None
            return text
    check_nesting(value)
    return value


def _means_none(option: Option, value: Any) -> bool:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    says_none = value is None or (isinstance(value, str) and value.strip().lower() in _NOTHING)
    is_a_value = "none" in option.choices or option.kind is bool
    return says_none and not is_a_value and (option.optional or option.is_list)


def _items(option: Option, value: Any) -> list[Any]:
    if isinstance(value, str) and value.startswith("(") and isinstance(literal(value), tuple):
        value = literal(value)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if option.kind is str and not option.choices:
        return items
    words: list[Any] = []
    for item in items:
        if not isinstance(item, str):
            words.append(item)
        elif option.kind is float and re.fullmatch(r"\d+,\d+", item.strip()):
            raise InputError(
                f"{item!r} could be one number or two. Use a point for decimals, a space between."
            )
        else:
            words += item.strip("[]() ").replace(",", " ").split()
    return words


def _scalar(option: Option, value: Any) -> Any:
    if option.kind is bool:
        if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
            raise InputError(f"expected true or false, got {value!r}")
        return truth
    if option.kind is str:
        return _text(option, value)
    if option.name == "ranks" and str(value).lower() in ("auto", "all"):
        return 0
    number = _duration(value) if option.rules.duration else _number(value, option.kind is int)
    _check_range(option, number)
    return number


def _text(option: Option, value: Any) -> str:
    if isinstance(value, os.PathLike) or (option.is_list and type(value) is int):
        value = str(value)
    if value is None and "none" in option.choices:
        value = "none"
    if not isinstance(value, str):
        raise InputError(f"expected text, got {value!r}")
    if not option.choices:
        takes_names = option.name in ("algo", "optimizer", "curiosity", "curiosity_optimizer")
        is_name = takes_names and not re.search(r"[:.(]", value)
        return value.strip().lower().replace("_", "-") if is_name else value.strip()
    choice = value.strip().lower().replace("_", "-")
    if choice not in option.choices:
        raise InputError(
            f"{value!r} is not one of {', '.join(option.choices)}.{suggest(choice, option.choices)}"
        )
    return choice


def _number(value: Any, whole: bool) -> float:
    if isinstance(value, str):
        exact = _typed_number(value, whole)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        exact = Decimal(int(value)) if isinstance(value, numbers.Integral) else Decimal(float(value))
    else:
        raise InputError(f"expected a finite number, got {value!r}")
    if abs(exact) > (_LARGEST_INT if whole else Decimal("1e300")):
        raise InputError(f"{value} is too large")
    if whole and exact != exact.to_integral_value():
        raise InputError(f"expected a whole number, got {value!r}")
    return int(exact) if whole else float(exact)


def _typed_number(typed: str, whole: bool) -> Decimal:
    text = unicodedata.normalize("NFKC", typed).strip().replace("\N{MINUS SIGN}", "-")
    if _GROUPED.fullmatch(text):
        text = re.sub(r"\D", "", text)
    if re.fullmatch(r"[+-]?[\d.]*,[\d,.e+-]+", text):
        raise InputError(
            f"the comma in {typed!r} is ambiguous. Write decimals as 0.5 and thousands as 1_000."
        )
    if whole and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise InputError(f"the point in {typed!r} is ambiguous. Write thousands as 1_000.")
    match = _NUMBER.fullmatch(text)
    if not match:
        raise InputError(f"expected a number such as 64, 3e-4 or 1M, got {typed!r}")
    if match[2] == "m" and not whole:
        raise InputError(f"{typed!r} could mean thousandths or millions. Write it as 1e-3 or 1e6.")
    return Decimal(match[1].replace("_", "")) * _SUFFIXES[match[2].lower()]


def _duration(value: Any) -> float:
    text = str(value).strip().lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        parts = zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        return float(sum(int(part or 0) * unit for part, unit in parts))
    if re.fullmatch(r"\d+:\d\d", text):
        raise InputError(f"{value!r} could be hours or minutes. Write H:MM:SS, 90m or 2h.")
    part = r"(\d+\.?\d*) ?(sec|min|[smhd]) ?"
    if re.fullmatch(f"(?:{part})+", text):
        return sum(float(amount) * _TIME_UNITS[unit] for amount, unit in re.findall(part, text))
    return _number(value, whole=False)


def _check_range(option: Option, number: float) -> None:
    rules = option.rules
    if rules.least is not None and number < rules.least:
        raise InputError(f"must be at least {rules.least:g}, got {number:g}")
    if rules.above is not None and number <= rules.above:
        raise InputError(f"must be above {rules.above:g}, got {number:g}")
    if rules.most is not None and number > rules.most:
        raise InputError(f"must be at most {rules.most:,.15g}, got {number:,.15g}")


def _keywords(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {str(key).replace("-", "_"): _plain(item) for key, item in value.items()}
    merged: dict[str, Any] = {}
    for pair in value if isinstance(value, list | tuple) else [value]:
        key, equals, text = str(pair).partition("=")
        if isinstance(table := literal(str(pair)), dict):
            merged |= table
        elif equals and key.strip():
            merged[key.strip()] = literal(text)
        else:
            raise InputError(f"expected key=value, got {pair!r}")
    return _keywords(merged)


def _plain(value: Any) -> Any:
    """The value as it will read back from the run's saved config. What would come back otherwise gets a name."""
    if isinstance(value, numbers.Number | str) and hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, str) and value.startswith("(") and isinstance(literal(value), tuple):
        value = literal(value)
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if value is None or type(value) in (str, bool, int, float):
        return None if value == "None" else value  # TOML has no null, and no tuples
    return objects.named(value, value.name if isinstance(value, Path) else "")
