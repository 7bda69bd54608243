"""The one table of options that don't go together, and why.

The checks at a run's start, the table of docs/combinations.md and the test matrix all read it.
"""

import re
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from dppo.config.algorithms import BUILT_IN
from dppo.config.groups import ConstraintOptions, ExplorationOptions
from dppo.config.options import flag, options_of
from dppo.errors import InputError

MOST_ACTION_VALUES = 4096
Facts = Mapping[str, Any]
"""What is known of a run: its options, its algorithm's traits, those of `_derived`, and these of its spaces."""
CONTINUOUS, DISCRETE = "continuous_actions", "discrete_actions"
UNBOUNDED, MANY = "unbounded_actions", "many_actions"
SEVERAL, NON_VECTORS = "choices_and_more", "images_or_categories"
MULTI_AGENT = "has_agents"


class Refusal:
    def __init__(self, reason: str, *conditions: Callable[[Any], object]) -> None:
        """`reason` has facts in braces. Any one condition is enough; one that asks for an unknown fact is false."""
        self.reason, self.conditions = reason, conditions

    def applies(self, facts: SimpleNamespace) -> bool:
        for condition in self.conditions:
            try:
                if condition(facts):
                    return True
            except AttributeError:
                continue
        return False


_USE_A_POLICY = "Use --algo ppo, or another algorithm that learns a policy."
# fmt: off
REFUSALS = (
    # The run and its bodies
    Refusal("name an environment, as in: dppo train HalfCheetah-v5", lambda f: not f.env and not f.envs),
    Refusal("{shards} shards need at least as many envs, and there are {num_envs}. "
            "Use --num-envs {shards} or more, or fewer --shards.", lambda f: f.shards and f.shards > f.num_envs),
    Refusal("--hang-timeout must be at least 1 second, or 0 for none", lambda f: 0 < f.hang_timeout < 1),
    Refusal("name one environment as env, or several as envs", lambda f: f.envs and (f.env or len(f.envs) == 1)),
    Refusal("--bodies, --agents and --multi-task need several envs, as in: dppo train CartPole-v1 Acrobot-v1",
            lambda f: not f.envs and f.has_multi_task_options),
    Refusal("--bodies needs a name for each of the {body_count} envs, and has {bodies_given}",
            lambda f: f.bodies is not None and len(f.bodies) != f.body_count),
    Refusal("--agents needs a name for each of the {body_count} envs, and has {agents_given}",
            lambda f: f.agents is not None and len(f.agents) != f.body_count),
    Refusal("--bodies {bad_body_name!r}: each name must be its own, and made of letters, digits, - . and _",
            lambda f: f.bad_body_name is not None),
    Refusal("{misfit_for_bodies}. Give one.", lambda f: f.misfit_for_bodies and not f.envs),
    Refusal("{misfit_for_bodies}. Give one, or one for each of the {body_count} bodies.",
            lambda f: f.misfit_for_bodies),
    Refusal("--multi-task concat is for dqn, double-dqn and sarsa; {algo} takes heads",
            lambda f: f.multi_task == "concat" and not f.value_based),
    Refusal("--multi-task concat joins the bodies in a layer: set --hidden",
            lambda f: f.multi_task == "concat" and not f.hidden),
    Refusal("--multi-task concat steps all bodies together, so it takes no --overlap",
            lambda f: f.multi_task == "concat" and f.overlap),
    Refusal("--overlap learns from each rollout while it collects the next, and --steps {steps:,} is only one rollout",
            lambda f: f.is_new_run and f.overlap and f.steps <= f.num_envs * f.rollout_steps * f.body_count),
    Refusal("each body has a first hidden layer of its own and shares the rest, so it takes two or more",
            lambda f: f.multi_task == "heads" and len(f.hidden) < 2,
            lambda f: f.multi_task == "heads" and f.critic_hidden is not None and len(f.critic_hidden) < 2),
    # Several agents in one env
    Refusal("{env} has several agents, which learn by policy gradients on rollouts, and not by {algo}. Use --algo ppo "
            "(MAPPO), a2c, focops or p3o, or a subclass of dppo.PPO.",
            lambda f: f.has_agents and (f.off_policy or f.has_options or f.imitates or f.monte_carlo)),
    Refusal("{env} has several agents, so it takes no --curiosity, --symmetry or --whole-episodes",
            lambda f: f.has_agents and f.curiosity, lambda f: f.has_agents and f.symmetry,
            lambda f: f.has_agents and f.whole_episodes),
    Refusal("{env} has several agents, so it takes no --obs-keys or --critic-keys. Change their observations with "
            "--wrappers, and give the critics more through state().",
            lambda f: f.has_agents and f.obs_keys, lambda f: f.has_agents and f.critic_keys),
    Refusal("a centralized critic sees more than the actor, so --shared-network needs --no-centralized-critic",
            lambda f: f.has_agents and f.shared_network and f.centralized_critic and f.critic),
    Refusal("an env with several agents can't be one of several envs: give it a run of its own",
            lambda f: f.has_agents and f.envs),
    # Off-policy and value-based algorithms
    Refusal("{algo} learns from single transitions, which can't train --memory. Give it a window, as in "
            "--frames 4 --frame-encoder gru, or use --algo ppo.", lambda f: f.off_policy and f.memory),
    Refusal("--whole-episodes, --target-kl and --lr-schedule adaptive are for policy gradients, not {algo}",
            lambda f: f.off_policy and (f.whole_episodes or f.target_kl or f.lr_schedule == "adaptive")),
    Refusal("{algo} learns from the task's reward alone, so it takes no --cost-limit, --curiosity or --popart",
            lambda f: f.reward_only and (f.cost_limit or f.curiosity or f.popart or f.reward_scaler == "popart")),
    Refusal("{algo} acts on its Q network, so it takes no --critic-keys, --no-critic or --no-shared-network",
            lambda f: f.value_based and f.critic_keys,
            lambda f: f.value_based and not f.critic,
            lambda f: f.value_based and not f.shared_network),
    Refusal("{algo} needs discrete actions, and those of {env} are {space}. " + _USE_A_POLICY,
            lambda f: f.value_based and f.continuous_actions),
    Refusal(f"{{algo}} learns a value for each action, up to {MOST_ACTION_VALUES:,}, and {{space}} has {{count}}. "
            + _USE_A_POLICY, lambda f: f.value_based and f.many_actions),
    Refusal("{algo}'s returns stop where an episode ends, so it takes no --no-curiosity-episodic",
            lambda f: (f.value_based or f.continuous_q) and f.curiosity_critic and not f.curiosity_episodic),
    Refusal("--exploration-unit episodes needs their number: set --exploration-length",
            lambda f: f.value_based and f.exploration_unit == "episodes" and not f.exploration_length),
    Refusal("{algo} needs a target network: set --target-every",
            lambda f: f.needs_target_network and f.target_every is None),
    Refusal("--warmup-steps {warmup_steps:,} leaves none of the {steps:,} steps to learn in",
            lambda f: f.is_new_run and (f.value_based or f.continuous_q) and f.warmup_steps >= f.steps),
    Refusal("{algo} needs continuous actions, and those of {env} are {space}. Use --algo ppo, or dqn if all are "
            "discrete.", lambda f: f.continuous_q and f.discrete_actions),
    Refusal("{algo} squashes its actions into their bounds, and {part} has no finite range. Give the space the "
            "bounds that you want searched (a ClipAction wrapper takes them away), or use --algo ppo.",
            lambda f: f.continuous_q and f.unbounded_actions),
    Refusal("{algo} takes --updates-per-step in place of --epochs and --minibatches",
            lambda f: f.continuous_q and f.epochs > 1, lambda f: f.continuous_q and f.minibatches > 1),
    Refusal("{algo} has a policy of its own kind, so it takes no --distribution or --state-dependent-std",
            lambda f: f.continuous_q and f.distribution != "gaussian",
            lambda f: f.continuous_q and f.state_dependent_std),
    Refusal("{algo}'s critics also see the action, in hidden layers of their own. So it needs such layers, and takes "
            "no --shared-network, --no-critic or --feature-norm.",
            lambda f: f.continuous_q and f.shared_network, lambda f: f.continuous_q and not f.critic,
            lambda f: f.continuous_q and f.feature_norm,
            lambda f: f.continuous_q and not (f.hidden if f.critic_hidden is None else f.critic_hidden)),
    Refusal("{algo} has no PopArt; its default --reward-scaler return frees it from the reward's units",
            lambda f: f.continuous_q and f.popart, lambda f: f.continuous_q and f.reward_scaler == "popart",
            lambda f: f.continuous_q and "popart" in f.cost_scaler),
    Refusal("--her relabels transitions in a replay, so it needs --algo sac, td3, dqn or double-dqn",
            lambda f: f.her and not f.hindsight),
    Refusal("--her computes rewards anew, so it takes no --reward-clip", lambda f: f.her and f.reward_clip),
    # Networks
    Refusal("--critic-keys needs a critic of its own, which --shared-network takes away",
            lambda f: f.shared_network and f.critic_keys),
    Refusal("--critic-hidden needs a critic of its own, which --shared-network takes away",
            lambda f: f.shared_network and f.critic_hidden is not None),
    Refusal("PopArt rescales a critic, and --no-critic leaves none",
            lambda f: not f.critic and f.popart, lambda f: not f.critic and f.reward_scaler == "popart"),
    Refusal("--frame-encoder {frame_encoder} reads a window: set its length with --frames",
            lambda f: f.frame_encoder != "stack" and f.frames == 1),
    Refusal("a {distribution} policy needs bounded actions, and {part} has no finite range. "
            "Use --distribution gaussian.", lambda f: f.distribution != "gaussian" and f.unbounded_actions),
    Refusal("--state-dependent-std is for Gaussian policies; a Beta policy has no sigma",
            lambda f: f.state_dependent_std and f.distribution == "beta"),
    Refusal("--cnn-channels needs at least one number", lambda f: not f.cnn_channels),
    # Policy gradients
    Refusal("{algo} needs a critic; without one, use --algo reinforce or ppo",
            lambda f: f.needs_critic and not f.critic),
    Refusal("{algo}'s loss holds only for the policy that acted, so it takes --epochs 1; PPO's loss allows more",
            lambda f: f.epochs > 1 and (f.one_epoch or (f.has_options and f.option_loss == "a2c"))),
    Refusal("{algo} learns from the returns of whole episodes; for bootstrapped advantages use --algo a2c",
            lambda f: f.monte_carlo and not (f.whole_episodes and f.advantage == "returns")),
    Refusal("--normalize-advantages episode needs --whole-episodes",
            lambda f: f.normalize_advantages == "episode" and not f.whole_episodes),
    Refusal("--critic-lr needs critics that share no weights with the actor: each weight has one optimizer",
            lambda f: f.critic_lr is not None and (f.shared_network or not f.critic)),
    Refusal("--critic-steps needs an optimizer for the critics: set --critic-lr",
            lambda f: f.critic_steps > 1 and f.critic_lr is None and not f.continuous_q),
    Refusal("--algo distill needs a teacher: name its run with --teacher",
            lambda f: f.is_new_run and f.imitates and not f.teacher),
    Refusal("--teacher needs --algo distill; to start from a run's weights, use --init-from",
            lambda f: f.teacher and not f.imitates),
    Refusal("{algo} learns from its teacher alone, so it takes no --cost-limit, --curiosity or --whole-episodes",
            lambda f: f.imitates and f.cost_limit, lambda f: f.imitates and f.curiosity,
            lambda f: f.imitates and f.whole_episodes),
    Refusal("--symmetry is for PPO, whose ratio accounts for samples that the policy did not draw itself",
            lambda f: f.symmetry and (f.off_policy or f.one_epoch or f.has_options or f.imitates)),
    Refusal("--symmetry can't mirror a recurrent state, so it takes no --memory. Use --frames.",
            lambda f: f.symmetry and f.memory),
    Refusal("--symmetry mirrors observations that are vectors, and those of {env} have images or categories",
            lambda f: f.symmetry and f.images_or_categories),
    Refusal("--symmetry mirrors continuous actions or one Discrete space, and those of {env} are {space}",
            lambda f: f.symmetry and f.choices_and_more),
    Refusal("with --symmetry the KL also measures the policy's asymmetry, so it can't steer --target-kl or "
            "--lr-schedule adaptive", lambda f: f.symmetry and f.target_kl,
            lambda f: f.symmetry and f.lr_schedule == "adaptive"),
    # Constraints
    Refusal("--cost-keys, --cost-per and --velocity-limit need a limit on the cost: add --cost-limit",
            lambda f: not f.cost_limit
            and (f.cost_keys != ("cost",) or f.velocity_limit is not None or "step" in f.cost_per)),
    Refusal("--cost-keys needs one key for each constraint, each key once",
            lambda f: not f.cost_keys or len(set(f.cost_keys)) < len(f.cost_keys)),
    Refusal("{misfit_for_costs}, but --cost-keys names {listed_cost_keys}. Give one value, or one for each key.",
            lambda f: f.cost_limit and f.misfit_for_costs),
    Refusal("{algo} is a method for cost limits: add --cost-limit, or use --algo ppo",
            lambda f: f.constrained and not f.cost_limit),
    Refusal("{algo} penalizes each cost's own surrogate, so it takes no --no-cost-critic",
            lambda f: f.penalizes and False in f.cost_critic),
    # Curiosity
    Refusal("--task-weight 0 leaves nothing to learn from: add --curiosity",
            lambda f: not f.curiosity and not f.task_weight),
    Refusal("rnd predicts a fixed random network, so its features can't be learned, raw or shared",
            lambda f: f.curiosity == "rnd" and f.curiosity_encoder == "shared",
            lambda f: f.curiosity == "rnd" and f.curiosity_features not in (None, "random")),
    Refusal("rnd has no forward model for --curiosity-memory to make recurrent",
            lambda f: f.curiosity == "rnd" and f.curiosity_memory),
    Refusal("raw features use no encoder, so there is none to share",
            lambda f: f.curiosity_encoder == "shared" and f.curiosity_features == "raw"),
    Refusal("--curiosity-gamma needs a curiosity critic; added to the task reward, it has the task's discount",
            lambda f: f.curiosity_gamma is not None and not (f.curiosity_critic and f.critic)),
    Refusal("--curiosity-channels needs at least one number", lambda f: not f.curiosity_channels),
)
# fmt: on


def refusal_of(facts: Facts) -> Refusal | None:
    """The traits of a user's algorithm are unknown until its class is loaded and gives them."""
    traits = vars(BUILT_IN[facts["algo"]]) if facts.get("algo") in BUILT_IN else {}
    known = SimpleNamespace(**{**traits, **facts})
    return next((refusal for refusal in REFUSALS if refusal.applies(known)), None)


def check_options(config: Any, further: Facts | None = None) -> None:
    facts = facts_of(config) | dict(further or {})
    if refusal := refusal_of(facts):
        raise InputError(refusal.reason.format_map(facts))


def facts_of(config: Any) -> dict[str, Any]:
    """Options that have no effect are left out, so that nothing is refused for them."""
    shares_a_network = len(set(config.agents or [""])) < len(config.envs)
    return _derived(config) | {
        name: value
        for name, value in vars(config).items()
        if (config.curiosity or not name.startswith("curiosity_"))
        and (name != "multi_task" or shares_a_network)
    }


def _derived(config: Any) -> dict[str, Any]:
    bodies, count, keys = config.bodies or (), len(config.envs) or 1, config.cost_keys
    lowered = [name.lower() for name in bodies]
    bad = [name for name in bodies if not re.fullmatch(r"\w[\w.-]*", name) or lowered.count(name.lower()) > 1]
    return {
        "has_multi_task_options": config.bodies or config.agents or config.multi_task != "heads",
        "body_count": count,
        "bodies_given": len(bodies),
        "agents_given": len(config.agents or ()),
        "bad_body_name": bad[0] if bad else None,
        "misfit_for_bodies": _misfit_list(config, ExplorationOptions, count),
        "misfit_for_costs": _misfit_list(config, ConstraintOptions, len(keys)),
        "listed_cost_keys": f"{len(keys)}: {', '.join(keys)}",
    }


def _misfit_list(config: Any, group: type, count: int) -> str | None:
    """Names an option of the group that has neither one value nor `count`."""
    for name, declared in options_of(config.__class__).items():
        values = getattr(config, name) if declared.is_list and declared.group is group else None
        if values is not None and len(values) not in (1, count):
            return f"{flag(name)} has {len(values)} values"
    return None
