"""Builds the trainer that a plan describes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from dppo import objects
from dppo.algorithms import algorithm_named
from dppo.algorithms.body import BodySpec
from dppo.config.refusals import MULTI_AGENT, check_options
from dppo.envs import lookup
from dppo.envs.checks.independence import check_independence
from dppo.envs.checks.learning_wrappers import check_policy_can_observe
from dppo.envs.checks.offsets import find_offsets
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.envs.workers.batch import Workers
from dppo.envs.workers.choice import choose_workers
from dppo.errors import InputError
from dppo.launch.checks.changes import check_models_unchanged, code_changes, code_of
from dppo.launch.checks.footprint import check_fit
from dppo.launch.checks.unused import check_all_is_used
from dppo.launch.membership import Member
from dppo.launch.plan import Plan
from dppo.launch.transfer import take_from_other_runs
from dppo.maths.shares import share
from dppo.parallel.hosting import Hosting
from dppo.parallel.placement import simulator_threads
from dppo.parallel.reductions import Reducer
from dppo.plugins import Reference
from dppo.rollout.group import simulator_seed
from dppo.rollout.shard import Shard
from dppo.runs import treefile
from dppo.runs.checkpoints import Checkpoints, saved_policies
from dppo.runs.fingerprints import digests
from dppo.runs.lock import RunLock
from dppo.training.evaluation.background import Background
from dppo.training.evaluation.validation import Validator
from dppo.training.evaluation.worker import Worker
from dppo.training.multi_agent import make_team
from dppo.training.tracking.callbacks import Callbacks
from dppo.training.tracking.reporter import Reporter
from dppo.training.trainer import Trainer


def build_trainer(
    plan: Plan,
    workers: Mapping[str, Workers],
    member: Member,
    reducer: Reducer,
    device: str,
    stack: ExitStack,
) -> Trainer:
    """It makes no collective. `stack` closes the envs."""
    command, config, folder = plan.command, plan.config, plan.command.folder
    world, placements, watchdog = member.world, member.placements, member.watchdog
    threads = config.sim_threads or simulator_threads(placements, world.rank)
    factories = env_factories(plan, workers, threads, device, world.rank)
    # Imports are over, the env's too. From here on, slowness is a hang.
    watchdog.set_timeout(config.hang_timeout)
    hosts = [placement.host for placement in placements]
    specs = checked_specs(plan, factories, hosts.count(hosts[world.rank]), world.is_root)
    watchdog.set_timeout(config.hang_timeout, starting=True)  # torch and CUDA load more on first use
    team = make_team(config, specs, reducer, device)
    if world.is_root and not folder.checkpoints_newest_first():
        for body in team.bodies:
            body.interface.observations.rescalings = find_offsets(factories[body.name], body.interface)
        team.share_rescalings(from_learners=False)
        take_from_other_runs(team)
    callbacks = Callbacks(config, world, team.bodies)
    watchdog.set_timeout(config.hang_timeout, starting=config.physics == "warp")  # Warp compiles its kernels
    stack.callback(team.close)
    team.host(Hosting.even(plan.shards, world.size), factories)
    for body in team.bodies:
        _check_savable(body.shards[0])
    checkpoints = Checkpoints(folder, RunLock(folder.path), world, team.bodies, config.keep_checkpoints)
    watchdog.set_timeout(config.hang_timeout, starting=True)  # a dead job's lease takes time to expire
    cores = set().union(*(placement.cores for placement in placements if placement.host == hosts[0]))
    # A callback steers by each row before training goes on, and a tensor env belongs on the rank's own device.
    has_tensor_env = any(spec.interface.env_device for spec in specs)
    has_objects = objects.names_in(config.saved_values())  # which only the ranks have
    may_use_worker = world.size > 1 and not (has_tensor_env or callbacks.callbacks or has_objects)
    start_worker = partial(Worker, command.import_folders, command.first_folder, cores)
    validator = Validator(team.bodies, folder, command.import_folders[-1], checkpoints.writer.wait)
    background = Background(validator, start_worker if may_use_worker else None, config.hang_timeout / 2)
    return Trainer(team, Reporter(team, background), checkpoints, callbacks)


def env_factories(
    plan: Plan, workers: Mapping[str, Workers], threads: int, device: str | None, rank: int = 0
) -> dict[str, EnvFactory]:
    factories, bodies = {}, plan.config.by_body()
    for name, body in bodies.items():
        factory = factories[name] = EnvFactory(body, threads, plan.command.first_folder, device)
        factory.workers, factory.saved_critic_keys = workers[name], _saved_critic_keys(plan, name, factory)
        if factory.is_one_per_process:
            if plan.shards > plan.command.working_ranks or len(bodies) > 1:
                raise InputError(
                    f"a process can have only one simulator of {body.env}, so it must be the run's only env, and "
                    f"each of the {plan.shards} shards needs a rank of its own"
                )
            factory.sole_simulator = len(share(body.num_envs, plan.shards, rank)), simulator_seed(body, rank)
    return factories


def _saved_critic_keys(plan: Plan, body: str, factory: EnvFactory) -> Sequence[str] | None:
    """A resumed actor sees the observation groups with which it began."""
    for checkpoint in (
        plan.command.folder.checkpoints_newest_first()
        if factory.is_batched and not factory.definition
        else ()
    ):
        with suppress(treefile.DamagedFileError):
            return saved_policies(checkpoint)[body]["interface"].get("critic_keys", ())
    return None


def workers_for(plan: Plan, cores: int, ranks_on_host: int, is_in_script: bool) -> dict[str, Workers]:
    """For each body, on a rank that hosts the most shards."""
    config, chosen = plan.config, {}
    shards, bodies = math.ceil(plan.shards / plan.command.working_ranks), config.by_body()
    envs = min(config.num_envs, shards * math.ceil(config.num_envs / plan.shards))
    for name, body in bodies.items():
        # A MujocoTask has no workers, and takes a while to build.
        if config.env_workers != 0 and not lookup.is_definition(lookup.find(Reference.parse(body.env), 1)):
            factory = EnvFactory(body, 1, plan.command.first_folder)
            chosen[name] = choose_workers(factory, envs, cores, ranks_on_host * len(bodies), is_in_script)
    if config.env_workers and not any(workers.most for workers in chosen.values()):
        raise InputError(
            f"--env-workers is for envs that step one at a time, and {config.task_label} steps as a batch. Leave the "
            "option out; --sim-threads gives batched physics more cores."
        )
    return {name: chosen.get(name, Workers()) for name in bodies}


def checked_specs(
    plan: Plan, factories: Mapping[str, EnvFactory], ranks_on_host: int, is_root: bool
) -> list[BodySpec]:
    """Tries each env, and refuses a run whose model has changed or that would not fit in memory."""
    specs = [
        BodySpec(name, factory.config, probe(factory, treefile.copied)) for name, factory in factories.items()
    ]
    check_options(plan.config, {MULTI_AGENT: any(spec.interface.agent_groups for spec in specs)})
    code = code_of(specs)
    specs = [
        spec._replace(interface=replace(spec.interface, code=digests(code.get(spec.name, {}))))
        for spec in specs
    ]
    if is_root:
        code_changes(plan, code)
        check_models_unchanged(plan.command, specs)
        check_all_is_used(plan, specs, factories)
        for name, _, interface in specs:
            check_independence(factories[name], interface)
            if plan.command.is_new:
                check_policy_can_observe(factories[name])
    check_fit(algorithm_named(plan.config.algo), specs, plan.command.working_ranks, ranks_on_host)
    return specs


def _check_savable(shard: Shard) -> None:
    if shard.buffer is not None:
        try:
            treefile.encode(list(shard.buffer.parts()))
        except treefile.UnsavableError as error:
            raise InputError(f"the buffer {type(shard.buffer).__name__}: {error}") from None
