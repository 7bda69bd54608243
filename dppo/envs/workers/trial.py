"""A short trial of an env, in a worker that then ends. The rank asks for its parts in turn, since each may crash."""

import inspect
import logging
import resource
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from dppo.envs.batched import closing_env
from dppo.envs.checks.copies import Coupling, find_coupling
from dppo.envs.checks.probe import probe, random_actions
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.resuming import plain_state
from dppo.envs.workers.twin import Twin
from dppo.objects import digest
from dppo.spaces.interface import Interface

_SECONDS, _LEAST_STEPS, _MOST_STEPS = 0.25, 3, 64
_tried: dict[str, Any] = {}


@dataclass(frozen=True)
class Pace:
    work: float
    wait: float
    """The seconds for which a step computes, and for which it waits."""
    memory: int
    """The bytes of a process with one copy, and of what that has started."""


def load(twin: Twin) -> dict[str, str]:
    logging.disable()  # copies that disturb each other make for alarming warnings
    _tried["factory"] = factory = twin.factory()
    return _settings_of_its_module(factory)


def steps_singly() -> bool:
    _tried["interface"] = probe(_tried["factory"])
    return bool(_tried["factory"].steps_singly)


def pace() -> Pace:
    return pace_of(**_tried)


def coupling() -> Coupling | None:
    return find_coupling(**_tried)


def pace_of(factory: EnvFactory, interface: Interface) -> Pace:
    """Medians leave out a slow first step. Only a step that sleeps has waited, and not one that lost its core."""
    rng, works, waits = np.random.default_rng(0), list[float](), list[float]()
    with closing_env(factory.batched(1)) as simulator:
        env = EncodedEnv(simulator, interface, (), factory.config.env)
        env.reset(env.everyone, np.zeros(1, np.int64))
        deadline = time.monotonic() + _SECONDS
        while len(works) < _LEAST_STEPS or (len(works) < _MOST_STEPS and time.monotonic() < deadline):
            actions, before = random_actions(interface, env.obs, rng), _clocks()
            try:
                ended = env.step(actions).ended
            except Exception:  # it shows again in training, where a worker may get over it
                if works:
                    break
                raise
            passed, work, sleeps = _clocks() - before
            works.append(min(work, passed))
            waits.append((passed - work) * bool(sleeps))
            if ended[0]:
                env.reset(ended, np.array([len(works)]))
        process = psutil.Process()
        memory = sum(part.memory_info().rss for part in (process, *process.children(recursive=True)))
    return Pace(float(np.median(works)), float(np.median(waits)), memory)


def changed_since_import(factory: EnvFactory, as_imported: dict[str, str]) -> str | None:
    """A global or a class attribute of the env's module that differs in this process."""
    now = _settings_of_its_module(factory)
    return next((name for name in now if now[name] != as_imported.get(name)), None)


def _clocks() -> np.ndarray:
    return np.array(
        [time.perf_counter(), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw]
    )


def _settings_of_its_module(factory: EnvFactory) -> dict[str, str]:
    """Digests of its plain values. What a script or a notebook defines is sent along with its values."""
    entry = getattr(factory.source, "entry_point", factory.source)
    name = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
    module = vars(sys.modules[name]) if name in sys.modules and name != "__main__" else {}
    classes = (value for value in module.values() if inspect.isclass(value) and value.__module__ == name)
    values = module | {f"{cls.__name__}.{key}": value for cls in classes for key, value in vars(cls).items()}
    public = {key: value for key, value in values.items() if "__" not in key}
    snapshots = plain_state.snapshot_of(public, depth=0)
    return {key: digest(found.plain) for key, found in snapshots.items() if found and found.parts is None}
