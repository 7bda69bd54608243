"""Adjacent shards whose envs step in one simulator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dppo.config import Config
from dppo.envs.batched import close_env
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.goals import Goals
from dppo.envs.resuming.resumable import ResumableEnv
from dppo.envs.workers.batch import WorkerEnvs
from dppo.envs.workers.stand_ins import WorkerGoals
from dppo.maths.seeds import draw_seeds, generator
from dppo.rollout.shard import Shard
from dppo.spaces.interface import Interface


def columns_of(shards: Sequence[Shard]) -> list[slice]:
    """Where each shard's envs lie among those of them all."""
    first = shards[0].envs.start
    return [slice(shard.envs.start - first, shard.envs.stop - first) for shard in shards]


def simulator_seed(config: Config, first_shard: int) -> int:
    return int(draw_seeds(generator(config.seed, "simulator", first_shard), 1)[0])


class ShardGroup:
    """All shards of a rank if its envs are independent of each other, and otherwise one."""

    def __init__(self, shards: Sequence[Shard], factory: EnvFactory, interface: Interface) -> None:
        self.shards, self.factory, self.interface, self.config = shards, factory, interface, factory.config
        self.columns = columns_of(shards)
        self.open()

    def open(self) -> None:
        config, first = self.config, self.shards[0]
        make = partial(self.factory.for_training, self.columns[-1].stop, simulator_seed(config, first.index))
        encoded = EncodedEnv(make(), self.interface, config.constraint_keys, config.env, first.envs.start)
        rngs = [generator(config.seed, "episodes", shard.index) for shard in self.shards]
        self.env = ResumableEnv(encoded, self.columns, rngs, config.restore_limit, make)
        self.is_open = True

    @property
    def goals(self) -> Goals:
        assert self.interface.goals
        kind = WorkerGoals if isinstance(self.env.simulator, WorkerEnvs) else Goals
        return kind(self.env.simulator, self.config.env, self.interface.goals)

    def start(self) -> None:
        self.env.reset(self.env.encoded.everyone)

    def state_dicts(self, why_no_env: str | None = None) -> list[dict[str, Any]]:
        """One for each shard. They are the same however the shards are grouped."""
        pairs = zip(self.shards, self.env.state_dicts(why_no_env), strict=True)
        return [{"env": of_env, **shard.state_dict()} for shard, of_env in pairs]

    def load_state_dicts(
        self, states: Sequence[dict[str, Any]], on_event: Callable[[], None], why_no_replay: str | None = None
    ) -> list[str]:
        """Returns why envs had to start new episodes, if some had to."""
        problems = self.env.restore([state["env"] for state in states], on_event, why_no_replay)
        for shard, state, problem in zip(self.shards, states, problems, strict=True):
            shard.load_state_dict(state, with_episodes=problem is None)
        return list(filter(None, problems))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            close_env(self.env.simulator)
