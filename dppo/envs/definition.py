"""An env that is built once in a process, and then copied for each shard and each evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dppo.envs.batched import BatchedEnv


class WarpSettings(NamedTuple):
    device: str
    deterministic: bool = True
    max_contacts: int | None = None
    max_constraints: int | None = None
    """Both are for each env. With None, a trial finds them."""


class EnvDefinition(ABC):
    """The class is called with the env's arguments."""

    preset: ClassVar[dict[str, Any]] = {}
    """Options with which PPO starts on this env. The user's own override them."""

    notes: Sequence[str] = ()
    """What the user should know of how the env was built."""

    warnings: Sequence[str] = ()
    """What is probably wrong with it."""

    model_record: dict[str, Any]
    """The simulated model's file and checksums, by which a change is noticed."""

    robot: dict[str, Any]
    """What a controller outside dppo must know, as data that JSON can hold. It travels with the policy."""

    @classmethod
    def preset_for(cls, **arguments: Any) -> dict[str, Any]:
        """The preset for an env with these arguments."""
        return cls.preset

    def why_not_independent(self) -> str | None:
        """None if its shards may share a simulator."""
        return "its envs may depend on each other"

    @abstractmethod
    def film_trial(self) -> tuple[Iterator[np.ndarray], int]:
        """Pictures of how the env was tried when it was built, and how many make a second."""

    @abstractmethod
    def model_text(self) -> str:
        """The model as MJCF, with all that was mended or added, under its own physics."""

    @abstractmethod
    def make(
        self, num_envs: int, *, threads: int = 1, evaluation: bool = False, run_envs: int = 0
    ) -> BatchedEnv:
        """New copies of the env. `evaluation` asks for those of validation, eval and videos.

        `run_envs` is the number of copies on all ranks together.
        """

    @abstractmethod
    def make_on_warp(
        self, num_envs: int, settings: WarpSettings, *, evaluation: bool = False, run_envs: int = 0
    ) -> BatchedEnv:
        """New copies of the env, as a tensor env on MuJoCo Warp."""
