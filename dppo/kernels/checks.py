"""Holds each kernel against torch on made-up data, so that an edit to a loss or a network is never ignored.

The data is spread widely, so that it reaches every branch of a clip, which a run's first minibatch doesn't.
It depends on the config alone, so every rank and every resume comes to the same verdict.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dppo.algorithms.base import Algorithm, Body
from dppo.algorithms.continuous_q import ContinuousQLearning
from dppo.algorithms.on_policy import OnPolicy
from dppo.algorithms.q_learning import QLearning
from dppo.algorithms.q_network import QInputs
from dppo.algorithms.replay_batches import ReplayBatch
from dppo.data.rollout import Rollout
from dppo.data.rollout_buffer import RolloutBuffer
from dppo.kernels.acting import CompiledActors
from dppo.kernels.optimizer import adam_update
from dppo.kernels.recurrence import recur
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.memory import Memory
from dppo.optim import optimizers
from dppo.optim.learner import Kernel, Learner
from dppo.optim.losses import Loss
from dppo.rollout.actor import MakeActor, TorchActor
from dppo.spaces.interface import MASK, Interface

_STEPS, _ENVS = 2, 32
_TOLERANCE = 2e-4
Compiled = OnPolicy | QLearning | ContinuousQLearning


@torch.no_grad()
def acting_agrees(model: ActorCritic, interface: Interface) -> bool:
    try:
        compiled = CompiledActors(model)
    except ValueError:  # it has weights of other shapes than a plain network's
        return False
    ours, theirs = (
        _made_up_rollout(model, interface, actor, 0) for actor in (compiled, partial(TorchActor, model))
    )
    allowed = theirs.outputs > -1e8  # a masked logit would hide the others
    return _agree([ours.actions], [theirs.actions]) and _agree(
        [ours.outputs * allowed], [theirs.outputs * allowed]
    )


def recurrence_agrees(memory: Memory) -> bool:
    rng, layer = np.random.default_rng(0), memory.from_state
    gates = torch.tensor(_normal(rng, 3, 2, layer.out_features))
    state = torch.tensor(_normal(rng, 3, 2, memory.state_size))
    keep = torch.tensor([[1.0, 1], [1, 0], [1, 1]])
    ours = recur(gates.requires_grad_(), state[0], keep, layer.weight, layer.bias)
    theirs = memory.unrolled(gates, state[0], keep)
    return _agree(*([y.detach(), *torch.autograd.grad(y.sin().sum(), gates)] for y in (ours, theirs)))


def adam_agrees() -> bool:
    ours, theirs = (np.random.default_rng(0).random((4, 50), np.float32) for _ in range(2))
    for update, (weights, mean, square, grad) in ((adam_update, ours), (optimizers.adam_update, theirs)):
        update(weights, mean, square, grad, 0.9, 0.99, 0.1, 0.01)
    return np.array_equal(ours, theirs)


def passes_agree(body: Body) -> bool:
    assert body.fast_passes
    rollout = _made_up_rollout(body.model, body.interface, CompiledActors(body.model), 0)
    buffer = _rollout_buffer(body.model, rollout, np.random.default_rng(0))
    (ours,), theirs = body.fast_passes.values([buffer]), buffer.values()
    return not theirs or _agree(*([part for pair in own.values() for part in pair] for own in (ours, theirs)))


def gradient_agrees(algorithm: Compiled, kernel: Any) -> bool:
    """A second try keeps rounding at the kink of a ReLU or a clip from passing for a difference."""
    return all(any(_trial(algorithm, body, kernel, seed) for seed in (0, 1)) for body in algorithm.bodies)


def _trial(algorithm: Compiled, body: Body, kernel: Any, seed: int) -> bool:
    rng, learner = np.random.default_rng(seed), algorithm.learner
    with _perturbed_weights(algorithm, rng):
        rollout = _made_up_rollout(body.model, body.interface, CompiledActors(body.model), seed)
        if isinstance(algorithm, OnPolicy):
            buffer = _rollout_buffer(body.model, rollout, rng)
            buffer.shuffle(1, _STEPS, 0, rng)
            part = buffer, buffer.minibatch_indices[0]
            return _same_gradient(learner, partial(kernel, [part]), algorithm.loss(*part))
        batch = _replay_batch(algorithm.bodies.index(body), body.model, rollout, rng)
        if isinstance(algorithm, QLearning):
            return _same_gradient(learner, partial(kernel, [batch]), algorithm.loss(batch))
        batch.actions, batch.noise = rollout.actions[0], 2 * _normal(rng, 2, *rollout.actions[0].shape)
        of_actor = learner, partial(kernel.actor_gradients, [batch]), algorithm.actor_loss(batch)
        of_critics = algorithm.critic_learner, partial(kernel, [batch]), algorithm.loss(batch)
        return _same_gradient(*of_actor) and _same_gradient(*of_critics)


def _same_gradient(learner: Learner, kernel: Kernel, loss: Loss) -> bool:
    row, parameters, sums = torch.zeros(1, len(learner.weights)), learner.parameters, loss.summary().sums
    (found,) = kernel(row.numpy())
    total = torch.stack([weight * value for weight, value in loss.terms.values()]).sum()
    expected = torch.autograd.grad(total, parameters, allow_unused=True, materialize_grads=True)
    if found.sums.keys() != sums.keys() or not _agree(optimizers.views(row[0], parameters), expected):
        return False
    return _agree([float(found.sums[name]) for name in sums], [float(value) for value in sums.values()])


@contextmanager
def _perturbed_weights(algorithm: Algorithm, rng: np.random.Generator) -> Iterator[None]:
    """At the start, heads are near zero and a target network equals the online one, which would hide errors."""
    saved = [learner.weights.clone() for learner in algorithm.learners]
    for learner in algorithm.learners:
        learner.weights += torch.from_numpy(0.05 * _normal(rng, len(learner.weights)))
    try:
        yield
    finally:
        for learner, weights in zip(algorithm.learners, saved, strict=True):
            learner.weights.copy_(weights)


def _made_up_rollout(model: ActorCritic, interface: Interface, make_actor: MakeActor, seed: int) -> Rollout:
    rng, policy, shape = np.random.default_rng(seed), model.distribution, (_STEPS + 1, _ENVS)
    obs, frames = dict[str, np.ndarray](), interface.frames
    for name, field in interface.observations.fields.items():
        if counts := field.categories:
            obs[name] = rng.integers(counts, size=(*shape, frames, len(counts))) + np.cumsum(counts) - counts
        else:
            obs[name] = 3 * _normal(rng, *shape, frames, *field.shape)
    if interface.mask_key:
        counts = interface.actions.categories
        obs[MASK] = rng.random((*shape, sum(counts))) < 0.7
        obs[MASK][..., np.cumsum(counts) - 1] = True
    rollout = Rollout.blank(
        _STEPS, {name: own[0] for name, own in obs.items()}, policy.size, policy.outputs, 0
    )
    rollout.obs, rollout.starts, rollout.valid[:] = obs, rng.random(shape) < 0.3, True
    rollout.ended[0, 0], rollout.final_obs = True, {name: own[-1, :1] for name, own in obs.items()}
    actor = make_actor(rollout, [_normal(rng, _STEPS, _ENVS, policy.noise)], [_made_up_states(model, rng)])
    for t in range(_STEPS):
        actor.act(t)
    actor.finish()
    return rollout


def _made_up_states(model: ActorCritic, rng: np.random.Generator) -> dict[str, Tensor]:
    return {name: torch.tensor(_normal(rng, *own.shape)) for name, own in model.blank_states(_ENVS).items()}


def _rollout_buffer(model: ActorCritic, rollout: Rollout, rng: np.random.Generator) -> RolloutBuffer:
    buffer, samples = RolloutBuffer(rollout, model, _made_up_states(model, rng), rng), _STEPS * _ENVS
    for name in model.critic_memories:
        buffer.states[name] = buffer.first_states[name].repeat(_STEPS + 1, 1)
    buffer.old_log_probs += torch.from_numpy(1.2 * _normal(rng, samples))
    buffer.advantages = torch.from_numpy(3 * _normal(rng, samples, len(model.critics) or 1))
    buffer.returns = {name: torch.from_numpy(3 * _normal(rng, samples)) for name in model.critics}
    buffer.old_values = {name: torch.from_numpy(_normal(rng, samples)) for name in model.critics}
    return buffer


def _replay_batch(number: int, model: ActorCritic, rollout: Rollout, rng: np.random.Generator) -> ReplayBatch:
    obs, next_obs = (
        QInputs(model.prepare({name: own[t] for name, own in rollout.obs.items()})) for t in (0, 1)
    )
    actions, next_actions = (rng.integers(low, model.distribution.outputs, _ENVS) for low in (0, -1))
    shape = len(model.critics), _ENVS
    returns, discounts = 2 * rng.normal(size=shape), rng.random(shape)
    return ReplayBatch(number, np.array([0, _ENVS]), obs, next_obs, actions, next_actions, returns, discounts)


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
