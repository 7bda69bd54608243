"""Reads and writes config files, forgiving what editors and fingers do to TOML."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli  # unlike Python 3.11's copy of it, it gives an error's line as a field
import tomli_w

from dppo import plugins
from dppo.config.env_arguments import anchored
from dppo.config.schema import OPTIONS, migrated
from dppo.config.values import NestingError, check_nesting, convert, literal
from dppo.credentials import HIDDEN, hidden
from dppo.errors import InputError, suggest

SECRETS = "secrets.json"
_ASSIGNMENT = re.compile(r"\s*(?:--)?([\w.-]+)\s*[=:]\s*(.+?)(?:\s+#.*)?\s*")
_COUNTS = "|".join(name.replace("_", "[_-]") for name, option in OPTIONS.items() if option.kind is int)
# TOML reads `steps = 100.000` as a hundred. Quoted, it is refused as ambiguous.
_POINTED_COUNT = re.compile(rf"^(\s*(?:{_COUNTS})\s*=\s*)(\d+\.000)(?![\w.])")
_LOOKALIKES = str.maketrans("\u201c\u201d\u201e\u2018\u2019\u00a0\u202f", '"""\'\'  ', "\u200b\ufeff")
MANIFEST = "run.json"
from_a_run: dict[str, Any] = {}
"""What the latest config file repeats from the stored run beside it. The user didn't choose that."""


def read_config(path: str | Path) -> dict[str, Any]:
    """The checked values that a file sets. Files that it names are looked for beside it."""
    path = Path(path).expanduser()
    values = revealed(read_toml(path), path.parent)
    saved: dict[str, Any] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):  # then there is no run beside it
        saved = migrated(dict(json.loads((path.parent / MANIFEST).read_bytes())["config"]))
        values = migrated(values)
    checked = checked_values(values, lambda key: f"{path}: {key}", path.parent)
    repeated = (
        name for name in saved if values.get(name) == ("none" if saved[name] is None else saved[name])
    )
    from_a_run.update((name, checked[name]) for name in repeated if name in checked)
    return checked


def chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without the values that only repeat a stored run's."""
    return {name: value for name, value in given.items() if (name, value) not in from_a_run.items()}


def revealed(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A run's saved options, with the secrets that its folder holds for whoever may read them."""
    try:
        secrets = json.loads((folder / SECRETS).read_bytes()) if HIDDEN in repr(values) else {}
    except (OSError, ValueError):
        return dict(values)
    candidates = [*secrets.items(), *(("env", env) for env in secrets.get("envs", ()))]  # a body has one env
    return dict(values) | {
        name: value
        for name, value in candidates
        if name in values and _shown(name, value) == _shown(name, values[name])
    }


def _shown(name: str, value: Any) -> Any:
    return hidden(convert(OPTIONS[name], value, name))


def checked_values(values: Mapping[str, Any], where: Callable[[str], str], folder: Path) -> dict[str, Any]:
    """Converts values by their options' rules. `where` makes a key's name for messages."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        name = key.strip().lower().replace("-", "_")
        if name not in OPTIONS:
            hint = " Options are top-level keys, not in tables." if isinstance(value, dict) else ""
            raise InputError(f"{where(key)}: unknown option.{suggest(name, OPTIONS)}{hint}")
        if name in ("env", "envs"):
            envs = value if isinstance(value, list | tuple) else [value] if value else []
            name, value = ("envs", envs) if len(envs) > 1 else ("env", next(iter(envs), None))
            if not value:
                continue
        if name in result:
            raise InputError(f"{where(key)}: set twice, under two spellings")
        result[name] = _anchor(name, convert(OPTIONS[name], value, where(key)), folder)
    return result


def storable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values that JSON and TOML give back unchanged: in env_kwargs, None and tuples become their text."""
    return {name: _as_stored(value) if isinstance(value, dict) else value for name, value in values.items()}


def to_toml(values: Mapping[str, Any]) -> str:
    stored = {name: "none" if value is None else value for name, value in storable(values).items()}
    return tomli_w.dumps(stored)


def _as_stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    return repr(value) if value is None or isinstance(value, tuple) else value


def _anchor(name: str, value: Any, folder: Path) -> Any:
    if not value:
        return value
    if name == "env_kwargs":
        return anchored(value, folder)
    if name in ("init_from", "teacher"):
        path = Path(value).expanduser()
        return str((folder / path if (folder / path).exists() else path).resolve())
    if not OPTIONS[name].rules.code:
        return value
    if isinstance(value, tuple):
        return tuple(plugins.anchor(item, folder) for item in value)
    return plugins.anchor(value, folder)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = _parse_mending(path.read_text("utf-8-sig"), path)
        check_nesting(values)
    except OSError as error:
        raise InputError(f"can't read the config file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except (RecursionError, NestingError):
        raise InputError(f"{path}: {NestingError()}") from None
    return values


def _not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as UTF-8, as TOML requires.")


def _parse_mending(text: str, path: Path) -> dict[str, Any]:
    """Strict TOML first. A line that it rejects, such as `steps = 1M`, is mended and tried again."""
    if "\0" in text:  # UTF-16 without its mark happens to decode
        raise _not_utf8(path)
    typed = [*text.rstrip("\x1a").split("\n"), ""]
    lines = [_POINTED_COUNT.sub(r'\1"\2"', line) for line in typed]
    while True:
        try:
            return tomli.loads("\n".join(lines))
        except tomli.TOMLDecodeError as error:
            if error.pos >= len(error.doc):
                raise InputError(f"{path}: not valid TOML: {error}") from None
            index = error.lineno - 1
            is_repeated = _is_toml(lines[:index]) and _is_toml([lines[index]])
            if is_repeated or (mended := _mend(lines[index])) == lines[index]:
                cause = "this key is set twice" if is_repeated else f"not valid TOML: {error}"
                raise InputError(
                    f"{path}, line {index + 1}: {hidden(typed[index].strip())[:80]!r}: {cause}"
                ) from None
            lines[index] = mended


def _is_toml(lines: list[str]) -> bool:
    try:
        tomli.loads("\n".join(lines))
    except tomli.TOMLDecodeError:
        return False
    return True


def _mend(line: str) -> str:
    if (plain := line.translate(_LOOKALIKES)) != line:
        return plain
    match = _ASSIGNMENT.fullmatch(line)
    if not match:
        return line
    key, text = match[1], match[2].rstrip(",;")
    value = literal(text)
    if isinstance(value, str) and value == text:
        if text[:1] in ("'", '"', "{", "") or (text[0] == "[") != (text[-1] == "]"):
            return line
        if text[0] == "[":
            value = [literal(item) for item in text[1:-1].split(",") if item.strip()]
    elif isinstance(value, tuple) and text[0] != "(":
        value = text  # 0,5 or 1,000: the option's type decides what it may mean
    if isinstance(value, dict):
        return line
    return f"{key} = {json.dumps(_as_stored(value), ensure_ascii=False, default=str)}"
