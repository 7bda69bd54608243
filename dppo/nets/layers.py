"""Hidden layers and heads."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from dppo.config import Config
from dppo.maths.seeds import draw_seeds, generator
from dppo.nets.normalizers import FeatureNorm

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU, "gelu": nn.GELU}
Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Layers draw their first weights from torch's global generator, which is lent out and given back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(draw_seeds(generator(seed, purpose), 1)[0]))
        yield


def initialized(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class Mlp(nn.Module):
    """`[N, inputs]` -> `[N, size]`, with the activation after every layer."""

    def __init__(self, inputs: int, widths: Sequence[int], config: Config) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for width in widths:
            layers.append(initialized(nn.Linear(inputs, width)))
            layers += [nn.LayerNorm(width)] if config.layer_norm else []
            layers += [FeatureNorm(width)] if config.feature_norm else []
            layers.append(_ACTIVATIONS[config.activation]())
            inputs = width
        self.layers = nn.Sequential(*layers)
        self.size, self.activation = inputs, config.activation

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class Head(nn.Linear):
    """A linear layer with no activation."""

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__(inputs, outputs)
        initialized(self, gain)
