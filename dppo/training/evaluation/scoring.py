"""Scores a saved policy in its own env, or in a variation of it."""

import logging
import math
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from dppo import plugins
from dppo.config import Config
from dppo.config.env_arguments import as_it_was_trained, with_paths_from
from dppo.config.resolve import overlay
from dppo.envs.checks.copies import IGNORES_SEED, find_coupling, ignores_seed
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.envs.mujoco.record import changed_parts
from dppo.envs.rendering import RenderingError
from dppo.envs.workers.choice import choose_workers
from dppo.errors import InputError, MakeEnvError, MissingModelError
from dppo.maths.seeds import draw_seeds, generator
from dppo.nets.threads import fixed_threads
from dppo.parallel.placement import usable_cores
from dppo.parallel.world import World
from dppo.plugins import Reference
from dppo.policy.policy import Policy
from dppo.policy.trust import refuse_foreign_env
from dppo.runs import fingerprints
from dppo.spaces.matching import changed_motors, misfit
from dppo.text import brief
from dppo.training.evaluation import episodes as evaluation
from dppo.training.evaluation import feasibility
from dppo.training.evaluation.episode_info import info_means
from dppo.training.evaluation.video import check_destination

_BATCHED_GROUP = 8
_MOST_ON_BATCHED_PHYSICS = 256
log = logging.getLogger(__name__)


def score_together(
    world: World,
    policy: Policy,
    factory: EnvFactory,
    episodes: int,
    seed: int,
    greedy: bool | None,
    video: Path | None,
    window: bool,
) -> dict[str, Any]:
    """Collective. The episodes' seeds differ from validation's, by which the best checkpoint was chosen."""
    seeds, policy = draw_seeds(generator(seed, "evaluation"), episodes), policy.within(factory)
    greedy = policy.config.acts_greedily if greedy is None else greedy
    with fixed_threads(policy.config.torch_threads):
        with world.agreeing_on_input():
            if video and world.is_root:
                check_destination(video)
            if window and world.is_root:
                try:
                    evaluation.watch(policy, factory, seeds.tolist(), greedy)
                except (RenderingError, InputError) as error:
                    raise InputError(f"--window: {error}") from error
        played = _play_in_shares(policy, factory, seeds, greedy, world)
        result = {
            "steps": policy.steps,
            "greedy": greedy,
            **_describe(played, seeds, factory.config, policy.steps),
        }
        result["code_changes"] = _code_changes(policy, factory.config)
        if video and world.is_root:
            try:
                evaluation.film(policy, factory, video, int(seeds[0]), factory.config.video_seconds, greedy)
                result["video"] = str(video)
            except (RenderingError, OSError) as error:  # the scores are worth more than the video
                log.warning("no video: %s", error)
        world.barrier()  # the others wait here, where they still watch over rank 0
    return result


def env_for(
    policy: Policy, overrides: Mapping[str, Any], episodes: int = evaluation.MOST_AT_ONCE, ranks: int = 1
) -> EnvFactory:
    """The policy's env with the caller's options, tried once to see that the two fit."""
    if policy.interface.agents:
        raise InputError(
            f"the group {policy.body} can't play alone. Score all the groups together, without --body."
        )
    if "env_kwargs" in overrides:  # the caller's paths start here, and the run's where it began
        overrides = {**overrides, "env_kwargs": with_paths_from(Path.cwd(), overrides["env_kwargs"])}
    config = Config(**overlay(policy.config.saved_values(), overrides))
    if earlier := as_it_was_trained(config.env, policy.interface.robot):
        config = config.replace(env_kwargs=earlier | config.env_kwargs)
    if not policy.trusted:
        refuse_foreign_env(config, overrides, policy.source)
    if policy.trusted or overrides.keys() & {"env", "wrappers"}:
        plugins.add_import_folder(Path.cwd())
    if policy.trusted:
        plugins.add_import_folder(policy.import_folder)
    try:
        is_own_env = policy.trusted and not overrides.keys() & {"env", "wrappers"}
        factory = EnvFactory(config, first_folder=policy.import_folder if is_own_env else None)
    except InputError as error:
        if isinstance(error, MissingModelError):
            error.advise("If it has moved, name it with --env-kwargs model=FILE.")
        elif not ("env" in overrides or isinstance(error, MakeEnvError)):
            error.advise("If the env has moved, name it with --env.")
        raise
    factory.saved_critic_keys = policy.interface.env_critic_keys
    factory.evaluates_on_warp = overrides.get("physics") == "warp"
    if factory.evaluates_on_warp and not factory.definition:
        raise InputError(f"--physics warp runs a MujocoTask, such as Joystick, and {config.env} is none")
    at_once = min(math.ceil(episodes / ranks), evaluation.MOST_AT_ONCE)
    factory.workers = choose_workers(factory, at_once, max(1, usable_cores() // ranks), ranks)
    interface = probe(factory)
    for warning in factory.warnings:
        log.warning("%s", warning)
    if interface.signature() != policy.interface.signature():
        sides = interface, policy.interface
        found, known = (sorted(chain(*(side.agent_groups or {}).values())) for side in sides)
        if found != known:
            raise InputError(
                f"the env has the agents {', '.join(found) or 'none'}, but the policy {', '.join(known) or 'none'}"
            )
        has, wants = (f"{side.observations.space} -> {side.actions.space}" for side in sides)
        raise InputError(" ".join(f"the env has the spaces {has}, but the policy {wants}".split()))
    if problem := misfit(policy.interface, interface, by_position=False):
        raise InputError(f"the policy doesn't fit this env: {problem}")
    if factory.wrapper_normalizes and not policy.statistics:
        raise InputError("this env has NormalizeObservation, and the policy was trained without it")
    if interface.actions.space != policy.action_space:
        log.warning(
            "the env takes %s, but the policy acts in %s", interface.actions.space, policy.action_space
        )
    trained, now = policy.interface.model_record, interface.model_record
    if trained and now and (parts := changed_parts(trained, now)):
        log.warning("the model %s differs from the one in training, in its %s", now["file"], ", ".join(parts))
    if changed := changed_motors(policy.interface.robot, interface.robot):
        log.warning("this task's %s differ from those in the policy's training", ", ".join(changed))
    return factory


def require_feasible_when_greedy(policy: Policy) -> None:
    """The limits bound the policy that samples, and its likeliest actions may cost far more."""
    factory = env_for(policy, {"evaluation": "greedy"})
    config, rng, policy = factory.config, generator(0, "feasibility"), policy.within(factory)
    in_turn = _group_size(policy, factory, feasibility.FIRST_LOOK, 1) in (None, 1)
    with fixed_threads(config.torch_threads):
        played = feasibility.trial(
            lambda count: evaluation.play(policy, factory, count, rng, in_turn=in_turn), config, policy.steps
        )
    if not feasibility.verdict(played, config, policy.steps):
        costs = evaluation.limited_costs(evaluation.summarize(played, config), config)
        raise InputError(
            f"the greedy policy is not shown to keep the cost limits: in {len(played.cut)} episodes it had "
            f"{', '.join(f'{name} {brief(cost)}' for name, cost in costs.items())}. Without --greedy the graph samples."
        )


def _code_changes(policy: Policy, config: Config) -> list[str]:
    """The user's files that are no longer those with which the policy was trained."""
    if Reference.parse(config.env).name != Reference.parse(policy.config.env).name:
        return []  # the caller has asked for another env
    now = fingerprints.digests(fingerprints.fingerprint(config))
    if files := fingerprints.changed(policy.interface.code or {}, now):
        log.warning(
            "%s changed since the policy was trained, and these scores are of the new code", ", ".join(files)
        )
    return files


def _play_in_shares(
    policy: Policy, factory: EnvFactory, seeds: np.ndarray, greedy: bool, world: World
) -> evaluation.Episodes:
    with world.agreeing_on_input():
        size = _group_size(policy, factory, len(seeds), world.size) if world.is_root else None
    if (size := world.broadcast(size)) is None:
        alone = evaluation.play_replayably(policy, factory, seeds, greedy, True) if world.is_root else None
        return world.broadcast(alone)
    groups = evaluation.in_groups(seeds, size)
    of_rank = groups[world.rank :: world.size]
    share = [evaluation.play_replayably(policy, factory, group, greedy) for group in of_rank]
    shares = world.allgather(share)
    in_order = [shares[index % world.size][index // world.size] for index in range(len(groups))]
    return evaluation.joined(in_order)


def _group_size(policy: Policy, factory: EnvFactory, episodes: int, ranks: int) -> int | None:
    """How many episodes a rank plays at once. None if all must be played in turn, on one copy of the env."""
    config, interface = factory.config, policy.interface
    if factory.evaluates_on_warp:
        return _MOST_ON_BATCHED_PHYSICS  # Warp rounds by the number of worlds, so the ranks must not set it
    if factory.is_batched and not factory.definition:
        return _BATCHED_GROUP  # it may take one seed for all its envs, so groups must not depend on the ranks
    if ignores_seed(factory, interface):
        log.warning("%s %s. Its episodes are played in turn on one copy.", config.env, IGNORES_SEED)
        return None
    # If training had one copy in a process, a second may crash the simulator, so it isn't even tried.
    had_one_copy = (
        factory.is_unknown_code and config.num_envs == config.shards and not factory.workers.one_each
    )
    if had_one_copy or find_coupling(factory, interface) not in (None, "remembering", "unrepeatable"):
        return 1
    most = evaluation.MOST_AT_ONCE if factory.steps_singly else _MOST_ON_BATCHED_PHYSICS
    return math.ceil(episodes / ranks / math.ceil(episodes / ranks / most))


def _describe(played: evaluation.Episodes, seeds: np.ndarray, config: Config, steps: int) -> dict[str, Any]:
    result: dict[str, Any] = evaluation.summarize(played, config)
    if config.cost_names:
        result["meets_limits"] = evaluation.meets_limits(result, config)
        result["feasible"] = feasibility.verdict(played, config, steps)
    for name in ("return_mean", "cost_mean"):
        result.setdefault(name, None)
    # The part of an episode that was cut is no episode's total.
    lengths, returns, *costs = (
        [None if is_cut else total for total, is_cut in zip(totals, played.cut, strict=True)]
        for totals in played.totals.T.tolist()
    )
    return result | {
        **info_means(played.infos),
        "seeds": seeds.tolist(),
        "returns": returns,
        "lengths": [length if length is None else int(length) for length in lengths],
        "costs": dict(zip(config.cost_names, costs, strict=True)),
    }
