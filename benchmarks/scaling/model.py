"""The cost model: pure arithmetic, in seconds and bytes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dppo.parallel.world import nap_seconds

SHORT_BYTES = 2048  # up to here, MPICH's all-reduce exchanges whole vectors
_TAIL_SHARE = 0.1
_MESSAGES_FOR_A_SHARD = 4  # a length and the data, of the file and of the mark that ends it


@dataclass(frozen=True)
class Link:
    latency: float
    seconds_per_byte: float

    def __add__(self, other: "Link") -> "Link":
        return Link(self.latency + other.latency, self.seconds_per_byte + other.seconds_per_byte)

    def message(self, size: float) -> float:
        return self.latency + size * self.seconds_per_byte

    @classmethod
    def fitted(cls, short: Sequence[float], long: Sequence[float]) -> "Link":
        """From the (bytes, seconds) of a short and a long all-reduce between two ranks."""
        per_byte = max(
            0.0, (long[1] - 2 * short[1]) / (long[0] - 2 * short[0])
        )  # the long one takes two rounds
        return cls(short[1] - short[0] * per_byte, per_byte)


def flat_allreduce(size: float, ranks: int, link: Link) -> float:
    """Recursive doubling if it is short; otherwise a reduce-scatter and an all-gather, by halves."""
    rounds = ranks.bit_length() - 1
    # Ranks beyond a power of two hand their vector to a neighbour, and get the result from it.
    leftovers = 2 * link.message(size) if ranks > 2**rounds else 0.0
    if size <= SHORT_BYTES:
        return leftovers + rounds * link.message(size)
    return leftovers + 2 * sum(link.message(size / 2**step) for step in range(1, rounds + 1))


@dataclass(frozen=True)
class Cluster:
    within_host: Link
    between_hosts: Link
    ranks_per_host: int

    def allreduce(self, size: float, ranks: int) -> float:
        """Up a binomial tree in each host, among the hosts' first ranks, and down the tree again."""
        depth = math.ceil(math.log2(min(ranks, self.ranks_per_host)))
        hosts = math.ceil(ranks / self.ranks_per_host)
        return 2 * depth * self.within_host.message(size) + flat_allreduce(size, hosts, self.between_hosts)


def expected_maximum(samples: np.ndarray, draws: int) -> np.ndarray:
    """For each column of `[n, columns]`, the mean of the largest of so many independent draws.

    Up to n draws, it is the mean over all subsets of that size, which has no bias. Beyond, the largest
    sample would be too hopeful, so the top tenth is continued as an exponential tail.
    """
    ordered, count = np.sort(samples, axis=0), len(samples)
    if draws <= count:
        subsets = math.comb(count, draws)
        return np.array([math.comb(below, draws - 1) / subsets for below in range(count)]) @ ordered
    if count == 1:
        return ordered[0]
    tail = math.ceil(count * _TAIL_SHARE)
    mean_excess = ordered[-tail:].mean(0) - ordered[-tail - 1]
    return ordered[-1] + mean_excess * sum(1 / k for k in range(count + 1, draws + 1))


@dataclass(frozen=True)
class Iteration:
    """Stretches of compute, each of which ends in an all-reduce that waits for the slowest rank."""

    sizes: Sequence[float]
    compute: np.ndarray
    """`[samples, all-reduces]`"""

    @property
    def mean_compute(self) -> float:
        return float(self.compute.sum(1).mean())

    @property
    def spread(self) -> float:
        """The standard deviation of the compute, as a share of its mean."""
        return float(self.compute.sum(1).std()) / self.mean_compute

    def stragglers(self, ranks: int) -> float:
        return float(expected_maximum(self.compute, ranks).sum()) - self.mean_compute

    def wire(self, ranks: int, cluster: Cluster) -> float:
        return sum(cluster.allreduce(size, ranks) for size in self.sizes)

    def seconds(self, ranks: int, cluster: Cluster) -> float:
        return self.mean_compute + self.stragglers(ranks) + self.wire(ranks, cluster)

    def overlapped(self) -> "Iteration":
        """At best, with --overlap: collecting fills every wait up to the last gradient's, so ranks meet only then."""
        after = 1 + max(index for index, size in enumerate(self.sizes) if size == max(self.sizes))
        merged = np.column_stack([self.compute[:, :after].sum(1), self.compute[:, after:]])
        return Iteration([0, *self.sizes[after:]], merged)


@dataclass(frozen=True)
class RootsWork:
    """What rank 0 does while all others wait."""

    validation: float
    checkpoint_base: float
    per_shard: float
    shard_bytes: float

    def checkpoint(self, ranks: int, cluster: Cluster) -> float:
        seconds = self.checkpoint_base + self.per_shard
        for rank in range(1, ranks):
            link = cluster.within_host if rank < cluster.ranks_per_host else cluster.between_hosts
            transfer = _MESSAGES_FOR_A_SHARD * link.latency + self.shard_bytes * link.seconds_per_byte
            seconds += nap_seconds(seconds) / 2 + transfer + self.per_shard  # the sender has dozed off
        return seconds


@dataclass(frozen=True)
class Schedule:
    run_seconds: float
    validations: int
    checkpoint_every: float


def shares_of_time(
    iteration: Iteration, root: RootsWork, schedule: Schedule, ranks: int, cluster: Cluster
) -> dict[str, float]:
    """Where a run's wall time goes. They add up to one."""
    validation = min(1.0, schedule.validations * root.validation / schedule.run_seconds)
    saving = root.checkpoint(ranks, cluster)
    checkpoints = (1 - validation) * saving / (saving + schedule.checkpoint_every)
    parts = {
        "compute": iteration.mean_compute,
        "stragglers": iteration.stragglers(ranks),
        "all-reduces": iteration.wire(ranks, cluster),
    }
    scale = (1 - validation - checkpoints) / sum(parts.values())
    shares = {name: seconds * scale for name, seconds in parts.items()}
    return shares | {"checkpoints": checkpoints, "validation": validation}


def affordable_stragglers(shares: Mapping[str, float], compute_share: float) -> float:
    """The factor on the stragglers' time at which compute has this share. Negative if none is small enough."""
    training = shares["compute"] + shares["stragglers"] + shares["all-reduces"]
    room = training * shares["compute"] / compute_share - shares["compute"] - shares["all-reduces"]
    return room / shares["stragglers"] if shares["stragglers"] > 0 else math.copysign(math.inf, room)
