"""Decides all that a command leaves open: the presets of users' code, the device, the physics and the shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dppo import plugins
from dppo.config import Config
from dppo.config.locations import missing_files
from dppo.config.resolve import (
    as_flag,
    departures,
    new_config,
    preset_name,
    preset_values,
    tuned_values,
    usual_values,
)
from dppo.errors import InputError
from dppo.launch import devices
from dppo.launch.command import Command, shards_on_cpus
from dppo.launch.folders import users_presets
from dppo.launch.membership import read_on_root
from dppo.launch.sharding import one_shard_a_rank
from dppo.parallel.world import World


@dataclass(frozen=True)
class Plan:
    """Made once in a launch, and the same on every rank."""

    command: Command
    config: Config
    shards: int
    uses_gpu: bool
    notes: list[str]
    """Lines that say which device and shards were chosen, and why."""
    preset_note: str | None
    """For a new run, a line that says what its preset set."""
    asked: list[str] | None
    """For a new run, the user's options that it would have had otherwise."""
    kept: list[str]
    """For a resumed run, the saved options that the user didn't repeat and that no preset explains."""


def make_plan(command: Command, world: World, gpus_by_rank: Sequence[int]) -> Plan:
    """Collective. Every rank imports users' code, and rank 0 alone tries the envs."""
    draft, preset_note, asked, kept = command.draft, None, None, command.kept
    with world.agreeing_on_input():
        if not command.is_new and (path := missing_files(draft).get("--algo")):
            raise InputError(f"there is no file {path}. If it has moved, name it again with --algo.")
        parent, preset = users_presets(draft.algo, draft.env if draft.preset else "", draft.env_kwargs)
        if command.given is None:
            config = draft
            if preset or parent != draft.algo:
                kept = _unexplained(kept, draft, parent, preset)
        else:
            if fixed := preset.keys() & {"env", "algo", "shards", "ranks", "out", "seed", "portable"}:
                raise InputError(f"the preset of {draft.env} can't set {min(fixed)}: give that as a flag")
            # A user's algorithm gets the defaults, the presets and the shards of its parent.
            given = {**command.given, "algo": parent}
            config, preset_note = new_config(given, preset), _preset_note(given, preset)
            asked = departures({**command.typed, "algo": parent}, preset) + ["algo"] * (parent != draft.algo)
        shards, shards_note = shards_on_cpus(config, command.ranks)
        config = config.replace(algo=draft.algo, shards=shards)

    uses_gpu, physics, device_note = read_on_root(
        world, lambda: devices.choose(command, config, gpus_by_rank)
    )
    config = config.replace(physics=physics)
    if note := read_on_root(world, lambda: one_shard_a_rank(command, config, uses_gpu)):
        shards, shards_note = command.ranks, note
    notes = [line for line in (device_note, shards_note) if line]
    return Plan(command, config.replace(shards=shards), shards, uses_gpu, notes, preset_note, asked, kept)


def _unexplained(names: Sequence[str], config: Config, algo: str, preset: Mapping[str, Any]) -> list[str]:
    usual = usual_values(config.saved_values() | {"algo": algo}, preset)
    return [name for name in names if getattr(config, name) != usual[name]]


def _preset_note(given: Mapping[str, Any], own_preset: Mapping[str, Any]) -> str | None:
    name = plugins.Reference.parse(given["env"]).name if own_preset else preset_name(given)
    values = preset_values(given, own_preset) if given.get("preset", True) else {}
    flags = [as_flag(key, value) for key, value in values.items() if key not in given]
    title = f"Preset {name}" if tuned_values(given, own_preset) else "General preset"
    return f"{title} (--no-preset leaves it out): {'  '.join(flags)}" if flags else None
