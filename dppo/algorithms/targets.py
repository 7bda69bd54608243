"""Advantages and value targets of every stream, from the critics as they are now."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dppo.config import Config
from dppo.errors import NonFiniteError
from dppo.maths import returns
from dppo.maths.episodes import standardized_by_episode
from dppo.maths.moments import Moments
from dppo.nets.actor_critic import ActorCritic
from dppo.parallel.reductions import Reducer
from dppo.rollout.batch import Batch
from dppo.rollout.collector import Rollout
from dppo.streams.objective import Term
from dppo.streams.settings import StreamSettings
from dppo.streams.stream import Stream

_ADVANTAGE, _TARGET, _VALUE, _RESIDUAL = range(4)
_RETURN_OF_ADVANTAGE = {"gae": "lambda", "returns": "discounted", "nstep": "nstep"}
_LEAST_STD = 1e-8


@dataclass
class Targets:
    """One shard's, flat over `[T * B]`. Values are in the units of the critics' outputs."""

    advantages: np.ndarray
    """`[T * B, terms]`, not yet standardized."""
    returns: list[Tensor]
    values: list[Tensor]
    extras: dict[str, Tensor] = field(default_factory=dict)


class Estimate(NamedTuple):
    """What one stream's advantages are made of."""

    signal: np.ndarray
    """`[T, B]`"""
    values: np.ndarray
    """`[T + 1, B]`"""
    at_limits: np.ndarray
    """`[T, B]`: where a time limit ended an episode, the value of its final observation."""


@dataclass
class Lesson:
    """What one shard learns from in an epoch. Tensors are flat over `[T * B]`."""

    batch: Batch
    old_log_probs: Tensor
    targets: Targets
    advantages: Tensor
    streams: Sequence[Stream] = ()


class Estimator:
    def __init__(self, model: ActorCritic, config: Config, reducer: Reducer) -> None:
        self.model, self.config, self.reducer = model, config, reducer
        self.advantage_moments = Moments()
        self.explained_variance: dict[str, float] = {}

    def estimate(self, batches: Sequence[Batch], terms: Sequence[Term], first: bool) -> list[Targets]:
        """Collective. An iteration's `first` estimate is logged, and moves PopArt."""
        tables = [self._table(batch, terms, shard) for shard, batch in enumerate(batches)]
        valid = [table[batch.rollout.valid.ravel()] for table, batch in zip(tables, batches, strict=True)]
        moments = self.reducer.moments_of(valid)
        for term, spread in zip(terms, moments.m2, strict=True):
            if not np.isfinite(spread).all():
                raise NonFiniteError(
                    f"a NaN or an infinity arose in the update, in {term.stream.name}/advantage"
                )
        self.advantage_moments = _column(moments, (slice(None), _ADVANTAGE))
        if first:
            for index, term in enumerate(terms):
                self._update_critic(term, _column(moments, index))
                for batch, rows in zip(batches, valid, strict=True):
                    batch.shard.tally.add(f"{term.stream.name}/advantage", rows[:, index, _ADVANTAGE])
        return [self._targets(batch, table) for batch, table in zip(batches, tables, strict=True)]

    def weighted_advantages(
        self,
        batches: Sequence[Batch],
        targets: Sequence[Targets],
        terms: Sequence[Term],
        deals: Sequence[list[np.ndarray]],
    ) -> list[Tensor]:
        """Collective. Each shard's advantages `[T * B, terms]`, standardized and times their streams' weights."""
        results = [own.advantages.copy() for own in targets]
        for index, term in enumerate(terms):
            columns, mode = [result[:, index] for result in results], term.stream.settings.normalization
            if mode == "global":
                for column in columns:
                    column[:] = standardized(column, _column(self.advantage_moments, index))
            elif mode == "shard":
                for column, batch in zip(columns, batches, strict=True):
                    column[:] = standardized(column, Moments.of(column[batch.rollout.valid.ravel()]))
            elif mode == "episode":
                for column, batch in zip(columns, batches, strict=True):
                    valid, ended = batch.rollout.valid, batch.rollout.ended
                    column[:] = standardized_by_episode(column.reshape(valid.shape), valid, ended).ravel()
            elif mode == "minibatch":
                for parts in zip(*deals, strict=True):
                    pairs = [(column, part[part >= 0]) for column, part in zip(columns, parts, strict=True)]
                    moments = self.reducer.moments_of([column[places] for column, places in pairs])
                    for column, places in pairs:
                        column[places] = standardized(column[places], moments)
            else:
                for column in columns:
                    column /= term.stream.popart.std if term.stream.popart else 1.0
        weights = np.array([term.weight for term in terms])
        return [batch.tensor(result * weights) for batch, result in zip(batches, results, strict=True)]

    def values(self, batch: Batch, terms: Sequence[Term], shard: int) -> list[Estimate]:
        critics, zeros = batch.values(), np.zeros((batch.steps + 1, batch.width))
        return [
            Estimate(term.signals[shard], *critics.get(term.stream.name, (zeros, zeros[1:])))
            for term in terms
        ]

    def _table(self, batch: Batch, terms: Sequence[Term], shard: int) -> np.ndarray:
        """`[T * B, terms, 4]`: advantage, target, value and the target less the value."""
        config, rollout = self.config, batch.rollout
        table = np.empty((*rollout.valid.shape, len(terms), 4))
        for index, (term, estimate) in enumerate(zip(terms, self.values(batch, terms, shard), strict=True)):
            settings = term.stream.settings
            steps, lam = _steps(rollout, settings, *estimate), np.where(rollout.valid, settings.lam, 1.0)
            basis = _RETURN_OF_ADVANTAGE[config.advantage] if settings.has_critic else "discounted"
            found = {kind: _return(kind, steps, lam, config.n_steps) for kind in {basis, config.value_target}}
            values, target = steps.values, found[config.value_target]
            table[:, :, index] = np.stack([found[basis] - values, target, values, target - values], -1)
        return table.reshape(-1, len(terms), 4)

    def _update_critic(self, term: Term, moments: Moments) -> None:
        stream, critic = term.stream, self.model.critics.get(term.stream.name)
        if critic is None:
            return
        critic.unit.fill_(stream.unit)
        total, unexplained = moments.m2[_TARGET], moments.m2[_RESIDUAL]
        self.explained_variance[stream.name] = float(1 - unexplained / total) if total else 0.0
        if stream.popart:
            stream.popart.update(_column(moments, _TARGET))
            critic.rescale(stream.popart.mean, stream.popart.std)

    def _targets(self, batch: Batch, table: np.ndarray) -> Targets:
        critics = list(enumerate(self.model.critics.values()))
        returns, values = (
            [batch.tensor((table[:, index, column] - float(c.mean)) / float(c.std)) for index, c in critics]
            for column in (_TARGET, _VALUE)
        )
        return Targets(table[:, :, _ADVANTAGE], returns, values)


class _Steps(NamedTuple):
    """The arguments of the estimators, `[T, B]` each."""

    rewards: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    gamma: np.ndarray


def _steps(
    rollout: Rollout, settings: StreamSettings, signal: np.ndarray, values: np.ndarray, at_limits: np.ndarray
) -> _Steps:
    skipped = ~rollout.valid
    gamma = np.where(skipped, 1.0, settings.gamma)
    if settings.episodic:
        ended = rollout.ended | skipped
        return _Steps(
            signal,
            values[:-1],
            np.where(ended, at_limits, values[1:]),
            rollout.terminated | skipped,
            ended,
            gamma,
        )
    values, never = values.copy(), np.zeros_like(skipped)
    for t in np.flatnonzero(skipped.any(1))[::-1]:  # a step that is no transition takes no time
        values[t, skipped[t]] = values[t + 1, skipped[t]]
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
