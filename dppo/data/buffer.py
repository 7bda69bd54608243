"""What an algorithm keeps of a shard's experience from one iteration to the next."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from dppo.data.rollout import Rollout


class Buffer(ABC):
    """There is one for each shard. It is saved with its shard, and follows it to another rank."""

    @abstractmethod
    def add(self, rollout: Rollout, signals: np.ndarray) -> None:
        """Takes the shard's latest rollout. `signals` `[T, B, streams]` has the task's reward first."""

    @abstractmethod
    def parts(self) -> Iterator[Any]:
        """Yields its state, made of arrays, numbers, text, lists and dicts. Each piece becomes a file."""

    @abstractmethod
    def load_part(self, part: Any) -> None:
        """On a resume, a new buffer gets each piece back, in order."""
