"""A model's passes that take no gradient, as compiled programs. An env gets the same bits whatever is beside it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dppo.config import Config
from dppo.kernels import library
from dppo.kernels.graph import Unsupported
from dppo.kernels.rowwise import Rowwise
from dppo.nets.actor_critic import ACTOR, ActorCritic, Sequences
from dppo.nets.memory import Memory
from dppo.spaces.interface import MASK, Interface
from dppo.spaces.observations import Obs

_NOISE, _STARTS, _ACTIONS, _STATE = "noise", "starts", "actions", "state"
States = dict[str, np.ndarray]


def uses_kernels(config: Config, device: torch.device) -> bool:
    """They would use only one of several threads."""
    return config.kernels and config.torch_threads == 1 and device.type == "cpu" and library.is_available()


def use_recurrence_kernel(*networks: nn.Module) -> None:
    for module in nn.ModuleList(networks).modules():
        if isinstance(module, Memory):
            module.uses_kernel = True


def compile_model(model: ActorCritic, interface: Interface) -> "CompiledModel | None":
    """None unless it is made of dppo's own layers, and each of its operations has a kernel."""
    if not model.is_plain:
        return None
    use_recurrence_kernel(model)
    layout = interface.observations
    fields = {name: np.zeros((1, *field.shape), field.dtype) for name, field in layout.fields.items()}
    states = {name: state.numpy() for name, state in model.blank_states(1).items()}
    compiled, noise = CompiledModel(model), np.zeros((1, model.distribution.noise), np.float32)
    mask = {MASK: np.ones((1, sum(interface.actions.categories)), bool)} if interface.mask_key else {}
    try:
        compiled.step(interface.first_window(fields) | mask, states, noise)
    except Unsupported:
        return None
    return compiled


class CompiledModel:
    def __init__(self, model: ActorCritic) -> None:
        self.model, self._seen_by_actor = model, [*model.actor_fields, MASK]
        self.acting_states = [name for name in model.blank_states(0) if name not in model.critic_memories]
        self._step, self._critics, self._actor = map(Rowwise, (self._act, self._values, self._log_probs))

    def __reduce__(self) -> Any:
        """Its programs read this model's weights, so a copy of the model gets None."""
        return type(None), ()

    def step(self, obs: Obs, states: States, noise: np.ndarray | None) -> dict[str, np.ndarray]:
        """As `ActorCritic.act`. It gives the fields of a rollout, and as `decoded` the actions for the env."""
        inputs: dict[Any, np.ndarray] = {name: obs[name] for name in self._seen_by_actor if name in obs}
        for name in self.acting_states:
            inputs[_STATE, name] = states[name]
        results = self._step(inputs if noise is None else inputs | {_NOISE: noise})
        for name in self.acting_states:
            states[name] = results.pop((_STATE, name))
        return results

    def values(self, obs: Obs, starts: np.ndarray, states: States) -> tuple[dict[str, np.ndarray], States]:
        """For fields `[n, L, ...]` and starts `[n, L]`: each critic's outputs, and the states after each step."""
        return _split(self._critics(_joined(obs | {_STARTS: starts}, states)))

    def log_probs(
        self, obs: Obs, starts: np.ndarray, states: States, actions: np.ndarray
    ) -> tuple[np.ndarray, States]:
        """The same for the log-probabilities of actions `[n, L, size]`."""
        results, after = _split(self._actor(_joined(obs | {_STARTS: starts, _ACTIONS: actions}, states)))
        return results[_ACTIONS], after

    def _act(self, inputs: dict[Any, Tensor]) -> dict[Any, Tensor]:
        model, noise = self.model, inputs.pop(_NOISE, None)
        obs, states = _split(inputs)
        actions, outputs = model.step(model.standardized(obs), states, noise)
        decoded = model.distribution.to_unit_range(actions)
        results = {"actions": actions, "outputs": outputs, "decoded": decoded}
        if model.has_log_probs and noise is not None:
            results["log_probs"] = model.distribution.log_prob(outputs, actions)
        return _joined(results, states)

    def _values(self, inputs: dict[Any, Tensor]) -> dict[Any, Tensor]:
        critics = self.model.critics
        _, features, after = self._features(inputs, [critic.tower_name for critic in critics.values()])
        values = {name: critic(features[critic.tower_name])[None] for name, critic in critics.items()}
        return _joined(values, after)

    def _log_probs(self, inputs: dict[Any, Tensor]) -> dict[Any, Tensor]:
        actions = inputs.pop(_ACTIONS)[0]
        obs, features, after = self._features(inputs, [ACTOR])
        outputs = self.model.policy_outputs(features[ACTOR], obs)
        return _joined({_ACTIONS: self.model.distribution.log_prob(outputs, actions)[None]}, after)

    def _features(self, inputs: dict[Any, Tensor], towers: list[str]) -> tuple[dict[str, Tensor], ...]:
        """Of one sequence: its standardized fields, the towers' features, and their states after each step."""
        starts = inputs.pop(_STARTS).t()
        raw, states = _split(inputs)
        obs = self.model.standardized({name: values[0] for name, values in raw.items()})
        batch = Sequences(obs, states, starts)
        passes = {name: self.model.towers[name](batch) for name in dict.fromkeys(towers)}
        after = {name: states.transpose(0, 1) for name, (_, states) in passes.items() if states is not None}
        return obs, {name: features for name, (features, _) in passes.items()}, after


def _joined(arrays: Mapping[str, Any], states: Mapping[str, Any]) -> dict[Any, Any]:
    return {**arrays, **{(_STATE, name): state for name, state in states.items()}}


def _split(joined: Mapping[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    states = {key[1]: values for key, values in joined.items() if isinstance(key, tuple)}
    return {key: values for key, values in joined.items() if isinstance(key, str)}, states
