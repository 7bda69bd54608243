"""Cuts the rollout of an env with several agents into one for each group, in which every agent is an env."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from dppo.data.rollout import Rollout
from dppo.device.storage import HOST, Array
from dppo.nets.joint import GroupView, JointModel
from dppo.spaces.agents import ACTED, ACTS, REWARD, TERMINATED, AgentGroup
from dppo.spaces.observations import Obs


def rollouts_by_group(joint: Rollout, model: JointModel) -> list[Rollout]:
    """Agent a of env b is column `b * agents + a`. It learns from its own reward, and from the team's costs.

    Its steps are valid while it acts. Where the env's episode is cut, by a time limit of dppo's or by staggering,
    every agent that is left is truncated.
    """
    following = {name: joint.next_obs(name) for name in joint.final_obs}
    sizes = [group.size for group in model.groups]
    widths = {"actions": model.distribution.widths("size"), "outputs": model.distribution.widths("outputs")}
    widths |= {"log_probs": sizes, "actor_states": model.state_widths}
    of_policies = {
        name: _by_group(getattr(joint, name), widths[name], sizes) for name in widths if widths[name]
    }
    rollouts = []
    for group, view in zip(model.groups, model.views, strict=True):
        before, after = (_outcomes(obs["vector"], group) for obs in (joint.obs, following))
        valid = (before[:-1, :, ACTS] > 0) & joint.valid.repeat(group.size, 1)
        ended = valid & ((after[..., ACTS] == 0) | joint.ended.repeat(group.size, 1))
        signals = joint.signals.repeat(group.size, 1)
        signals[..., 0] = after[..., REWARD]
        any_ended = ended.reshape(*joint.ended.shape, -1).any(-1)
        finals = _seen({name: values[any_ended] for name, values in following.items()}, view, model)
        is_final = ended.reshape(*joint.ended.shape, -1)[any_ended].ravel()
        flat = _seen(
            {name: values.reshape(-1, *values.shape[2:]) for name, values in joint.obs.items()}, view, model
        )
        rollout = Rollout(
            obs={name: values.reshape(len(before), -1, *values.shape[1:]) for name, values in flat.items()},
            starts=before[..., ACTED] * before[..., ACTS] == 0,
            signals=signals,
            terminated=valid & (after[..., TERMINATED] > 0),
            ended=ended,
            valid=valid,
            final_obs={name: values[is_final] for name, values in finals.items()},
            episodes=np.zeros((0, joint.episodes.shape[1])),
            joint=joint,
            **{name: next(by_group) for name, by_group in of_policies.items()},
        )
        assert rollout.log_probs is not None
        rollout.log_probs = rollout.log_probs[..., 0]
        if not valid.all():
            rollout.clear_invalid_steps()
        rollouts.append(rollout)
    return rollouts


def acts_after(joint: Rollout, group: AgentGroup) -> np.ndarray:
    """`[T, B * agents]`: whether each agent acts in the next step of the same episode of the env."""
    acts = _outcomes(joint.obs["vector"], group)[1:, :, ACTS] > 0
    return acts & ~joint.ended.repeat(group.size, 1)


def _outcomes(vectors: Array, group: AgentGroup) -> np.ndarray:
    """`[T, B, frames, D]` -> `[T, B * agents, 4]`, on the host."""
    return HOST.put(vectors[:, :, -1][..., group.outcome_columns.ravel()]).reshape(len(vectors), -1, 4)


def _seen(joint: Obs, view: GroupView, model: JointModel) -> Obs:
    inputs = view({name: model.tensor(values) for name, values in joint.items()}, view.fields)
    return {name: model.storage.of(values.contiguous()) for name, values in inputs.items()}


def _by_group(values: Array, widths: Sequence[int], sizes: Sequence[int]) -> Iterator[Array]:
    """`[T, B, all]` -> each group's `[T, B * agents, width]`"""
    for (first, last), agents in zip(pairwise(accumulate(widths, initial=0)), sizes, strict=True):
        yield values[..., first:last].copy().reshape(len(values), -1, (last - first) // agents)
