"""Distributed reinforcement learning over MPI.

The names below load on first use, so that importing dppo starts neither torch nor MPI.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dppo.version import VERSION as __version__

if TYPE_CHECKING:
    from dppo.algorithms import PolicyGradient
    from dppo.api import train
    from dppo.config import Config
    from dppo.envs.batched import BatchedEnv, Step
    from dppo.errors import InputError, TrainingError
    from dppo.robots import MujocoTask
    from dppo.runs.callbacks import Callback
    from dppo.runs.folder import RunInfo
    from dppo.runs.policy import Policy, load_policy
    from dppo.streams.curiosity.module import CuriosityModule

_HOMES = {
    "BatchedEnv": "dppo.envs.batched",
    "Callback": "dppo.runs.callbacks",
    "Config": "dppo.config",
    "CuriosityModule": "dppo.streams.curiosity.module",
    "InputError": "dppo.errors",
    "MujocoTask": "dppo.robots",
    "Policy": "dppo.runs.policy",
    "PolicyGradient": "dppo.algorithms",
    "RunInfo": "dppo.runs.folder",
    "Step": "dppo.envs.batched",
    "TrainingError": "dppo.errors",
    "load_policy": "dppo.runs.policy",
    "train": "dppo.api",
}

__all__ = [
    "BatchedEnv",
    "Callback",
    "Config",
    "CuriosityModule",
    "InputError",
    "MujocoTask",
    "Policy",
    "PolicyGradient",
    "RunInfo",
    "Step",
    "TrainingError",
    "__version__",
    "load_policy",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dppo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
