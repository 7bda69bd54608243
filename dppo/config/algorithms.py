"""The built-in algorithms' traits and presets. They load without torch, so that bad options are refused at once."""

import functools
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any


@dataclass(frozen=True)
class Traits:
    """An algorithm's class holds these. The table of refusals asks for them, and never for a name."""

    presets: str | None = None
    """The built-in algorithm whose defaults and presets it starts from."""
    off_policy: bool = False
    """It learns from single transitions, out of a buffer."""
    value_based: bool = False
    """It acts on the values of discrete actions."""
    continuous_q: bool = False
    """Its actor climbs the values that critics give to continuous actions."""
    hindsight: bool = False
    """It samples from a replay of dppo's, in which goals can be relabelled."""
    reward_only: bool = False
    """It doesn't learn from costs or curiosity."""
    needs_critic: bool = False
    needs_target_network: bool = False
    one_epoch: bool = False
    """Its loss holds only for the policy that acted."""
    has_options: bool = False
    monte_carlo: bool = False
    constrained: bool = False
    """It exists to keep cost limits."""
    penalizes: bool = False
    """Its loss needs each cost's own advantages."""
    projects: bool = False
    """Its loss is the distance to the best policy in a trust region."""
    imitates: bool = False
    """It learns from a teacher's actions, and not from rewards."""


BUILT_IN = {
    "ppo": Traits("ppo"),
    "a2c": Traits("a2c", needs_critic=True, one_epoch=True),
    "a3c": Traits("a3c", needs_critic=True, one_epoch=True),
    "reinforce": Traits("reinforce", one_epoch=True, monte_carlo=True),
    "option-critic": Traits("option-critic", needs_critic=True, has_options=True),
    "focops": Traits("ppo", constrained=True, projects=True),
    "p3o": Traits("ppo", needs_critic=True, constrained=True, penalizes=True),
    "dqn": Traits("dqn", off_policy=True, value_based=True, hindsight=True),
    "double-dqn": Traits("dqn", off_policy=True, value_based=True, hindsight=True, needs_target_network=True),
    "sarsa": Traits("sarsa", off_policy=True, value_based=True),
    "sac": Traits("sac", off_policy=True, continuous_q=True, hindsight=True, needs_target_network=True),
    "td3": Traits("td3", off_policy=True, continuous_q=True, hindsight=True, needs_target_network=True),
    "distill": Traits("ppo", imitates=True),
}
_OWN_DEFAULTS = {"p3o": {"multiplier": ["fixed"], "multiplier_init": [20.0]}}
"""Of an algorithm that takes another's presets."""
GENERAL = "*"
"""The preset for every env that has none."""
ATARI = "ALE/*"
ATARI_PREPROCESSING = {"atari": True, "frames": 4, "reward_clip": 1.0, "evaluation_step_limit": 27_000}
"""For every algorithm. The emulator ends a game after that many steps, which are half an hour."""


@functools.cache
def preset_tables(algo: str) -> dict[str, dict[str, Any]]:
    if algo not in BUILT_IN:
        return {}
    file = resources.files("dppo.config") / "presets" / f"{BUILT_IN[algo].presets}.toml"
    return tomllib.loads(file.read_text("utf-8"))


@functools.cache
def earlier_tables(algo: str) -> dict[str, dict[str, Any]]:
    """The presets of the runs that have no record of the options that their command gave."""
    file = resources.files("dppo.config") / "earlier_presets.toml"
    return preset_tables(algo) | tomllib.loads(file.read_text("utf-8")).get(algo, {})


def algorithm_defaults(algo: str) -> dict[str, Any]:
    """They are part of what the algorithm is, so they hold without presets too."""
    return preset_tables(algo).get("default", {}) | _OWN_DEFAULTS.get(algo, {})
