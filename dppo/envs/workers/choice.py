"""Decides on a rank's env workers, from a short trial of the env."""

import math
import time
from dataclasses import dataclass, field

import psutil

from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.envs.workers import trial
from dppo.envs.workers.batch import Workers
from dppo.envs.workers.process import REPEATS, Process, WorkerError, opened
from dppo.envs.workers.trial import Pace
from dppo.envs.workers.twin import Twin
from dppo.errors import InputError, MakeEnvError
from dppo.parallel.placement import host_memory

_LEAST_WAIT, _LEAST_WORK = 0.5e-3, 0.4e-3  # seconds of a step. A worker costs it about 0.1 ms.
_LEAST_PATIENCE, _TIMES_THE_PACE = 3.0, 3.0
_MOST_WORKERS = 128  # each takes three of a process's usual 1,024 descriptors
_SHARE_OF_MEMORY = 0.6
_INTERPRETER_BYTES = 30 << 20
_ASKED = "of --env-workers"
_NEEDS = {
    "shared": "its copies would share one simulator in a process",
    "exclusive": "a process can have only one copy of it",
    "global generator": "it draws from a global random generator",
}


@dataclass
class _Findings:
    """How far the trials have got."""

    is_ordinary: bool = False
    pace: Pace | None = None
    faults: list[WorkerError] = field(default_factory=list)


def choose_workers(
    factory: EnvFactory, envs: int, cores: int, sharers: int, is_in_script: bool = False
) -> Workers:
    """For a rank with that many envs and cores, which has one share in `sharers` of the host's memory.

    A user's code is tried in a worker, since a second copy may crash its process.
    """
    asked = factory.config.env_workers
    if asked == 0 or factory.is_batched or not (factory.is_unknown_code or factory.steps_singly):
        return Workers()
    if not factory.is_unknown_code:
        if asked:
            return Workers(asked, reason=_ASKED)
        return (
            _by_pace(trial.pace_of(factory, probe(factory)), envs, cores, sharers) if cores > 1 else Workers()
        )
    return _from_a_worker(factory, envs, cores, sharers, is_in_script)


def _from_a_worker(factory: EnvFactory, envs: int, cores: int, sharers: int, is_in_script: bool) -> Workers:
    try:
        twin = Twin(factory)
    except InputError as error:
        return _without(factory, str(error))
    asked, found = factory.config.env_workers, _Findings()
    while len(found.faults) < REPEATS:  # a simulator may crash by chance
        with opened(factory.config.hang_timeout) as process:
            try:
                module_state = process.call(trial.load, twin, is_starting=True)
            except WorkerError as fault:
                return _without(factory, f"one that loaded the env {fault}")
            if is_in_script and (changed := trial.changed_since_import(factory, module_state)):
                return _without(factory, f"this program has changed {changed}, which a worker would not see")
            try:
                workers = _by_trial(process, found, asked, envs, cores, sharers)
            except WorkerError as fault:
                found.faults += [fault] * (REPEATS if fault.is_hang and found.pace and not asked else 1)
                continue
        if found.faults and found.is_ordinary and not workers.most:
            return Workers(min(cores, envs), reason=f"in a trial its process {found.faults[-1]}")
        break
    else:
        workers = _after_certain_faults(found, asked, envs)
    if workers.one_each and workers.reason != _ASKED:
        _require_a_process_for_each(factory, envs, found.pace, sharers, workers.reason)
    return workers


def _by_trial(
    process: Process, found: _Findings, asked: int | None, envs: int, cores: int, sharers: int
) -> Workers:
    found.is_ordinary = process.call(trial.steps_singly, is_starting=True)
    if not found.is_ordinary:
        return Workers()
    if asked and asked >= envs:
        return Workers(asked, one_each=True, reason=_ASKED)
    began = time.monotonic()
    found.pace = pace = process.call(trial.pace)
    # Copies that share a simulator may well wait for each other for ever.
    process.hang_timeout = min(
        process.hang_timeout, _LEAST_PATIENCE + _TIMES_THE_PACE * (time.monotonic() - began)
    )
    workers = Workers(asked, reason=_ASKED) if asked else _by_pace(pace, envs, cores, sharers)
    if pace.wait >= _LEAST_WAIT and workers.most == envs:
        return workers._replace(one_each=True)
    need = _NEEDS.get(process.call(trial.coupling))
    return Workers(envs, one_each=True, reason=need) if need else workers


def _after_certain_faults(found: _Findings, asked: int | None, envs: int) -> Workers:
    fault = found.faults[-1]
    if found.is_ordinary and fault.raised and isinstance(fault.raised.error, MakeEnvError):
        return Workers(envs, one_each=True, reason=_NEEDS["exclusive"])
    if found.pace or not fault.raised:
        reason = f"in a trial{' with two copies' * bool(found.pace)} its process {fault}"
        return Workers(envs, one_each=True, reason=_ASKED if asked and asked >= envs else reason)
    # Training meets the env's own fault, and reports it.
    return Workers(asked, reason=_ASKED) if asked else Workers()


def _by_pace(pace: Pace, envs: int, cores: int, sharers: int) -> Workers:
    fitting = min(envs, _MOST_WORKERS, max(1, int(_SHARE_OF_MEMORY * _free_memory() / sharers / pace.memory)))
    if pace.wait >= _LEAST_WAIT:
        # Twice as many as keep the cores busy, since steps differ.
        useful = 2 * math.ceil(cores * (pace.work + pace.wait) / max(pace.work, 1e-5))
        wanted = min(envs, _MOST_WORKERS, useful)
        limit = f", and more of {pace.memory >> 20:,} MB each would not fit in memory" * (fitting < wanted)
        return Workers(min(wanted, fitting), reason=f"a step waits for {_ms(pace.wait)}{limit}")
    if pace.work < _LEAST_WORK:
        return Workers(reason=f"a step takes only {_ms(pace.work)}")
    if min(cores, fitting) < 2:
        lack = "core" if cores < 2 else "env" if envs < 2 else "worker's memory"
        return Workers(reason=f"a step computes for {_ms(pace.work)}, and a rank has only one {lack}")
    return Workers(
        min(cores, fitting), reason=f"a step computes for {_ms(pace.work)}, and a rank has {cores} cores"
    )


def _without(factory: EnvFactory, cause: str) -> Workers:
    if factory.config.env_workers:
        raise InputError(f"--env-workers: {factory.config.env} can't run in a worker, because {cause}")
    return Workers(reason=cause)


def _require_a_process_for_each(
    factory: EnvFactory, envs: int, pace: Pace | None, sharers: int, need: str
) -> None:
    if asked := factory.config.env_workers:
        raise InputError(
            f"--env-workers {asked} is too few for the {envs} envs of a rank: each copy of {factory.config.env} needs "
            f"a process, because {need}. Leave the option out."
        )
    each = pace.memory if pace else _INTERPRETER_BYTES
    if envs * each * sharers > _free_memory():
        raise InputError(
            f"each copy of {factory.config.env} needs a process, because {need}, and {envs * sharers:,} of "
            f"{each >> 20:,} MB don't fit in this host's memory. Lower --num-envs, or use more hosts."
        )


def _free_memory() -> int:
    return min(psutil.virtual_memory().available, host_memory())


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:.2g} ms" if seconds < 0.1 else f"{seconds:.2g} s"
