"""What a launch would do, as a config file with comments."""

import math
from collections.abc import Mapping
from typing import Any

from dppo import plugins
from dppo.algorithms.base import Task
from dppo.algorithms.team import Team
from dppo.config.files import to_toml
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.job.footprint import bytes_per_rank, check_fit, size
from dppo.job.models import check_models_unchanged
from dppo.job.plan import make_plan, ranks_to_start, with_own_preset
from dppo.job.transfer import take_weights
from dppo.parallel.connect import detect_launch
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.runs import treefile


def dry_run(given: Mapping[str, Any]) -> str:
    launch = detect_launch()
    ranks = launch.size if launch and launch.size > 1 else ranks_to_start(given)
    plan = make_plan(given, ranks)
    for folder in plan.import_folders:
        plugins.add_import_folder(folder)
    config = (plan := with_own_preset(plan)).config
    factories = {name: EnvFactory(own, 1, plan.first_folder) for name, own in config.by_body().items()}
    tasks = [
        Task(name, factory.config, probe(factory, treefile.copied)) for name, factory in factories.items()
    ]
    check_models_unchanged(plan, tasks)
    check_fit(tasks, ranks, 1 if launch else ranks)
    team = Team(config, tasks, Reducer(World(), plan.shards), "cpu")
    if config.init_from and not plan.launches:
        take_weights(team, config.init_from)
    iterations, memory = math.ceil(config.steps / config.batch_size), bytes_per_rank(tasks, ranks)
    parameters = {parameter for body in team.bodies for parameter in body.model.parameters()}
    rounds, minibatch = iterations, config.batch_size // config.minibatches
    if config.is_value_based:
        rounds -= max(0, math.ceil(config.warmup_steps / config.batch_size) - 1)
        minibatch = minibatch if config.algo == "sarsa" else config.replay_batch * len(tasks)
    notes = [
        f"run folder: {plan.folder.label} ({'resumed' if plan.launches else 'new'})",
        *(
            f"{name}{name and ' '}{kind}: {layout.space}"
            for name, _, interface in tasks
            for kind, layout in (("observations", interface.observations), ("actions", interface.actions))
        ),
        *(
            f"{name}{name and ' '}{line}"
            for name, factory in factories.items()
            for line in (f"path: {factory.path}", *(f"  {note}" for note in factory.notes))
        ),
        *(f"warning: {warning}" for factory in factories.values() for warning in factory.warnings),
        plan.preset or "",
        f"parameters: {sum(parameter.numel() for parameter in parameters):,}",
        f"ranks: {ranks}, shards: {plan.shards}",
        f"global batch: {config.batch_size:,} steps ({config.num_envs * len(tasks):,} envs x "
        f"{config.rollout_steps:,}), minibatch: {minibatch:,}",
        f"iterations: {iterations:,}, updates: {rounds * config.epochs * config.minibatches:,}",
        f"memory: about {size(sum(memory.values()))} a rank",
        *(f"  {name}: {size(count)}" for name, count in memory.items()),
    ]
    return (
        to_toml(config.saved_values())
        + "\n"
        + "\n".join("# " + line for note in notes for line in note.splitlines())
    )
