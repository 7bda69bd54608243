"""Holds each kernel against torch on made-up data, so that an edit to a loss or a network is never ignored.

The data is spread widely, so that it reaches every branch of a clip, which a run's first minibatch doesn't.
It depends on the config alone, so every rank and every resume comes to the same verdict.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.base import Algorithm, Body
from dppo.algorithms.on_policy import OnPolicy
from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import QInputs
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.kernels.acting import numpy_actor
from dppo.kernels.recurrence import recur
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.memory import Memory
from dppo.optim.losses import LossSummary
from dppo.spaces.interface import Interface

_SAMPLES = 64
_TOLERANCE = 2e-4


@torch.no_grad()
def acting_agrees(model: ActorCritic, interface: Interface) -> bool:
    try:
        rollout, noise = _made_up_step(model, interface, np.random.default_rng(0))
    except ValueError:  # it has weights of other shapes than a dense network's
        return False
    obs = {name: values[0] for name, values in rollout.obs.items()}
    actions, outputs = model.act(obs, {}, torch.from_numpy(noise[0]))
    return _agree([rollout.actions[0]], [actions]) and _agree([rollout.outputs[0]], [outputs])


def recurrence_agrees(memory: Memory) -> bool:
    rng, layer = np.random.default_rng(0), memory.from_state
    gates = torch.tensor(_normal(rng, 3, 2, layer.out_features))
    state = torch.tensor(_normal(rng, 3, 2, memory.state_size))
    keep = torch.tensor([[1.0, 1], [1, 0], [1, 1]])
    ours = recur(gates.requires_grad_(), state[0], keep, layer.weight, layer.bias)
    theirs = memory.unrolled(gates, state[0], keep)
    return _agree(*([y.detach(), *torch.autograd.grad(y.sin().sum(), gates)] for y in (ours, theirs)))


def gradient_agrees(algorithm: OnPolicy | QLearning, kernel: Callable[..., LossSummary]) -> bool:
    """A second try keeps rounding at the kink of a ReLU or a clip from passing for a difference."""
    return all(any(_trial(algorithm, body, kernel, seed) for seed in (0, 1)) for body in algorithm.bodies)


def _trial(
    algorithm: OnPolicy | QLearning, body: Body, kernel: Callable[..., LossSummary], seed: int
) -> bool:
    rng, parameters = np.random.default_rng(seed), algorithm.learner.parameters
    with _perturbed_weights(algorithm, rng):
        rollout, _ = _made_up_step(body.model, body.interface, rng)
        arguments: tuple[Any, ...]
        if isinstance(algorithm, QLearning):
            arguments = (_replay_batch(algorithm.bodies.index(body), body.model, rollout, rng),)
        else:
            arguments = _rollout_buffer(body.model, rollout, rng), np.arange(_SAMPLES)
        gradients: dict[Tensor, np.ndarray] = {p: np.zeros(p.shape, np.float32) for p in parameters}
        found, loss = kernel(*arguments, gradients).sums, algorithm.loss(*arguments)
        total = torch.stack([weight * value for weight, value in loss.terms.values()]).sum()
        expected = torch.autograd.grad(total, parameters, allow_unused=True, materialize_grads=True)
    sums = loss.summary().sums
    if found.keys() != sums.keys() or not _agree(list(gradients.values()), expected):
        return False
    return _agree([float(found[name]) for name in sums], [float(value) for value in sums.values()])


@contextmanager
def _perturbed_weights(algorithm: Algorithm, rng: np.random.Generator) -> Iterator[None]:
    """At the start, heads are near zero and a target network equals the online one, which would hide errors."""
    weights = algorithm.learner.weights
    saved = weights.clone()
    weights += torch.from_numpy(0.05 * _normal(rng, len(weights)))
    try:
        yield
    finally:
        weights.copy_(saved)


def _made_up_step(
    model: ActorCritic, interface: Interface, rng: np.random.Generator
) -> tuple[Rollout, np.ndarray]:
    policy, fields = model.distribution, interface.observations.fields
    obs = {name: 3 * _normal(rng, 2, _SAMPLES, 1, *field.shape) for name, field in fields.items()}
    rollout = Rollout.blank(1, {name: own[0] for name, own in obs.items()}, policy.size, policy.outputs, 0)
    rollout.obs, noise = obs, _normal(rng, 1, _SAMPLES, policy.noise)
    numpy_actor(model, rollout, noise)(0)
    return rollout, noise


def _rollout_buffer(model: ActorCritic, rollout: Rollout, rng: np.random.Generator) -> RolloutBuffer:
    rollout.log_probs = model.log_probs(rollout.outputs, rollout.actions)
    buffer = RolloutBuffer(rollout, model, {}, rng)
    buffer.old_log_probs += torch.from_numpy(1.2 * _normal(rng, _SAMPLES))
    buffer.advantages = torch.from_numpy(3 * _normal(rng, _SAMPLES, len(model.critics) or 1))
    buffer.returns = {name: torch.from_numpy(3 * _normal(rng, _SAMPLES)) for name in model.critics}
    buffer.old_values = {name: torch.from_numpy(_normal(rng, _SAMPLES)) for name in model.critics}
    return buffer


def _replay_batch(number: int, model: ActorCritic, rollout: Rollout, rng: np.random.Generator) -> ReplayBatch:
    obs, next_obs = (QInputs(model.prepare({"vector": own})) for own in rollout.obs["vector"])
    actions, next_actions = (rng.integers(low, model.distribution.outputs, _SAMPLES) for low in (0, -1))
    shape = len(model.critics), _SAMPLES
    returns, discounts = 2 * rng.normal(size=shape), rng.random(shape)
    return ReplayBatch(number, obs, next_obs, actions, next_actions, returns, discounts)


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _agree(found: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Each array on its own scale, but for one that is tiny beside the others."""
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(found, expected, strict=True)]
    floor = 0.01 * max(np.linalg.norm(b) for _, b in pairs)
    return all(
        a.shape == b.shape and np.linalg.norm(a - b) <= _TOLERANCE * (np.linalg.norm(b) + floor)
        for a, b in pairs
    )
