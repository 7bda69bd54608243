"""A dense actor's steps in NumPy, for a Gaussian with one sigma or for one categorical."""

from collections.abc import Callable

import numpy as np
import torch

from dppo.data.rollout import Rollout
from dppo.kernels.mlp import NumpyMlp, filled
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.nets.distributions import Gaussian
from dppo.nets.normalizers import Normalizer
from dppo.nets.q import QModel


def numpy_actor(model: ActorCritic, rollout: Rollout, noise: np.ndarray) -> Callable[[int], np.ndarray]:
    """A `FastActor` of the collector."""
    tower, head, policy = NumpyMlp.of(model.towers[ACTOR].mlp), _head(model), model.distribution
    raw, clip = rollout.obs["vector"][:, :, 0], model.obs_clip
    outputs, actions = rollout.outputs, rollout.actions
    normalizer = dict(model.normalizers.items()).get("vector")
    moments = (
        (normalizer.shift.numpy(), normalizer.factor.numpy()) if isinstance(normalizer, Normalizer) else None
    )
    if is_gaussian := isinstance(policy, Gaussian):
        noise = noise * np.exp(policy.get_parameter("log_std").detach().numpy())

    def act(t: int) -> np.ndarray:
        obs = raw[t]
        if moments:
            obs = obs - moments[0]
            obs *= moments[1]
            np.minimum(obs, filled(obs.shape, clip), out=obs)
            np.maximum(obs, filled(obs.shape, -clip), out=obs)
        outputs[t] = head.forward(tower.forward(obs.T)).T
        if is_gaussian:
            return np.add(outputs[t], noise[t], out=actions[t])
        actions[t, :, 0] = (outputs[t] + noise[t]).argmax(1)
        return actions[t]

    return act


def outputs_by_row(model: ActorCritic, obs: np.ndarray) -> torch.Tensor:
    """Raw obs `[B, 1, D]` -> `[B, outputs]`. Each row has a product of its own, and so rounds as it would alone."""
    inputs = model.prepare({"vector": obs})["vector"].numpy().swapaxes(1, 2)
    features = NumpyMlp.of(model.towers[ACTOR].mlp).forward(inputs)
    return torch.from_numpy(_head(model).forward(features)[..., 0])


def _head(model: ActorCritic) -> NumpyMlp:
    """A Q network's is the weighted sum of its critics' heads, as they are now."""
    if not isinstance(model, QModel):
        return NumpyMlp.of(model.policy_head)
    pairs = list(zip(model.weights, model.critics.values(), strict=True))
    weight = torch.stack([factor * critic.head.weight for factor, critic in pairs]).sum(0)
    return NumpyMlp((weight, torch.stack([factor * critic.head.bias for factor, critic in pairs]).sum(0)))
