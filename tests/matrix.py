"""The cells of the pairwise matrix. DPPO_MATRIX_SEED draws other ones."""

import itertools
import os
import random
from dataclasses import dataclass

from dppo.config.algorithms import BUILT_IN
from dppo.config.refusals import CONTINUOUS, refusal_of
from tests import pairwise
from tests.features import AXES
from tests.support import QUIET, toy

SEED = int(os.environ.get("DPPO_MATRIX_SEED", 0))
OBSERVATIONS = {
    "vector": ["box", "box64", "scalar", "unbounded", "multi_binary", "one_of", "wide_int"],
    "categories": ["discrete", "many", "multi_discrete", "text"],
    "image": ["image", "gray", "float_image"],
    "nested": ["nested", "robot"],
    "privileged": ["robot"],
}
ACTIONS = {
    "choice": ["discrete"],
    "masked": ["discrete"],
    "choices": ["multi_discrete", "multi_binary", "text", "bool"],
    "many": ["small_int"],
    "bounded": ["box", "box64", "scalar", "wide_int"],
    "unbounded": ["unbounded"],
    "mixed": ["nested", "one_of"],
}
SUPPLIERS = {"curiosity": AXES["Curiosity"], CONTINUOUS: AXES["Actions"]}
ITERATIONS, ENVS, ROLLOUT = 3, 3, 4  # the two shards differ in size
EPISODE = 3  # so that some end in every rollout, and some span the stop
SMALL = QUIET | {
    "preset": False,
    "shards": 2,
    "num_envs": ENVS,
    "rollout_steps": ROLLOUT,
    "max_episode_steps": EPISODE,
    "epochs": 1,
    "lr": 0.01,
    "hidden": (8, 8),
    "memory_size": 5,
    "chunk_steps": 4,
    "cnn_channels": (2,),
    "cnn_features": 4,
    "curiosity_hidden": (6,),
    "curiosity_channels": (2,),
    "curiosity_size": 3,
    "ensemble_size": 2,
    "multiplier_init": 1,
    "warmup_steps": 0,
    "replay_size": 50,
    "replay_batch": 7,
    "updates_per_step": 0.5,
}


@dataclass(frozen=True)
class Cell:
    name: str
    features: tuple
    envs: list[dict]
    """The arguments of each body's env."""

    @property
    def facts(self):
        return facts_of(self.features)

    @property
    def bodies(self):
        return [f"Anything-{n + 1}" for n in range(len(self.envs))] if len(self.envs) > 1 else [None]

    @property
    def batch(self):
        return ENVS * ROLLOUT * len(self.envs)

    @property
    def options(self):
        own = {name: value for feature in self.features for name, value in feature.options.items()}
        own["minibatches"] = 2 if own["algo"] in ("ppo", "option-critic", "dqn") else 1
        own |= {"target_every": 2, "n_steps": 2} if "dqn" in own["algo"] else {}
        arguments = [", ".join(f"{key}={value!r}" for key, value in env.items()) for env in self.envs]
        envs = [toy(f"Anything({text})") for text in arguments]
        return (
            SMALL
            | own
            | {"steps": ITERATIONS * self.batch, "seed": SEED, "env": envs if len(envs) > 1 else envs[0]}
        )


def facts_of(features):
    return {name: value for feature in features for name, value in feature.facts.items()}


def is_idle(pair):
    """Whether one feature leaves the other nothing to act on. A cell with such a pair would prove nothing."""
    return any(
        fact not in other.facts and other in SUPPLIERS[fact]
        for feature, other in itertools.permutations(pair)
        for fact in feature.needs
    )


def _cells(prefix, chosen, rng):
    """Each kind of space takes its toys in turn. Further bodies differ from the first where they may."""
    observations, actions = (
        {kind: itertools.cycle(rng.sample(names, len(names))) for kind, names in table.items()}
        for table in (OBSERVATIONS, ACTIONS)
    )
    for number, features in enumerate(chosen):
        named = {title: feature.name for title, feature in zip(AXES, features, strict=True)}
        obs, action = next(observations[named["Observations"]]), next(actions[named["Actions"]])
        first = {"obs": obs, "action": action, "masks": named["Actions"] == "masked"}
        other = {"obs": obs if named["Observations"] == "privileged" else "box", "action": "discrete"}
        if named["Augmentation"] == "symmetry" and obs in ("nested", "robot"):
            first["obs"] = "vectors"
        if other["obs"] != "box":
            other["obs"] = first["obs"]
        if BUILT_IN[named["Algorithm"]].continuous_q:
            other["action"] = "box16"
            # They would round a Box of integers.
            first["action"] = {"bool": "multi_binary", "small_int": "many_bits"}.get(action, action)
        for own in (first, other):
            own |= {"her": {"goal": True}, "symmetry": {"mirror": True}}.get(named["Augmentation"], {})
        others = {"one-task": 0, "heads": 1, "concat": 1, "agents": 2}[named["Tasks"]]
        yield Cell(f"{prefix}{number}-{named['Algorithm']}", features, [first, *[other] * others])


def _draw():
    axes, rng = list(AXES.values()), random.Random(SEED)
    pairs = pairwise.all_pairs(axes)
    idle = {frozenset(pair) for pair in pairs if is_idle(pair)}
    clashes = idle | {frozenset(pair) for pair in pairs if refusal_of(facts_of(pair))}
    cheap = [AXES[title][0] for title in ("Observations", "Memory", "Tasks")]
    trained = pairwise.covering_cells(axes, clashes, SEED, cheap)

    def around(pair, barred):
        return pairwise.complete(axes, pair, pairwise.partners(barred), lambda *_: rng.random())

    # A pair has a cell of its own, with no other refusal in it unless the pair brings that about.
    settled = idle.union(*map(pairwise.pairs_of, trained))
    refused = [
        around(pair, clashes) or around(pair, idle) for pair in pairs if frozenset(pair) not in settled
    ]
    return list(_cells("trains", trained, rng)), list(_cells("refused", refused, rng))


TRAINED, REFUSED = _draw()
