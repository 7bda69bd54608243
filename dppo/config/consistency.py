"""Checks of options against each other. Features that never go together are listed in combinations.py."""

import re
from typing import Any

from dppo.config.combinations import VALUE_BASED, check_combination, shares_a_network
from dppo.config.options import flag, options_of
from dppo.errors import InputError

__all__ = ["VALUE_BASED", "check_consistency"]


def check_consistency(config: Any) -> None:
    if problem := _sizes(config) or _bodies(config):
        raise InputError(problem)
    check_combination(config)
    for check in (_trunk, _value_methods, _networks, _algorithm, _constraints, _curiosity):
        if problem := check(config):
            raise InputError(problem)


def _sizes(config: Any) -> str | None:
    if not config.env and not config.envs:
        return "name an environment, as in: dppo train HalfCheetah-v5"
    if config.shards and config.shards > config.num_envs:
        return (
            f"{config.shards} shards need at least as many envs, and there are {config.num_envs}. "
            f"Use --num-envs {config.shards} or more, or fewer --shards."
        )
    if 0 < config.hang_timeout < 1:
        return "--hang-timeout must be at least 1 second, or 0 for none"
    return None


def _bodies(config: Any) -> str | None:
    count = len(config.envs) or 1
    if config.envs and (config.env or count == 1):
        return "name one environment as env, or several as envs"
    if count == 1 and (config.bodies or config.agents or config.multi_task != "heads"):
        return (
            "--bodies, --agents and --multi-task need several envs, as in: dppo train CartPole-v1 Acrobot-v1"
        )
    for name in ("bodies", "agents"):
        if (values := getattr(config, name)) is not None and len(values) != count:
            return f"{flag(name)} needs a name for each of the {count} envs, and has {len(values)}"
    for name in config.bodies or ():
        if not re.fullmatch(r"\w[\w.-]*", name) or [b.lower() for b in config.bodies].count(name.lower()) > 1:
            return f"--bodies {name!r}: each name must be its own, and made of letters, digits, - . and _"
    if misfit := _misfit_list(config, "Exploration", count):
        return (
            f"{flag(misfit)} has {len(getattr(config, misfit))} values. "
            f"Give one{f', or one for each of the {count} bodies' if count > 1 else ''}."
        )
    return None


def _trunk(config: Any) -> str | None:
    if not shares_a_network(config):
        return None
    if config.multi_task == "concat":
        return None if config.hidden else "--multi-task concat joins the bodies in a layer: set --hidden"
    if min(len(config.hidden), len(config.critic_hidden or config.hidden)) < 2 or config.critic_hidden == ():
        return "each body has a first hidden layer of its own and shares the rest, so it takes two or more"
    return None


def _value_methods(config: Any) -> str | None:
    algo = config.algo
    if algo not in VALUE_BASED:
        return None
    if config.whole_episodes or config.lr_schedule == "adaptive" or config.target_kl:
        return (
            f"--whole-episodes, --target-kl and --lr-schedule adaptive are for policy gradients, not {algo}"
        )
    if config.curiosity and config.curiosity_critic and not config.curiosity_episodic:
        return f"{algo}'s returns stop where an episode ends, so it takes no --no-curiosity-episodic"
    if config.exploration_unit == "episodes" and not config.exploration_length:
        return "--exploration-unit episodes needs their number: set --exploration-length"
    if algo == "double-dqn" and config.target_every is None:
        return "double-dqn needs a target network: set --target-every, or use --algo dqn"
    return None


def _misfit_list(config: Any, group: str, count: int) -> str | None:
    """An option of the group that has neither one value nor `count`."""
    for name, declared in options_of(config.__class__).items():
        values = getattr(config, name) if declared.is_list and declared.group.startswith(group) else None
        if values is not None and len(values) not in (1, count):
            return name
    return None


def _networks(config: Any) -> str | None:
    if config.shared_network and config.critic_hidden is not None:
        return "--critic-hidden needs a critic of its own, which --shared-network takes away"
    if config.frame_encoder != "stack" and config.frames == 1:
        return f"--frame-encoder {config.frame_encoder} reads a window: set its length with --frames"
    if config.state_dependent_std and config.distribution == "beta":
        return "--state-dependent-std is for Gaussian policies; a Beta policy has no sigma"
    if not config.cnn_channels:
        return "--cnn-channels needs at least one number"
    return None


def _algorithm(config: Any) -> str | None:
    algo = config.algo
    is_plain_gradient = algo in ("a2c", "a3c", "reinforce") or (
        algo == "option-critic" and config.option_loss == "a2c"
    )
    if is_plain_gradient and config.epochs > 1:
        return f"{algo}'s loss holds only for the policy that acted, so it takes --epochs 1; PPO's loss allows more"
    if algo == "reinforce" and (not config.whole_episodes or config.advantage != "returns"):
        return (
            "reinforce learns from the returns of whole episodes; for bootstrapped advantages use --algo a2c"
        )
    if config.normalize_advantages == "episode" and not config.whole_episodes:
        return "--normalize-advantages episode needs --whole-episodes"
    if config.critic_lr is not None and (config.shared_network or not config.critic):
        return "--critic-lr needs critics that share no weights with the actor: each weight has one optimizer"
    if config.critic_steps > 1 and config.critic_lr is None:
        return "--critic-steps needs an optimizer for the critics: set --critic-lr"
    return None


def _constraints(config: Any) -> str | None:
    keys = config.cost_keys
    if not config.cost_limit:
        if keys != ("cost",) or config.velocity_limit is not None or "step" in config.cost_per:
            return "costs were named but have no limit: add --cost-limit"
        return None
    if not keys or len(set(keys)) < len(keys):
        return "--cost-keys needs one key for each constraint, each key once"
    if name := _misfit_list(config, "Constraints", len(keys)):
        return (
            f"{flag(name)} has {len(getattr(config, name))} values, but --cost-keys names {len(keys)}: "
            f"{', '.join(keys)}. Give one value, or one for each key."
        )
    return None


def _curiosity(config: Any) -> str | None:
    if not config.curiosity:
        return (
            "--task-weight 0 leaves nothing to learn from: add --curiosity"
            if not config.task_weight
            else None
        )
    if config.curiosity_gamma is not None and not (config.curiosity_critic and config.critic):
        return (
            "--curiosity-gamma needs a curiosity critic; added to the task reward, it has the task's discount"
        )
    if not config.curiosity_channels:
        return "--curiosity-channels needs at least one number"
    return None
