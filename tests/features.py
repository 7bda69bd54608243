"""The features that a run combines: the rows of the support table, and the axes of the test matrix."""

from dataclasses import dataclass, field
from typing import Any

from dppo.config.algorithms import BUILT_IN
from dppo.config.refusals import (
    CONTINUOUS,
    DISCRETE,
    MANY,
    MOST_ACTION_VALUES,
    NON_VECTORS,
    SEVERAL,
    UNBOUNDED,
    Facts,
)


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    options: Facts = field(default_factory=dict)
    """That turn it on. An axis's default has none."""
    label: str = ""
    """For the docs, where the options don't say it."""
    traits: tuple[str, ...] = ()
    """Of a space."""

    @property
    def facts(self) -> dict[str, Any]:
        return {**self.options, **dict.fromkeys(self.traits, True)}

    @property
    def needs(self) -> tuple[str, ...]:
        """Facts without which it has nothing to act on, and is ignored."""
        if any(name.startswith("curiosity_") for name in self.options):
            return ("curiosity",)
        return (CONTINUOUS,) if "distribution" in self.options else ()


def _each(option: str, *values: str) -> list[Feature]:
    return [Feature(value, {option: value}) for value in values]


AXES: dict[str, list[Feature]] = {
    "Algorithm": [
        Feature(name, {"algo": name} | ({"cost_limit": (1,)} if traits.constrained else {}))
        for name, traits in BUILT_IN.items()
    ],
    "Observations": [
        Feature("vector", label="Box, MultiBinary or OneOf observations"),
        Feature("categories", label="Discrete, MultiDiscrete or Text observations", traits=(NON_VECTORS,)),
        Feature("image", label="images", traits=(NON_VECTORS,)),
        Feature("nested", label="Dict or Tuple observations"),
        Feature("privileged", {"critic_keys": ("secret",)}, "`--critic-keys`"),
    ],
    "Actions": [
        Feature("choice", label="Discrete actions", traits=(DISCRETE,)),
        Feature("masked", label="action masks", traits=(DISCRETE,)),
        Feature("choices", label="MultiDiscrete, MultiBinary or Text actions", traits=(DISCRETE, SEVERAL)),
        Feature(
            "many",
            label=f"over {MOST_ACTION_VALUES:,} combinations of choices",
            traits=(DISCRETE, SEVERAL, MANY),
        ),
        Feature("bounded", label="bounded Box actions", traits=(CONTINUOUS,)),
        Feature("unbounded", label="unbounded Box actions", traits=(CONTINUOUS, UNBOUNDED)),
        Feature("mixed", label="actions with a Box and choices", traits=(CONTINUOUS, DISCRETE, SEVERAL)),
    ],
    "Distribution": [Feature("gaussian"), *_each("distribution", "squashed", "beta")],
    "Memory": [
        Feature("memoryless"),
        *_each("memory", "gru", "lstm"),
        Feature("frames", {"frames": 3}, "`--frames`"),
        Feature("gru-frames", {"frames": 2, "frame_encoder": "gru"}, "`--frame-encoder gru`"),
        Feature("lstm-frames", {"frames": 2, "frame_encoder": "lstm"}, "`--frame-encoder lstm`"),
    ],
    "Critics": [
        Feature("usual-critics"),
        Feature("shared-network", {"shared_network": True}),
        Feature("own-networks", {"shared_network": False}),
        Feature("no-critic", {"critic": False}),
    ],
    "Constraint": [
        Feature("unconstrained"),
        Feature("limit", {"cost_limit": (1,)}, "`--cost-limit`"),
        Feature("penalty", {"cost_limit": (1,), "cost_critic": (False,)}, "`--no-cost-critic`"),
        Feature(
            "limits", {"cost_limit": (1, 0), "cost_keys": ("cost", "parts/heat")}, "several `--cost-keys`"
        ),
    ],
    "Curiosity": [Feature("incurious"), *_each("curiosity", "icm", "micm", "disagreement", "rnd", "ndigo")],
    "Curiosity's signal": [Feature("own-critic"), Feature("bonus", {"curiosity_critic": False})],
    "Curiosity's networks": [
        Feature("own-encoder"),
        *_each("curiosity_encoder", "copy", "shared"),
        Feature("recurrent", {"curiosity_memory": "lstm"}, "`--curiosity-memory`"),
    ],
    "Curiosity's features": [
        Feature("usual-features"),
        *_each("curiosity_features", "both", "random", "raw"),
    ],
    "Collecting": [Feature("in-turn"), Feature("overlap", {"overlap": True})],
    "Augmentation": [
        Feature("plain"),
        Feature("her", {"her": True}),
        Feature("symmetry", {"symmetry": True}),
    ],
    "Scaler": [
        *_each("reward_scaler", "none", "reward", "return", "popart"),
        Feature("all-popart", {"popart": True}),
    ],
    "Tasks": [
        Feature("one-task"),
        *_each("multi_task", "heads", "concat"),
        Feature("agents", {"agents": ("a", "b", "a")}, "several `--agents`"),
    ],
}
