"""Checks of options against each other."""

from typing import Any

from dppo.config.options import flag, options_of
from dppo.errors import InputError


def check_consistency(config: Any) -> None:
    for problem in (
        _sizes(config),
        _networks(config),
        _algorithm(config),
        _constraints(config),
        _curiosity(config),
    ):
        if problem:
            raise InputError(problem)


def _sizes(config: Any) -> str | None:
    if not config.env:
        return "name an environment, as in: dppo train HalfCheetah-v5"
    if config.shards and config.shards > config.num_envs:
        return (
            f"{config.shards} shards need at least as many envs, and there are {config.num_envs}. "
            f"Use --num-envs {config.shards} or more, or fewer --shards."
        )
    if 0 < config.hang_timeout < 1:
        return "--hang-timeout must be at least 1 second, or 0 for none"
    return None


def _networks(config: Any) -> str | None:
    if config.shared_network and config.critic_keys:
        return "--critic-keys needs a critic of its own, which --shared-network takes away"
    if config.shared_network and config.critic_hidden is not None:
        return "--critic-hidden needs a critic of its own, which --shared-network takes away"
    if not config.critic and (config.popart or config.reward_scaler == "popart"):
        return "PopArt rescales a critic, and --no-critic leaves none"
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
    if algo in ("a2c", "a3c", "option-critic") and not config.critic:
        return f"{algo} needs a critic; without one, use --algo reinforce or ppo"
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
        if keys != ("cost",) or config.velocity_limit is not None:
            return "costs were named but have no limit: add --cost-limit"
        return None
    if not keys or len(set(keys)) < len(keys):
        return "--cost-keys needs one key for each constraint, each key once"
    for name, declared in options_of(config.__class__).items():
        values = getattr(config, name)
        per_constraint = declared.is_list and declared.group.startswith("Constraints")
        if per_constraint and values is not None and len(values) not in (1, len(keys)):
            return (
                f"{flag(name)} has {len(values)} values, but --cost-keys names {len(keys)}: {', '.join(keys)}. "
                "Give one value, or one for each key."
            )
    return None


def _curiosity(config: Any) -> str | None:
    if not config.curiosity:
        return (
            "--task-weight 0 leaves nothing to learn from: add --curiosity"
            if not config.task_weight
            else None
        )
    if config.curiosity == "rnd":
        if config.curiosity_encoder == "shared" or config.curiosity_features not in (None, "random"):
            return "rnd predicts a fixed random network, so its features can't be learned, raw or shared"
        if config.curiosity_memory:
            return "rnd has no forward model for --curiosity-memory to make recurrent"
    if config.curiosity_encoder == "shared" and config.curiosity_features == "raw":
        return "raw features use no encoder, so there is none to share"
    if config.curiosity_gamma is not None and not (config.curiosity_critic and config.critic):
        return (
            "--curiosity-gamma needs a curiosity critic; added to the task reward, it has the task's discount"
        )
    if not config.curiosity_channels:
        return "--curiosity-channels needs at least one number"
    return None
