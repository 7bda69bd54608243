"""Collects from envs in workers. Each goes at its own pace, and waits for the others only at the rollout's end.

The weights are fixed meanwhile, and an env's noise and seeds belong to its steps, so the rollout is that of lock-step.
"""

import math
import time

import numpy as np

from dppo.device.storage import Array
from dppo.envs.workers.batch import WorkerEnvs
from dppo.rollout.collector import Collector
from dppo.spaces.observations import Obs

_BRIEF_SECONDS = 0.001


class PacedCollector(Collector):
    @property
    def is_done(self) -> bool:
        return not (self.is_idle | self.is_stepping | self.is_resetting).any()

    def step(self, actions: Array = None) -> None:
        self._advance(math.inf)

    def step_briefly(self) -> None:
        self._advance(_BRIEF_SECONDS)

    def _advance(self, patience: float) -> None:
        """Acts for the envs that wait for an action, and takes in those that are next to answer."""
        if self.is_idle.any():
            self._act(self.is_idle.nonzero()[0])
        began = time.perf_counter()
        ready = self.simulator.wait(patience)
        if (lost := self.simulator.take_lost(ready)).any():
            self._end_lost_episodes(lost)
        stepped, reset = ready & ~lost & self.is_stepping, ready & ~lost & self.is_resetting
        if stepped.any():
            self._take_steps(stepped)
        if reset.any():
            self.env.reset(reset, self.seeds)
            self.is_resetting &= ~reset
            self._go_on(reset, starts=True)
        self.rollout.env_seconds += time.perf_counter() - began
        if self.is_done:
            self.actor.finish()

    def _begin(self) -> None:
        super()._begin()
        host, count = self.group.env, self.group.env.num_envs
        self.env, self.simulator = host.encoded, host.simulator
        assert isinstance(self.simulator, WorkerEnvs)
        self.simulator.reset_options = host.reset_options
        self.times = np.zeros(count, np.int64)
        """How many steps each env has made."""
        self.is_idle, self.is_stepping, self.is_resetting = np.ones(count, bool), *np.zeros((2, count), bool)
        self.seeds, self.lost = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.actions = np.zeros((self.steps, count, self.group.interface.actions.size), np.float32)
        self.latest_actions = self.actions[0].copy()
        self.final_obs: dict[tuple[int, int], Obs] = {}
        """By step and env."""

    def _act(self, rows: np.ndarray) -> None:
        actions = np.asarray(self.actor.act_for(rows, np.minimum(self.times, self.steps - 1)))
        self.env.check_actions(actions)
        self.actions[self.times[rows], rows] = self.latest_actions[rows] = actions
        self.simulator.begin_steps(self.group.interface.actions.decode(self.latest_actions), self.is_idle)
        self.is_stepping |= self.is_idle
        self.is_idle[:] = False

    def _take_steps(self, stepped: np.ndarray) -> None:
        rollout, rows = self.rollout, stepped.nonzero()[0]
        step, at = self.env.step(self.latest_actions, stepped), (self.times[rows], rows)
        ended = step.ended if self.active is None else step.ended | (stepped & (self.times == self.steps - 1))
        if self.staggering:
            self.was_cut[at] = (cuts := self.staggering.cuts(step))[rows]
            ended = ended | cuts
        rollout.signals[at], rollout.terminated[at] = step.signals[rows], step.terminated[rows]
        rollout.valid[at] = True
        self.infos.add(np.where(stepped, self.times, self.steps), step.info)
        if rollout.goal_facts is not None:
            rollout.goal_facts[at] = self.group.goals.facts_of_step(self.env.raw, step.info, stepped)[rows]
        self.times += stepped
        self.is_stepping &= ~stepped
        if ended.any():
            self._end_episodes(ended)
        self._go_on(stepped & ~ended, starts=False)

    def _end_episodes(self, ended: np.ndarray) -> None:
        """At their latest steps."""
        for row in ended.nonzero()[0].tolist():
            t = int(self.times[row]) - 1
            self.rollout.ended[t, row] = True
            self.final_obs[t, row] = {
                name: values[row : row + 1].copy() for name, values in self.env.obs.items()
            }
        if self.active is None:
            self._begin_resets(ended)

    def _begin_resets(self, mask: np.ndarray) -> None:
        self.seeds[mask] = self.episode_seeds.draw(mask)[self.times[mask] - 1, mask]
        self.simulator.begin_resets(mask, self.seeds)
        self.is_resetting |= mask

    def _go_on(self, mask: np.ndarray, starts: bool) -> None:
        rows = mask.nonzero()[0]
        for name, values in self.env.obs.items():
            self.rollout.obs[name][self.times[rows], rows] = self.storage.put(values[rows])
        self.rollout.starts[self.times[rows], rows] = starts
        self.is_idle |= mask & (self.times < self.steps)

    def _end_lost_episodes(self, lost: np.ndarray) -> None:
        """Each ends at its last step as if at a time limit, and the step that failed is made in the next one."""
        self.is_stepping &= ~lost
        self.lost += lost
        if self.staggering:
            self.staggering.ages[lost] = 0
        if (at_first := lost & (self.times == 0)).any():  # its last step is in the rollout before
            self.group.env.reset(at_first)
            self._go_on(at_first, starts=True)
        everyone = np.arange(len(lost))
        has_no_step = lost & ~at_first & self.rollout.ended[self.times - 1, everyone]
        cut = lost & ~at_first & ~has_no_step
        self.was_cut[self.times[cut] - 1, cut] = True
        self._end_episodes(cut)
        self._begin_resets(has_no_step)

    def _end(self) -> None:
        self.finals += [self.final_obs[place] for place in sorted(self.final_obs)]
        super()._end()
        group, seeds = self.group, self.episode_seeds.table if self.active is None else None
        if group.env.journals:
            group.env.note_rollout(self.actions, self.rollout, seeds)
        group.shards[0].metrics.add("workers/faults", np.ones(self.simulator.take_faults()))
        group.shards[0].metrics.add("workers/lost_episodes", np.ones(self.lost.sum()))
