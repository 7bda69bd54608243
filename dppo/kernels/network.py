"""A model as the kernels see it: its towers, heads and policy, over torch's own memory."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from dppo.kernels import library as c
from dppo.kernels.library import address, library
from dppo.nets.actor_critic import ACTOR, ActorCritic, Critic, Tower
from dppo.nets.continuous_q import Bounded
from dppo.nets.distributions import Categoricals, Gaussian

Offsets = Mapping[Tensor, int]
"""Where each parameter starts in the flat gradient."""


def offsets_of(parameters: Sequence[nn.Parameter]) -> Offsets:
    return dict(zip(parameters, np.cumsum([0, *(p.numel() for p in parameters)]).tolist(), strict=False))


class Layers:
    """Linear layers. The kernels read their transposed weights, which `refresh` brings up to date."""

    def __init__(self, pairs: Sequence[tuple[Tensor, Tensor]], offsets: Offsets) -> None:
        self.kept = [(weight.detach(), bias.detach(), c.aligned(weight.numel())) for weight, bias in pairs]
        self.norms: list[Tensor] = []
        self.structs = (c.Linear * len(pairs))(
            *(
                c.Linear(*pair[0].shape[::-1], *map(address, arrays), *(offsets.get(own, 0) for own in pair))
                for pair, arrays in zip(pairs, self.kept, strict=True)
            )
        )

    def add_norm(self, index: int, norm: nn.LayerNorm, offsets: Offsets) -> None:
        struct, pair = self.structs[index], (norm.weight, norm.bias)
        self.norms += [own.detach() for own in pair]
        struct.gain, struct.shift = map(address, pair)
        struct.gain_offset, struct.shift_offset = (offsets.get(own, 0) for own in pair)

    def refresh(self) -> None:
        library().transpose(self.structs, len(self.kept))


class CompiledTower:
    def __init__(self, tower: Tower, heads: Sequence[nn.Linear], offsets: Offsets) -> None:
        """Raises ValueError for layers that don't follow each other as in a plain tower."""
        self.fields, self.frames, self.memory = tower.encoder.fields, tower.encoder.frames, tower.memory
        hidden = [layer for layer in tower.mlp.layers if isinstance(layer, nn.Linear)]
        layers = [*hidden, *((self.memory.from_input, self.memory.from_state) if self.memory else ()), *heads]
        self.width = self.frames * sum(sum(own.categories) or own.shape[0] for own in self.fields.values())
        inputs = [self.width + tower.action_size, *(layer.out_features for layer in hidden)]
        inputs += [self.memory.size] * 2 if self.memory else []
        expected = inputs[:-1] + inputs[-1:] * len(heads)
        if [layer.weight.shape[1] for layer in layers] != expected or any(own.bias is None for own in layers):
            raise ValueError("the layers don't fit each other")
        self.layers = Layers([(layer.weight, layer.bias) for layer in layers], offsets)
        for index, norm in enumerate(own for own in tower.mlp.layers if isinstance(own, nn.LayerNorm)):
            self.layers.add_norm(index, norm, offsets)
        self.outputs = sum(head.out_features for head in heads)
        activation, start = c.ACTIVATIONS.index(tower.mlp.activation), ctypes.addressof(self.layers.structs)
        self.struct = c.Tower(len(hidden), activation, bool(self.memory), len(heads), start)

    def encode(self, obs: Mapping[str, Any]) -> np.ndarray:
        """Standardized fields `[N, frames, ...]` -> `[N, width]`, with categories one-hot."""
        parts = []
        for name, field in self.fields.items():
            values = own.numpy() if isinstance(own := obs[name], Tensor) else own
            if size := sum(field.categories):
                indices, values = values, np.zeros((len(values), self.frames, size), np.float32)
                np.put_along_axis(values, indices, 1.0, 2)
            parts.append(values.reshape(len(values), values.shape[1] * values.shape[2]))
        return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """Without memory: `[N, width]` -> `[N, outputs]`, the heads side by side."""
        outputs = np.empty((len(inputs), self.outputs), np.float32)
        tower = ctypes.byref(self.struct)
        library().run_tower(tower, 1, len(inputs), address(inputs), None, None, address(outputs), None)
        return outputs

    def run_sequences(
        self, inputs: np.ndarray, starts: np.ndarray, first: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With memory, for starts `[L, n]` and the first state `[n, size]`. Adds the later ones, `[L, n, size]`."""
        outputs = np.empty((starts.size, self.outputs), np.float32)
        after = np.empty((len(starts), *first.shape), np.float32)
        arrays = address(inputs), address(starts, "bool"), address(first), address(outputs), address(after)
        library().run_tower(ctypes.byref(self.struct), *starts.shape, *arrays)
        return outputs, after


class Network:
    def __init__(self, model: ActorCritic, offsets: Offsets | None = None) -> None:
        """`offsets` are needed only for gradients."""
        offsets = offsets or {}
        heads: dict[str, list[nn.Linear]] = {name: [] for name in model.towers}
        heads[ACTOR] += [model.policy_head] if hasattr(model, "policy_head") else []
        for critic in (own for own in model.critic_list if isinstance(own, Critic)):
            heads[critic.tower_name].append(critic.head)
        self.towers = {name: CompiledTower(own, heads[name], offsets) for name, own in model.towers.items()}
        self.tower_structs = (c.Tower * len(heads))(*(tower.struct for tower in self.towers.values()))

        parts = list(model.distribution.modules())
        log_std = next((part.log_std for part in parts if isinstance(part, Gaussian | Bounded)), Tensor())
        counts = next((part.counts for part in parts if isinstance(part, Categoricals)), ())
        self.log_std, self.categories = log_std.detach(), np.array(counts, np.int64)
        self.policy = c.Policy(
            *(len(log_std), len(counts), model.distribution.outputs),
            *(address(self.categories, "int64"), address(self.log_std), offsets.get(log_std, 0)),
        )

    def refresh(self) -> None:
        for tower in self.towers.values():
            tower.layers.refresh()

    def log_probs(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """`[..., outputs]` and `[..., size]` -> `[...]`"""
        result = np.empty(actions.shape[:-1], np.float32)
        library().log_probs(ctypes.byref(self.policy), result.size, *map(address, (outputs, actions, result)))
        return result
