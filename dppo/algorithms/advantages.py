"""Advantages and value targets of every stream, from the critics as they are now."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dppo.algorithms.body import Body
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.device.storage import HOST
from dppo.errors import NonFiniteError
from dppo.maths import returns
from dppo.maths.episodes import standardized_by_episode
from dppo.maths.moments import Moments
from dppo.parallel.reductions import Reducer
from dppo.streams.objective import Objective
from dppo.streams.settings import StreamSettings
from dppo.streams.stream import Stream

_ADVANTAGE, _TARGET, _VALUE, _RESIDUAL = range(4)
_RETURN_OF_ADVANTAGE = {"gae": "lambda", "returns": "discounted", "nstep": "nstep"}
_LEAST_STD = 1e-8


class Estimate(NamedTuple):
    """What one objective's advantages are made of."""

    signal: np.ndarray
    """`[T, B]`"""
    values: np.ndarray
    """`[T + 1, B]`"""
    at_limits: np.ndarray
    """`[T, B]`: where a time limit ended an episode, the value of its final observation."""


class AdvantageEstimator:
    """Fills a body's buffers, one for each shard. Its public methods are collective."""

    def __init__(self, body: Body, reducer: Reducer) -> None:
        self.body, self.model, self.config, self.reducer = body, body.model, body.config, reducer
        self.explained_variance: dict[str, float] = {}

    def begin_iteration(self, buffers: Sequence[RolloutBuffer], objectives: Sequence[Objective]) -> None:
        self.objectives = objectives
        self.estimate(buffers, first=True)

    def begin_epoch(self, buffers: Sequence[RolloutBuffer], epoch: int) -> None:
        """Call it once the buffers are shuffled."""
        recomputes = self.config.recompute_advantages
        if epoch and recomputes:
            self.estimate(buffers, first=False)
        normalizations = [objective.stream.settings.normalization for objective in self.objectives]
        if not epoch or recomputes or "minibatch" in normalizations:
            self._standardize(buffers)

    def estimate(self, buffers: Sequence[RolloutBuffer], first: bool) -> None:
        """An iteration's `first` estimate is logged, and moves PopArt."""
        tables = self._tables(buffers)
        valid = [table[buffer.rollout.valid.ravel()] for table, buffer in zip(tables, buffers, strict=True)]
        moments = self.reducer.moments_of(valid)
        self.advantage_moments = _column(moments, (slice(None), _ADVANTAGE))
        for index, stream in enumerate(objective.stream for objective in self.objectives):
            if not np.isfinite(moments.m2[index]).all():
                raise NonFiniteError(f"a NaN or an infinity arose in the update, in {stream.name}/advantage")
            if first:
                self._update_critic(stream, _column(moments, index))
                for shard, rows in zip(self.body.shards, valid, strict=True):
                    shard.metrics.add(f"{stream.name}/advantage", rows[:, index, _ADVANTAGE])
        critics = self.model.critics
        scales = {name: (float(critic.mean), float(critic.std)) for name, critic in critics.items()}
        for buffer, table in zip(buffers, tables, strict=True):
            buffer.raw_advantages = table[..., _ADVANTAGE]
            buffer.returns = self._for_critics(table[..., _TARGET], scales)
            if first:
                buffer.old_values = self._for_critics(table[..., _VALUE], scales)

    def values(self, buffer: RolloutBuffer, shard: int) -> list[Estimate]:
        critics = buffer.values()
        zeros = np.zeros((buffer.steps + 1, buffer.width), like=self.model.storage.like)
        estimates = []
        for objective in self.objectives:
            stream, signal = objective.stream, objective.signals[shard]
            if (later := buffer.rollout.later_costs.get(stream.name)) is not None:
                signal = signal + later / stream.unit
            estimates.append(Estimate(signal, *critics.get(stream.name, (zeros, zeros[1:]))))
        return estimates

    def _tables(self, buffers: Sequence[RolloutBuffer]) -> list[np.ndarray]:
        """For each shard `[T * B, objectives, 4]`: advantage, target, value and the target less the value."""
        pairs = [(buffer.rollout, self.values(buffer, shard)) for shard, buffer in enumerate(buffers)]
        # Each env's column is computed on its own, so shards of one length can lie side by side.
        by_length = itertools.groupby(pairs, lambda pair: len(pair[0].valid))
        return [table for _, alike in by_length for table in self._side_by_side(*zip(*alike, strict=True))]

    def _side_by_side(
        self, rollouts: Sequence[Rollout], estimates: Sequence[list[Estimate]]
    ) -> list[np.ndarray]:
        config = self.config
        flags = _joined([(rollout.valid, rollout.terminated, rollout.ended) for rollout in rollouts])
        table = np.empty((*flags[0].shape, len(self.objectives), 4), like=self.model.storage.like)
        for index, by_shard in enumerate(zip(*estimates, strict=True)):
            settings = self.objectives[index].stream.settings
            steps, lam = _steps(settings, *flags, *_joined(by_shard)), np.where(flags[0], settings.lam, 1.0)
            basis = _RETURN_OF_ADVANTAGE[config.advantage] if settings.has_critic else "discounted"
            found = {kind: _return(kind, steps, lam, config.n_steps) for kind in {basis, config.value_target}}
            values, target = steps.values, found[config.value_target]
            table[:, :, index] = np.stack([found[basis] - values, target, values, target - values], -1)
        ends = itertools.accumulate((rollout.valid.shape[1] for rollout in rollouts), initial=0)
        return [table[:, a:b].reshape(-1, *table.shape[2:]) for a, b in itertools.pairwise(ends)]

    def _standardize(self, buffers: Sequence[RolloutBuffer]) -> None:
        results = [buffer.raw_advantages.copy() for buffer in buffers]
        for index, stream in enumerate(objective.stream for objective in self.objectives):
            columns, mode = [result[:, index] for result in results], stream.settings.normalization
            if mode == "minibatch":
                self._standardize_minibatches(columns, buffers)
                continue
            for column, buffer in zip(columns, buffers, strict=True):
                valid, ended = buffer.rollout.valid, buffer.rollout.ended
                if mode == "global":
                    column[:] = standardized(column, _column(self.advantage_moments, index))
                elif mode == "shard":
                    column[:] = standardized(column, Moments.of(column[valid.ravel()]))
                elif mode == "episode":
                    by_time = HOST.put(column).reshape(valid.shape)
                    column[:] = standardized_by_episode(by_time, valid, ended).ravel()
                elif stream.popart:
                    column /= stream.popart.std
        weights = np.array([objective.weight for objective in self.objectives])
        for buffer, result in zip(buffers, results, strict=True):
            result *= weights if buffer.importance is None else weights * buffer.importance
            buffer.advantages = self.model.upload(result)

    def _standardize_minibatches(
        self, columns: Sequence[np.ndarray], buffers: Sequence[RolloutBuffer]
    ) -> None:
        by_shard = [
            (column, [selection.samples[: selection.size] for selection in buffer.selections])
            for column, buffer in zip(columns, buffers, strict=True)
        ]
        local = [Moments.stacked([Moments.of(column[part]) for part in parts]) for column, parts in by_shard]
        moments = self.reducer.moments(local)
        for column, parts in by_shard:
            for minibatch, part in enumerate(parts):
                column[part] = standardized(column[part], _column(moments, minibatch))

    def _update_critic(self, stream: Stream, moments: Moments) -> None:
        if (critic := self.model.critics.get(stream.name)) is None:
            return
        critic.unit.fill_(stream.unit)
        total, unexplained = moments.m2[_TARGET], moments.m2[_RESIDUAL]
        self.explained_variance[stream.name] = float(1 - unexplained / total) if total else 0.0
        if stream.popart:
            stream.popart.update(_column(moments, _TARGET))
            critic.rescale(stream.popart.mean, stream.popart.std)

    def _for_critics(self, scaled: np.ndarray, scales: dict[str, tuple[float, float]]) -> dict[str, Tensor]:
        """`[T * B, objectives]` in scaled rewards -> each critic's column, in the units of its outputs."""
        return {
            name: self.model.upload((scaled[:, index] - mean) / std)
            for index, (name, (mean, std)) in enumerate(scales.items())
        }


class _Steps(NamedTuple):
    """The arguments of the estimators, `[T, B]` each."""

    rewards: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    gamma: np.ndarray


def _joined(by_shard: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(arrays, 1) for arrays in zip(*by_shard, strict=True)]


def _steps(settings: StreamSettings, *arrays: np.ndarray) -> _Steps:
    valid, terminated, ended, signal, values, at_limits = arrays
    skipped = ~valid
    gamma = np.where(skipped, 1.0, settings.gamma)
    if settings.episodic:
        ended = ended | skipped
        next_values = np.where(ended, at_limits, values[1:])
        return _Steps(signal, values[:-1], next_values, terminated | skipped, ended, gamma)
    # Returns pass undiscounted over a step that only resets, which takes the value of the next real one.
    steps, never = len(skipped), np.zeros_like(skipped)
    own_times = np.where(np.concatenate([skipped, never[:1]]), steps, np.arange(steps + 1)[:, None])
    values = np.take_along_axis(values, np.minimum.accumulate(own_times[::-1])[::-1], 0)
    return _Steps(signal, values[:-1], values[1:], never, never, gamma)


def _return(kind: str, steps: _Steps, lam: np.ndarray, n: int) -> np.ndarray:
    if kind == "lambda":
        return returns.gae(*steps, lam) + steps.values
    if kind == "nstep":
        return returns.n_step_returns(steps.rewards, *steps[2:], n)
    return returns.discounted_returns(steps.rewards, *steps[2:])


def _column(moments: Moments, index: object) -> Moments:
    return Moments(moments.count[index], moments.mean[index], moments.m2[index])


def standardized(advantages: np.ndarray, moments: Moments) -> np.ndarray:
    """A lone sample is left as it is: centring would erase it."""
    if moments.count < 2:
        return advantages
    return (advantages - moments.mean) / max(moments.std, _LEAST_STD)
