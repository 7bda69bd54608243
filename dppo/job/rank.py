"""The life of one rank: join, agree on the plan, work or idle, and leave in order or end the job."""

import logging
import shlex
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from dppo import plugins
from dppo.config.schema import OPTIONS
from dppo.errors import EXIT_BAD_INPUT, EXIT_FAILED, InputError, NonFiniteError, TrainingError
from dppo.job.plan import Plan, make_plan
from dppo.parallel.connect import connect, rank_variables_hidden
from dppo.parallel.placement import Seat
from dppo.parallel.signals import StopSignals
from dppo.parallel.watchdog import Watchdog
from dppo.parallel.world import AgreedInputError, World
from dppo.runs.display import printing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    stopped_by: str | None


def run_rank(read_options: Callable[[], Mapping[str, Any]], whole_process: bool = False) -> Outcome:
    """Bad input raises on every rank. Any other failure raises in a lone process, and aborts a job of several.

    The time limit counts from the start of the process if the job is the `whole_process`.
    """
    began = time.monotonic() - (time.time() - psutil.Process().create_time() if whole_process else 0.0)
    with StopSignals() as signals, Watchdog(OPTIONS["hang_timeout"].default) as watchdog:
        world, plan = connect(), None
        watchdog.join(world)
        if whole_process:
            watchdog.watch_exit()
        try:
            with rank_variables_hidden():
                seats = world.allgather(Seat.here())
                watchdog.watch_peers([seat.host for seat in seats])
                plan = _agree_on_plan(world, read_options)
                watchdog.set_timeout(plan.config.hang_timeout, starting=True)
                with printing(plan.config.log_level if world.is_root else "error"):
                    stopped_by = _work_or_idle(plan, world, seats, watchdog, signals, began)
        except AgreedInputError:
            watchdog.leave_peers()
            raise
        except BaseException as error:
            _fail(error, plan, world, watchdog)
            raise
        watchdog.leave_peers()
    return Outcome(plan, stopped_by)


def _agree_on_plan(world: World, read_options: Callable[[], Mapping[str, Any]]) -> Plan:
    plan = None
    with world.agreeing_on_input():
        if world.is_root:
            given = read_options()
            if given.get("ranks") and given["ranks"] != world.size:
                raise InputError(
                    f"--ranks {given['ranks']} contradicts the launcher's {world.size}. Leave it out."
                )
            plan = make_plan(given, world.size)
    agreed: Plan = world.broadcast(plan)
    for folder in agreed.import_folders:
        plugins.add_import_folder(folder)
    return agreed


def _work_or_idle(
    plan: Plan, everyone: World, seats: list[Seat], watchdog: Watchdog, signals: StopSignals, began: float
) -> str | None:
    world = everyone.first(plan.shards)
    if everyone.size > plan.shards:
        log.warning(
            "this run has %d shards, so %d of the %d ranks idle. A new run with a larger --shards can use them.",
            *(plan.shards, everyone.size - plan.shards, everyone.size),
        )
    result: AgreedInputError | str | None = None
    if world:
        from dppo.job import assembly  # loads torch, which bad flags and idle ranks don't wait for

        try:
            result = assembly.train(
                plan, assembly.Crew(world, everyone, seats[: world.size], watchdog, signals, began)
            )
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


def _fail(error: BaseException, plan: Plan | None, world: World, watchdog: Watchdog) -> None:
    if isinstance(error, NonFiniteError) and plan:
        folder = plan.folder.path.absolute()
        replay = [
            "dppo",
            "train",
            "--config",
            str(folder / "config.toml"),
            "--out",
            str(folder),
            "--ranks",
            "1",
        ]
        if plan.folder.config_file.exists():
            error.args = (f"{error}\nTo replay this in one process:\n  {shlex.join(replay)}",)
    place = f"{watchdog.who}: " if world.size > 1 else ""
    if isinstance(error, InputError | TrainingError):
        report = f"dppo: error: {place}{error}"
    else:
        report = f"dppo: error: {place}{error!r}\n{traceback.format_exc().rstrip()}"
    if world.size > 1:
        sys.stdout.flush()
        watchdog.abort(report, EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED)
    watchdog.record_failure(report)
