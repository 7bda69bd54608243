"""The one table of options that only some runs read. To set one for another run is refused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from dppo.config.algorithms import BUILT_IN
from dppo.config.groups import ConstraintOptions, CuriosityOptions, ExplorationOptions, OptionCriticOptions
from dppo.config.options import flag
from dppo.config.refusals import Facts
from dppo.config.resolve import departures
from dppo.config.schema import OPTIONS, Config

IMAGES, STAGGERS = "images", "can_stagger"


@dataclass(frozen=True)
class Need:
    options: str
    what: str
    is_met: Callable[[Any], object]
    """One that asks for a fact which isn't known yet is taken to be met."""
    instead: Mapping[str, str] = field(default_factory=dict)
    """By the algorithm whose presets a run takes, or `*`, the option that the user probably meant."""


def _group(group: type, but: str = "") -> str:
    names = (name for name, option in OPTIONS.items() if option.group is group)
    return " ".join(name for name in names if name not in but.split())


def _has_q(facts: Any) -> bool:
    return bool(facts.value_based or facts.continuous_q)


def _uses_lambda(facts: Any) -> bool:
    has_lambda = facts.advantage == "gae" or facts.value_target == "lambda"
    return not facts.off_policy and facts.critic and has_lambda


def _learns_features(facts: Any, kind: str) -> bool:
    usual = "inverse" if facts.curiosity in ("icm", "micm") else None
    return (facts.curiosity_features or usual) in (kind, "both")


_EXPLORATION = {"sac": "target_entropy", "td3": "action_noise", "dqn": "epsilon_end", "sarsa": "epsilon_end"}
_EXPLORATION |= {"*": "entropy_coef"}
_GRADIENTS = "a policy gradient, such as ppo"
_WITH_Q = "sac, td3, dqn, double-dqn or sarsa"
# fmt: off
NEEDS = (
    # The algorithm
    Need("entropy_coef sigma_penalty", _GRADIENTS, lambda f: not (f.off_policy or f.imitates), _EXPLORATION),
    Need("gae_lambda advantage value_target", _GRADIENTS, lambda f: not f.off_policy, {"*": "n_steps"}),
    Need("recompute_advantages normalize_advantages normalize_cost_advantages cost_lambda policy_coef value_coef "
         "value_clip", _GRADIENTS, lambda f: not f.off_policy),
    Need("clip", "PPO's loss",
         lambda f: not (f.off_policy or f.one_epoch or f.imitates or f.projects or f.option_loss == "a2c"),
         {"*": "max_grad_norm"}),
    Need("epochs minibatches critic_lr critic_steps", "dppo's own loop of updates",
         lambda f: not f.off_policy or _has_q(f)),
    Need("replay_size", "a replay", lambda f: f.hindsight, {"*": "rollout_steps"}),
    Need("replay_batch", "a replay", lambda f: f.hindsight, {"*": "minibatches"}),
    Need("warmup_steps target_every target_rate q_loss", _WITH_Q, _has_q),
    Need("updates_per_step", "sac or td3", lambda f: f.continuous_q, {"dqn": "minibatches", "*": "epochs"}),
    Need("twin_critics", "sac or td3", lambda f: f.continuous_q),
    Need("initial_temperature target_entropy", "sac", lambda f: f.presets == "sac", _EXPLORATION),
    Need("action_noise target_noise", "td3", lambda f: f.presets == "td3", _EXPLORATION | {"*": "log_std"}),
    Need("log_std", "a policy that learns its sigma", lambda f: f.presets != "td3" and not f.value_based, _EXPLORATION),
    Need(_group(ExplorationOptions), "dqn, double-dqn or sarsa", lambda f: f.value_based, _EXPLORATION),
    Need(_group(OptionCriticOptions), "option-critic", lambda f: f.has_options),
    Need("focops_temperature focops_kl", "--algo focops", lambda f: f.projects),
    # Other options
    Need("n_steps", "n-step returns, as with --advantage nstep",
         lambda f: _has_q(f) or "nstep" in (f.advantage, f.value_target), {"*": "rollout_steps"}),
    Need("gae_lambda cost_lambda", "GAE or lambda-returns", _uses_lambda),
    Need("value_coef value_clip value_target recompute_advantages", "a critic", lambda f: f.critic),
    Need("adaptive_kl", "--lr-schedule adaptive", lambda f: f.lr_schedule == "adaptive", {"*": "target_kl"}),
    Need("optimizer_eps", "adam or rmsprop; a torch optimizer takes its own, as in AdamW(eps=1e-5)",
         lambda f: {"adam", "rmsprop"} & {f.optimizer, f.curiosity and f.curiosity_optimizer}),
    Need("popart_rate", "--popart", lambda f: f.popart or "popart" in (f.reward_scaler, *f.cost_scaler)),
    Need("obs_clip", "--normalize-obs", lambda f: f.normalize_obs),
    Need("target_rate", "--target-every", lambda f: f.target_every),
    Need("her_share", "--her", lambda f: f.her),
    Need("epsilon_start epsilon_end", "--exploration epsilon", lambda f: f.exploration == "epsilon",
         {"*": "temperature_end"}),
    Need("temperature_start temperature_end", "--exploration boltzmann", lambda f: f.exploration == "boltzmann",
         {"*": "epsilon_end"}),
    Need("exploration_clock", "several envs", lambda f: f.envs),
    Need("memory_size", "--memory", lambda f: f.memory or f.frame_encoder != "stack" or f.curiosity == "ndigo"
         or (f.curiosity and f.curiosity_memory), {"*": "hidden"}),
    Need("chunk_steps", "--memory", lambda f: f.memory or f.curiosity == "ndigo" or f.curiosity_memory),
    Need("log_std sigma_penalty", "a Gaussian policy", lambda f: f.distribution != "beta", {"*": "entropy_coef"}),
    Need(_group(ConstraintOptions, but="cost_limit"), "--cost-limit", lambda f: f.cost_limit),
    Need("pid_kp pid_kd pid_delay pid_smoothing", "--multiplier pid", lambda f: "pid" in f.multiplier, {"*": "pid_ki"}),
    Need("pid_ki multiplier_max", "a multiplier that moves", lambda f: set(f.multiplier) != {"fixed"},
         {"*": "multiplier_init"}),
    Need("cost_approach", "--multiplier adaptive", lambda f: "adaptive" in f.multiplier),
    Need("pid_ki cost_ema", "--multiplier pid or lagrangian", lambda f: set(f.multiplier) != {"adaptive"}),
    Need("cost_lambda normalize_cost_advantages", "--cost-critic", lambda f: any(f.cost_critic)),
    Need("task_weight", "--curiosity or --cost-limit", lambda f: f.curiosity or f.cost_limit, {"*": "reward_scale"}),
    Need(_group(CuriosityOptions, but="curiosity task_weight"), "--curiosity", lambda f: f.curiosity),
    Need("ensemble_size", "--curiosity micm or disagreement", lambda f: f.curiosity in ("micm", "disagreement")),
    Need("micm_reward", "--curiosity micm", lambda f: f.curiosity == "micm"),
    Need("ndigo_horizon", "--curiosity ndigo", lambda f: f.curiosity == "ndigo"),
    Need("inverse_coef", "--curiosity-features inverse", lambda f: _learns_features(f, "inverse")),
    Need("reconstruction_coef", "--curiosity-features reconstruction", lambda f: _learns_features(f, "reconstruction")),
    Need("curiosity_cache_refresh curiosity_cache_batch curiosity_cache_mode", "--curiosity-cache",
         lambda f: f.curiosity_cache),
    # The env
    Need("distribution log_std state_dependent_std sigma_penalty", "continuous actions",
         lambda f: f.continuous_actions),
    Need("cnn_channels cnn_features", "dppo's own encoder", lambda f: not f.encoder),
    Need("cnn_channels cnn_features", "an image in the observation", lambda f: f.images, {"*": "hidden"}),
    Need("center_images curiosity_channels", "an image in the observation", lambda f: f.images),
    Need("agent_groups centralized_critic", "an env with several agents", lambda f: f.has_agents),
    Need("stagger", "envs that dppo can reset one by one", lambda f: f.reset_mode == "episode" and f.can_stagger),
)
# fmt: on


def has_users_method(config: Config) -> bool:
    """An algorithm or a curiosity module of the user's gets the whole config, and may read any of it."""
    return any(mark in f"{config.algo}{config.curiosity}" for mark in ":.")


def idle_options(
    config: Config, given: Mapping[str, Any], further: Facts | None = None, asked: list[str] | None = None
) -> dict[str, str]:
    """A message for each option in `given` that the run would not read.

    A whole config repeats every default and its preset, so of that only those count that are in `asked`.
    """
    if further is None and has_users_method(config):
        return {}
    if len(given) > len(OPTIONS) / 2:
        names = departures(given) if asked is None else asked
        given = {name: given[name] for name in names if name in given}
    traits = vars(BUILT_IN[config.algo]) if config.algo in BUILT_IN else {}
    facts = SimpleNamespace(**{**traits, **vars(config), **(further or {})})
    messages: dict[str, str] = {}
    for need in _unmet(facts):
        for name in need.options.split():
            # To turn off what is off anyway is harmless.
            if name in given and (given[name] or OPTIONS[name].default):
                messages.setdefault(name, _message(name, need, facts))
    return messages


def _unmet(facts: SimpleNamespace) -> list[Need]:
    def is_met(need: Need) -> bool:
        try:
            return bool(need.is_met(facts))
        except AttributeError:
            return True

    return [need for need in NEEDS if not is_met(need)]


def _message(name: str, need: Need, facts: SimpleNamespace) -> str:
    meant = need.instead.get(getattr(facts, "presets", None) or "*", need.instead.get("*"))
    is_useful = meant and not any(meant in other.options.split() for other in _unmet(facts))
    cure = f"Did you mean {flag(str(meant))}?" if is_useful else "Leave it out, or add that."
    return f"{flag(name)} does nothing in this run of {facts.algo}: it needs {need.what}. {cure}"
