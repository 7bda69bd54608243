"""Judges what `dppo doctor` saw, and names the cure for what is wrong."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from dppo.parallel.placement import RankPlacement, choose_device, core_share
from dppo.text import counted

_SLOW_ALLREDUCE_SECONDS = 1e-3


@dataclass(frozen=True)
class Finding:
    topic: str
    status: Literal["ok", "warning", "error"]
    text: str
    cure: str = ""


@dataclass(frozen=True)
class RankFacts:
    placement: RankPlacement
    usable_cores: int
    gpus: tuple[str, ...]
    """The identities of the GPUs that torch sees, in its order."""
    has_gpu_driver: bool
    platform: str
    """Whatever decides how sums round: the processor's vector unit and the library versions."""
    gpu_problem: str | None = None
    """Why torch can't use the GPUs that it finds."""


def hosts(ranks: Sequence[RankFacts]) -> Finding:
    counts = Counter(rank.placement.host for rank in ranks)
    return Finding("hosts", "ok", ", ".join(f"{host} ({counted(n, 'rank')})" for host, n in counts.items()))


def cores(ranks: Sequence[RankFacts]) -> Finding:
    placements = [rank.placement for rank in ranks]
    shares = [
        core_share(placements, i) * rank.usable_cores / len(rank.placement.cores)
        for i, rank in enumerate(ranks)
    ]
    users = Counter((placement.host, core) for placement in placements for core in placement.cores)
    lines = [
        f"rank {index} on {placement.host}: cores {spans(placement.cores)}"
        + (", overlapping" if any(users[placement.host, core] > 1 for core in placement.cores) else "")
        + f", a share of {share:.3g}"
        for index, (placement, share) in enumerate(zip(placements, shares, strict=True))
    ]
    if min(shares) > 0.999:
        return Finding("cores", "ok", "\n".join(lines))
    cure = (
        "Some ranks have less than a core, and the slowest sets the pace. Start fewer ranks on each host, or "
        "widen their masks (srun --cpus-per-task, mpiexec --bind-to none)."
    )
    return Finding("cores", "warning", "\n".join(lines), cure)


def gpus(ranks: Sequence[RankFacts]) -> Finding:
    for rank in (rank for rank in ranks if rank.gpu_problem):
        cure = "Training uses the CPU. Update the driver, or install a build of torch for an older CUDA."
        return Finding("GPUs", "warning", f"on {rank.placement.host}, {rank.gpu_problem}", cure)
    if not any(rank.gpus for rank in ranks):
        if not any(rank.has_gpu_driver for rank in ranks):
            return Finding("GPUs", "ok", "none; training runs on the CPU")
        cure = "Ask the scheduler for a GPU, check CUDA_VISIBLE_DEVICES, and install torch with CUDA."
        return Finding("GPUs", "warning", "there is an NVIDIA driver, but torch sees no GPU", cure)
    placements = [rank.placement for rank in ranks]
    devices = [choose_device("auto", placements, index, len(rank.gpus)) for index, rank in enumerate(ranks)]
    taken = [rank.gpus[int(d[5:])] if rank.gpus else None for rank, d in zip(ranks, devices, strict=True)]
    text = "\n".join(
        f"rank {index} on {placement.host}: {device}"
        + (f" ({gpu})" if gpu else "")
        + (f", shared by {taken.count(gpu)} ranks" if gpu and taken.count(gpu) > 1 else "")
        for index, (placement, device, gpu) in enumerate(zip(placements, devices, taken, strict=True))
    )
    if None in taken:
        cure = "CPUs and GPUs round differently. Give every rank a GPU, or use --device cpu."
        return Finding("GPUs", "warning", text, cure)
    if idle := {gpu for rank in ranks for gpu in rank.gpus}.difference(taken):
        cure = f"{counted(len(idle), 'visible GPU')} would idle. Start one rank for each GPU."
        return Finding("GPUs", "warning", text, cure)
    return Finding("GPUs", "ok", text)


def platforms(ranks: Sequence[RankFacts]) -> Finding:
    examples = {rank.platform: rank.placement.host for rank in ranks}
    if len(examples) == 1:
        return Finding("platform", "ok", ranks[0].platform)
    text = "\n".join(f"{host}: {platform}" for platform, host in examples.items())
    cure = "Runs repeat bit for bit only on one kind of host. Use one venv, and sbatch --constraint."
    return Finding("platform", "warning", text, cure)


def latency(seconds: float, ranks: int) -> Finding:
    text = f"{seconds * 1e6:.0f} microseconds over {ranks} ranks"
    if seconds < _SLOW_ALLREDUCE_SECONDS:
        return Finding("all-reduce", "ok", text)
    cure = (
        "Each gradient step waits for this. Give each rank a core, use the site's MPI for its fast "
        "network (MPI4PY_LIBMPI), or take fewer, larger steps (--minibatches, --epochs)."
    )
    return Finding("all-reduce", "warning", text, cure)


def spans(numbers: Collection[int]) -> str:
    """{0, 1, 2, 5} -> '0-2,5'."""
    groups = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
