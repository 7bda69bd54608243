"""The loop: collect, learn, report, checkpoint."""

import logging
import time
from typing import Any

import numpy as np

from dppo.algorithms.team import Team
from dppo.errors import NonFiniteError
from dppo.runs import treefile
from dppo.runs.callbacks import Callbacks
from dppo.runs.checkpoints import Checkpoints
from dppo.runs.reporter import Reporter
from dppo.runs.stopping import Stopping

log = logging.getLogger(__name__)


class Trainer:
    """Every method is collective."""

    def __init__(
        self, team: Team, reporter: Reporter, checkpoints: Checkpoints, callbacks: Callbacks
    ) -> None:
        self.team, self.reporter, self.checkpoints, self.callbacks = team, reporter, checkpoints, callbacks
        self.config, self.world = team.config, team.reducer.world
        self.steps = self.iteration = 0

    def run(self, stopping: Stopping, launch: int) -> str | None:
        """Trains until the run is finished, or returns what stopped it."""
        first_step = self.steps
        while self.steps < self.config.steps:
            before = self.steps
            self.iterate()
            if row := self.reporter.report(before, self.steps, self.iteration):
                self.callbacks.after_row(row)
            verdict = stopping.decide(self.steps - first_step, self.callbacks.wants_stop)
            finished = self.steps >= self.config.steps
            if finished or verdict.stop or verdict.checkpoint:
                self.save({"launch": launch, "stopped_by": None if finished else verdict.stop})
            stopping.acknowledge(verdict.stop)
            if verdict.stop and not finished:
                return verdict.stop
        return None

    def iterate(self) -> None:
        began, waited = time.perf_counter(), self.world.wait_seconds
        by_agent = self.team.collect()
        collected = time.perf_counter()
        self.team.learn(by_agent, self.steps / self.config.steps)
        rollouts = [rollout for by_body in by_agent for by_shard in by_body for rollout in by_shard]
        transitions = np.array([sum(rollout.valid.sum() for rollout in rollouts)], np.int64)
        self.steps += int(self.world.allreduce(transitions, "sum")[0])
        self.iteration += 1

        ended, waited = time.perf_counter(), self.world.wait_seconds - waited
        in_envs = sum(rollout.env_seconds for rollout in rollouts)
        phases = {
            "env": in_envs,
            "act": collected - began - in_envs,
            "learn": ended - collected - waited,
            "wait": waited,
        }
        for phase, seconds in phases.items():
            self.reporter.phases[phase] += seconds
        self.reporter.seconds["train"] += ended - began

    def start(self) -> dict[str, Any] | None:
        """Resumes from the newest checkpoint or starts the envs. Returns the reporter's saved state."""
        loaded = self.checkpoints.load()
        if loaded is None:
            self.copy_from_root()
            self.callbacks.start(None)
            for body in self.team.bodies:
                for shard in body.shards:
                    shard.start()
            return None
        state, problems = loaded
        self.team.load_state_dict(state["agents"])
        self.callbacks.start(state["callbacks"])
        self.steps, self.iteration = state["steps"], state["iteration"]
        for env, problem in problems if self.world.is_root and self.steps < self.config.steps else ():
            log.warning(
                "%s can't be restored in mid-episode: %s. Its episodes start again, so this run will differ "
                "from one that never stopped.",
                *(env, problem),
            )
        return dict(state["reporter"])

    def save(self, about_launch: dict[str, Any]) -> None:
        began = time.perf_counter()
        if not self.team.is_finite():
            raise NonFiniteError("weights or normalizers are not finite, and were not saved")
        weights_sha256 = self.world.broadcast(own := self.team.sha256())
        if self.world.any(own != weights_sha256):
            if self.world.is_root:
                log.warning(
                    "the ranks' weights have drifted apart, as on unlike processors; all now take rank 0's"
                )
            self.copy_from_root()
        if self.world.is_root:
            counters = {"steps": self.steps, "iteration": self.iteration}
            state = counters | {
                "agents": self.team.state_dict(),
                "callbacks": self.callbacks.state_dict(),
                "reporter": self.reporter.state_dict(),
            }
            summary = counters | {"weights_sha256": weights_sha256} | about_launch | self.reporter.summary()
            self.checkpoints.save(state, self.reporter.validator.policy_state(self.steps), summary)
            log.debug("checkpoint at %d steps in %.3f s", self.steps, time.perf_counter() - began)
        else:
            self.checkpoints.send_shards()
        self.world.any(False)  # so that the wait for the disk is counted here
        self.reporter.seconds["checkpoint"] += time.perf_counter() - began

    def copy_from_root(self) -> None:
        data = self.world.broadcast(treefile.encode(self.team.state_dict()) if self.world.is_root else None)
        self.team.load_state_dict(treefile.decode(data))
