"""Distributed reinforcement learning over MPI.

The names below load on first use, so that importing dppo starts neither torch nor MPI.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dppo.version import VERSION as __version__

if TYPE_CHECKING:
    from dppo.algorithms import DQN, PPO, SAC, TD3, PolicyGradient
    from dppo.algorithms.demonstrations import Demonstrations
    from dppo.algorithms.minibatch import Minibatch
    from dppo.algorithms.networks import Network
    from dppo.algorithms.off_policy import OffPolicy
    from dppo.algorithms.replay_batches import ReplayBatch
    from dppo.api import train
    from dppo.config import Config
    from dppo.data.buffer import Buffer
    from dppo.envs.batched import BatchedEnv, Step
    from dppo.errors import InputError, TrainingError
    from dppo.policy.loading import load_policy
    from dppo.policy.policy import Policy
    from dppo.robots import MujocoTask
    from dppo.runs.folder import RunInfo
    from dppo.spaces.mirror import Mirror
    from dppo.streams.curiosity.module import CuriosityModule
    from dppo.training.tracking.callbacks import Callback

_HOMES = {
    "BatchedEnv": "dppo.envs.batched",
    "Buffer": "dppo.data.buffer",
    "Callback": "dppo.training.tracking.callbacks",
    "Config": "dppo.config",
    "CuriosityModule": "dppo.streams.curiosity.module",
    "DQN": "dppo.algorithms",
    "Demonstrations": "dppo.algorithms.demonstrations",
    "InputError": "dppo.errors",
    "Minibatch": "dppo.algorithms.minibatch",
    "Mirror": "dppo.spaces.mirror",
    "MujocoTask": "dppo.robots",
    "Network": "dppo.algorithms.networks",
    "OffPolicy": "dppo.algorithms.off_policy",
    "PPO": "dppo.algorithms",
    "Policy": "dppo.policy.policy",
    "PolicyGradient": "dppo.algorithms",
    "ReplayBatch": "dppo.algorithms.replay_batches",
    "RunInfo": "dppo.runs.folder",
    "SAC": "dppo.algorithms",
    "Step": "dppo.envs.batched",
    "TD3": "dppo.algorithms",
    "TrainingError": "dppo.errors",
    "load_policy": "dppo.policy.loading",
    "train": "dppo.api",
}

__all__ = [*_HOMES, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dppo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
