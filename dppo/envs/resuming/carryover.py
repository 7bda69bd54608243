"""What envs carry from one episode into the next, such as a curriculum's level or a wrapper's statistics.

A replay starts each running episode from its seed, so it must first put back what the env held before that reset.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from dppo.envs.adapters.ordinary import GymnasiumAdapter
from dppo.envs.adapters.wrappers import layers
from dppo.envs.attributes import is_library
from dppo.envs.resuming import plain_state
from dppo.objects import globals_of

_OF_GYMNASIUM = frozenset({"env", "_np_random", "_np_random_seed", "_cached_spec", "spec", "metadata"})
Snapshots = list[dict[Any, plain_state.Snapshot | None]]
"""One for each of some objects."""


class Carryover:
    def __init__(self, simulator: Any, is_replayed: bool) -> None:
        envs = simulator.envs if is_replayed and isinstance(simulator, GymnasiumAdapter) else []
        self.layers = [[layer for layer in layers(env) if _may_keep_state(layer)] for env in envs]
        self.layers = self.layers if any(self.layers) else []
        self.first: dict[int, Snapshots] = {}
        """By env, as its first reset left it. A resume makes that reset again, with `first_seeds`."""
        self.first_seeds = np.zeros(simulator.num_envs, np.int64)
        self.first_options: dict[str, Any] | None = None
        self.before_episode: dict[int, Snapshots] = {}
        """By env, as it was before the reset of its running episode, unless that is its first."""
        # What belongs to no one env is noted only at checkpoints.
        is_batch = is_replayed and not envs and simulator.reseeds and not simulator.independent
        batch = [getattr(simulator, "inner", simulator)] * is_batch
        self.batch = [owner for owner in batch if _may_keep_state(owner)]
        self.classes = _users_classes([*self.batch, *(self.layers[0] if self.layers else ())])
        self.first_in_common: Snapshots | None = None

    def before_reset(self, mask: np.ndarray) -> dict[int, Snapshots]:
        rows = mask.nonzero()[0].tolist() if self.layers else ()
        return {row: _snapshots(self.layers[row]) for row in rows if row in self.first}

    def after_reset(
        self,
        before: Mapping[int, Snapshots],
        mask: np.ndarray,
        seeds: np.ndarray,
        options: dict[str, Any] | None,
    ) -> None:
        self.before_episode.update(before)
        for row in mask.nonzero()[0].tolist() if len(self.first) < len(self.layers) else ():
            if row not in self.first:
                self.first[row], self.first_seeds[row] = _snapshots(self.layers[row]), seeds[row]
                self.first_options = options
        if self.first_in_common is None:
            self.first_in_common = self._in_common()

    def state_dict(self, rows: slice, common: Any = None) -> dict[str, Any] | None:
        """What one shard's envs carry over. `common` is an earlier `common_state`, in place of the present one."""
        if not (self.layers or self.batch):
            return None
        by_env = [
            _patches(self.before_episode[row], self.first[row]) if row in self.before_episode else None
            for row in range(rows.start, rows.stop)
            if self.layers
        ]
        return {
            "first_seeds": self.first_seeds[rows],
            "first_options": self.first_options,
            "envs": by_env,
            "common": self.common_state() if common is None else common,
        }

    def common_state(self) -> list[plain_state.Patch]:
        return _patches(self._in_common(), self.first_in_common or [])

    def restore(self, state: Mapping[str, Any], rows: slice) -> None:
        """Call it after the envs' first reset, and before that of their running episodes."""
        for layers_of_env, patches in zip(self.layers[rows], state["envs"], strict=False):
            _restore(layers_of_env, patches or ())
        self.restore_common(state, rows)

    def restore_common(self, state: Mapping[str, Any], rows: slice) -> None:
        _restore([*self.batch, *_classes_and_modules(self.classes)], state["common"])

    def _in_common(self) -> Snapshots:
        return [*_snapshots(self.batch), *_of_classes(self.classes)]


@contextmanager
def leaving_no_trace(objects: Sequence[Any]) -> Iterator[None]:
    """Afterwards, what the objects share with others of their classes is as it was."""
    before = _of_classes(classes := _users_classes(objects))
    try:
        yield
    finally:
        _restore(_classes_and_modules(classes), _patches(before, _of_classes(classes)))


def has_patches(state: Mapping[str, Any] | None) -> bool:
    return bool(state and (any(state["common"]) or any(any(patches or ()) for patches in state["envs"])))


def _may_keep_state(layer: Any) -> bool:
    return not is_library(type(layer)) or not vars(layer).keys().isdisjoint(("obs_rms", "return_rms"))


def _snapshots(owners: Sequence[Any]) -> Snapshots:
    return [
        plain_state.snapshot_of(
            {name: value for name, value in vars(owner).items() if name not in _OF_GYMNASIUM}
        )
        for owner in owners
    ]


def _patches(now: Snapshots, first: Snapshots) -> list[plain_state.Patch]:
    return [plain_state.changes(*pair) for pair in zip(now, first, strict=False)]


def _restore(owners: Sequence[Any], patches: Sequence[plain_state.Patch]) -> None:
    for owner, patch in zip(owners, patches, strict=False):
        plain_state.restore(owner, patch)


def _users_classes(objects: Sequence[Any]) -> list[type]:
    classes = dict.fromkeys(cls for one in objects for cls in type(one).__mro__)
    return list(filter(plain_state.is_users, classes))


def _of_classes(classes: Sequence[type]) -> Snapshots:
    """Their attributes, and then the globals that their methods read."""
    attributes = (
        {name: value for name, value in vars(cls).items() if not name.startswith(("__", "_abc"))}
        for cls in classes
    )
    return list(map(plain_state.snapshot_of, [*attributes, *map(_globals_read_by, classes)]))


def _classes_and_modules(classes: Sequence[type]) -> list[Any]:
    return [*classes, *(getattr(sys.modules.get(cls.__module__), "__dict__", {}) for cls in classes)]


def _globals_read_by(cls: type) -> dict[str, Any]:
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    methods = (member for member in vars(cls).values() if isinstance(member, FunctionType))
    names = (name for method in methods for name in globals_of(method.__code__))
    return {name: module[name] for name in names if name in module}
