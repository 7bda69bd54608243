"""What every algorithm is to the trainer: bodies that collect, and one optimizer that learns from them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import nn

from dppo.algorithms.schedule import LearningRate
from dppo.config import Config
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.layers import seeded
from dppo.nets.memory import use_numpy_recurrence
from dppo.nets.options import model_for
from dppo.nets.trunk import share_trunk
from dppo.optim.learner import Learner
from dppo.parallel.reductions import Reducer
from dppo.rollout.collector import Rollout, collect
from dppo.rollout.shard import Shard
from dppo.spaces.interface import Interface
from dppo.streams import Stream, streams_for

Rollouts = Sequence[Sequence[Rollout]]
"""By body, then by shard."""


class Task(NamedTuple):
    name: str
    """Empty in a run of one env."""
    config: Config
    """As of a run on this env alone."""
    interface: Interface


@dataclass(eq=False)
class Body:
    name: str
    config: Config
    interface: Interface
    model: ActorCritic
    streams: list[Stream]
    shards: list[Shard] = field(default_factory=list)
    """This rank's."""


class Algorithm(ABC):
    """One agent. A gradient step takes a loss from each shard of each body."""

    learner: Learner

    def __init__(self, config: Config, tasks: Sequence[Task], reducer: Reducer, device: str) -> None:
        self.config, self.reducer = config, reducer
        self.bodies = [_body(task, reducer) for task in tasks]
        share_trunk([body.model for body in self.bodies], concat=config.multi_task == "concat")
        for body in self.bodies:
            body.model.place_on(device)
            for stream in body.streams:
                stream.attach(body.model, body.interface)
            if config.numpy_path and device == "cpu":
                for network in (body.model, *(stream.networks for stream in body.streams)):
                    use_numpy_recurrence(network)
        self.rate = LearningRate(config)

    def learner_of(self, parameters: Iterable[nn.Parameter]) -> Learner:
        losses = self.reducer.shards * len(self.bodies)
        return Learner(dict.fromkeys(parameters), self.config, Reducer(self.reducer.world, losses))

    def collect(self) -> Rollouts:
        return [[collect(shard, body.model, body.config) for shard in body.shards] for body in self.bodies]

    @abstractmethod
    def learn(self, rollouts: Rollouts, progress: float) -> None:
        """Collective. `progress` runs from 0 to 1 over the run."""

    def adopt_weights(self) -> None:  # noqa: B027
        """Called once the models have been given another run's weights."""

    def metrics(self, body: Body) -> dict[str, float]:
        """Of the latest iteration, and the same on every rank."""
        metrics = {"update/lr": self.rate.value}
        for stream in body.streams:
            metrics |= stream.metrics()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        bodies = {
            body.name: {
                "model": dict(body.model.state_dict()),
                "streams": {stream.name: stream.state_dict() for stream in body.streams},
            }
            for body in self.bodies
        }
        return {
            "bodies": bodies,
            "optimizer": self.learner.optimizer.state_dict(),
            "rate": self.rate.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for body in self.bodies:
            body.model.load_state_dict(state["bodies"][body.name]["model"])
            for stream in body.streams:
                stream.load_state_dict(state["bodies"][body.name]["streams"][stream.name])
        self.learner.optimizer.load_state_dict(state["optimizer"])
        self.rate.load_state_dict(state["rate"])


def _body(task: Task, reducer: Reducer) -> Body:
    streams = streams_for(task.config, reducer)
    critics = {stream.name: stream.starts_at_zero for stream in streams if stream.settings.has_critic}
    with seeded(task.config.seed, "weights"):
        return Body(*task, model_for(task.interface, task.config, critics), streams)
