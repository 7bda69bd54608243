"""What a rank keeps of an env in a worker: its latest call, and the calls that would bring it back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dppo.envs.workers import hosted
from dppo.envs.workers.serving import Call
from dppo.objects import digest


@dataclass(eq=False)
class RemoteEnv:
    row: int
    most_calls: int
    call: Call | None = None
    """A step or a reset that is under way, or whose result is yet to be taken."""
    result: Any = None
    start: list[Call] = field(default_factory=list)
    """The calls that bring a new copy to where this one was before its running episode."""
    history: list[Call] | None = field(default_factory=list)
    """Those, and the ones of the episode. None if they have become too many."""
    obs: Any = None
    earned: float = 0.0
    has_ended: bool = True
    is_lost: bool = False
    """Whether its episode could not be replayed, so that it must be reset."""
    lost_in_a_row: int = 0

    @property
    def is_resetting(self) -> bool:
        return self.call is not None and self.call[0] is hosted.reset and self.result is None

    @property
    def can_go_on(self) -> bool:
        return not self.is_lost or self.is_resetting

    @property
    def is_ready(self) -> bool:
        return self.call is not None and (self.result is not None or not self.can_go_on)

    def note(self, call: Call) -> None:
        if self.history is not None:
            self.history.append(call)
            self.history = self.history if len(self.history) <= self.most_calls else None

    def finish(self, result: Any) -> None:
        assert self.call
        if self.is_resetting:
            result, restore = result
            self.start = [restore] if restore else []
            self.history, self.earned, self.has_ended, self.is_lost = list(self.start), 0.0, False, False
        else:
            self.earned, self.has_ended = self.earned + float(result[1]), result[2] or result[3]
            self.lost_in_a_row *= not self.has_ended
        self.note(self.call)
        self.result, self.obs = result, result[0]

    def take(self) -> Any:
        result, self.call, self.result = self.result, None, None
        return result

    def replay(self, make_call: Callable[..., Any]) -> None:
        """On a new copy. An episode that has come out otherwise is lost, unless it was over anyway."""
        history = self.start if self.history is None or self.is_lost else self.history
        obs, earned, has_ended = self.obs, 0.0, False
        for function, arguments in history:
            if has_ended and function is hosted.step:
                obs = None  # it has ended too soon
                break
            result = make_call(function, *arguments)
            if function is hosted.reset:
                obs = result[0][0]
            elif function is hosted.step:
                obs, earned, has_ended = result[0], earned + float(result[1]), result[2] or result[3]
        is_the_same = history is self.history and (earned, digest(obs)) == (self.earned, digest(self.obs))
        if not (is_the_same or self.is_lost or self.has_ended or self.is_resetting):
            self.is_lost, self.lost_in_a_row = True, self.lost_in_a_row + 1
