"""Training from Python."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dppo import plugins
from dppo.config import Config
from dppo.config.resolve import given_values
from dppo.config.schema import OPTIONS
from dppo.errors import EXIT_BAD_INPUT, EXIT_RESUMABLE, InputError, TrainingError
from dppo.job.plan import folder_of
from dppo.job.start import start_job
from dppo.parallel.connect import connect
from dppo.runs.folder import RunInfo


def train(
    env: str | Config | Callable[..., Any] | None = None, config: str | Path | None = None, **options: Any
) -> RunInfo:
    """Starts, resumes or extends a run, as `dppo train` does, and returns how it stands.

    `env` is named as on the command line, or is a class or factory at the top level of a module, or
    is a whole Config, which no preset changes. `config` is a TOML file, and `options` are fields of
    Config; they override both, and take classes where flags take import paths. Under mpiexec, call this on every rank.
    """
    for file in plugins.files_being_imported:
        raise InputError(
            f'{file} trains when it is imported. Put that call under `if __name__ == "__main__":`.'
        )
    if isinstance(env, Config):
        options = {name: getattr(env, name) for name in OPTIONS} | {"preset": False} | options
    elif env is not None:
        options["env"] = env
    for name, value in options.items():
        if name in OPTIONS and OPTIONS[name].rules.code:
            options[name] = (
                list(map(_import_path, value)) if isinstance(value, list | tuple) else _import_path(value)
            )
    code = start_job(lambda: given_values(options, config))
    if code not in (0, EXIT_RESUMABLE):
        failure = InputError if code == EXIT_BAD_INPUT else TrainingError
        raise failure(f"the ranks ended with exit code {code}; their message is on standard error")
    world = connect()
    return world.broadcast(folder_of(given_values(options, config)).info() if world.is_root else None)


def _import_path(make: Any) -> Any:
    if not callable(make):
        return make
    module, name = inspect.getmodule(make), getattr(make, "__qualname__", "<unnamed>")
    if module is None or "<" in name:
        raise InputError(
            f"can't name {make!r} so that other ranks and `dppo eval` find it. Pass a class or function from the "
            "top level of a module, and its arguments as env_kwargs."
        )
    if module.__package__ or not getattr(module, "__file__", None):
        return f"{module.__name__}:{name}"
    return f"{module.__file__}:{name}"
