"""Keeps an agent answerable for its team's costs after it has left. Otherwise leaving would look like a saving."""

from collections.abc import Sequence

import numpy as np

from dppo.algorithms.body import Body
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.device.storage import HOST
from dppo.errors import InputError
from dppo.rollout.agent_rollouts import acts_after
from dppo.spaces.agents import AgentGroup
from dppo.streams.settings import StreamSettings


def add_later_costs(
    groups: Sequence[AgentGroup], learners: Sequence[Body], rollouts: Sequence[Rollout], shard: int
) -> None:
    """`rollouts` has each group's, of this rank's shard number `shard`.

    The team's value of a cost is the mean of those that its acting agents' critics give.
    """
    joint, names = rollouts[0].joint, learners[0].config.cost_names
    assert joint is not None
    if not names:
        return
    steps, envs = joint.valid.shape
    if not any(
        (rollout.terminated.reshape(steps, envs, -1).any(-1) & ~joint.terminated).any()
        for rollout in rollouts
    ):
        return
    for name in (name for name in names if name not in learners[0].model.critics):
        raise InputError(
            f"an agent terminates before its team, so {name} needs a critic, which estimates what the others go on "
            "to cost. Drop --no-critic or --no-cost-critic."
        )
    sums, counts = {name: np.zeros((steps, envs)) for name in names}, np.zeros((steps, envs))
    for group, body, rollout in zip(groups, learners, rollouts, strict=True):
        estimates = RolloutBuffer(rollout, body.model, body.shards[shard].episodes.recurrent).values()
        acts_next = acts_after(joint, group)
        counts += (acts_next | rollout.truncated).reshape(steps, envs, -1).sum(-1)
        for name in names:
            values, at_limits = map(HOST.put, estimates[name])
            following = np.where(acts_next, values[1:], at_limits) * float(body.model.critics[name].unit)
            sums[name] += following.reshape(steps, envs, -1).sum(-1)
    for settings in (stream.settings for stream in learners[0].streams if stream.name in names):
        later = _later_costs(joint, sums[settings.name] / counts.clip(min=1), settings)
        for group, rollout in zip(groups, rollouts, strict=True):
            rollout.later_costs[settings.name] = later.repeat(group.size, 1) * rollout.terminated


def _later_costs(joint: Rollout, next_values: np.ndarray, settings: StreamSettings) -> np.ndarray:
    """`[T, B]`: the team's lambda-return less the step's own cost. An agent that stays is judged by the same."""
    costs, later = joint.signals[..., settings.column] - settings.offset, settings.gamma * next_values
    for t in reversed(range(len(later) - 1)):
        surprise = costs[t + 1] + later[t + 1] - next_values[t]
        later[t] += settings.gamma * settings.lam * surprise * (joint.valid[t + 1] & ~joint.ended[t])
    return later
