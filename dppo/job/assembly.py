"""Builds the trainer on the ranks that host shards, and sees it through one launch."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import torch
from threadpoolctl import threadpool_limits

from dppo.algorithms import algorithm_named
from dppo.algorithms.base import Task
from dppo.algorithms.team import Team
from dppo.config.options import flag
from dppo.config.resolve import show
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.errors import InputError
from dppo.job.allocator import keep_freed_memory
from dppo.job.footprint import check_fit
from dppo.job.models import check_models_unchanged, model_records
from dppo.job.plan import Plan, with_own_preset
from dppo.job.transfer import take_weights
from dppo.parallel.placement import Seat, choose_device, simulator_threads
from dppo.parallel.reductions import Reducer
from dppo.parallel.signals import StopSignals
from dppo.parallel.watchdog import Watchdog
from dppo.parallel.world import World
from dppo.rollout.shard import Shard, share
from dppo.runs.callbacks import Callbacks
from dppo.runs.checkpoints import Checkpoints
from dppo.runs.lock import RunLock
from dppo.runs.provenance import describe_launch
from dppo.runs.reporter import Reporter
from dppo.runs.stopping import Stopping
from dppo.runs.text import counted
from dppo.runs.validation import Subject, Validator
from dppo.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Crew:
    """The ranks at work in this launch, and what guards them."""

    world: World
    everyone: World
    """With the idle ranks."""
    seats: Sequence[Seat]
    watchdog: Watchdog
    signals: StopSignals
    began: float


def train(plan: Plan, crew: Crew) -> str | None:
    """Collective. Returns what stopped the run, or None if it is finished."""
    world, folder = crew.world, plan.folder
    keep_freed_memory()
    with ExitStack() as stack:
        with world.agreeing_on_input():
            config = (plan := with_own_preset(plan)).config
            device = choose_device(config.device, crew.seats, world.rank, torch.cuda.device_count())
            stack.enter_context(_reproducible(config.torch_threads, device))
            trainer = _build(plan, crew, device, stack)
        crew.signals.reclaim()
        crew.watchdog.look_for_children()
        with world.agreeing_on_input():
            if world.is_root:
                _claim_folder(plan, trainer.checkpoints.lock, stack)

        crew.watchdog.set_timeout(config.hang_timeout)
        saved = trainer.start()
        if trainer.steps >= config.steps:
            if world.is_root:
                _mention_kept(plan)
                log.info(
                    "%s is finished at %s steps. A larger --steps extends it.",
                    folder.path,
                    f"{trainer.steps:,}",
                )
            return None

        launches = [*plan.launches, describe_launch(world.size, device) if world.is_root else {}]
        if world.is_root:
            launches[-1] |= {"models": models} if (models := model_records(trainer.team.bodies)) else {}
            folder.write_manifest(config, launches)
            if "SLURM_RESTART_COUNT" not in os.environ:  # a requeue is not the user's wish to go on
                folder.stop_file.unlink(missing_ok=True)
            _announce(plan, trainer, launches)
        world.any(False)
        crew.watchdog.record_failures_in(folder.failure_file(len(launches)))
        stack.enter_context(closing(trainer.reporter)).open(trainer.steps, saved)
        stopping = Stopping(config, world, crew.everyone, crew.signals, folder.stop_file, crew.began)
        try:
            stopped_by = trainer.run(stopping, len(launches))
        except BaseException:
            if world.size > 1 or crew.everyone.size > 1:
                stack.pop_all()  # the job is about to abort, and an env's close() might hang
            raise
        trainer.reporter.close()
        if world.is_root:
            _conclude(plan, trainer, stopped_by)
        return stopped_by


def _build(plan: Plan, crew: Crew, device: str, stack: ExitStack) -> Trainer:
    config, world, folder = plan.config, crew.world, plan.folder
    algorithm_named(config.algo)
    threads = config.sim_threads or simulator_threads(crew.seats, world.rank)
    factories = {name: EnvFactory(own, threads) for name, own in config.by_body().items()}
    # Imports are over, the env's too. From here on, slowness is a hang.
    crew.watchdog.set_timeout(config.hang_timeout)
    tasks = [Task(name, factory.config, probe(factory)) for name, factory in factories.items()]
    if world.is_root:
        check_models_unchanged(plan, tasks)
    check_fit(tasks, world.size, sum(seat.host == crew.seats[world.rank].host for seat in crew.seats))
    crew.watchdog.set_timeout(config.hang_timeout, starting=True)  # torch and CUDA load more on first use
    team = Team(config, tasks, Reducer(world, plan.shards), device)
    if config.init_from and world.is_root and not folder.checkpoints_newest_first():
        take_weights(team, config.init_from)
    callbacks = Callbacks(config, world, team.bodies)
    crew.watchdog.set_timeout(config.hang_timeout)
    for body in team.bodies:
        for index in share(plan.shards, world.size, world.rank):
            shard = Shard(index, body.config, factories[body.name], body.interface, body.model)
            body.shards.append(stack.enter_context(closing(shard)))
    subjects = [Subject(body, factories[body.name], plan.import_folders[-1]) for body in team.bodies]
    checkpoints = Checkpoints(
        folder, RunLock(folder.path), world, team.bodies, plan.shards, config.keep_checkpoints
    )
    crew.watchdog.set_timeout(config.hang_timeout, starting=True)  # a dead job's lease takes time to expire
    return Trainer(team, Reporter(team, Validator(folder, subjects)), checkpoints, callbacks)


def _claim_folder(plan: Plan, lock: RunLock, stack: ExitStack) -> None:
    try:
        plan.folder.path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(lock)
    except OSError as error:
        raise InputError(f"can't write the run to {plan.folder.path}: {error.strerror}") from error
    if (plan.folder.read_manifest() or {}).get("launches", []) != plan.launches:
        raise InputError(f"another job used {plan.folder.path} while this one was starting. Start it again.")


@contextmanager
def _reproducible(threads: int, device: str) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    if device != "cpu":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device)
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with threadpool_limits(threads, "blas"), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


def _announce(plan: Plan, trainer: Trainer, launches: Sequence[dict[str, object]]) -> None:
    config, now, steps, ranks = plan.config, launches[-1], trainer.steps, trainer.world.size
    factories = {name: subject.factory for name, subject in trainer.reporter.validator.subjects.items()}
    log.info(
        "%s %s on %s in %s: %d envs%s in %s on %s (%s); %s",
        f"Resuming at {steps:,} steps:" if steps else "Training",
        *(config.algo, config.task_label, plan.folder.path, config.num_envs, " each" * bool(config.envs)),
        *(counted(plan.shards, "shard"), counted(ranks, "rank"), now["device"]),
        "; ".join(f"{name}{name and ': '}{factory.path}" for name, factory in factories.items()),
    )
    for name, factory in factories.items():
        for note in factory.notes:
            log.info("  %s%s", name and f"{name}: ", note)
    _mention_kept(plan)
    for key in ("versions", "processor", "device") if steps and plan.launches else ():
        if plan.launches[-1][key] != now[key]:
            log.warning(
                "%s changed from %s to %s, so rounding may differ", key, plan.launches[-1][key], now[key]
            )


def _mention_kept(plan: Plan) -> None:
    if plan.kept:
        log.info(
            "Kept from the saved run: %s",
            "  ".join(f"{flag(k)} {show(getattr(plan.config, k))}" for k in plan.kept),
        )


def _conclude(plan: Plan, trainer: Trainer, stopped_by: str | None) -> None:
    steps, validator = f"{trainer.steps:,}", trainer.reporter.validator
    if stopped_by:
        log.info(
            "Stopped by %s at %s steps. The same command resumes %s.", stopped_by, steps, plan.folder.path
        )
        return
    speed = trainer.steps / trainer.reporter.seconds["train"]
    log.info("Finished %s: %s steps at %s a second.", plan.folder.path, steps, f"{speed:,.0f}")
    for name, subject in validator.subjects.items():
        if subject.latest and not subject.best:
            log.warning(
                "no validation%s met the cost limits, so there is no best checkpoint", name and f" of {name}"
            )
