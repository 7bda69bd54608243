"""Training envs: seeded from their shard's stream, and restorable in mid-episode."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dppo.envs.attributes import checksums
from dppo.envs.encoded import EncodedEnv, EncodedStep
from dppo.envs.journal import Journal
from dppo.errors import InputError
from dppo.maths.seeds import draw_seeds
from dppo.plugins import explain
from dppo.spaces.observations import Obs


class ResumableEnv:
    def __init__(self, encoded: EncodedEnv, rng: np.random.Generator, restore_limit: int) -> None:
        self.encoded, self.rng, self.restore_limit = encoded, rng, restore_limit
        self.simulator: Any = encoded.env
        self.num_envs = encoded.num_envs
        saves_itself = hasattr(self.simulator, "state_dict") and hasattr(self.simulator, "load_state_dict")
        self.journal = None if saves_itself else self._new_journal()
        self.earned = np.zeros((self.num_envs, 1 + len(encoded.cost_keys)))
        """The running episodes' signals, by which a replay is checked."""
        self.reset_options: dict[str, Any] | None = None
        self.first_attributes = checksums(self.simulator) if self.journal else {}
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

    def reset(self, mask: np.ndarray) -> None:
        seeds = np.zeros(self.num_envs, np.int64)
        seeds[mask] = draw_seeds(self.rng, int(np.count_nonzero(mask)))
        if self.journal:
            self.journal.note_reset(mask, seeds, self.reset_options)
        self._reset(mask, seeds, self.reset_options)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> EncodedStep:
        if self.journal:
            self.journal.note_step(actions, active)
        return self._step(actions, active)

    def state_dict(self, why_no_env: str | None = None) -> dict[str, Any]:
        """With `why_no_env`, it leaves the simulator out, and a resume starts new episodes for that reason."""
        inner: dict[str, Any]
        if why_no_env:
            inner = {"lost": why_no_env}
        elif self.journal:
            inner = {"journal": self.journal.state_dict(), "attributes": self._changed_attributes()}
        else:
            inner = {"own": self.simulator.state_dict()}
        own = {"obs": self.obs, "earned": self.earned, "reset_options": self.reset_options}
        return {"rng": self.rng.bit_generator.state, **own, **inner}

    def restore(
        self,
        state: dict[str, Any],
        on_event: Callable[[], None] = lambda: None,
        why_no_replay: str | None = None,
    ) -> str | None:
        """Returns why the envs could not be restored, in which case they start new episodes."""
        self.rng.bit_generator.state, self.reset_options = state["rng"], state["reset_options"]
        problem: str | None
        if "lost" in state:
            problem = state["lost"]
        elif "journal" in state:
            # An env that has since learned to save itself, or now runs batched, can still be replayed this once.
            kept, self.journal = self.journal, self.journal or self._new_journal()
            self.journal.load_state_dict(state["journal"])
            problem, self.journal = why_no_replay or self._replay(self.journal, state, on_event), kept
        elif self.journal:
            problem = "the env saves its state in another way than it did"
        else:
            self._start_somehow()
            self.simulator.load_state_dict(state["own"])
            self.encoded.obs, problem = state["obs"], None
        if problem:
            self.journal = self.journal and self._new_journal()
            self.reset(self.encoded.everyone)
        return problem

    def _replay(self, journal: Journal, state: dict[str, Any], on_event: Callable[[], None]) -> str | None:
        saved, earned = state["obs"], state["earned"]
        if not journal.is_complete:
            return (
                "that takes more actions than --restore-limit keeps; raise it, or give the env a state_dict"
            )
        try:
            if journal.reseeds:
                self._start_somehow()
            for is_reset, mask, values, options in journal.replay():
                if is_reset:
                    self._reset(mask, values, options)
                else:
                    self._step(values, mask)
                on_event()
        except Exception as error:
            return f"replaying its actions raised {explain(error)}"
        if saved.keys() != self.obs.keys() or not all(np.array_equal(saved[k], self.obs[k]) for k in saved):
            return "the same seeds and actions gave other observations (`dppo check` tests an env's seeding)"
        if not np.array_equal(earned, self.earned):
            return (
                "the same seeds and actions gave other rewards or costs; does it keep state between episodes?"
            )
        now = checksums(self.simulator)
        self.unrestored = [name for name, own in state.get("attributes", {}).items() if now.get(name) != own]
        return None

    def _changed_attributes(self) -> dict[str, int]:
        """What was set once, such as a port or a process id, may differ between launches and is no state."""
        now = checksums(self.simulator)
        return {name: own for name, own in now.items() if self.first_attributes.get(name) != own}

    def _reset(self, mask: np.ndarray, seeds: np.ndarray, options: dict[str, Any] | None) -> None:
        if self.reset_options is not None:
            self.simulator.reset_options = options
        self.earned[mask] = 0
        self.encoded.reset(mask, seeds)

    def _step(self, actions: np.ndarray, active: np.ndarray | None) -> EncodedStep:
        outcome = self.encoded.step(actions, active)
        if self.journal:
            self.earned += outcome.signals
        return outcome

    def _start_somehow(self) -> None:
        """Envs may expect a reset before anything else."""
        self._reset(self.encoded.everyone, np.zeros(self.num_envs, np.int64), self.reset_options)

    def _new_journal(self) -> Journal:
        return Journal(self.num_envs, self.simulator.reseeds, self.restore_limit)
