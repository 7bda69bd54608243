"""One launch, on the ranks that host shards: plan, build, claim the folder, start or resume, and train."""

import logging
import os
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from dppo.device.gpus import usable_gpus, why_unusable
from dppo.envs.workers.batch import Workers
from dppo.envs.workers.server import Server
from dppo.errors import InputError
from dppo.launch.announcements import announce_end, announce_nothing_to_do, announce_start
from dppo.launch.assembly import build_trainer, workers_for
from dppo.launch.checks.changes import code_changes, code_of, model_records
from dppo.launch.command import Command
from dppo.launch.devices import using_device
from dppo.launch.membership import Member, read_on_root
from dppo.launch.plan import Plan, make_plan
from dppo.launch.process import keep_freed_memory
from dppo.launch.resuming import changes_since, restore_envs
from dppo.nets.threads import fixed_arithmetic
from dppo.parallel.failures import death_file
from dppo.parallel.placement import choose_device, simulator_threads
from dppo.parallel.reductions import Reducer
from dppo.parallel.signals import StopSignals
from dppo.parallel.torch_collectives import torch_collectives
from dppo.parallel.world import AgreedInputError, World
from dppo.runs.disk import make_folder, move, retried, why_unwritable, writing
from dppo.runs.lock import RunLock
from dppo.runs.provenance import describe_launch
from dppo.runs.stopping import Interrupted, Stopping
from dppo.runs.warning_record import WarningRecord
from dppo.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job(Member):
    """Its `world` is that of the ranks at work."""

    everyone: World
    """The world that includes the idle ranks."""
    signals: StopSignals
    began: float
    warnings: WarningRecord


@torch.enable_grad()
def train(command: Command, job: Job) -> str | None:
    """Collective. Returns what stopped the run, or None if it is finished."""
    world, gpus = job.world, usable_gpus()
    keep_freed_memory()
    plan = make_plan(command, world, world.allgather(gpus))
    config = plan.config
    with ExitStack() as stack:
        stack.callback(Server.stop)
        with world.agreeing_on_input():
            if plan.uses_gpu and (problem := why_unusable()):
                raise InputError(f"--device cuda: {problem}. Use --device cpu or auto.")
            device = choose_device("cuda" if plan.uses_gpu else "cpu", job.placements, world.rank, gpus)
            stack.enter_context(fixed_arithmetic(config))
            stack.enter_context(using_device(device, config))
        reducer = Reducer(world, plan.shards)
        if config.collectives == "nccl" and world.size > 1:
            hosts = [placement.host for placement in job.placements]
            reducer.gradients = stack.enter_context(torch_collectives(world, hosts, device))
        workers = read_on_root(world, lambda: _choose_workers(plan, job))
        with world.agreeing_on_input():
            trainer = build_trainer(plan, workers, job, reducer, device, stack)
        job.signals.reclaim()
        job.watchdog.look_for_children()
        with world.agreeing_on_input():
            if world.is_root:
                trainer.callbacks.check_savable()
                _claim_folder(command, trainer.checkpoints.lock, stack)

        job.watchdog.set_timeout(config.hang_timeout)
        try:
            return _run_launch(plan, job, trainer, device, stack)
        except AgreedInputError:
            raise
        except BaseException:
            trainer.checkpoints.wait_briefly()
            if job.everyone.size > 1:
                stack.pop_all()  # the job is about to abort, and an env's close() might hang
            raise
        finally:
            job.watchdog.note_saved()


def _choose_workers(plan: Plan, job: Job) -> dict[str, Workers]:
    hosts = [placement.host for placement in job.placements]
    cores, is_in_script = simulator_threads(job.placements, 0), not job.watchdog.owns_process
    return workers_for(plan, cores, hosts.count(hosts[0]), is_in_script)


def _run_launch(plan: Plan, job: Job, trainer: Trainer, device: str, stack: ExitStack) -> str | None:
    world, config, folder = job.world, plan.config, plan.command.folder
    launch = describe_launch(world.size, device, plan.command.working_folder) if world.is_root else {}
    launches, changes = [*plan.command.launches, launch], []
    if checkpoint := trainer.checkpoints.newest():
        with world.agreeing_on_input():
            changes = changes_since(checkpoint, plan, trainer.team, launch) if world.is_root else []
        shard_states = trainer.load(checkpoint)
    else:
        trainer.start()
    if world.is_root:
        launch |= _about_the_experiment(plan, trainer)
        if files := launch.get("code_changes"):
            other_code = f"the first {trainer.steps:,} steps are of other code"
            changes.insert(0, f"{', '.join(files)} changed, so {other_code}")
    if trainer.is_finished:
        if "code_changes" in launch:
            log.warning("%s", changes[0])
        announce_nothing_to_do(plan, trainer)
        return None

    if world.is_root:
        _record_launch(plan, launches, is_first=not checkpoint)
        stack.enter_context(job.warnings.kept_in(launch, partial(_save_launches, plan, trainer, launches)))
        announce_start(plan, trainer, device)
        for change in changes:
            log.warning("%s", change)
    world.barrier()
    job.watchdog.record_failures_in(folder.failure_file(len(launches)))
    with world.agreeing_on_input():
        if world.is_root:
            _try_copies(trainer, len(launches), is_new=not checkpoint)
    stopping = Stopping(config, world, job.everyone, job.signals, folder.stop_file, job.began)
    try:
        if checkpoint and trainer.steps < config.steps:  # otherwise only the last row is left
            restore_envs(plan, trainer, shard_states, stopping)
            shard_states.clear()
    except Interrupted as stop:
        stopped_by: str | None = str(stop)
        launch |= {"stopped_in_replay": stopped_by, "time_limit": config.time_limit}
        if world.is_root:
            folder.write_manifest(config, launches)
        stopping.acknowledge(stopped_by)
    else:
        stack.enter_context(closing(trainer.reporter)).open(trainer.steps)
        job.signals.reclaim()
        stopping.start_clocks()
        stopped_by = trainer.run(stopping, len(launches))
        trainer.reporter.close()
    announce_end(plan, trainer, stopped_by)
    return stopped_by


def _try_copies(trainer: Trainer, launch: int, is_new: bool) -> None:
    """On rank 0, before any episode that counts, since copies that share a simulator would spoil it."""
    validator = trainer.reporter.validator
    for body in validator.try_copies(launch, bool(trainer.reporter.validate_every)):
        for group in body.groups:
            group.close()
            group.open()
        trainer.callbacks.apply_reset_options()
        if is_new:
            for group in body.groups:
                group.start()


def _save_launches(plan: Plan, trainer: Trainer, launches: list[dict[str, Any]]) -> None:
    trainer.checkpoints.lock.verify()
    plan.command.folder.write_manifest(plan.config, launches)


def _about_the_experiment(plan: Plan, trainer: Trainer) -> dict[str, Any]:
    """The part of a launch's record that a later launch is held against."""
    bodies = trainer.team.bodies
    code = code_of(bodies)
    about = {"models": model_records(bodies), "code": code, "code_changes": code_changes(plan, code)}
    asked = {} if plan.asked is None else {"asked": plan.asked}
    return {key: value for key, value in about.items() if value} | asked


def _record_launch(plan: Plan, launches: list[dict[str, Any]], is_first: bool) -> None:
    """On rank 0. It also moves aside what an earlier job left, and this one would take for its own."""
    folder = plan.command.folder
    folder.write_manifest(plan.config, launches)
    leftovers = [failure := folder.failure_file(len(launches)), death_file(failure)]
    if is_first:
        folder.write_arrays(plan.config)
        leftovers.append(folder.best_policy)
    with writing(folder.path):
        for stale in leftovers:
            with suppress(FileNotFoundError):
                move(stale, stale.with_name(f"earlier-{stale.name}"))
        if "SLURM_RESTART_COUNT" not in os.environ:  # a requeue is not the user's wish to go on
            retried(lambda: folder.stop_file.unlink(missing_ok=True))


def _claim_folder(command: Command, lock: RunLock, stack: ExitStack) -> None:
    folder = command.folder
    try:
        make_folder(folder.path)
        stack.enter_context(lock)
    except OSError as error:
        raise InputError(f"can't write the run to {folder.path}: {error.strerror}") from error
    if cause := why_unwritable(folder.checkpoints):
        raise InputError(f"can't write checkpoints to {folder.checkpoints}: {cause}")
    if (folder.read_manifest() or {}).get("launches", []) != command.launches:
        raise InputError(f"another job used {folder.path} while this one was starting. Start it again.")
