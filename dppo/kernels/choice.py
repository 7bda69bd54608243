"""The one place that decides which kernels stand in for torch."""

import contextlib
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from dppo.algorithms import PPO, A2c, DoubleDqn, Dqn, Sac, Sarsa, Td3
from dppo.algorithms.base import Algorithm, Body
from dppo.algorithms.continuous_q import ContinuousQLearning
from dppo.algorithms.on_policy import OnPolicy
from dppo.algorithms.q_learning import QLearning
from dppo.config import Config
from dppo.device.storage import HOST
from dppo.kernels import checks, optimizer
from dppo.kernels.acting import CompiledActors
from dppo.kernels.continuous_q import ContinuousQKernel
from dppo.kernels.library import ACTIVATIONS, MOST_LAYERS, Unavailable, library
from dppo.kernels.network import Network
from dppo.kernels.policy_gradient import CompiledPasses, PolicyGradientKernel
from dppo.kernels.q_gradient import QKernel
from dppo.kernels.recurrence import recur
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.continuous_q import NoisyTanh, TanhGaussian
from dppo.nets.distributions import Categoricals, Gaussian, Mixed
from dppo.nets.memory import Memory
from dppo.nets.q import Exploring
from dppo.optim.optimizers import Adam
from dppo.spaces.interface import Interface

_KERNELS: dict[type, Callable[[Any], Any]] = {
    PPO: partial(PolicyGradientKernel, is_clipped=True),
    A2c: partial(PolicyGradientKernel, is_clipped=False),
    Dqn: partial(QKernel, next_action="target's best"),
    DoubleDqn: partial(QKernel, next_action="online's best"),
    Sarsa: partial(QKernel, next_action="taken"),
    Sac: ContinuousQKernel,
    Td3: ContinuousQKernel,
}
_LOSS_METHODS = (
    "loss",
    "actor_terms",
    "critic_terms",
    "policy_loss",
    "value_of_step",
    "targets",
    "next_values",
    "actor_loss",
)
_EDITED = "gives other numbers than its compiled kernel, so it has probably been edited"
log = logging.getLogger(__name__)


@torch.enable_grad()
def accelerate(algorithm: Algorithm) -> str:
    """Installs the kernels that fit, and returns a line that says how gradients are computed."""
    if not algorithm.config.numpy_path or algorithm.storage is not HOST:
        return "Gradients come from autograd."
    try:
        library()
    except Unavailable as error:
        log.warning("%s. All runs in torch, which is slower and rounds otherwise.", error)
        return "Gradients come from autograd."
    _install_general_kernels(algorithm)
    reasons = [_install_passes(algorithm, body) for body in algorithm.bodies]
    reason = next(filter(None, reasons), None) or _install_gradient(algorithm)
    if reason and reason.endswith(_EDITED):
        log.warning("%s. It runs in torch, which is slower; --no-numpy-path silences this.", reason)
    if reason:
        return f"Gradients come from autograd, because {reason}."
    return "Gradients come from compiled kernels, which agree with autograd."


def compiled_actors(model: ActorCritic, interface: Interface, config: Config) -> CompiledActors | None:
    """For a saved policy, if the kernels can run it."""
    is_on_cpu = all(own.is_cpu and own.dtype == torch.float32 for own in model.parameters())
    with contextlib.suppress(Unavailable):
        if config.numpy_path and is_on_cpu and not why_not_compiled(model, interface, config):
            return CompiledActors(model)
    return None


def built_in_loss(kind: type[Algorithm]) -> type | None:
    """The built-in algorithm whose loss this one has, if it has one's."""
    parent = next((own for own in kind.__mro__ if own in _KERNELS), None)
    is_same = all(getattr(kind, name, None) is getattr(parent, name, None) for name in _LOSS_METHODS)
    return parent if is_same else None


def rounds_alike_anywhere(algorithm: Algorithm) -> bool:
    """Whether its own arithmetic gives the same bits on any x86-64 processor with AVX2."""
    config = algorithm.config
    uses_torch = config.curiosity or config.optimizer not in ("adam", "rmsprop")
    uses_torch = uses_torch or (isinstance(algorithm, Sarsa) and config.exploration == "boltzmann")
    is_on_cpu = algorithm.bodies[0].model.device.type == "cpu"
    return is_on_cpu and (config.portable or (algorithm.fast_gradient is not None and not uses_torch))


def why_not_compiled(model: ActorCritic, interface: Interface, config: Config) -> str | None:
    """Why the kernels can't run this model, if they can't."""
    if (
        interface.observations.has_images
        or config.encoder
        or any([*tower.encoder.parameters()] for tower in model.towers.values())
    ):
        return "the observation's encoder has weights"
    if config.feature_norm or config.activation not in ACTIVATIONS:
        return "the network has --feature-norm, or another activation than tanh, relu or elu"
    if max(len(config.hidden), len(config.critic_hidden or ())) + len(model.critics) + 3 > MOST_LAYERS:
        return "the network is too deep for the kernels"
    kinds = {type(part) for part in model.distribution.modules()}
    if kinds - {Gaussian, Categoricals, Mixed, Exploring, TanhGaussian, NoisyTanh} or (
        Gaussian in kinds and config.state_dependent_std
    ):
        return "the policy is not made of choices and of Gaussians with a fixed sigma"
    if config.torch_threads > 1:
        return "the kernels would use only one of the --torch-threads"
    return None if checks.acting_agrees(model, interface) else f"the network {_EDITED}"


def _install_general_kernels(algorithm: Algorithm) -> None:
    """Those that serve any model."""
    for memory in nn.ModuleList(algorithm.networks()).modules():
        if isinstance(memory, Memory):
            memory.kernel = recur if checks.recurrence_agrees(memory) else None
            if not memory.kernel:
                log.warning("the recurrent memory %s. It runs in torch, which is slower.", _EDITED)
    algorithm.reducer.add_digits = optimizer.add_digits
    for learner in algorithm.learners:
        learner.reducer.add_rows = optimizer.add_rows
        if isinstance(adam := learner.optimizer, Adam) and checks.adam_agrees():
            adam.update = optimizer.adam_update


def _install_passes(algorithm: Algorithm, body: Body) -> str | None:
    """Those that take no gradient. Returns why it didn't, if it didn't."""
    if reason := why_not_compiled(body.model, body.interface, body.config):
        return reason
    if isinstance(algorithm, OnPolicy):
        body.fast_passes = CompiledPasses(body.model, Network(body.model))
        if not checks.passes_agree(body):
            body.fast_passes = None
            return f"the critic {_EDITED}"
    body.fast_actor = CompiledActors(body.acting_model)
    return None


def _install_gradient(algorithm: Algorithm) -> str | None:
    """Returns why it didn't, if it didn't."""
    built_in = built_in_loss(type(algorithm))
    if not built_in or vars(algorithm).keys() & _LOSS_METHODS:
        return "the loss is not a built-in one"
    assert isinstance(algorithm, OnPolicy | QLearning | ContinuousQLearning)
    if isinstance(algorithm, QLearning) and algorithm.online.concat:
        return "the bodies' networks are concatenated"
    if any(stream.trains_the_policy for stream in algorithm.bodies[0].streams):
        return "curiosity trains the policy's encoder"
    parameters = {parameter for body in algorithm.bodies for parameter in body.model.parameters()}
    learners = algorithm.learners if isinstance(algorithm, ContinuousQLearning) else [algorithm.learner]
    if not parameters <= {parameter for learner in learners for parameter in learner.parameters}:
        return "some weights are frozen or have an optimizer of their own"
    if not checks.gradient_agrees(algorithm, kernel := _KERNELS[built_in](algorithm)):
        return f"the loss {_EDITED}"
    algorithm.fast_gradient = kernel
    return None
