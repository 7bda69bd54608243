"""Layers the sources of a config: defaults, then a preset or the saved run, then what the user gave."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dppo.config.algorithms import (
    ATARI,
    ATARI_PREPROCESSING,
    GENERAL,
    algorithm_defaults,
    earlier_tables,
    preset_tables,
)
from dppo.config.bodies import plain_name
from dppo.config.env_arguments import BUILT_IN_TASKS, only_models_moved, task_variant
from dppo.config.files import checked_values, from_a_run, read_config
from dppo.config.many_envs import BATCH_SHAPE, for_many_envs
from dppo.config.options import flag
from dppo.config.schema import EARLIER_VALUES, OPTIONS, Config, stored_config
from dppo.config.values import convert
from dppo.credentials import hidden
from dppo.errors import InputError
from dppo.plugins import Reference

_MOST_NAMED = 4
_FOLLOW_THE_ENVS = ("ppo", "focops", "p3o")


def given_values(options: Mapping[str, Any], file: str | Path | None = None) -> dict[str, Any]:
    """What the user set, in a file and in options that override it."""
    from_a_run.clear()
    from_file = read_config(file) if file else {}
    given = overlay(from_file, checked_values(options, str, Path.cwd()))
    hidden(given)  # later messages are then scrubbed of its secrets
    return given


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**base, **top}
    for ours, other, blank in (("env", "envs", ()), ("envs", "env", "")):
        if top.get(ours) and base.get(other) and not top.get(other):
            merged[other] = blank
    if "env_kwargs" in merged:
        merged["env_kwargs"] = {**base.get("env_kwargs", {}), **top.get("env_kwargs", {})}
    return merged


def new_config(given: Mapping[str, Any], own_preset: Mapping[str, Any] | None = None) -> Config:
    """`own_preset` is one that the env brings along."""
    values = overlay(preset_values(given, own_preset) if given.get("preset", True) else {}, given)
    if given.get("option_loss") == "a2c":
        values["epochs"] = given.get("epochs", 1)
    return Config(**values)


def default_folder(given: Mapping[str, Any]) -> Path:
    """The first choice of a folder for a command without --out."""
    envs = given.get("envs") or [given.get("env") or "env"]
    named = [*envs[:_MOST_NAMED], given.get("algo", "ppo"), given.get("memory"), given.get("curiosity")]
    parts = [Reference.parse(text).title for text in named if text]
    parts[1:1] = task_variant(envs[0], given.get("env_kwargs", {})) if len(envs) == 1 else []
    parts += [f"of{len(envs)}"] * (len(envs) > _MOST_NAMED)
    parts += [name for name in ("her", "symmetry") if given.get(name)]
    parts += ["concat"] * (given.get("multi_task") == "concat")
    parts += [f"limit{limit:g}" for limit in given.get("cost_limit", ())]
    parts += ["per-step"] * ("step" in given.get("cost_per", ()))
    return Path("runs") / plain_name("-".join([*parts, f"seed{given.get('seed', 0)}"]))


def preset_name(given: Mapping[str, Any]) -> str:
    """The table of the preset files that would apply. They hold only registered ids, which no class can be named."""
    envs = given.get("envs") or [given.get("env", "")]
    if all(re.match(r"(ale_py:)?(ALE/|\w+NoFrameskip-v)", text) for text in envs):
        arguments = {*given.get("env_kwargs", {}), *Reference.parse(envs[0]).kwargs}
        has_own_preprocessing = given.get("wrappers") or arguments & {"frameskip", "obs_type"}
        if given.get("atari", not has_own_preprocessing):
            return ATARI
    return "+".join(sorted(text.rpartition(":")[2] for text in envs))


def tuned_values(
    given: Mapping[str, Any], own_preset: Mapping[str, Any] | None = None, earlier: bool = False
) -> dict[str, Any]:
    """The env's preset, under its variants for the features in use. With `general`, it builds on the general one."""
    env, tables = preset_name(given), (earlier_tables if earlier else preset_tables)(given.get("algo", "ppo"))
    variants = [name for name in ("memory", "cost_limit", "curiosity", "her") if given.get(name)]
    variants += [given[name] for name in ("curiosity", "multi_task") if given.get(name)]
    table = (earlier and env in BUILT_IN_TASKS and tables.get(env)) or own_preset or tables.get(env, {})
    if env == ATARI:  # a table of tuned settings is for one game at a time
        table = {**ATARI_PREPROCESSING, **({} if given.get("envs") else table)}
    values = {key: value for key, value in table.items() if key != "with"}
    for variant in variants:
        values |= table.get("with", {}).get(variant, {})
    if not isinstance(builds_on_general := values.pop("general", False), bool):
        raise InputError(
            f"general must be True or False in the preset of {env}, and is {builds_on_general!r}"
        )
    return tables.get(GENERAL, {}) | values if builds_on_general else values


def preset_values(
    given: Mapping[str, Any], own_preset: Mapping[str, Any] | None = None, earlier: bool = False
) -> dict[str, Any]:
    """The tuned values, or else the algorithm's general preset, which doesn't suit curiosity's sparse rewards.

    `earlier` gives those of a run whose record lacks the options that were asked for.
    """
    algo, env = given.get("algo", "ppo"), preset_name(given)
    goes_without = given.get("curiosity") or (earlier and given.get("cost_limit"))
    general = {} if goes_without else preset_tables(algo).get(GENERAL, {})
    values = tuned_values(given, own_preset, earlier) or dict(general)
    if given.get("cost_limit") and not any(given["cost_limit"]) and not earlier:
        values.setdefault("evaluation", "greedy")  # a sampled policy never costs quite nothing
    if algo in _FOLLOW_THE_ENVS and not earlier:
        values |= for_many_envs(values, given)
    # A preset gives way where it would contradict the user.
    if (
        algo == "distill"
        or given.get("memory")
        or given.get("target_kl")
        or given.get("lr_schedule") == "adaptive"
    ):
        values.pop("symmetry", None)
    if given.get("shared_network"):
        for key in ("critic_hidden", "critic_lr", "critic_steps"):
            values.pop(key, None)
    if given.get("critic_hidden") is not None or given.get("critic_lr") is not None:
        values.pop("shared_network", None)
    lacks_critic = not given.get("critic", True)
    if lacks_critic:
        values.pop("normalize_advantages", None)  # the batch's mean is then the only baseline
    # Two options turn PopArt on, so a no to either one overrules the preset's other.
    if (lacks_critic or not given.get("popart", True)) and values.get("reward_scaler") == "popart":
        del values["reward_scaler"]
    if lacks_critic or given.get("reward_scaler", "popart") != "popart":
        values.pop("popart", None)
    return checked_values(values, lambda key: f"preset {algo}/{env}: {key}", Path.cwd())


def departures(
    given: Mapping[str, Any], own_preset: Mapping[str, Any] | None = None, earlier: bool = False
) -> list[str]:
    """The options that a run would have had otherwise without the user, with `env_kwargs.KEY` for each argument."""
    usual = algorithm_defaults(given.get("algo", "ppo"))
    usual = {**EARLIER_VALUES, **usual} if earlier else usual
    usual = usual | (preset_values(given, own_preset, earlier) if given.get("preset", True) else {})
    names = [
        name
        for name, value in given.items()
        if name != "env_kwargs"
        and value != convert(OPTIONS[name], usual.get(name, OPTIONS[name].default), name)
    ]
    arguments = usual.get("env_kwargs", {}).items()
    pairs = given.get("env_kwargs", {}).items()
    return names + [f"env_kwargs.{key}" for key, value in pairs if (key, value) not in arguments]


@dataclass(frozen=True)
class Resumed:
    config: Config
    kept: list[str]
    """Saved options that the user didn't repeat and that a new run would set otherwise."""


def resumed_config(saved: Mapping[str, Any], given: Mapping[str, Any], folder: Path) -> Resumed:
    """The saved run's config with this launch's options. Changes to the maths are refused."""
    saved = stored_config(saved).saved_values()
    given = {name: value for name, value in given.items() if name != "shards" or value is not None}
    # A whole Config repeats every default, also one that is newer than the run.
    given = {
        name: value
        for name, value in given.items()
        if OPTIONS[name].rules.earlier is None or value != OPTIONS[name].default
    }
    merged = overlay(saved, given)
    fixed = [name for name in saved if not OPTIONS[name].rules.free]
    before, now = hidden(saved), hidden(merged)  # a token may be renewed
    changes = [
        f"  {name}: {_change(before[name], now[name])}"
        for name in fixed
        if now[name] != before[name] and not _only_moved(name, before[name], now[name])
    ]
    if changes:
        raise InputError(
            f"{folder} holds a run with other settings:\n" + "\n".join(changes) + "\n"
            "Repeat the saved values to resume it, or choose another --out (with --init-from to keep its weights)."
        )
    fresh = usual_values(merged)
    unnoted = {*given, "env", "envs", "shards", "physics"}
    kept = [name for name in fixed if name not in unnoted and saved[name] != fresh[name]]
    return Resumed(Config(**merged), kept)


def usual_values(saved: Mapping[str, Any], own_preset: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a run of this kind gets today, if the user sets nothing else."""
    defaults = algorithm_defaults(saved["algo"])
    usual = {
        name: convert(option, defaults.get(name, option.default), name) for name, option in OPTIONS.items()
    }
    kind = {name: value for name, value in saved.items() if name not in BATCH_SHAPE}
    return usual | {"algo": saved["algo"]} | (preset_values(kind, own_preset) if saved["preset"] else {})


def as_flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return f"{flag(name)} {show(hidden(value))}"


def show(value: Any) -> str:
    """A value as it would follow its flag."""
    if isinstance(value, dict):
        value = tuple(f"{key}={item!r}" for key, item in value.items())
    if isinstance(value, tuple):
        return " ".join(map(show, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _change(old: Any, new: Any) -> str:
    if isinstance(old, dict):  # only the keys that differ
        same = {key for key in old.keys() & new.keys() if old[key] == new[key]}
        old, new = ({key: value for key, value in table.items() if key not in same} for table in (old, new))
    return f"{show(old)} -> {show(new)}"


def _only_moved(name: str, old: Any, new: Any) -> bool:
    """Whether users' files are merely in another place, as after copying a project to a cluster."""
    if name == "env_kwargs":
        return only_models_moved(old, new)
    if name in ("init_from", "teacher"):
        return bool(old and new) and Path(old).name == Path(new).name and not Path(old).exists()
    if not OPTIONS[name].rules.code or not old or not new:
        return False
    if isinstance(old, tuple):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(a == b or _only_moved(name, a, b) for a, b in pairs)
    was, now = Reference.parse(old), Reference.parse(new)
    same = (Path(was.source).name, was.name, was.kwargs) == (Path(now.source).name, now.name, now.kwargs)
    return same and was.is_file and not Path(was.source).exists()
