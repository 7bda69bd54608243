"""What a launch would do, as a config file with comments."""

import math
from collections.abc import Mapping
from typing import Any

from dppo import plugins
from dppo.algorithms import algorithm_named
from dppo.config.files import to_toml
from dppo.credentials import hidden, scrubbed
from dppo.device.gpus import usable_gpus
from dppo.launch.assembly import checked_specs, env_factories, workers_for
from dppo.launch.checks.footprint import bytes_per_rank, size
from dppo.launch.command import ranks_to_start, read_command
from dppo.launch.plan import make_plan
from dppo.launch.sharding import notes_on_shards
from dppo.launch.transfer import take_from_other_runs
from dppo.parallel.connect import detect_launch
from dppo.parallel.placement import usable_cores
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.training.multi_agent import make_team


def dry_run(given: Mapping[str, Any]) -> str:
    launch = detect_launch()
    ranks = launch.size if launch and launch.size > 1 else ranks_to_start(given)
    command = read_command(given, ranks)
    for folder in command.import_folders:
        plugins.add_import_folder(folder)
    plan = make_plan(command, World(), [usable_gpus()] * ranks)
    ranks_on_host = 1 if launch else ranks
    workers = workers_for(plan, max(1, usable_cores() // ranks_on_host), ranks_on_host, is_in_script=False)
    config, factories = plan.config, env_factories(plan, workers, 1, None)
    specs = checked_specs(plan, factories, ranks_on_host, is_root=True)
    algorithm = algorithm_named(config.algo)
    team = make_team(config, specs, Reducer(World(), plan.shards), "cpu")
    if not command.launches:
        take_from_other_runs(team)
    iterations, memory = math.ceil(config.steps / config.batch_size), bytes_per_rank(algorithm, specs, ranks)
    sizes = algorithm.sizes(config)
    parameters = {parameter for body in team.bodies for parameter in body.model.parameters()}
    notes = [
        f"run folder: {command.folder.label} ({'resumed' if command.launches else 'new'})",
        *(
            f"{name}{name and ' '}{kind}: {layout.space}"
            for name, interface in ((body.name, body.interface) for body in team.learners)
            for kind, layout in (("observations", interface.observations), ("actions", interface.actions))
        ),
        *(
            f"{name}{name and ' '}{line}"
            for name, factory in factories.items()
            for line in (f"path: {factory.path}", *(f"  {note}" for note in factory.notes))
        ),
        *(f"warning: {warning}" for factory in factories.values() for warning in factory.warnings),
        *(note for _, _, interface in specs for note in (*interface.agent_notes, *interface.split_notes)),
        *team.gradient_notes,
        plan.preset_note or "",
        f"parameters: {sum(parameter.numel() for parameter in parameters):,}",
        f"ranks: {ranks}, shards: {plan.shards}",
        f"warning: {command.idle_note}" if command.idle_note else "",
        *plan.notes,
        *notes_on_shards(command.working_ranks, team, factories),
        f"global batch: {config.batch_size:,} steps ({config.num_envs * len(specs):,} envs x "
        f"{config.rollout_steps:,}), minibatch: {sizes.minibatch:,}",
        f"iterations: {iterations:,}" + (f", updates: {sizes.updates:,}" if sizes.updates else ""),
        f"memory: about {size(sum(memory.values()))} a rank",
        *(f"  {name}: {size(count)}" for name, count in memory.items()),
    ]
    comments = [f"# {line}" for text in notes for line in text.splitlines()]
    return "\n".join([to_toml(hidden(config.saved_values())), *map(scrubbed, comments)])
