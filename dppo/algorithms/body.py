"""An env with all that an agent has for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import nn

from dppo.config import Config
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.envs.factory import EnvFactory
from dppo.nets.actor_critic import ActorCritic, Predictor, Tower
from dppo.rollout.collector import Collector
from dppo.rollout.group import ShardGroup
from dppo.rollout.shard import Shard
from dppo.rollout.tensor_collector import collector_for
from dppo.spaces.interface import Interface
from dppo.streams import Stream


class BodySpec(NamedTuple):
    name: str
    """Empty in a run of one env."""
    config: Config
    """As of a run on this env alone."""
    interface: Interface


@dataclass(eq=False)
class Body:
    """An env with its model and reward streams. Only a multi-task run has more than one."""

    name: str
    config: Config
    interface: Interface
    model: ActorCritic
    streams: list[Stream]
    acting_model: ActorCritic
    """The model itself; with --overlap, a copy that stays as it is while the model learns."""
    shards: list[Shard] = field(default_factory=list)
    """This rank's."""
    groups: list[ShardGroup] = field(default_factory=list)
    """The same shards, by their simulators."""
    networks: dict[str, nn.Module] = field(default_factory=dict)
    """Those that the algorithm has declared."""
    targets: dict[str, nn.Module] = field(default_factory=dict)
    """The target copies of those."""
    file_digests: list[str] = field(default_factory=list)
    """Of the demonstrations that it learns from."""

    @property
    def action_size(self) -> int:
        """That of a batch's `action_features`."""
        return self.interface.actions.continuous + sum(self.interface.actions.categories)

    def make_network(
        self, outputs: int, takes_actions: bool = False, hidden: Sequence[int] | None = None
    ) -> nn.Module:
        """One like a critic, without memory: `network(obs)` or `network(obs, action_features)` is `[N, outputs]`."""
        config = self.config.replace(memory=None, feature_norm=False, center_images=False)
        widths = tuple((config.critic_hidden or config.hidden) if hidden is None else hidden)
        fields, action_size = self.interface.observations.fields, self.action_size * takes_actions
        return Predictor(Tower("", fields, widths, config, action_size), outputs)

    def open(self, factory: EnvFactory) -> None:
        """Makes the envs of its shards."""
        self.groups, is_apart = [], len(self.shards) == 1 or factory.why_not_independent
        for shards in [[shard] for shard in self.shards] if is_apart else [self.shards]:
            self.groups.append(ShardGroup(shards, factory, self.interface))

    def collect(self) -> list[Rollout]:
        """One for each shard."""
        return [rollout for collector in self.collectors() for rollout in collector.finish()]

    def collectors(self) -> Iterator[Collector]:
        """Make all steps of one before asking for the next."""
        return (collector_for(group, self.acting_model) for group in self.groups)

    @torch.no_grad()
    def update_acting_model(self) -> None:
        ours, theirs = self.acting_model.state_dict(), self.model.state_dict()
        for acting, learned in zip(ours.values(), theirs.values(), strict=True):
            acting.copy_(learned)

    def close(self) -> None:
        for group in self.groups:
            group.close()

    def rollout_buffers(self, rollouts: Sequence[Rollout]) -> list[RolloutBuffer]:
        pairs = zip(self.shards, rollouts, strict=True)
        return [RolloutBuffer(rollout, self.model, shard.episodes.recurrent) for shard, rollout in pairs]
