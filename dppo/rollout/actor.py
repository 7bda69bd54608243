"""Chooses the actions of a rollout, a step at a time."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from dppo.data.rollout import Rollout
from dppo.device.storage import Array
from dppo.nets.actor_critic import ACTOR, ActorCritic

States = dict[str, Tensor]


def actor_for(
    model: ActorCritic, rollout: Rollout, noise: Sequence[Array], states: Sequence[States]
) -> "Actor":
    """For adjacent shards' rollout, and each one's noise `[T, B, noise]` and recurrent states, which it moves on."""
    return (CompiledActor if model.compiled else TorchActor)(model, rollout, noise, states)


class Actor(Protocol):
    def act(self, t: int) -> Array:
        """From the rollout's observations at step t, the actions as the env decodes them."""

    def act_for(self, rows: np.ndarray, times: np.ndarray) -> Array:
        """The same for some envs, each at its own step in `times` `[B]`. A rollout uses only one of the two."""

    def finish(self) -> None:
        """Completes the rollout's actions, outputs, log-probabilities and states."""


class CompiledActor:
    """All shards share one pass."""

    def __init__(
        self, model: ActorCritic, rollout: Rollout, noise: Sequence[np.ndarray], states: Sequence[States]
    ) -> None:
        self.compiled, self.rollout, self.by_shard = model.compiled, rollout, states
        self.noise = np.concatenate(noise, 1)
        names = model.compiled.acting_states
        self.states = {name: torch.cat([of_shard[name] for of_shard in states]).numpy() for name in names}
        if ACTOR in self.states:
            rollout.actor_states = np.zeros((len(self.noise), *self.states[ACTOR].shape), np.float32)
        if model.has_log_probs:
            rollout.log_probs = np.zeros((*rollout.valid.shape, *model.log_prob_shape), np.float32)

    def act(self, t: int) -> np.ndarray:
        rollout = self.rollout
        for state in self.states.values():
            state[rollout.starts[t]] = 0
        if rollout.actor_states is not None:
            rollout.actor_states[t] = self.states[ACTOR]
        obs = {name: values[t] for name, values in rollout.obs.items()}
        step = self.compiled.step(obs, self.states, self.noise[t])
        rollout.outputs[t], rollout.actions[t] = step["outputs"], step["actions"]
        if rollout.log_probs is not None:
            rollout.log_probs[t] = step["log_probs"]
        return step["decoded"]

    def act_for(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        rollout, at = self.rollout, (times[rows], rows)
        states = {name: state[rows] for name, state in self.states.items()}
        for state in states.values():
            state[rollout.starts[at]] = 0
        if rollout.actor_states is not None:
            rollout.actor_states[at] = states[ACTOR]
        step = self.compiled.step(
            {name: values[at] for name, values in rollout.obs.items()}, states, self.noise[at]
        )
        for name, state in states.items():
            self.states[name][rows] = state
        rollout.outputs[at], rollout.actions[at] = step["outputs"], step["actions"]
        if rollout.log_probs is not None:
            rollout.log_probs[at] = step["log_probs"]
        return step["decoded"]

    def finish(self) -> None:
        for name, state in self.states.items():
            parts = torch.from_numpy(state).split([len(states[name]) for states in self.by_shard])
            for states, part in zip(self.by_shard, parts, strict=True):
                states[name] = part.clone()


class TorchActor:
    """Each shard makes a pass of its own, since torch rounds by the shape of a batch."""

    def __init__(
        self, model: ActorCritic, rollout: Rollout, noise: Sequence[np.ndarray], states: Sequence[States]
    ) -> None:
        self.model, self.rollout, self.noise, self.states = model, rollout, noise, states
        self.columns = [slice(*ends) for ends in pairwise(accumulate((n.shape[1] for n in noise), initial=0))]
        self.acting_states = [name for name in states[0] if name not in model.critic_memories]
        self.records: list[dict[str, list[Tensor]]] = [{} for _ in noise]
        """For each shard and by the rollout's field, each step's values."""

    @torch.no_grad()
    def act(self, t: int, outputs: Sequence[Tensor] = ()) -> Array:
        """Each shard's `outputs` of the policy may be known already."""
        shards = range(len(self.noise))
        chosen = [self._act(t, shard, outputs[shard] if outputs else None) for shard in shards]
        return self.model.storage.of(torch.cat(chosen) if len(chosen) > 1 else chosen[0])

    @torch.no_grad()
    def act_for(self, rows: np.ndarray, times: np.ndarray) -> Array:
        """A shard's pass still takes all its envs, so that it rounds alike. Only these envs' results are kept."""
        chosen = []
        for shard, columns in enumerate(self.columns):
            if len(places := rows[(rows >= columns.start) & (rows < columns.stop)] - columns.start):
                chosen.append(self._act_for(shard, places, times[columns]))
        return self.model.storage.of(torch.cat(chosen))

    def finish(self) -> None:
        rollout, steps = self.rollout, len(self.rollout.valid)
        by_shard = [
            {name: self._stacked(by_step, steps) for name, by_step in fields.items()}
            for fields in self.records
        ]
        for fields in by_shard if self.model.has_log_probs else ():
            fields["log_probs"] = self.model.log_probs(fields["outputs"], fields["actions"])
        for name in by_shard[0]:
            setattr(rollout, name, np.concatenate([fields[name] for fields in by_shard], 1))

    def _act(self, t: int, shard: int, outputs: Tensor | None) -> Tensor:
        model, columns = self.model, self.columns[shard]
        states, record = self.states[shard], self.records[shard]
        for name in self.acting_states:
            states[name] = states[name] * model.upload(~self.rollout.starts[t, columns, None])
            if name == ACTOR:
                record.setdefault("actor_states", []).append(states[name])
        noise = model.tensor(self.noise[shard][t])
        if outputs is None:
            obs = {name: values[t, columns] for name, values in self.rollout.obs.items()}
            actions, outputs = model.act(obs, states, noise)
        else:
            actions = model.choose(outputs, states, noise)
        record.setdefault("outputs", []).append(outputs)
        record.setdefault("actions", []).append(actions)
        return model.distribution.to_unit_range(actions)

    def _act_for(self, shard: int, places: np.ndarray, times: np.ndarray) -> Tensor:
        model, local = self.model, np.arange(len(times))
        at, kept = (times, self.columns[shard].start + local), model.upload(places)
        goes_on = model.upload(~self.rollout.starts[at][:, None])
        states = self.states[shard] | {
            name: self.states[shard][name] * goes_on for name in self.acting_states
        }
        fields = {"actor_states": states[ACTOR]} if ACTOR in self.acting_states else {}
        obs = {name: values[at] for name, values in self.rollout.obs.items()}
        fields["actions"], fields["outputs"] = model.act(
            obs, states, model.tensor(self.noise[shard][times, local])
        )
        for name in self.acting_states:
            self.states[shard][name] = self.states[shard][name].index_copy(0, kept, states[name][kept])
        for name, values in fields.items():
            if name not in self.records[shard]:
                self.records[shard][name] = list(values.new_zeros((len(self.rollout.valid), *values.shape)))
            for place in places.tolist():
                self.records[shard][name][times[place]][place] = values[place]
        return model.distribution.to_unit_range(fields["actions"])[kept]

    def _stacked(self, tensors: list[Tensor], steps: int) -> Array:
        """`[steps, ...]`, with zeros for the steps after all episodes had ended."""
        values = np.zeros((steps, *tensors[0].shape), np.float32, like=self.model.storage.like)
        values[: len(tensors)] = self.model.storage.of(torch.stack(tensors))
        return values
