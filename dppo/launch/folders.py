"""Finds the folder of a command. Without --out, it resumes only the run that it would have started."""

import os
from collections.abc import Mapping
from itertools import count
from typing import Any

from dppo import plugins
from dppo.config.algorithms import BUILT_IN
from dppo.config.resolve import as_flag, default_folder, departures, resumed_config
from dppo.config.schema import EARLIER_VALUES, OPTIONS, stored_config
from dppo.errors import InputError
from dppo.runs.folder import RunFolder
from dppo.runs.lock import RunLock
from dppo.runs.settings import check_options_known

FROM_A_DONOR = ("hidden", "activation", "layer_norm", "center_images", "reward_scaler")
"""The options that --init-from takes along with the weights."""


def folder_of(given: Mapping[str, Any]) -> RunFolder:
    """Other experiments with the same name get `NAME-2`, `NAME-3` and so on."""
    if given.get("out"):
        return RunFolder(given["out"])
    first = default_folder(given)
    siblings = first.parent.glob(f"{first.name}-*")
    numbered = [path for path in siblings if path.name[len(first.name) + 1 :].isdecimal()]
    for folder in map(RunFolder, [first, *sorted(numbered)]):
        if (manifest := folder.read_manifest()) and _would_have_started(folder, manifest, given):
            return folder
    folders = (RunFolder(first if number == 1 else f"{first}-{number}") for number in count(1))
    return next(folder for folder in folders if not (folder.has_saved() or RunLock(folder.path).is_held()))


def unrepeated_settings(manifest: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The flags that made a stored run what it is, and that `given` lacks."""
    saved = stored_config(manifest["config"])
    recorded = [launch["asked"] for launch in manifest["launches"] if "asked" in launch]
    settings = [as_flag("preset", saved.preset)] * (saved.preset != given.get("preset", True))
    for name in recorded[-1] if recorded else _asked_of_an_earlier_dppo(saved.saved_values(), given):
        option, _, key = name.partition(".")
        if key and key not in given.get(option, {}):
            settings.append(as_flag(option, {key: saved.env_kwargs.get(key)}))
        elif not key and _shapes_the_run(option):
            value = getattr(saved, option)
            # A resume overlooks a default that is newer than the run, so those are compared here.
            if option not in given or (option in EARLIER_VALUES and given[option] != value):
                settings.append(as_flag(option, value))
    return settings


def users_presets(
    algo: str, env: str, env_kwargs: Mapping[str, Any] | None = None
) -> tuple[str, Mapping[str, Any]]:
    """The algorithm whose presets `algo` starts from, and the env's own preset for that. It imports users' code."""
    from dppo.algorithms import algorithm_named
    from dppo.envs.lookup import own_preset

    parent = algo if algo in BUILT_IN else algorithm_named(algo).traits.presets or algo
    return parent, own_preset(env, parent, env_kwargs) if env else {}


def _shapes_the_run(name: str) -> bool:
    return not (OPTIONS[name].rules.free or OPTIONS[name].rules.per_launch)


def _would_have_started(folder: RunFolder, manifest: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    check_options_known(manifest["config"], folder.path)
    try:
        resumed_config(manifest["config"], given, folder.path)
    except InputError:
        return False
    return not unrepeated_settings(manifest, given)


def _asked_of_an_earlier_dppo(saved: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """An earlier dppo didn't record the options that were asked for, so they are worked out from the presets."""
    plugins.add_import_folder(os.getcwd())
    algo, env = given.get("algo", saved["algo"]), given.get("env", saved["env"])
    parent, preset = users_presets(algo, env if saved["preset"] else "")
    names = departures({**saved, "algo": parent}, preset, earlier=True)
    of_the_donor = FROM_A_DONOR if saved["init_from"] else ()
    unread = () if saved["cost_limit"] else ("multiplier", "cost_margin")
    never_asked = ("shards", "physics", "env_corrections", *of_the_donor, *unread)
    return [name for name in names if name not in never_asked]
