"""Reward streams: the task's reward and each cost are one kind of thing to an algorithm."""

from dppo.config import Config
from dppo.parallel.reductions import Reducer
from dppo.streams.constraint import Constraint
from dppo.streams.stream import Stream, task_settings

__all__ = ["Stream", "streams_for"]


def streams_for(config: Config, reducer: Reducer) -> list[Stream]:
    """The task's stream comes first."""
    others = [Constraint(config, index, reducer) for index in range(len(config.constraint_keys))]
    takes_penalties = any(not stream.settings.has_critic for stream in others)
    return [Stream(task_settings(config, takes_penalties), reducer), *others]
