"""Where the default shards don't suit a run's device or envs, and what they cost in this launch."""

import math
from collections.abc import Iterator, Mapping

from dppo import plugins
from dppo.config import Config
from dppo.envs import lookup
from dppo.envs.checks.copies import why_only_one_batch
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.launch.command import Command
from dppo.training.team import Team

_LEAST_USE_OF_RANKS = 0.85


def one_shard_a_rank(command: Command, config: Config, uses_gpu: bool) -> str | None:
    """Says why, if the default doesn't suit: on a GPU, or for a simulator of which a process can have only one."""
    if command.draft.shards or config.shards == command.ranks:
        return None
    reasons = (_why_one_simulator(body, command.first_folder) for body in config.by_body().values())
    if uses_gpu or config.physics == "warp":
        reason = f"{'a GPU' if uses_gpu else 'MuJoCo Warp'} is fastest with large batches"
    elif not (reason := next(filter(None, reasons), "")):
        return None
    return f"Each rank has one shard, because {reason}. The weights so depend on the ranks of this launch."


def notes_on_shards(ranks: int, team: Team, factories: Mapping[str, EnvFactory]) -> Iterator[str]:
    shards = team.reducer.shards
    most = math.ceil(shards / ranks)
    if shards < _LEAST_USE_OF_RANKS * most * ranks:
        yield (
            f"{shards} shards don't divide among {ranks} ranks, so some ranks wait for those that host {most}. "
            f"A new run with --shards {ranks} would use them evenly."
        )
    has_images = any(body.interface.observations.has_images for body in team.bodies)
    if most > 1 and not has_images and not all(agent.uses_kernels for agent in team.agents):
        yield (
            f"A rank makes a pass through torch for each of its {most} shards. A small network is quicker in a new "
            f"run with --shards {ranks}, which then can't use more ranks."
        )
    for factory in factories.values():
        if most > 1 and (reason := factory.why_not_independent):
            yield (
                f"Each shard of {factory.config.env} has a simulator of its own, which is slower, because {reason}. "
                f"A new run with --shards {ranks} would have only one on each rank."
            )


def _why_one_simulator(config: Config, first_folder: str) -> str | None:
    if lookup.is_definition(lookup.find(plugins.Reference.parse(config.env), 1)):
        return None
    if not (factory := EnvFactory(config, 1, first_folder, "cpu")).is_batched:
        return None
    if factory.is_one_per_process:
        return f"a process can have only one simulator of {config.env}"
    interface = probe(factory)
    reason = factory.why_not_independent and why_only_one_batch(factory, interface)
    return f"{config.env} {reason}" if reason else None
