"""The policy, its critics and their normalizers, as one module."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dppo.config import Config
from dppo.device.array import DeviceArray
from dppo.device.storage import HOST, Array, Storage, upload
from dppo.kernels.recording import one_call
from dppo.nets.distributions import ActionDistribution, Distribution, distribution_for
from dppo.nets.encoders import Inputs, WindowEncoder
from dppo.nets.layers import Head, Mlp
from dppo.nets.memory import Memory
from dppo.nets.normalizers import Normalizer
from dppo.spaces.interface import MASK, Interface
from dppo.spaces.observations import Field, Obs

ACTOR = "actor"
_DTYPES = {"f": torch.float32, "i": torch.int64, "u": torch.int64, "b": torch.bool}


class Sequences(NamedTuple):
    """The inputs of n sequences of L steps, flat and time first: `[L * n, ...]`."""

    inputs: Inputs
    states: Mapping[str, Tensor] = {}
    """Each recurrent tower's state before the first step, `[n, state_size]`."""
    starts: Tensor | None = None
    """`[L, n]`, true at an episode's first step. None for a single step."""


class Tower(nn.Module):
    """Encoder, hidden layers and optional memory."""

    def __init__(
        self,
        name: str,
        fields: dict[str, Field],
        widths: tuple[int, ...],
        config: Config,
        action_size: int = 0,
    ) -> None:
        """The hidden layers of a critic of actions take `action_size` numbers after the encoder's."""
        super().__init__()
        self.name, self.is_plain = name, not config.encoder
        self.encoder = WindowEncoder(fields, config)
        self.mlp = Mlp(self.encoder.size + action_size, widths, config)
        self.memory = Memory(config.memory, self.mlp.size, config.memory_size) if config.memory else None
        self.size = self.memory.size if self.memory else self.mlp.size

    @one_call
    def forward(self, batch: Sequences, actions: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Features `[L * n, size]`, and with memory the state after each step `[L, n, state_size]`."""
        features = self.encoder(batch.inputs)
        features = self.mlp(features if actions is None else torch.cat([features, actions], 1))
        if self.memory is None:
            return features, None
        first = batch.states[self.name]
        states = self.memory(features.unflatten(0, (-1, len(first))), first, batch.starts)
        return states.flatten(0, 1)[:, : self.size], states


class Predictor(nn.Module):
    """A tower with a head: observations, and perhaps actions `[N, size]` -> `[N, outputs]`."""

    def __init__(self, tower: Tower, outputs: int) -> None:
        super().__init__()
        self.tower, self.head, self.is_plain = tower, Head(tower.size, outputs, 1.0), tower.is_plain

    @one_call
    def forward(self, obs: Inputs, actions: Tensor | None = None) -> Tensor:
        return self.head(self.tower(Sequences(obs), actions)[0])


class Critic(nn.Module):
    """A value head. Its output times `std` plus `mean` is in scaled rewards; times `unit`, in the env's."""

    mean: Tensor
    std: Tensor
    unit: Tensor

    def __init__(self, tower: Tower, starts_at_zero: bool, values: int) -> None:
        super().__init__()
        self.tower_name = tower.name
        self.head = Head(tower.size, values, 0.0 if starts_at_zero else 1.0)
        for name, value in (("mean", 0.0), ("std", 1.0), ("unit", 1.0)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))

    def forward(self, features: Tensor) -> Tensor:
        return self.head(features).squeeze(-1)

    def in_scaled_units(self, outputs: Tensor) -> Tensor:
        return outputs.double() * self.std + self.mean

    @torch.no_grad()
    def rescale(self, mean: float, std: float) -> None:
        """Takes new statistics and leaves the values as they were (van Hasselt et al. 2016)."""
        self.head.weight.copy_(self.head.weight.double() * self.std / std)
        self.head.bias.copy_((self.in_scaled_units(self.head.bias) - mean) / std)
        self.mean.fill_(mean)
        self.std.fill_(std)


class ActorCritic(nn.Module):
    """Always in eval mode: nothing in it may depend on the batch or on a global generator."""

    has_log_probs = True
    log_prob_shape: tuple[int, ...] = ()
    """Of one env's step."""
    compiled: Any = None
    """Its `CompiledModel`, where the kernels run it."""

    def __init__(
        self,
        interface: Interface,
        config: Config,
        critics: Mapping[str, bool],
        distribution: Distribution | None = None,
        values: int = 1,
    ) -> None:
        """`critics` names the streams that have one, and says for each whether its first values are zero."""
        super().__init__()
        fields = interface.observations.fields
        self.obs_clip, self.is_plain = config.obs_clip, not config.encoder
        self.continuous, self.categories = interface.actions.continuous, interface.actions.categories
        self.is_bounded = not interface.actions.unbounded
        vectors = {name: f.shape[0] for name, f in fields.items() if f.kind == "vector"}
        sizes = vectors if config.normalize_obs else {}
        self.normalizers = nn.ModuleDict({name: Normalizer(size) for name, size in sizes.items()})
        self.towers = {ACTOR: Tower(ACTOR, interface.observations.actor_fields, config.hidden, config)}
        self.actor_fields = list(interface.observations.actor_fields)
        self.distribution = distribution or distribution_for(interface.actions, config)
        self.policy_head = Head(self.towers[ACTOR].size, self.distribution.outputs, 0.01)
        widths = config.hidden if config.critic_hidden is None else config.critic_hidden
        self.critics: dict[str, Critic] = {}
        for name, starts_at_zero in critics.items():
            if not config.shared_network:
                self.towers[name] = Tower(name, fields, widths, config)
            self.critics[name] = Critic(self.towers.get(name, self.towers[ACTOR]), starts_at_zero, values)
        # Streams bear users' names, which torch would not accept as keys.
        self.tower_list = nn.ModuleList(self.towers.values())
        self.critic_list = nn.ModuleList(self.critics.values())
        self.storage, self.device = HOST, HOST.device
        self.eval()

    def place_on(self, storage: Storage) -> None:
        self.storage, self.device = storage, storage.device
        self.to(self.device)

    @property
    def critic_memories(self) -> list[str]:
        """The entries of the recurrent state that acting leaves alone."""
        return [name for name, tower in self.towers.items() if tower.memory and name != ACTOR]

    def blank_states(self, count: int) -> dict[str, Tensor]:
        return {
            name: torch.zeros(count, tower.memory.state_size, device=self.device)
            for name, tower in self.towers.items()
            if tower.memory
        }

    def upload(self, values: Array) -> Tensor:
        """A copy on the device, for which the host doesn't wait. Floats become float32."""
        dtype = _DTYPES[values.dtype.kind]
        if isinstance(values, DeviceArray):
            return values.tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
        return upload(values, self.device, dtype)

    def tensor(self, values: Array) -> Tensor:
        """On the device and of the same type. It may share the array's memory."""
        return torch.from_numpy(values) if self.storage is HOST else self.storage.put(values).tensor

    def prepare(self, obs: Obs) -> Inputs:
        """Fields `[N, ...]` as tensors on the device, with vectors standardized."""
        return self.standardized({name: self.tensor(values) for name, values in obs.items()})

    @one_call
    def standardized(self, raw: Inputs) -> Inputs:
        inputs = dict(raw)
        for name, values in raw.items():
            if name in self.normalizers:
                inputs[name] = self.normalizers[name](values).clamp_(-self.obs_clip, self.obs_clip)
            elif values.is_floating_point():
                inputs[name] = values.clone()  # into aligned memory, as in `upload`
        return inputs

    @one_call
    def action_features(self, actions: Tensor) -> Tensor:
        """The policy's actions as the env gets them: continuous parts from -1 to 1, and then each choice one-hot."""
        rows = self.distribution.to_unit_range(actions.reshape(len(actions), -1))
        numbers, choices = rows[:, : self.continuous], rows[:, self.continuous :].split(1, 1)
        pairs = zip(choices, self.categories, strict=False)
        one_hots = [choice == torch.arange(count, device=rows.device) for choice, count in pairs]
        return torch.cat([numbers.clamp(-1, 1) if self.is_bounded else numbers, *one_hots], 1)

    def policy_outputs(self, features: Tensor, inputs: Inputs) -> Tensor:
        outputs = self.policy_head(features)
        return self.distribution.masked(outputs, inputs[MASK]) if MASK in inputs else outputs

    def act(self, obs: Obs, states: dict[str, Tensor], noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """One step of the actor alone: actions and the policy's outputs. Replaces its entry of `states`."""
        return self.step(self.prepare(obs), states, noise)

    def step(self, inputs: Inputs, states: dict[str, Tensor], noise: Tensor | None) -> tuple[Tensor, Tensor]:
        features, after = self.towers[ACTOR](Sequences(inputs, states))
        if after is not None:
            states[ACTOR] = after[0]
        outputs = self.policy_outputs(features, inputs)
        return self.choose(outputs, states, noise), outputs

    def choose(self, outputs: Tensor, states: dict[str, Tensor], noise: Tensor | None) -> Tensor:
        return self.distribution.sample(outputs, noise)

    def branches(self, outputs: Tensor, states: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The policy as a mixture: probabilities `[N, K]` and each branch's outputs `[N, K, outputs]`."""
        return outputs.new_ones(len(outputs), 1), outputs.unsqueeze(1)

    @torch.no_grad()
    def log_probs(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """`[T, B]`, from a rollout's outputs and actions. Sigma must be the one that acted."""
        flat = (self.tensor(values).flatten(0, 1) for values in (outputs, actions))
        return self.storage.of(self.distribution.log_prob(*flat)).reshape(
            *actions.shape[:2], *self.log_prob_shape
        )

    def forward(self, inputs: Inputs) -> tuple[ActionDistribution, dict[str, Tensor]]:
        """For a model without memory: the policy at prepared inputs `[N, ...]`, and each critic's output `[N]`."""
        batch = Sequences(inputs)
        outputs, features = self.actor_pass(batch)
        return ActionDistribution(self.distribution, outputs), self.critic_outputs(batch, features)

    @one_call
    def actor_pass(self, batch: Sequences) -> tuple[Tensor, Tensor]:
        """The policy's outputs, and the features that they come from."""
        features = self.towers[ACTOR](batch)[0]
        return self.policy_outputs(features, batch.inputs), features

    @one_call
    def critic_outputs(self, batch: Sequences, actor_features: Tensor | None = None) -> dict[str, Tensor]:
        features = {} if actor_features is None else {ACTOR: actor_features}
        for critic in self.critics.values():
            if critic.tower_name not in features:
                features[critic.tower_name] = self.towers[critic.tower_name](batch)[0]
        return {name: critic(features[critic.tower_name]) for name, critic in self.critics.items()}

    def value(self, batch: Sequences, stream: str, states: Mapping[str, Tensor]) -> Tensor:
        """`[N]`: the value of the policy's next step, in scaled rewards."""
        critic, features = self.critics[stream], self.towers[ACTOR](batch)[0]
        values = critic.in_scaled_units(critic(self.towers[critic.tower_name](batch)[0]))
        probs = self.branches(self.policy_outputs(features, batch.inputs), states)[0]
        return (probs * values.reshape(len(probs), -1)).sum(-1)

    def critic_parameters(self) -> list[nn.Parameter]:
        owners = [*self.critic_list, *(tower for name, tower in self.towers.items() if name != ACTOR)]
        return [parameter for owner in owners for parameter in owner.parameters()]

    def sha256(self) -> str:
        """Of every weight and normalizer."""
        digest = hashlib.sha256()
        for name, tensor in self.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()
