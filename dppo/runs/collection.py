"""Finds the runs under some folders, with the trials of sweeps that have no run yet."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dppo.config.files import read_config, storable
from dppo.config.resolve import new_config
from dppo.errors import InputError
from dppo.runs.folder import RunFolder, RunInfo
from dppo.runs.settings import body_prefixes, flat_settings
from dppo.runs.trials import Trial, trials_in


@dataclass(frozen=True)
class Entry:
    name: str
    """The path below the folder that all the entries share."""
    folder: RunFolder
    status: str
    """That of a run, or waiting or unreadable."""
    reason: str | None
    settings: dict[str, Any]
    info: RunInfo | None = None
    ranks: tuple[int, ...] = ()
    """Of each launch."""
    prefixes: dict[str, str] = field(default_factory=dict)
    """Of each body's metrics."""


def collect(paths: Sequence[str | Path]) -> list[Entry]:
    """A run that can't be read is listed as such, so that it neither hides the others nor is hidden."""
    found: dict[Path, Path] = {}
    visited: set[Path] = set()
    for path in (Path(path).expanduser() for path in paths):
        if not os.path.exists(path):
            raise InputError(f"{path} is not a run folder: it doesn't exist")
        for run in _search(path, visited):
            found.setdefault(run.resolve(), run)
    if not found:
        where = str(paths[0]) if len(paths) == 1 else f"each of the {len(paths)} paths"
        raise InputError(f"{where} is not a run folder, and holds none: there is no run.json")
    absolute = {path: Path(os.path.abspath(path)) for path in found.values()}
    shared = os.path.commonpath([path.parent for path in absolute.values()])
    entries = [_entry(str(whole.relative_to(shared)), path) for path, whole in absolute.items()]
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def natural_order(text: str) -> list[Any]:
    """A sort key that puts seed2 before seed10, and 3e-05 before 0.001."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _search(path: Path, visited: set[Path]) -> Iterator[Path]:
    if not os.path.isdir(path) or path.resolve() in visited:
        return
    visited.add(path.resolve())
    if os.path.exists(RunFolder(path).manifest_file):
        yield path
        return
    try:
        children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    except OSError:
        yield path  # it may hold runs, so it is listed as unreadable
        return
    yield from (trial.path for trial in trials_in(path))
    for child in children:
        yield from _search(child, visited)


def _entry(name: str, path: Path) -> Entry:
    trial, folder = Trial(path), RunFolder(path)
    try:
        status, reason = trial.standing()
        if not (manifest := folder.read_manifest()):
            return Entry(name, folder, status, reason, _planned_settings(trial))
        ranks = tuple(launch["ranks"] for launch in manifest["launches"])
        settings, prefixes = flat_settings(manifest["config"]), body_prefixes(manifest["config"])
        return Entry(name, folder, status, reason, settings, folder.info(), ranks, prefixes)
    except InputError as error:
        return Entry(name, folder, "unreadable", str(error), {})
    except (LookupError, TypeError) as error:
        return Entry(name, folder, "unreadable", f"{folder.manifest_file} is not dppo's ({error!r})", {})


def _planned_settings(trial: Trial) -> dict[str, Any]:
    given = read_config(trial.options_file)
    given["shards"] = given.get("shards") or given.get("ranks") or 1
    try:
        return flat_settings(storable(new_config(given).saved_values()))
    except InputError:  # the options contradict each other, which is why the trial failed
        return flat_settings(storable(given))
