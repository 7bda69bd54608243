"""Tries an env with random actions, and says what would go wrong in training."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, Literal

import numpy as np

from dppo.envs.batched import closing_env
from dppo.envs.checks.copies import COUPLINGS, IGNORES_SEED, find_coupling, ignores_seed
from dppo.envs.checks.independence import check_independence
from dppo.envs.checks.probe import probe, random_actions
from dppo.envs.encoded import EncodedEnv, numeric_info
from dppo.envs.factory import EnvFactory
from dppo.envs.resuming.resumable import ResumableEnv
from dppo.envs.workers.choice import choose_workers
from dppo.errors import InputError, TrainingError
from dppo.parallel.placement import usable_cores
from dppo.plugins import explain
from dppo.spaces import tree
from dppo.spaces.agents import OBSERVATION, groups_of
from dppo.text import counted

_ENVS = 4
_SECONDS = 2.0  # for each trial
Verdict = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Verdict
    text: str


class EnvCheck:
    def __init__(self, factory: EnvFactory, steps: int, copy_state: Callable[[Any], Any]) -> None:
        """`copy_state` takes a state through a checkpoint's format and back."""
        self.factory, self.config, self.steps, self.copy_state = factory, factory.config, steps, copy_state
        no_costs: dict[str, Any] = {"cost_limit": (), "cost_keys": ("cost",), "cost_per": ("episode",)}
        without_costs = EnvFactory(self.config.replace(**no_costs, velocity_limit=None), like=factory)
        factory.workers = without_costs.workers = choose_workers(without_costs, _ENVS, usable_cores(), 1)
        self.interface, self.warnings = probe(without_costs), without_costs.warnings
        self.of_robot = list(factory.definition.warnings) if factory.definition else []
        self.warnings = [warning for warning in self.warnings if warning not in self.of_robot]
        factory.is_made_of_copies = without_costs.is_made_of_copies

    def findings(self) -> Iterator[Finding]:
        trials = {
            "path": self._path,
            "spaces": self._spaces,
            "values": self._values,
            "costs": self._costs,
            "copies": self._copies,
            "seeding": self._seeding,
            "resume": self._resume,
            "speed": self._speed,
        }
        if self.factory.is_one_per_process:  # the others compare two copies
            trials = {
                topic: trial
                for topic, trial in trials.items()
                if topic not in ("copies", "seeding", "resume")
            }
        for topic, trial in trials.items():
            with ExitStack() as self.stack:
                try:
                    yield Finding(topic, *trial())
                except (InputError, TrainingError) as error:
                    yield Finding(topic, "problem", str(error))
                except Exception as error:
                    yield Finding(topic, "problem", f"the env raised {explain(error)}")

    def _path(self) -> tuple[Verdict, str]:
        self._new_env(started=False)
        lines = [self.factory.path, *self.factory.notes, *self.interface.split_notes, *self.of_robot]
        return "warning" if self.of_robot else "ok", "\n".join(lines)

    def _spaces(self) -> tuple[Verdict, str]:
        observations, actions = self.interface.observations, self.interface.actions
        fields = ", ".join(f"{name} {list(field.shape)}" for name, field in observations.fields.items())
        text = f"observations {observations.space} as {fields}; actions {actions.space}"
        if self.interface.agent_groups:
            groups = (group.interface for group in groups_of(self.interface, self.config))
            lines = [
                f"  {tree.pick(g.observations.space, (OBSERVATION,))} -> {g.actions.space}" for g in groups
            ]
            pairs = zip_longest(self.interface.agent_notes, lines)
            text = "\n".join(filter(None, chain(*pairs)))
        text += f"; {self.interface.mask_note}" * bool(self.interface.mask_key)
        if self.warnings:
            return "warning", "\n".join([text, *self.warnings])
        env = self._new_env(started=False).simulator
        raw, _ = env.reset(np.ones(_ENVS, bool), np.arange(_ENVS))
        for path, leaf in tree.leaves(observations.space):
            if isinstance(leaf, tree.ARRAY_SPACES):
                values = np.asarray(tree.pick(raw, path)).astype(leaf.dtype)
                if not all(leaf.contains(value) for value in tree.unstack(leaf, values, _ENVS)):
                    return "warning", f"{text}. A first observation lies outside {leaf}."
        return "ok", text

    def _values(self) -> tuple[Verdict, str]:
        env = self._new_env()
        outcomes = list(self._walk(env, self.steps))
        rewards = np.array([outcome.signals[:, 0] for outcome in outcomes])
        endings = sum(int(outcome.ended.sum()) for outcome in outcomes)
        whose = "the team's summed " * bool(self.interface.agent_groups)
        text = f"finite over {rewards.size:,} steps; {whose}rewards from {rewards.min():.3g} to {rewards.max():.3g}"
        if not endings and not env.simulator.max_episode_steps:
            return (
                "warning",
                f"{text}; no episode ended in those, and dppo knows of no time limit (--max-episode-steps)",
            )
        return "ok", f"{text}; {counted(endings, 'episode')} ended"

    def _costs(self) -> tuple[Verdict, str]:
        wanted = self.config.constraint_keys
        outcomes = self._walk(self._new_env(wanted), min(self.steps, 100))
        infos = [numeric_info(outcome.info) for outcome in outcomes]
        if wanted:
            means = {key: np.mean([info[key] for info in infos]) for key in wanted}
            return "ok", ", ".join(f"{key} is {mean:.3g} a step" for key, mean in means.items())
        keys = sorted(set().union(*infos))
        costs = ", ".join(key for key in keys if "cost" in key.lower())
        return "ok", f"cost keys: {costs or 'none'}; numbers in info: {', '.join(keys) or 'none'}"

    def _copies(self) -> tuple[Verdict, str]:
        coupling = find_coupling(self.factory, self.interface)
        if coupling == "remembering":
            return "ok", f"the env {COUPLINGS[coupling]}"
        if coupling in ("shared", "exclusive"):
            cure = "Train it with one env for each rank (--num-envs)."
            return "problem", f"the env {COUPLINGS[coupling]}. {cure}"
        if coupling:
            return "problem", f"the env {COUPLINGS[coupling]}."
        check_independence(self.factory, self.interface)
        return (
            "ok",
            f"copies in {'workers' if self.factory.workers.most else 'one process'} leave each other alone",
        )

    def _seeding(self) -> tuple[Verdict, str]:
        """Two copies take turns, which also exposes a generator that they share."""
        if ignores_seed(self.factory, self.interface):
            return "problem", f"the env {IGNORES_SEED}."
        if (step := self._first_difference(self._new_env(), self._new_env())) is not None:
            return "problem", (
                f"two copies with the same seeds and actions differ after {step} steps, so runs won't repeat. "
                "Call super().reset(seed=seed), and draw all randomness from self.np_random."
            )
        if self.factory.draws_in_reset:
            return (
                "warning",
                "its reset ignores the seed; episodes repeat only because dppo seeds np_random itself",
            )
        return "ok", "the same seeds and actions give the same episodes"

    def _resume(self) -> tuple[Verdict, str]:
        original, restored = self._new_env(), self._new_env(started=False)
        for _ in self._walk(original, self.steps + 3):
            pass
        (problem,) = restored.restore(self.copy_state(original.state_dicts()), lambda: None, None)
        if not problem and (step := self._first_difference(original, restored)) is not None:
            cause = (
                "does the env keep state across episodes?"
                if original.journals
                else "its state_dict leaves something out, such as a random generator"
            )
            problem = f"a restored copy differs after {step} steps; {cause}"
        if problem:
            return "problem", f"won't resume exactly: {problem}"
        if names := restored.unrestored:
            return "warning", (
                f"keeps state between episodes that a replay doesn't restore ({', '.join(names)}). If its episodes "
                "depend on that, it won't resume exactly; give it state_dict and load_state_dict"
            )
        if not original.journals:
            return "ok", "resumes exactly, from the env's own state"
        if not original.simulator.reseeds:
            return "warning", (
                f"resumes exactly only within a shard's first {self.config.restore_limit:,} steps (--restore-limit), "
                "by replaying them all; give the env state_dict and load_state_dict to lift that"
            )
        return "ok", "resumes exactly, by replaying the running episodes"

    def _speed(self) -> tuple[Verdict, str]:
        env, began = self._new_env(), time.perf_counter()
        place = "in workers" if self.factory.workers.most else "on one core"
        steps = _ENVS * sum(1 for _ in self._walk(env, self.steps))
        return "ok", f"{steps / (time.perf_counter() - began):,.0f} steps a second, {_ENVS} envs {place}"

    def _new_env(self, cost_keys: tuple[str, ...] = (), started: bool = True) -> ResumableEnv:
        simulator = self.stack.enter_context(closing_env(self.factory.batched(_ENVS)))
        encoded = EncodedEnv(simulator, self.interface, cost_keys, self.config.env)
        env = ResumableEnv(encoded, [slice(0, _ENVS)], [np.random.default_rng(0)], self.config.restore_limit)
        if started:
            env.reset(encoded.everyone)
        return env

    def _walk(self, env: ResumableEnv, steps: int) -> Iterator[Any]:
        rng, deadline = np.random.default_rng(1), time.monotonic() + _SECONDS
        for _ in range(steps):
            outcome = env.step(random_actions(self.interface, env.obs, rng))
            if outcome.ended.any():
                env.reset(outcome.ended)
            yield outcome
            if time.monotonic() > deadline:
                return

    def _first_difference(self, one: ResumableEnv, other: ResumableEnv) -> int | None:
        both = zip(self._walk(one, self.steps), self._walk(other, self.steps), strict=False)
        for step, (a, b) in enumerate(both, 1):
            pairs = [(a.signals, b.signals), (a.ended, b.ended)]
            pairs += [(one.obs[name], other.obs[name]) for name in one.obs]
            if not all(np.array_equal(left, right) for left, right in pairs):
                return step
        return None
