"""Settles a new run's shards once its device and envs are known, and says what they mean for this launch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dppo import plugins
from dppo.config import Config
from dppo.envs import lookup
from dppo.envs.copies import COUPLINGS, find_coupling
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.job.plan import Plan
from dppo.text import counted

_LEAST_USE_OF_RANKS = 0.85


def with_final_shards(plan: Plan, ranks: int, device: str) -> Plan:
    """The default of a CPU doesn't suit a GPU, nor a simulator of which a process can have only one."""
    if not plan.chooses_shards or plan.shards == ranks:
        return plan
    reasons = ("a GPU is fastest with large batches",) if device != "cpu" else ()
    reason = next(filter(None, reasons or map(_why_one_simulator, plan.config.by_body().values())), None)
    if not reason:
        return plan
    note = (
        f"Each rank has one shard, because {reason}. --shards {ranks} gives these weights on fewer ranks too."
    )
    return replace(plan, config=plan.config.replace(shards=ranks), shards_note=note)


def notes_on_shards(plan: Plan, ranks: int, factories: Mapping[str, EnvFactory]) -> Iterator[str]:
    if plan.shards_note:
        yield plan.shards_note
    most = math.ceil(plan.shards / ranks)
    if plan.shards < _LEAST_USE_OF_RANKS * most * ranks:
        yield (
            f"{plan.shards} shards don't divide among {ranks} ranks, so some ranks wait for those that host {most}. "
            f"A new run with --shards {ranks} would use them evenly."
        )
    for factory in factories.values():
        if most > 1 and (reason := factory.why_not_independent):
            yield (
                f"Each shard of {factory.config.env} has a simulator of its own, which is slower, because {reason}. "
                f"A new run with --shards {ranks} would have one for each of its {counted(ranks, 'rank')}."
            )


def _why_one_simulator(config: Config) -> str | None:
    if lookup.is_definition(lookup.find(plugins.Reference.parse(config.env), 1)):
        return None
    factory = EnvFactory(config)
    coupling = find_coupling(factory, probe(factory)) if factory.is_batched else None
    return f"{config.env} {COUPLINGS[coupling]}" if coupling in ("shared", "exclusive") else None
