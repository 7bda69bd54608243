"""An actor's steps. An env gets the same bits whatever envs are beside it, so all shards share one pass."""

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from dppo.data.rollout import Rollout
from dppo.kernels.library import address, library
from dppo.kernels.network import Network
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.nets.continuous_q import Bounded
from dppo.nets.q import QModel
from dppo.rollout.actor import States
from dppo.spaces.interface import MASK
from dppo.spaces.observations import Obs


class Stepper:
    """For a fixed number of envs. Its calls are bound to arrays of its own, which each step overwrites."""

    def __init__(self, model: ActorCritic, network: Network, count: int) -> None:
        self.model, self.network, policy = model, network, model.distribution
        self.tower = tower = network.towers[ACTOR]
        sizes = tower.width, tower.outputs, policy.outputs, policy.noise, policy.size
        self.inputs, self.heads, self.outputs, self.noise, self.actions = (_floats(count, n) for n in sizes)
        self.state = _floats(count, tower.memory.state_size if tower.memory else 0)
        self.starts = np.zeros(count, bool)
        self.vectors = {
            name: _floats(count, tower.frames, field.shape[0])
            for name, field in tower.fields.items()
            if name in model.normalizers
        }
        self.raw = {name: own.copy() for name, own in self.vectors.items()}
        self.standardizers = [self._standardizer(name) for name in self.vectors]
        if len(tower.fields) == len(self.vectors) == 1:
            self.inputs = tower.encode(self.vectors)  # a view
        arrays = (
            address(self.inputs),
            address(self.starts, "bool"),
            *map(address, (self.state, self.heads, self.state)),
        )
        self._run = partial(library().run_tower, ctypes.byref(tower.struct), 1, count, *arrays)
        drawing = map(address, (self.outputs, self.noise, self.actions))
        is_q, is_bounded = isinstance(model, QModel), isinstance(policy, Bounded)
        sample = library().sample_bounded if is_bounded else library().sample
        self._sample = partial(sample, ctypes.byref(network.policy), count, *drawing, *[None] * is_bounded)
        self.has_log_probs = not (is_q or is_bounded)
        self.critic_weights = model.get_buffer("weights").numpy() if is_q else None
        self.combinations = policy.get_buffer("combinations").numpy() if is_q else None

    def step(self, obs: Obs, noise: np.ndarray | float) -> np.ndarray:
        """Returns a new array of the actions as the env decodes them. A noise of zero gives the greedy ones."""
        for (name, raw), standardize in zip(self.raw.items(), self.standardizers, strict=True):
            raw[...] = obs[name]
            standardize()
        if self.inputs.base is None:
            self.inputs[...] = self.tower.encode(obs | self.vectors)
        self._run()
        size = self.outputs.shape[1]
        if self.critic_weights is None:
            self.outputs[...] = self.heads[:, :size]
        else:
            self.outputs[...] = weighted_sum(
                self.heads.reshape(len(self.heads), -1, size), self.critic_weights
            )
        if MASK in obs:
            masked = self.model.distribution.masked(
                torch.from_numpy(self.outputs), torch.from_numpy(obs[MASK])
            )
            self.outputs[...] = masked.numpy()
        self.noise[...] = noise
        self._sample()
        if self.combinations is None:
            return self.actions.copy()
        return self.combinations[self.actions[:, 0].astype(np.intp)]

    def _standardizer(self, name: str) -> partial[None]:
        raw, normalizer = self.raw[name], self.model.normalizers[name]
        arrays = map(address, (raw, normalizer.get_buffer("shift"), normalizer.get_buffer("factor")))
        rows, size = raw.shape[0] * raw.shape[1], raw.shape[2]
        return partial(
            library().standardize, rows, size, *arrays, self.model.obs_clip, address(self.vectors[name])
        )


class CompiledActor:
    """An `Actor` of the collector."""

    def __init__(
        self, stepper: Stepper, rollout: Rollout, noise: Sequence[np.ndarray], states: Sequence[States]
    ) -> None:
        self.stepper, self.rollout, self.noise, self.states = (
            stepper,
            rollout,
            np.concatenate(noise, 1),
            states,
        )
        stepper.tower.layers.refresh()
        if stepper.tower.memory:
            stepper.state[...] = torch.cat([own[ACTOR] for own in states]).numpy()
            rollout.actor_states = _floats(len(self.noise), *stepper.state.shape)

    def act(self, t: int) -> np.ndarray:
        stepper, rollout = self.stepper, self.rollout
        if rollout.actor_states is not None:
            stepper.state[rollout.starts[t]] = 0
            rollout.actor_states[t] = stepper.state
        actions = stepper.step({name: values[t] for name, values in rollout.obs.items()}, self.noise[t])
        rollout.outputs[t], rollout.actions[t] = stepper.outputs, stepper.actions
        return actions

    def finish(self) -> None:
        stepper, rollout = self.stepper, self.rollout
        if stepper.has_log_probs:
            rollout.log_probs = stepper.network.log_probs(rollout.outputs, rollout.actions)
        if stepper.tower.memory:
            parts = torch.from_numpy(stepper.state).split([len(own[ACTOR]) for own in self.states])
            for own, part in zip(self.states, parts, strict=True):
                own[ACTOR] = part.clone()


class CompiledActors:
    """A `MakeActor`. Only one of the actors that it makes may be at work at a time."""

    def __init__(self, model: ActorCritic) -> None:
        self.model, self.network, self.steppers = model, Network(model), dict[int, Stepper]()

    def stepper(self, count: int) -> Stepper:
        if count not in self.steppers:
            self.steppers[count] = Stepper(self.model, self.network, count)
        return self.steppers[count]

    def begin(self, count: int) -> Stepper:
        """A new stepper at the start of its episodes, with the weights as they are now."""
        stepper = Stepper(self.model, self.network, count)
        stepper.tower.layers.refresh()
        return stepper

    def __deepcopy__(self, _: object) -> None:
        """Addresses can't be copied. A copy of a policy makes its own."""

    def __call__(
        self, rollout: Rollout, noise: Sequence[np.ndarray], states: Sequence[States]
    ) -> CompiledActor:
        return CompiledActor(self.stepper(rollout.valid.shape[1]), rollout, noise, states)


def weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the critics' values `[N, critics, actions]`, always in their order -> `[N, actions]`"""
    total = values[:, 0] * weights[0]
    for critic in range(1, len(weights)):
        total += values[:, critic] * weights[critic]
    return total


def _floats(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)
