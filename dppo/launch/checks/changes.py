"""Notices that the user's code or a simulated model is no longer that with which a run began."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from dppo.algorithms.body import Body, BodySpec
from dppo.envs.mujoco.record import changed_parts
from dppo.errors import InputError
from dppo.launch.command import Command
from dppo.launch.plan import Plan
from dppo.runs import fingerprints
from dppo.runs.fingerprints import Fingerprint

log = logging.getLogger(__name__)


def code_of(bodies: Sequence[BodySpec | Body]) -> dict[str, Fingerprint]:
    """By body. A launch's entry in run.json keeps it."""
    return {body.name: found for body in bodies if (found := fingerprints.fingerprint(body.config))}


def code_changes(plan: Plan, code: Mapping[str, Fingerprint]) -> list[str]:
    """The files that changed since the last launch. It raises unless that is allowed."""
    command = plan.command
    before = command.launches[-1].get("code", {}) if command.launches and command.folder.has_saved() else {}
    pairs = ((before[body], code[body]) for body in before.keys() & code.keys())
    changed = (fingerprints.changed(*map(fingerprints.digests, pair)) for pair in pairs)
    files = sorted({file for of_pair in changed for file in of_pair})
    if files and not plan.config.allow_code_changes:
        raise fingerprints.refusal(files, command.folder.label)
    return files


def model_records(bodies: Sequence[BodySpec | Body]) -> dict[str, dict[str, Any]]:
    """By body. A launch's entry in run.json keeps them."""
    return {body.name: record for body in bodies if (record := body.interface.model_record)}


def check_models_unchanged(command: Command, specs: Sequence[BodySpec]) -> None:
    if not (command.launches and command.folder.checkpoints_newest_first()):
        return
    before, now = command.launches[-1].get("models", {}), model_records(specs)
    for body in before.keys() & now.keys():
        old, new = before[body], now[body]
        if not (parts := changed_parts(old, new)):
            continue
        change = f"the model {new['file']} has changed since the run began, in its {', '.join(parts)}"
        if old.get("reader") != new.get("reader"):
            log.warning("%s, or this release of dppo reads it otherwise", change)
            continue
        if old["mujoco"] == new["mujoco"]:
            raise InputError(
                f"{change}. Restore it to resume, or choose another --out (with --init-from to keep the weights)."
            )
        # Another release may compile the same file to other numbers, which must not cost the run.
        log.warning("%s, or MuJoCo %s reads it otherwise than %s did", change, new["mujoco"], old["mujoco"])
