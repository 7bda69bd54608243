"""The one place that decides which kernels stand in for torch."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from dppo.algorithms import PPO, A2c, DoubleDqn, Dqn, Sarsa
from dppo.algorithms.base import Algorithm
from dppo.algorithms.on_policy import OnPolicy
from dppo.algorithms.q_learning import QLearning
from dppo.config import Config
from dppo.kernels import checks
from dppo.kernels.acting import numpy_actor
from dppo.kernels.mlp import ACTIVATIONS
from dppo.kernels.policy_gradient import PolicyGradientKernel, a2c_surrogate, ppo_surrogate
from dppo.kernels.q_gradient import QKernel
from dppo.kernels.recurrence import recur
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.distributions import Categoricals, Gaussian
from dppo.nets.memory import Memory
from dppo.spaces.interface import Interface
from dppo.spaces.observations import CRITIC

_KERNELS: dict[type, Callable[[Any], Any]] = {
    PPO: partial(PolicyGradientKernel, surrogate=ppo_surrogate),
    A2c: partial(PolicyGradientKernel, surrogate=a2c_surrogate),
    Dqn: partial(QKernel, next_action="target's best"),
    DoubleDqn: partial(QKernel, next_action="online's best"),
    Sarsa: partial(QKernel, next_action="taken"),
}
_LOSS_METHODS = (
    "loss",
    "actor_terms",
    "critic_terms",
    "policy_loss",
    "value_of_step",
    "targets",
    "next_values",
)
_EDITED = "gives other numbers than its NumPy kernel, so it has probably been edited"
log = logging.getLogger(__name__)


@torch.enable_grad()
def accelerate(algorithm: Algorithm) -> str:
    """Installs the kernels that fit, and returns a line that says how gradients are computed."""
    if not algorithm.config.numpy_path or algorithm.bodies[0].model.device.type != "cpu":
        return "Gradients come from autograd."
    for memory in nn.ModuleList(algorithm.networks()).modules():
        if isinstance(memory, Memory):
            memory.kernel = recur if checks.recurrence_agrees(memory) else None
            if not memory.kernel:
                log.warning("the recurrent memory %s. It runs in torch, which is slower.", _EDITED)
    reasons = []
    for body in algorithm.bodies:
        reasons.append(why_not_dense(body.model, body.interface, body.config))
        body.fast_actor = None if reasons[-1] else numpy_actor
    reason = next(filter(None, reasons), None) or _install_gradient(algorithm)
    if reason and reason.endswith(_EDITED):
        log.warning("%s. It runs in torch, which is slower; --no-numpy-path silences this.", reason)
    if reason:
        return f"Gradients come from autograd, because {reason}."
    return "Gradients come from NumPy kernels, which agree with autograd."


def why_not_dense(model: ActorCritic, interface: Interface, config: Config) -> str | None:
    """Why the NumPy kernels can't run this model, if they can't."""
    policy, fields = model.distribution, set(interface.observations.fields)
    if fields - {CRITIC + "vector"} != {"vector"} or config.frames > 1 or config.encoder:
        return "the observation is not one plain vector"
    if config.memory or config.layer_norm or config.feature_norm or config.activation not in ACTIVATIONS:
        return "the network has other layers than dense ones with tanh or relu"
    if not all(len(tower.mlp.layers) for tower in model.towers.values()):
        return "a network has no hidden layer"
    is_gaussian = type(policy) is Gaussian and not config.state_dependent_std
    is_one_choice = isinstance(policy, Categoricals) and len(interface.actions.categories) == 1
    if interface.mask_key or not (is_gaussian or is_one_choice):
        return "the policy is neither a Gaussian with a fixed sigma nor one unmasked choice"
    return None if checks.acting_agrees(model, interface) else f"the network {_EDITED}"


def _install_gradient(algorithm: Algorithm) -> str | None:
    """Returns why it didn't, if it didn't."""
    built_in = next((kind for kind in type(algorithm).__mro__ if kind in _KERNELS), None)
    own_methods = [getattr(getattr(algorithm, name, None), "__func__", None) for name in _LOSS_METHODS]
    if not built_in or own_methods != [getattr(built_in, name, None) for name in _LOSS_METHODS]:
        return "the loss is not a built-in one"
    assert isinstance(algorithm, OnPolicy | QLearning)
    if isinstance(algorithm, QLearning) and algorithm.online.concat:
        return "the bodies' networks are concatenated"
    if any(stream.trains_the_policy for stream in algorithm.bodies[0].streams):
        return "curiosity trains the policy's encoder"
    parameters = {parameter for body in algorithm.bodies for parameter in body.model.parameters()}
    if not parameters <= set(algorithm.learner.parameters):
        return "some weights are frozen or have an optimizer of their own"
    if not checks.gradient_agrees(algorithm, kernel := _KERNELS[built_in](algorithm)):
        return f"the loss {_EDITED}"
    algorithm.fast_gradient = kernel
    return None
