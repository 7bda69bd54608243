"""What every rank does, whether it trains or scores: join the job, agree on its input, and leave or end it."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from dppo.config.schema import OPTIONS
from dppo.errors import EXIT_BAD_INPUT, EXIT_FAILED, EXIT_RESUMABLE, InputError, TrainingError
from dppo.parallel.connect import connect, rank_variables_hidden
from dppo.parallel.placement import RankPlacement, core_share
from dppo.parallel.signals import StopSignals
from dppo.parallel.watchdog import Watchdog
from dppo.parallel.world import AgreedInputError, World, note_share_of_cores

Value = TypeVar("Value")


@dataclass(frozen=True)
class Member:
    world: World
    placements: list[RankPlacement]
    watchdog: Watchdog


@contextmanager
def joining(whole_process: bool, signals: StopSignals | None = None) -> Iterator[Member]:
    """Collective. Bad input that all ranks know of raises on each.

    Any other failure raises in a lone process, and aborts a job of several. If the job is the
    `whole_process`, its exit is watched too. A job that saves on a signal passes its `signals`.
    """
    with Watchdog(OPTIONS["hang_timeout"].default) as watchdog:
        world = connect()
        watchdog.join(world)
        if whole_process:
            watchdog.watch_exit()
        try:
            with rank_variables_hidden(), watchdog.guarding_children(signals):
                placements = world.allgather(RankPlacement.here())
                note_share_of_cores(core_share(placements, world.rank))
                watchdog.watch_peers([placement.host for placement in placements])
                yield Member(world, placements, watchdog)
        except AgreedInputError:
            watchdog.leave_peers()
            raise
        except BaseException as error:
            if signals and signals.received and isinstance(error, Exception) and watchdog.failure_file:
                _fail_while_stopping(error, signals.received, world, watchdog)
            _fail(error, world, watchdog)
            raise
        watchdog.leave_peers()


def read_on_root(world: World, read: Callable[[], Value]) -> Value:
    """Collective. Every rank gets what rank 0 read, or its InputError."""
    with world.agreeing_on_input():
        value = read() if world.is_root else None
    agreed: Value = world.broadcast(value)
    return agreed


def wrong_rank_count(asked: int, world: World) -> InputError:
    return InputError(f"--ranks {asked} contradicts the launcher's {world.size}. Leave it out.")


def _fail(error: BaseException, world: World, watchdog: Watchdog) -> None:
    if world.size > 1:
        sys.stdout.flush()
        code = EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
        watchdog.abort(f"{watchdog.who}: {_explain(error)}", code)
    watchdog.record_failure(_explain(error))


def _fail_while_stopping(error: Exception, signal: str, world: World, watchdog: Watchdog) -> None:
    """The signal has probably ended a simulator that dppo can't shield, so the job should still be requeued."""
    if isinstance(error, InputError | TrainingError) or not (world.size > 1 or watchdog.owns_process):
        return
    report = (
        f"{watchdog.who} failed after {signal}, which may have ended the env's own processes. "
        f"The same command resumes from the last checkpoint.\n{_explain(error)}"
    )
    watchdog.abort(report, EXIT_RESUMABLE)


def _explain(error: BaseException) -> str:
    if isinstance(error, InputError | TrainingError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return f"{error!r}\n{traceback.format_exc().rstrip()}"
