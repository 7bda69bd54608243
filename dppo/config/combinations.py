"""Which features don't go together, and why.

The checks at a run's start, the tables of docs/combinations.md and the test matrix all read this.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dppo.errors import InputError

POLICY_GRADIENTS = ("ppo", "a2c", "a3c", "reinforce", "option-critic")
VALUE_BASED = ("dqn", "double-dqn", "sarsa")
MOST_ACTION_VALUES = 4096

Facts = Mapping[str, Any]
"""What is known of a run: options by their names, and these three traits of its action space."""
CONTINUOUS, UNBOUNDED, MANY = "continuous_actions", "unbounded_actions", "many_actions"


@dataclass(frozen=True)
class Uses:
    """A condition on one fact. It doesn't hold while that fact is unknown."""

    name: str
    test: Callable[[Any], bool] = bool

    def holds(self, facts: Facts) -> bool:
        return self.name in facts and self.test(facts[self.name])


def _among(name: str, *values: Any) -> Uses:
    return Uses(name, lambda value: value in values)


def _other_than(name: str, *values: Any) -> Uses:
    return Uses(name, lambda value: value not in values)


@dataclass(frozen=True)
class Refusal:
    feature: Uses
    rivals: tuple[Uses, ...]
    """The feature goes with none of these."""
    reason: str
    """With facts in braces."""

    def applies(self, facts: Facts) -> bool:
        return self.feature.holds(facts) and any(rival.holds(facts) for rival in self.rivals)


_VALUE_METHOD, _NO_CRITIC = _among("algo", *VALUE_BASED), _among("critic", False)
_SHARED_ENCODER = _among("curiosity_encoder", "shared")
_USE_A_POLICY = "Use --algo ppo, a2c, reinforce or option-critic."

REFUSALS = (
    Refusal(
        _other_than("algo", *VALUE_BASED),
        (_among("multi_task", "concat"),),
        "--multi-task concat is for dqn, double-dqn and sarsa; {algo} takes heads",
    ),
    Refusal(
        _VALUE_METHOD,
        (Uses("memory"),),
        "{algo} learns from single transitions, which can't train --memory. Give it a window, as in "
        "--frames 4 --frame-encoder gru, or use --algo ppo.",
    ),
    Refusal(
        _VALUE_METHOD,
        (Uses("critic_keys"), _NO_CRITIC, _among("shared_network", False)),
        "{algo} acts on its Q network, so it takes no --critic-keys, --no-critic or --no-shared-network",
    ),
    Refusal(
        _VALUE_METHOD,
        (Uses(CONTINUOUS),),
        "{algo} needs discrete actions, and those of {env} are {space}. " + _USE_A_POLICY,
    ),
    Refusal(
        _VALUE_METHOD,
        (Uses(MANY),),
        f"{{algo}} learns a value for each action, up to {MOST_ACTION_VALUES:,}, and {{space}} has {{count}}. "
        + _USE_A_POLICY,
    ),
    Refusal(
        Uses("shared_network"),
        (Uses("critic_keys"),),
        "--critic-keys needs a critic of its own, which --shared-network takes away",
    ),
    Refusal(
        _NO_CRITIC,
        (Uses("popart"), _among("reward_scaler", "popart")),
        "PopArt rescales a critic, and --no-critic leaves none",
    ),
    Refusal(
        _among("algo", "a2c", "a3c", "option-critic"),
        (_NO_CRITIC,),
        "{algo} needs a critic; without one, use --algo reinforce or ppo",
    ),
    Refusal(
        _other_than("distribution", "gaussian"),
        (Uses(UNBOUNDED),),
        "a {distribution} policy needs bounded actions, and {part} has no finite range. "
        "Use --distribution gaussian.",
    ),
    Refusal(
        _among("curiosity", "rnd"),
        (_SHARED_ENCODER, _other_than("curiosity_features", None, "random")),
        "rnd predicts a fixed random network, so its features can't be learned, raw or shared",
    ),
    Refusal(
        _among("curiosity", "rnd"),
        (Uses("curiosity_memory"),),
        "rnd has no forward model for --curiosity-memory to make recurrent",
    ),
    Refusal(
        _SHARED_ENCODER,
        (_among("curiosity_features", "raw"),),
        "raw features use no encoder, so there is none to share",
    ),
)


def refusal_of(facts: Facts) -> Refusal | None:
    return next((refusal for refusal in REFUSALS if refusal.applies(facts)), None)


def check_combination(config: Any, of_env: Facts | None = None) -> None:
    """`of_env` adds the traits of the action space, and what the reasons quote of it."""
    facts = _options_in_effect(config) | dict(of_env or {})
    if refusal := refusal_of(facts):
        raise InputError(refusal.reason.format_map(facts))


def shares_a_network(config: Any) -> bool:
    """Whether any two bodies have the same agent."""
    return len(set(config.agents or [""])) < len(config.envs)


def _options_in_effect(config: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(config).items()
        if (config.curiosity or not name.startswith("curiosity_"))
        and (name != "multi_task" or shares_a_network(config))
    }
