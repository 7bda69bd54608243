"""What a launch would do, as a config file with comments."""

import math
from collections.abc import Mapping
from typing import Any

from dppo import plugins
from dppo.algorithms import algorithm_named
from dppo.config.files import to_toml
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.job.footprint import bytes_per_rank, check_fit, size
from dppo.job.plan import make_plan, ranks_to_start
from dppo.job.transfer import take_weights
from dppo.parallel.connect import detect_launch
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World


def dry_run(given: Mapping[str, Any]) -> str:
    launch = detect_launch()
    ranks = launch.size if launch and launch.size > 1 else ranks_to_start(given)
    plan = make_plan(given, ranks)
    config = plan.config
    for folder in plan.import_folders:
        plugins.add_import_folder(folder)
    interface = probe(EnvFactory(config))
    check_fit(config, interface, ranks, 1 if launch else ranks)
    algorithm = algorithm_named(config.algo)(config, interface, Reducer(World(), plan.shards), "cpu")
    if config.init_from and not plan.launches:
        take_weights(algorithm, config.init_from)
    iterations = math.ceil(config.steps / config.batch_size)
    memory = bytes_per_rank(config, interface, ranks)
    notes = [
        f"run folder: {plan.folder.path} ({'resumed' if plan.launches else 'new'})",
        f"observations: {interface.observations.space}",
        f"actions: {interface.actions.space}",
        f"parameters: {sum(parameter.numel() for parameter in algorithm.model.parameters()):,}",
        f"ranks: {ranks}, shards: {plan.shards}",
        f"global batch: {config.batch_size:,} steps ({config.num_envs:,} envs x {config.rollout_steps:,}), "
        f"minibatch: {config.batch_size // config.minibatches:,}",
        f"iterations: {iterations:,}, updates: {iterations * config.epochs * config.minibatches:,}",
        f"memory: about {size(sum(memory.values()))} a rank",
        *(f"  {name}: {size(count)}" for name, count in memory.items()),
    ]
    return (
        to_toml(config.saved_values())
        + "\n"
        + "\n".join("# " + line for note in notes for line in note.splitlines())
    )
