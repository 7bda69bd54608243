"""The gradients of SAC's and TD3's losses, for all of a body's shards in one pass."""

import ctypes
import math
from collections.abc import Iterator, Sequence

import numpy as np

from dppo.algorithms.continuous_q import ContinuousQLearning
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.algorithms.sac import Sac
from dppo.algorithms.td3 import Td3
from dppo.kernels import library as c
from dppo.kernels.library import address, library
from dppo.kernels.network import Network, offsets_of
from dppo.nets.actor_critic import ACTOR
from dppo.optim.losses import LossSummary


class ContinuousQKernel:
    """Each method takes one batch for each body, whose shards' rows of gradients follow each other."""

    def __init__(self, algorithm: ContinuousQLearning) -> None:
        self.algorithm, self.is_soft = algorithm, isinstance(algorithm, Sac)
        learners = algorithm.learner, algorithm.critic_learner
        self.offsets = {key: at for own in learners for key, at in offsets_of(own.parameters).items()}
        self.online = [Network(model, self.offsets) for model in algorithm.models]
        self.target = [Network(model) for model in algorithm.target_models]
        self.target_versions: list[object] = [None] * len(self.target)
        self.twins = {
            name: [own.tower_name for own in critics] for name, critics in algorithm.models[0].twins.items()
        }

    def __call__(self, batches: Sequence[ReplayBatch], rows: np.ndarray) -> list[LossSummary]:
        """Of `critic_loss`."""
        return [own for pair in _by_body(batches, rows) for own in self._critic_gradients(*pair)]

    def actor_gradients(self, batches: Sequence[ReplayBatch], rows: np.ndarray) -> list[LossSummary]:
        return [own for pair in _by_body(batches, rows) for own in self._actor_gradients(*pair)]

    def _targets(self, batch: ReplayBatch) -> np.ndarray:
        """`[streams, N]`"""
        online, target = self.online[batch.body], self.target[batch.body]
        if self.target_versions[batch.body] is not self.algorithm.target_version:
            self.target_versions[batch.body] = self.algorithm.target_version
            target.refresh()
        actor, noise = (online if self.is_soft else target).towers[ACTOR], batch.noise[0]
        outputs = actor.run(actor.encode(batch.next_obs.inputs))
        actions, log_probs = np.empty(noise.shape, np.float32), np.empty(len(noise), np.float32)
        arrays = outputs, noise if self.is_soft else np.zeros_like(noise), actions, log_probs
        library().sample_bounded(ctypes.byref(online.policy), len(noise), *map(address, arrays))
        if isinstance(self.algorithm, Td3):
            actions = self.algorithm.smoothed(actions, noise)
        inputs = np.concatenate([self._features(batch.body, batch.next_obs.inputs), actions], 1)
        values = np.array(
            [
                np.minimum.reduce([target.towers[own].run(inputs)[:, 0] for own in twins])
                for twins in self.twins.values()
            ]
        )
        values[0] -= self._temperature(batch.body) * log_probs
        return (batch.returns + batch.discounts * values).astype(np.float32)

    def _critic_gradients(self, batch: ReplayBatch, rows: np.ndarray) -> list[LossSummary]:
        online, model = self.online[batch.body], self.algorithm.models[batch.body]
        online.refresh()
        inputs = np.concatenate([self._features(batch.body, batch.obs.inputs), batch.actions], 1)
        only_output, columns = np.zeros(len(batch), np.int64), {}
        for (name, twins), targets in zip(self.twins.items(), self._targets(batch), strict=True):
            sums = np.zeros((len(rows), 2))
            for twin in twins:
                library().q_gradients(
                    *(ctypes.byref(online.towers[twin].struct), len(rows), address(batch.bounds, "int64")),
                    *(address(inputs), address(only_output, "int64"), address(targets)),
                    *(
                        self.algorithm.config.q_loss == "huber",
                        address(rows),
                        rows.shape[1],
                        address(sums, "float64"),
                    ),
                )
            columns[f"{name}/value_loss"] = sums[:, 0]
            columns[f"{name}/q"] = sums[:, 1] * (float(model.critics[name].unit) / len(twins))
        return _summaries(batch, columns)

    def _actor_gradients(self, batch: ReplayBatch, rows: np.ndarray) -> list[LossSummary]:
        algorithm, online = self.algorithm, self.online[batch.body]
        online.refresh()
        used = [
            (online.towers[twin].struct, place > 0, weight)
            for twins, weight in zip(self.twins.values(), algorithm.stream_weights[batch.body], strict=True)
            for place, twin in enumerate(twins if self.is_soft else twins[:1])
            if weight or twins is next(iter(self.twins.values()))
        ]
        structs, places, factors = zip(*used, strict=True)
        towers, is_twin, weights = (
            (c.Tower * len(used))(*structs),
            np.array(places, np.int64),
            np.array(factors, "f"),
        )
        actor, temperature = online.towers[ACTOR], self._temperature(batch.body)
        loss = c.ActorLoss(
            *map(ctypes.addressof, (actor.struct, towers, online.policy)),
            *(len(used), address(is_twin, "int64"), address(weights), temperature),
        )
        noise, sums = batch.noise[1] * np.float32(self.is_soft), np.zeros((len(rows), 2))
        inputs = actor.encode(batch.obs.inputs), self._features(batch.body, batch.obs.inputs), noise
        library().actor_gradients(
            *(ctypes.byref(loss), len(rows), address(batch.bounds, "int64"), *map(address, inputs)),
            *(address(rows), rows.shape[1], address(sums, "float64")),
        )
        columns = {"policy/loss": temperature * sums[:, 1] - sums[:, 0]}
        if isinstance(algorithm, Sac):
            parameter = algorithm.models[batch.body].log_temperature
            excess = -sums[:, 1] - algorithm.target_entropy(batch.body) * np.diff(batch.bounds)
            rows[:, self.offsets[parameter]] = excess
            columns |= {"policy/temperature_loss": excess * parameter.item(), "policy/entropy": -sums[:, 1]}
        return _summaries(batch, columns)

    def _features(self, body: int, inputs: dict) -> np.ndarray:
        """What all critics see of an observation."""
        return self.online[body].towers[next(iter(self.twins.values()))[0]].encode(inputs)

    def _temperature(self, body: int) -> float:
        algorithm = self.algorithm
        return math.exp(algorithm.models[body].log_temperature.item()) if isinstance(algorithm, Sac) else 0.0


def _by_body(batches: Sequence[ReplayBatch], rows: np.ndarray) -> Iterator[tuple[ReplayBatch, np.ndarray]]:
    rows[...] = 0
    return zip(batches, rows.reshape(len(batches), -1, rows.shape[1]), strict=True)


def _summaries(batch: ReplayBatch, columns: dict[str, np.ndarray]) -> list[LossSummary]:
    by_shard = zip(np.diff(batch.bounds).tolist(), np.array([*columns.values()]).T.tolist(), strict=True)
    return [LossSummary(count, dict(zip(columns, sums, strict=True))) for count, sums in by_shard]
