"""Reward streams: the task's reward, each cost and curiosity are one kind of thing to an algorithm."""

from dppo.config import Config
from dppo.parallel.reductions import Reducer
from dppo.streams.constraint import constraint_for
from dppo.streams.curiosity.stream import Curiosity
from dppo.streams.stream import Stream, task_settings

__all__ = ["Stream", "streams_for"]


def streams_for(config: Config, reducer: Reducer) -> list[Stream]:
    """The task's stream comes first."""
    lacks_critic = not all(config.cost_critic) if config.cost_limit else False
    lacks_critic |= bool(config.curiosity) and not config.curiosity_critic
    task = Stream(task_settings(config, takes_other_signals=lacks_critic), reducer)
    constraints = [constraint_for(config, index, reducer) for index in range(len(config.constraint_keys))]
    return [task, *constraints, *([Curiosity(config, reducer, task)] if config.curiosity else [])]
