"""The passes of a policy gradient over its rollout buffers: values, log-probabilities, and the loss's gradient."""

import ctypes
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch

from dppo.algorithms.base import Algorithm
from dppo.data.rollout_buffer import RolloutBuffer, Values
from dppo.kernels import library as c
from dppo.kernels.library import address, library
from dppo.kernels.network import Network, offsets_of
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.optim.losses import LossSummary
from dppo.spaces.interface import MASK

_SUMS = ["policy/kl", "policy/clip_fraction", "policy/loss", "policy/entropy", "policy/sigma_penalty"]
"""As in c/policy_gradient.h, after the number of samples and before the value losses."""


class CompiledPasses:
    """Stands in for the methods of `RolloutBuffer` that have these names, for several buffers at once."""

    def __init__(self, model: ActorCritic, network: Network) -> None:
        self.model, self.network = model, network
        self.encoded: WeakKeyDictionary[RolloutBuffer, dict[str, np.ndarray]] = WeakKeyDictionary()

    def inputs(self, buffer: RolloutBuffer) -> dict[str, np.ndarray]:
        """Each tower's, `[(T + 1) * B, width]`."""
        if buffer not in self.encoded:
            self.encoded[buffer] = {
                name: own.encode(buffer.inputs) for name, own in self.network.towers.items()
            }
        return self.encoded[buffer]

    def values(self, buffers: Sequence[RolloutBuffer]) -> list[Values]:
        self.network.refresh()
        by_tower: dict[str, list[tuple[str, float, float]]] = {}
        for name, critic in self.model.critics.items():
            by_tower.setdefault(critic.tower_name, []).append((name, float(critic.mean), float(critic.std)))
        results: list[Values] = [{} for _ in buffers]
        for buffer, result in zip(buffers, results, strict=True):
            truncated = buffer.rollout.truncated
            for tower, critics in by_tower.items():
                outputs, after = self._run(buffer, tower)
                finals = self._at_limits(buffer, tower, after) if truncated.any() else outputs[:0]
                for column, (name, mean, std) in enumerate(critics, -len(critics)):
                    at_limits = np.zeros(truncated.shape)
                    at_limits[truncated] = finals[:, column].astype(float) * std + mean
                    result[name] = (
                        outputs[:, column].astype(float).reshape(-1, buffer.width) * std + mean,
                        at_limits,
                    )
                if after is not None and tower != ACTOR:
                    buffer.keep_states(tower, torch.from_numpy(after))
        return results

    def current_log_probs(self, buffers: Sequence[RolloutBuffer]) -> list[np.ndarray]:
        self.network.refresh()
        results, policy = [], self.model.distribution
        for buffer in buffers:
            heads, after = self._run(buffer, ACTOR)
            if after is not None:
                buffer.keep_states(ACTOR, torch.from_numpy(after))
            outputs = torch.from_numpy(heads[:, : policy.outputs].copy())
            outputs = policy.masked(outputs, buffer.inputs[MASK]) if MASK in buffer.inputs else outputs
            results.append(self.network.log_probs(outputs.numpy(), buffer.actions.numpy()))
        return results

    def _run(self, buffer: RolloutBuffer, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        tower, inputs = self.network.towers[name], self.inputs(buffer)[name]
        if not tower.memory:
            return tower.run(inputs), None
        return tower.run_sequences(inputs, buffer.rollout.starts, buffer.first_states[name].numpy())

    def _at_limits(self, buffer: RolloutBuffer, name: str, after: np.ndarray | None) -> np.ndarray:
        tower, truncated = self.network.towers[name], buffer.rollout.truncated
        inputs = tower.encode(buffer.inputs_at_limits())
        if after is None:
            return tower.run(inputs)
        return tower.run_sequences(inputs, np.zeros((1, len(inputs)), bool), after[:-1][truncated])[0]


class PolicyGradientKernel:
    """The gradient of `PolicyGradient.loss`, with PPO's surrogate or with A2C's."""

    def __init__(self, algorithm: Algorithm, is_clipped: bool) -> None:
        self.algorithm, self.is_clipped = algorithm, is_clipped
        offsets = offsets_of(algorithm.learner.parameters)
        self.passes = {b.model: CompiledPasses(b.model, Network(b.model, offsets)) for b in algorithm.bodies}
        self.names = _SUMS + [f"{name}/value_loss" for name in algorithm.bodies[0].model.critics]
        self.known: list[torch.Tensor] = []
        """The advantages of the buffers that `structs` describes. New ones come with new targets and states."""

    def __call__(
        self, parts: Sequence[tuple[RolloutBuffer, np.ndarray]], rows: np.ndarray
    ) -> list[LossSummary]:
        """`parts` has each shard's buffer and its indices in the minibatch."""
        config = self.algorithm.config
        if len(self.known) != len(parts) or any(
            a is not b.advantages for a, (b, _) in zip(self.known, parts, strict=True)
        ):
            self._describe(parts)
        for passes in self.passes.values():
            passes.network.refresh()
        weights = config.policy_coef, config.value_coef, config.entropy_coef, config.sigma_penalty
        settings = c.LossSettings(self.is_clipped, config.clip, config.value_clip or 0.0, *weights)
        indices = np.concatenate([own for _, own in parts], None)
        counts, sums = (
            np.array([own.shape[-1] for _, own in parts]),
            np.zeros((len(parts), 1 + len(self.names))),
        )
        library().policy_gradients(
            *(
                ctypes.byref(settings),
                self.structs,
                len(parts),
                address(indices, "int64"),
                address(counts, "int64"),
            ),
            *(address(rows), rows.shape[1], address(sums, "float64"), sums.shape[1]),
        )
        summaries = []
        for samples, *own in sums.tolist():
            summaries.append(LossSummary(int(samples), by_name := dict(zip(self.names, own, strict=True))))
            if not config.sigma_penalty:
                del by_name["policy/sigma_penalty"]
        return summaries

    def _describe(self, parts: Sequence[tuple[RolloutBuffer, np.ndarray]]) -> None:
        self.known, self.structs = (
            [buffer.advantages for buffer, _ in parts],
            (c.RolloutBuffer * len(parts))(),
        )
        self.kept = []
        for index, (buffer, indices) in enumerate(parts):
            passes = self.passes[buffer.model]
            network = passes.network
            tables = [
                [address(inputs) for inputs in passes.inputs(buffer).values()],
                [address(buffer.states[name]) if name in buffer.states else 0 for name in network.towers],
                [address(values) for values in buffer.returns.values()],
                [address(values) for values in buffer.old_values.values()],
            ]
            self.kept.append(pointers := [(ctypes.c_void_p * len(table))(*table) for table in tables])
            self.structs[index] = c.RolloutBuffer(
                *(ctypes.addressof(network.tower_structs), len(network.towers), buffer.advantages.shape[1]),
                *(len(indices) if indices.ndim == 2 else 1, ctypes.addressof(network.policy)),
                *map(ctypes.addressof, pointers),
                *map(address, (buffer.actions, buffer.old_log_probs, buffer.advantages)),
                address(buffer.rollout.starts, "bool"),
                address(buffer.inputs[MASK], "bool") if MASK in buffer.inputs else None,
            )
