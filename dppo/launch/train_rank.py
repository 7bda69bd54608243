"""One rank of `dppo train`: agree on the command, then work or idle."""

import contextlib
import logging
import os
import shlex
import time
from collections.abc import Callable

import psutil

from dppo import objects, plugins
from dppo.credentials import hidden
from dppo.errors import NonFiniteError
from dppo.launch.command import Command
from dppo.launch.membership import Member, joining, read_on_root
from dppo.launch.process import permanent_imports, pin_torch
from dppo.parallel.signals import StopSignals
from dppo.parallel.world import AgreedInputError, World
from dppo.runs.fingerprints import forget_edited_modules
from dppo.runs.folder import RunFolder
from dppo.runs.warning_record import WarningRecord
from dppo.training.tracking.display import printing

log = logging.getLogger(__name__)


def run_rank(command_for: Callable[[World], Command], whole_process: bool) -> str | None:
    """Returns what stopped the run, or None if it is finished. `joining` says what becomes of errors.

    The time limit counts from the start of the process if the job is the `whole_process`.
    """
    began = time.monotonic() - (time.time() - psutil.Process().create_time() if whole_process else 0.0)
    # An env may change the working directory, and the caller's paths must stay what they were.
    with contextlib.chdir("."), StopSignals() as signals, joining(whole_process, signals) as member:
        world, watchdog = member.world, member.watchdog
        command = read_on_root(world, lambda: command_for(world))
        draft = command.draft
        for folder in command.import_folders:
            plugins.add_import_folder(folder)
        hidden(draft.saved_values())  # so that every rank's messages are scrubbed
        forget_edited_modules()
        with world.agreeing_on_input():
            if draft.portable:
                pin_torch()
        if objects.names_in(draft.env_kwargs):
            for name, array in read_on_root(world, command.folder.read_arrays).items():
                objects.given.setdefault(name, array)
        watchdog.set_timeout(draft.hang_timeout, starting=True)
        try:
            with printing(draft.log_level, world.is_root), WarningRecord() as warnings:
                return _work_or_idle(command, member, signals, began, warnings)
        except NonFiniteError as error:
            _offer_replay(error, command.folder)
            raise


def _work_or_idle(
    command: Command, member: Member, signals: StopSignals, began: float, warnings: WarningRecord
) -> str | None:
    everyone, watchdog = member.world, member.watchdog
    world = everyone.first(command.working_ranks)
    if command.idle_note:
        log.warning("%s", command.idle_note)
    result: AgreedInputError | str | None = None
    if world:
        with permanent_imports() if watchdog.owns_process else contextlib.nullcontext():
            from dppo.launch.job import (  # loads torch, which bad flags and idle ranks don't wait for
                Job,
                train,
            )

        job = Job(world, member.placements[: world.size], watchdog, everyone, signals, began, warnings)
        try:
            result = train(command, job)
        except AgreedInputError as error:
            result = error
    if world is not everyone:
        asked = False

        def pass_on_signal() -> None:
            nonlocal asked
            if signals.received and not asked and not world:
                everyone.ask_root_to_stop()
                asked = True

        result = everyone.broadcast(result, on_poll=pass_on_signal)
    if isinstance(result, AgreedInputError):
        raise result
    return result


def _offer_replay(error: NonFiniteError, folder: RunFolder) -> None:
    if os.path.exists(folder.config_file):
        config, out = (shlex.quote(str(path.absolute())) for path in (folder.config_file, folder.path))
        replay = f"dppo train --config {config} --out {out} --ranks 1"
        error.args = (f"{error}\nTo replay this in one process:\n  {replay}",)
