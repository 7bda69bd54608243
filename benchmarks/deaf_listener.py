"""Speaker-Listener without communication, as a baseline."""

from typing import Any

from mpe2 import simple_speaker_listener_v4
from pettingzoo.utils import BaseParallelWrapper

_MESSAGE = slice(-3, None)


class DeafListener(BaseParallelWrapper):
    def __init__(self) -> None:
        super().__init__(simple_speaker_listener_v4.parallel_env())

    def step(self, actions: Any) -> Any:
        observations, *rest = self.env.step(actions)
        observations["listener_0"][_MESSAGE] = 0
        return observations, *rest
