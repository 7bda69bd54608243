"""What a worker can't import for itself: the objects, classes and registered ids of a script or a notebook."""

import dataclasses
import functools
import pickle
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from gymnasium.envs.registration import EnvSpec, load_env_creator
from threadpoolctl import threadpool_limits

from dppo import objects, plugins
from dppo.config import Config
from dppo.envs.lookup import Source
from dppo.errors import InputError


class Shipment:
    def __init__(self, config: Config, source: Source) -> None:
        names = objects.names_in([config.env, config.env_kwargs, config.wrappers])
        given = {name: found for name in names if (found := objects.find(name))}
        try:
            self.config, self.content = config, cloudpickle.dumps((given, _if_unimportable(source, config)))
        except Exception as error:
            raise InputError(f"it can't be sent to another process ({plugins.explain(error)})") from error

    def unpack(self) -> Source | None:
        """In a worker. Returns the env's source, or None if that is to be looked up as usual."""
        return _unpacked(self.content, self.config.torch_threads)


@functools.cache
def _unpacked(content: bytes, threads: int) -> Any:
    """Once, so that a worker's envs share their classes as they would in a rank. They also get its BLAS threads."""
    given, source = pickle.loads(content)
    objects.given.update(given)
    if threads > 1:
        threadpool_limits(threads, "blas")
    return source


def _if_unimportable(source: Source, config: Config) -> Source | None:
    if not isinstance(source, EnvSpec):
        return source if getattr(source, "__module__", None) == "__main__" else None
    entry = source.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        create: Any = load_env_creator(entry)
        return dataclasses.replace(source, entry_point=create)
    return None if plugins.Reference.parse(config.env).source else source
