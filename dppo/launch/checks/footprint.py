"""An estimate of a run's memory, made before anything large exists."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from dppo.algorithms.base import Algorithm, Sizes
from dppo.algorithms.body import BodySpec
from dppo.config import Config
from dppo.config.algorithms import BUILT_IN, Traits
from dppo.errors import InputError
from dppo.parallel.placement import host_memory, process_memory
from dppo.spaces.agents import groups_of
from dppo.spaces.interface import Interface

_PROCESS_BYTES = 330_000_000  # Python, torch and the simulator's libraries
_EMBEDDING_SIZE = 64
_ENV_BYTES = 4e3
_STEP_BYTES = 300  # signals, flags and targets of a stream
_OPTIMIZER_COPIES = 12  # weights, moments, the reduction's buffers and a checkpoint's
_CONVOLUTION_FLOATS_PER_PIXEL = 8


def bytes_per_rank(algorithm: type[Algorithm], specs: Sequence[BodySpec], ranks: int) -> dict[str, float]:
    """By what needs them, on the busiest rank. What the envs allocate themselves is not known."""
    total = Counter({"libraries": _PROCESS_BYTES})
    for config, interface in (learner for spec in specs for learner in _learners(spec)):
        total.update(_bytes_of_body(config, interface, algorithm.sizes(config), ranks))
    return {name: count for name, count in total.items() if count}


def _learners(spec: BodySpec) -> list[tuple[Config, Interface]]:
    """Each of an env's agents needs as much as an env."""
    _, config, interface = spec
    if not interface.agent_groups:
        return [(config, interface)]
    groups = groups_of(interface, config)
    return [(config.replace(num_envs=config.num_envs * group.size), group.interface) for group in groups]


def network_weights(config: Config, interface: Interface) -> float:
    return _network_sizes(config, interface)[0]


def _network_sizes(config: Config, interface: Interface) -> tuple[float, float, float]:
    """Its weights, the activations of one sample, and what a rollout keeps of that sample."""
    streams = 1 + len(config.cost_names) + bool(config.curiosity)
    fields = interface.observations.fields.values()
    pixels = sum(math.prod(field.shape[:2]) for field in fields if field.kind == "image")
    features = sum(config.cnn_features if f.kind == "image" else f.shape[0] * config.frames for f in fields)

    critic = config.hidden if config.critic_hidden is None else config.critic_hidden
    has_twins = BUILT_IN.get(config.algo, Traits()).continuous_q and config.twin_critics
    critics = 2 * streams if has_twins else streams
    towers = [config.hidden] + [critic] * (critics if config.critic and not config.shared_network else 0)
    memory = config.memory_size if config.memory else 0
    outputs = 2 * interface.actions.continuous + sum(interface.actions.categories)
    convolution = pixels / 64 * config.cnn_channels[-1] * config.cnn_features
    weights = sum(
        convolution
        + 4 * memory**2
        + sum(a * b for a, b in pairwise((features, *widths, 4 * memory or outputs)))
        for widths in towers
    )
    embedding = _EMBEDDING_SIZE * sum(sum(field.categories) for field in fields) * config.frames
    weights += embedding * len(towers)
    if config.curiosity:
        layers = pairwise((features, *config.curiosity_hidden, config.curiosity_size))
        weights += 2 * (embedding + convolution) + (config.ensemble_size + 2) * sum(a * b for a, b in layers)
    activations = sum(pixels * _CONVOLUTION_FLOATS_PER_PIXEL + features + sum(w) + 8 * memory for w in towers)
    return weights, activations, 3 * outputs + 4 * memory * len(towers)


def _bytes_of_body(config: Config, interface: Interface, sizes: Sizes, ranks: int) -> dict[str, int]:
    assert config.shards
    shards = math.ceil(config.shards / ranks)
    shard_samples = math.ceil(config.num_envs / config.shards) * (config.rollout_steps + 1)
    streams, pixels = 1 + len(config.cost_names) + bool(config.curiosity), interface.observations.has_images
    weights, activations, kept = _network_sizes(config, interface)
    observation = interface.observations.bytes_per_observation * config.frames
    per_sample: float = (1 if pixels else 2) * observation + _STEP_BYTES * streams
    per_sample += observation * (shards > 1)  # while the rank's rollout is cut into those of its shards
    per_sample += 4 * kept
    # A rollout's rewards come from one pass over its observations before and after, as floats.
    curious_steps = shards * shard_samples * 4 + config.curiosity_cache / ranks
    curiosity = 2 * observation * (curious_steps + shard_samples * (8 if pixels else 1))
    curiosity += 8 * activations * shard_samples
    stored = sizes.replay_rows * shards * math.ceil(config.num_envs / config.shards)
    mask = sum(interface.actions.categories) * bool(interface.mask_key)
    action = 4 * max(1, interface.actions.continuous)
    parts = {
        "curiosity (--curiosity-cache, --num-envs)": curiosity * bool(config.curiosity),
        "replay (--replay-size)": stored * (observation / config.frames + mask + action + 1 + 4 * streams),
        "rollouts (--num-envs, --rollout-steps)": shards * shard_samples * per_sample
        + config.num_envs / ranks * _ENV_BYTES,
        "networks (--hidden)": 4 * weights * (_OPTIMIZER_COPIES + 2 * shards),
        f"minibatch ({sizes.minibatch_flag})": 8 * activations * sizes.minibatch / config.shards,
    }
    return {name: math.ceil(count) for name, count in parts.items()}


def check_fit(algorithm: type[Algorithm], specs: Sequence[BodySpec], ranks: int, ranks_on_host: int) -> None:
    parts, available = bytes_per_rank(algorithm, specs, ranks), host_memory()
    needed = sum(parts.values()) * ranks_on_host
    largest = max(parts, key=lambda name: parts[name])
    if needed > available:
        raise InputError(
            f"this run needs about {size(needed)} of memory on this host, which has {size(available)}. "
            f"The largest part is {largest}: {size(parts[largest] * ranks_on_host)}."
        )
    if (to_come := sum(parts.values()) - _PROCESS_BYTES) > (left := process_memory()):
        raise InputError(
            f"each rank needs about {size(to_come)} of memory, and its limit (ulimit) leaves {size(max(left, 0))}. "
            f"The largest part is {largest}: {size(parts[largest])}."
        )


def size(count: float) -> str:
    for unit in ("MB", "GB", "TB"):
        count /= 1e6 if unit == "MB" else 1e3
        if count < 1000:
            break
    return f"{count:,.0f} {unit}" if count >= 10 else f"{count:.2g} {unit}"
