"""Training envs: seeded from their shard's generator, and restorable in mid-episode, shard by shard."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dppo.envs.attributes import checksums
from dppo.envs.batched import BatchedEnv
from dppo.envs.encoded import EncodedEnv, EncodedStep
from dppo.envs.resuming.carryover import Carryover, has_patches
from dppo.envs.resuming.episode_seeds import EpisodeSeeds
from dppo.envs.resuming.journal import Journal, replay_together
from dppo.envs.resuming.parts import cut, joined
from dppo.envs.workers.batch import WorkerEnvs
from dppo.envs.workers.stand_ins import WorkerCarryover
from dppo.errors import InputError, TrainingError, UnfitStateError
from dppo.parallel.signals import StopSignals
from dppo.parallel.watchdog import beat
from dppo.plugins import explain
from dppo.spaces.observations import Obs

State = dict[str, Any]


class ResumableEnv:
    def __init__(
        self,
        encoded: EncodedEnv,
        parts: Sequence[slice],
        rngs: Sequence[np.random.Generator],
        restore_limit: int,
        make_simulator: Callable[[], BatchedEnv] | None = None,
    ) -> None:
        """`parts` holds each shard's envs, and `rngs` its generator. `make_simulator` gives another like this one."""
        self.encoded, self.parts, self.rngs, self.restore_limit = encoded, parts, rngs, restore_limit
        self.num_envs = encoded.num_envs
        self.make_simulator = make_simulator
        self.earned = np.zeros((self.num_envs, 1 + len(encoded.cost_keys)))
        """The running episodes' signals, by which a replay is checked."""
        self.reset_options: dict[str, Any] | None = None
        self.steps_made = 0
        """By each env in the run, for a simulator that can't be restored."""
        self._adopt(encoded.env)

    def _adopt(self, simulator: Any) -> None:
        self.simulator = self.encoded.env = simulator
        saves_itself = hasattr(simulator, "state_dict") and hasattr(simulator, "load_state_dict")
        self.journals = [] if saves_itself else [self._new_journal(rows) for rows in self.parts]
        self.first_attributes = [checksums(simulator, rows) for rows in self.parts] if self.journals else []
        is_elsewhere = isinstance(simulator, WorkerEnvs)
        self.carryover = (
            WorkerCarryover(simulator) if is_elsewhere else Carryover(simulator, not saves_itself)
        )
        self.unrestored: list[str] = []
        """The env's attributes that a replay did not bring back."""

    @property
    def obs(self) -> Obs:
        return self.encoded.obs

    def set_reset_options(self, options: dict[str, Any]) -> None:
        """For the episodes that start from now on."""
        if not getattr(self.simulator, "takes_reset_options", False):
            raise InputError(
                f"a callback gave reset options, and the batched simulator of {self.encoded.name} takes none. "
                "Use a plain Gymnasium env (for MuJoCo, --no-batched-physics) or a BatchedEnv that reads them."
            )
        self.reset_options = options

    def episode_seeds(self, steps: int) -> EpisodeSeeds:
        return EpisodeSeeds(self.rngs, self.parts, steps)

    def reset(self, mask: np.ndarray, seeds: np.ndarray | None = None) -> None:
        seeds = self.episode_seeds(1).draw(mask)[0] if seeds is None else seeds
        try:
            self._reset(mask, seeds, self.reset_options)
        except Exception as error:
            self._revive(error)
            self._reset(mask, seeds, self.reset_options)
        for journal, rows in zip(self.journals, self.parts, strict=False):
            if np.count_nonzero(mask[rows]):
                journal.note_reset(mask[rows], seeds[rows], self.reset_options)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> EncodedStep:
        try:
            outcome = self.encoded.step(actions, active)
        except Exception as error:
            self._revive(error)
            outcome = self.encoded.step(actions, active)
        if self.journals:
            for journal, rows in zip(self.journals, self.parts, strict=True):
                journal.note_step(actions[rows], None if active is None else active[rows])
            self.earned += outcome.signals
        return outcome

    def note_rollout(self, actions: np.ndarray, rollout: Any, seeds: np.ndarray | None) -> None:
        """Writes a whole rollout into the journals. With `seeds`, each step was followed by a reset."""
        active = self.encoded.everyone.copy()
        for t, ended in enumerate(rollout.ended):
            for journal, rows in zip(self.journals, self.parts, strict=True):
                journal.note_step(actions[t, rows], active[rows])
                if seeds is not None and ended[rows].any():
                    journal.note_reset(ended[rows], seeds[t, rows], self.reset_options)
            self.earned += rollout.signals[t]
            if seeds is None:
                active &= ~ended
            else:
                self.earned[ended] = 0

    def state_dicts(self, why_no_env: str | None = None) -> list[State]:
        """One for each shard. With `why_no_env` they leave the simulator out, and a resume starts new episodes."""
        inner: list[State]
        if why_no_env:
            inner = [{"lost": why_no_env}] * len(self.parts)
        elif self.journals:
            inner = [
                {
                    "journal": journal.state_dict(),
                    "attributes": self._changed_attributes(shard),
                    "carryover": self.carryover.state_dict(self.parts[shard]),
                }
                for shard, journal in enumerate(self.journals)
            ]
        else:
            inner = [{"own": state} for state in cut(self.simulator.state_dict(), self.parts)]
        seen = cut({"obs": self.obs, "earned": self.earned}, self.parts)
        return [
            {"rng": rng.bit_generator.state, "reset_options": self.reset_options, **of_shard, **of_simulator}
            for rng, of_shard, of_simulator in zip(self.rngs, seen, inner, strict=True)
        ]

    def restore(
        self, states: Sequence[State], on_event: Callable[[], None], why_no_replay: str | None
    ) -> list[str | None]:
        """Returns for each shard why its envs could not be restored, in which case they start new episodes."""
        problems = self._restore(states, on_event, why_no_replay)
        lost = np.zeros(self.num_envs, bool)
        for shard, rows in enumerate(self.parts):
            if problems[shard]:
                lost[rows] = True
                if self.journals:
                    self.journals[shard] = self._new_journal(rows)
        if lost.all() and self.steps_made:
            self.simulator.resume_at(self.steps_made)
        if lost.any():
            self.reset(self.encoded.everyone if lost.all() else lost)
        return problems

    def _restore(
        self, states: Sequence[State], on_event: Callable[[], None], why_no_replay: str | None
    ) -> list[str | None]:
        for rng, state in zip(self.rngs, states, strict=True):
            rng.bit_generator.state, self.reset_options = state["rng"], state["reset_options"]
        problems: list[str | None] = [state.get("lost") for state in states]
        if any("journal" in state for state in states):
            excuses = [problem or why_no_replay for problem in problems]
            problems = self._replay_somehow(states, excuses, on_event)
        elif self.journals:
            problems = [
                problem or "the env saves its state in another way than it did" for problem in problems
            ]
        elif not all(problems):
            self._start_somehow()
            fresh = cut(self.simulator.state_dict(), self.parts) if any(problems) else problems
            saved = [state.get("own", other) for state, other in zip(states, fresh, strict=True)]
            try:
                self.simulator.load_state_dict(joined(saved, self.parts))
            except UnfitStateError as error:
                return [str(error)] * len(states)
            self.encoded.obs = joined([state["obs"] for state in states], self.parts)
        return problems

    def _replay_somehow(
        self, states: Sequence[State], excuses: list[str | None], on_event: Callable[[], None]
    ) -> list[str | None]:
        """Also tries without the carried-over attributes, which may mislead a new simulator, as a body's id can."""
        carried = [state.get("carryover") for state in states]
        problems, has_raised = self._replay(states, carried, excuses, on_event)
        has_worked = problems == excuses and not has_raised
        if has_worked or not (self.make_simulator and any(map(has_patches, carried))):
            return problems
        self._replace_simulator()
        without, _ = self._replay(states, [], excuses, on_event)
        if without == excuses or has_raised:
            return without
        self._replace_simulator()  # neither replay worked, so the new episodes keep the carried-over attributes
        return self._replay(states, carried, problems, on_event)[0]

    def _replay(
        self,
        states: Sequence[State],
        carried: Sequence[State | None],
        excuses: list[str | None],
        on_event: Callable[[], None],
    ) -> tuple[list[str | None], bool]:
        """Returns each shard's problem, and whether the env raised.

        An env that has since learned to save itself can still be replayed this once.
        """
        problems, journals = list(excuses), self.journals or [self._new_journal(rows) for rows in self.parts]
        for shard, (journal, state) in enumerate(zip(journals, states, strict=True)):
            if not problems[shard]:
                journal.load_state_dict(state["journal"])
                if not journal.is_complete:
                    problems[shard] = excuses[shard] = (
                        "that takes more actions than --restore-limit keeps; raise it, or give the env a state_dict"
                    )
        shards = [shard for shard, problem in enumerate(problems) if not problem]
        failure = None
        try:
            if (shards or any(carried)) and self.simulator.reseeds:
                self._start_somehow(carried)
            has_begun = np.zeros(self.num_envs, bool)  # the envs that are still in their first episode
            for of_shard, rows in zip(carried, self.parts, strict=False):
                if of_shard:
                    self.carryover.restore(of_shard, rows)
                    has_begun[rows] = [patches is None for patches in of_shard["envs"]] or False
            by_shard = [(journals[shard], self.parts[shard]) for shard in shards]
            for is_reset, mask, values, options in replay_together(by_shard, self.num_envs):
                if not is_reset:
                    self.earned += self.encoded.step(values, mask).signals
                elif (mask := mask & ~has_begun).any():
                    self._reset(mask, values, options)
                on_event()
            for of_shard, rows in zip(carried, self.parts, strict=False):
                if of_shard:
                    self.carryover.restore_common(of_shard, rows)
        except Exception as error:
            failure = f"replaying its actions raised {explain(error)}"
        for shard in shards:
            problems[shard] = failure or self._difference(states[shard], self.parts[shard])
        return problems, failure is not None

    def _difference(self, state: State, rows: slice) -> str | None:
        saved, obs = state["obs"], self.obs
        if saved.keys() != obs.keys() or not all(np.array_equal(saved[k], obs[k][rows]) for k in saved):
            return "the same seeds and actions gave other observations (`dppo check` tests an env's seeding)"
        if not np.array_equal(state["earned"], self.earned[rows]):
            return "the same seeds and actions gave other rewards or costs (hidden state needs a state_dict)"
        now = checksums(self.simulator, rows)
        then = state.get("attributes", {})
        changed = (name for name, checksum in then.items() if now.get(name) != checksum)
        self.unrestored = list(dict.fromkeys((*self.unrestored, *changed)))
        return None

    def _changed_attributes(self, shard: int) -> dict[str, int]:
        """What was set once, such as a port or a process id, may differ between launches and is no state."""
        now = checksums(self.simulator, self.parts[shard])
        first = self.first_attributes[shard]
        return {name: checksum for name, checksum in now.items() if first.get(name) != checksum}

    def _reset(self, mask: np.ndarray, seeds: np.ndarray, options: dict[str, Any] | None) -> None:
        if self.reset_options is not None:
            self.simulator.reset_options = options
        before = self.carryover.before_reset(mask)
        self.encoded.reset(mask, seeds)
        self.carryover.after_reset(before, mask, seeds, options)
        self.earned[mask] = 0

    def _start_somehow(self, carried: Sequence[State | None] = ()) -> None:
        """Envs may expect a reset before anything else. Those that carry state get the one with which they began."""
        seeds, options = np.zeros(self.num_envs, np.int64), self.reset_options
        for state, rows in zip(carried, self.parts, strict=False):
            if state:
                seeds[rows], options = state["first_seeds"], state["first_options"]
        self._reset(self.encoded.everyone, seeds, options)

    def _revive(self, error: Exception) -> None:
        """A scheduler signals an env's own processes too. New ones are brought to where those were, so that the
        iteration can end and be saved. Any other failure is raised.
        """
        is_the_envs = not isinstance(error, InputError | TrainingError)
        if not (is_the_envs and self.journals and self.make_simulator and StopSignals.wait_for_stop()):
            raise error
        states = copy.deepcopy(self.state_dicts())
        self._replace_simulator()
        if any(self._restore(states, beat, None)):
            raise error

    def _replace_simulator(self) -> None:
        assert self.make_simulator
        with suppress(Exception):  # it may be dead
            self.simulator.close()
        self._adopt(self.make_simulator())

    def _new_journal(self, rows: slice) -> Journal:
        return Journal(rows.stop - rows.start, self.simulator.reseeds, self.restore_limit)
