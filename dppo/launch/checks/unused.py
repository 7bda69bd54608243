"""Refuses an option that nothing reads, and a user's method that nothing calls."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dppo.algorithms import algorithm_named, misspelt_methods
from dppo.algorithms.body import BodySpec
from dppo.config.idle import IMAGES, STAGGERS, has_users_method, idle_options
from dppo.config.refusals import CONTINUOUS, MULTI_AGENT
from dppo.envs.factory import EnvFactory
from dppo.errors import InputError
from dppo.launch.plan import Plan
from dppo.plugins import Reference
from dppo.runs import fingerprints


def check_all_is_used(plan: Plan, specs: Sequence[BodySpec], factories: Mapping[str, EnvFactory]) -> None:
    """A resumed run passes, since it has no options that must be read."""
    config, algorithm = plan.config, algorithm_named(plan.config.algo)
    words = list(_words_of_methods(plan)) if has_users_method(config) else []
    for name, meant in misspelt_methods(algorithm) if plan.command.is_new else ():
        is_bodys_too = name == "make_network" and "Network" in words
        if words.count(name) < 2 or is_bodys_too:  # a helper's name also stands where it is called
            raise InputError(f"nothing calls the method {name} of {config.algo}. Did you mean {meant}?")
    if has_users_method(config) and not words:  # it is installed, or in a notebook
        return
    facts = {
        CONTINUOUS: any(spec.interface.actions.continuous for spec in specs),
        IMAGES: any(spec.interface.observations.has_images for spec in specs),
        MULTI_AGENT: any(spec.interface.agent_groups for spec in specs),
        STAGGERS: any(
            factory.resets_single_envs or factory.can_stagger_itself for factory in factories.values()
        ),
    }
    traits = vars(algorithm.traits) if ":" in config.algo else {}
    for name, message in idle_options(config, plan.command.must_be_read, traits | facts, plan.asked).items():
        if name not in words:
            raise InputError(message)


def _words_of_methods(plan: Plan) -> Iterator[str]:
    """The words in the code of the user's algorithm and curiosity module; none unless all of it is at hand."""
    body = next(iter(plan.config.by_body().values()))
    files = [entry.get("file") for entry in fingerprints.fingerprint(body).values()]
    names = [Reference.parse(text).name for text in (body.algo, body.curiosity) if text and ":" in text]
    words = [word for file in filter(None, files) for word in re.findall(rb"\w+", Path(file).read_bytes())]
    if all(name.encode() in words for name in names):
        yield from (word.decode() for word in words)
