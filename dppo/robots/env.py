"""Runs a task's terms over a batch of simulations."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from dppo.envs.batched import BatchedEnv, Info, Step
from dppo.envs.mujoco.task import clip
from dppo.errors import InputError, UnfitStateError
from dppo.robots.declaration import Declaration, grouped_observations
from dppo.robots.model.names import is_number
from dppo.robots.physics.simulation import Ids, Simulation
from dppo.robots.terms import Command, Event, Observation, randomness
from dppo.robots.terms.acting import Acting
from dppo.robots.terms.calls import call, call_for_numbers, call_for_rows, require_finite
from dppo.robots.terms.compiled import CompiledTerms
from dppo.robots.terms.episode import LASTING, EpisodeData
from dppo.robots.terms.observing import ObservationGroup
from dppo.robots.terms.randomness import Draws, Purposes
from dppo.robots.terms.state import SimState
from dppo.robots.terms.timers import Timers
from dppo.robots.terms.weights import Weights
from dppo.spaces.mirror import Mirror

if TYPE_CHECKING:
    from dppo.robots.physics.camera import Camera

log = logging.getLogger(__name__)
_OF_A_RELEASE = ("physics", "model/", "warp/", "time of events.shove", "the steps of schedules")
"""State that the same task may have otherwise in a checkpoint of an earlier dppo."""


class MujocoTaskEnv(BatchedEnv):
    """A step is: physics; terminations, rewards, costs and metrics; new commands; observations; events."""

    takes_reset_options = True

    def __init__(
        self, task: Declaration, simulation: Simulation, level: float | None, run_envs: int = 0
    ) -> None:
        """`level` holds all envs at one level. With None, the curricula move each env's own.

        `run_envs` is the number of envs on all ranks, by which schedules count. It is 0 for evaluation.
        """
        scene, num_envs, xp = simulation.scene, simulation.size, simulation.xp
        self.task, self.simulation, self.scene = task, simulation, scene
        self.num_envs, self.fixed_level = num_envs, level
        self.dt, self.render_fps = task.control_period, 1 / task.control_period
        self.substeps = round(self.dt / scene.model.opt.timestep)
        self.max_episode_steps: int = max(1, round(task.episode_seconds / self.dt))

        self.rewards, self.costs = task.labelled("rewards"), task.labelled("costs")
        self.terminations, self.metrics = task.labelled("terminations"), task.labelled("metrics")
        self.commands, self.curricula = task.labelled("commands"), task.labelled("curricula")
        events = {
            label: each
            for label, each in task.labelled("events").items()
            if run_envs or not each.training_only
        }
        self.reset_events = {label: event for label, event in events.items() if event.every is None}
        self.reward_weights, self.cost_weights = Weights(self.rewards.values()), Weights(self.costs.values())
        has_schedule = self.reward_weights.schedules or self.cost_weights.schedules
        waits = any(event.after_steps for event in events.values())
        self.lifetime = xp.zeros(num_envs) if (has_schedule or waits) and run_envs else None
        """The steps of the whole run, as each env can tell them from its own."""
        self.run_envs = run_envs
        self.steered: dict[str, np.ndarray] = {}
        """Values that stand in for those of commands, by name."""
        self.info_keys = [*(f"reward/{name}" for name in task.rewards), *task.costs, *task.metrics]

        self.acting = Acting(task.labelled("actions"), scene, self.dt)
        actions = xp.zeros((num_envs, scene.action_size), order="F")
        self.episodes = EpisodeData(
            key=xp.zeros(num_envs, np.int64),
            steps=xp.zeros(num_envs, np.int64),
            level=xp.zeros(num_envs),
            action=actions,
            previous_action=actions.copy("F"),
            reward_sums=xp.zeros((num_envs, len(self.rewards)), order="F"),
            reward_names=list(task.rewards),
        )
        self.timers = Timers(self.commands | events, simulation, self.episodes.steps, self.dt)
        self.ctrl = xp.asarray(np.tile(scene.home_ctrl, (num_envs, 1)))
        self.purposes: dict[str, Purposes] = defaultdict(Purposes)
        self.has_diverged = False
        self.camera: Camera | None = None

        sim = self._start(simulation.select(xp.ones(num_envs, bool)), xp.arange(num_envs))
        self.groups = {
            name: ObservationGroup(name, terms, sim, num_envs)
            for name, terms in grouped_observations(task).items()
        }
        self.read_by_actions = self.acting.derived_fields_read(self.state())
        """They lag the state by a substep, so a resume can't work them out again."""
        self.critic_keys = tuple(name for name in ("critic", "teacher") if name in self.groups)
        self.action_space = spaces.Box(-1.0, 1.0, actions.shape[1:], np.float32)
        self.observation_space = spaces.Dict([(name, group.space) for name, group in self.groups.items()])
        if task.goal:
            self._check_goal()

    @property
    def observation_mirror(self) -> dict[str, Mirror]:
        return self.task._checked_mirrors[0]

    @property
    def action_mirror(self) -> Mirror:
        return self.task._checked_mirrors[1]

    @property
    def observation_terms(self) -> dict[str, Observation]:
        """Those of all groups, by label."""
        return {label: term for group in self.groups.values() for label, term in group.terms.items()}

    @cached_property
    def compiled_numbers(self) -> CompiledTerms:
        terms = self.terminations | self.rewards | self.costs | self.metrics
        return CompiledTerms(terms, self.simulation, self.episodes, self.dt)

    @cached_property
    def compiled_observations(self) -> CompiledTerms:
        return CompiledTerms(self.observation_terms, self.simulation, self.episodes, self.dt)

    def state(self, ids: Ids = None, is_reset: bool = False, draws: Draws | None = None) -> SimState:
        """What terms see at this moment, of all envs or of some."""
        return SimState(self.simulation, self.episodes, self.dt, ids, is_reset, draws)

    def reset(self, mask: np.ndarray, seeds: np.ndarray) -> tuple[dict[str, np.ndarray], Info]:
        simulation, xp = self.simulation, self.simulation.xp
        if (ids := simulation.select(xp.asarray(mask))) is not None:
            sim = self._start(ids, simulation.rows(xp.asarray(seeds), ids))
            for group in self.groups.values():  # an episode's first values fill its history
                simulation.assign(group.history, ids, self._measure(group, sim, ids)[:, None])
                if group.lags is not None:
                    simulation.assign(group.lags, ids, group.draw_lags(sim))
            sim.store_remembered()
        return self._observations(), {}

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        diverged = self._simulate(actions, active)
        draws = Draws(self.purposes["step"])
        sim, episodes, shared = (
            self.state(draws=draws),
            self.episodes,
            None if self.simulation.selects_rows else draws,
        )
        sim.worked_out = self.compiled_numbers()
        endings = self._numbers(self.terminations, sim) != 0
        terminated, truncated = diverged.copy(), episodes.steps >= self.max_episode_steps
        for term, ends in zip(self.terminations.values(), endings, strict=True):
            if term.truncates:
                truncated |= ends
            else:
                terminated |= ends
        sim.terminated = terminated
        reward, info = self._score(sim, diverged)
        info |= zip(self.task.terminations, endings & ~diverged, strict=True)
        if self.curricula:
            info["level"] = episodes.level.copy()

        self._fire(Command, shared)
        sim.commands_changed()
        sim.worked_out = self.compiled_observations()
        for group in self.groups.values():
            group.append(self._measure(group, sim))
        if self.curricula:
            self._move_levels(sim, (terminated | truncated) & (True if active is None else active))
        sim.store_remembered()
        self._fire(Event, shared)  # last, so that the policy learns of a push only from its effect
        return Step(self._observations(), reward, terminated, truncated, info)

    def fire_now(self, ids: np.ndarray) -> None:
        """Draws these envs' timed commands anew, and has their timed events happen."""
        chosen = self.simulation.xp.asarray(np.isin(np.arange(self.num_envs), ids))
        self._fire(Command, instead=chosen)
        self._fire(Event, instead=chosen)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """Gymnasium's goal interface, for a task with a `goal`. Goals are `[..., K]`."""
        if not self.task.goal:
            raise InputError(f"{type(self.task).__name__} has no goal, so its rewards can't be computed anew")
        reward = self.task.goal.reward(np.asarray(achieved_goal), np.asarray(desired_goal))
        return self.reward_weights.last[list(self.task.rewards).index("goal"), 0] * reward

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """Reaching a goal ends no episode."""
        return np.zeros(np.shape(achieved_goal)[:-1], bool)

    compute_truncated = compute_terminated

    def render(self) -> np.ndarray:
        from dppo.robots.physics.camera import Camera

        self.camera = self.camera or Camera(self.task.visual_model(), self.task.whole_home, self.scene.base)
        sim = self.state(self.simulation.select(self.simulation.xp.arange(self.num_envs) == 0))
        self.camera.follow(self.simulation)
        return self.camera.picture(self.task.markers(sim))

    def close(self) -> None:
        if self.camera:
            self.camera.close()
        self.camera = None

    def state_dict(self) -> dict[str, Any]:
        memory = {name: values.copy() for name, values in self.episodes.memory.items()}
        derived = {name: self.simulation.data(name).copy() for name in self.read_by_actions}
        arrays = {name: values.copy() for name, values in self._arrays().items()}
        return arrays | {"memory": memory} | ({"derived": derived} if derived else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        arrays = self._arrays()
        saved = {name: values.shape for name, values in state.items() if name not in ("memory", "derived")}
        if changed := saved.items() ^ {name: values.shape for name, values in arrays.items()}.items():
            if all(name.startswith(_OF_A_RELEASE) for name, _ in changed):
                raise UnfitStateError(
                    "this release of dppo simulates the robot with other joints, fields or pushes"
                )
            parts = ", ".join(sorted(dict(changed))).replace("reward_sums", "the number of rewards")
            raise InputError(
                f"{type(self.task).__name__} is not the task that this run began with: it differs in "
                f"{parts}. Undo the change to resume, or choose another --out."
            )
        for name, values in arrays.items():
            values[...] = state[name]
        xp = self.simulation.xp
        self.episodes.memory = {name: xp.array(saved) for name, saved in state["memory"].items()}
        self.simulation.after_loading()
        for name, saved in state.get("derived", {}).items():
            self.simulation.restore_data(name, saved)

    def _start(self, ids: Ids, seeds: np.ndarray) -> SimState:
        episodes, assign = self.episodes, self.simulation.assign
        assign(episodes.key, ids, randomness.episode_keys(seeds))
        counters = (episodes.steps, episodes.action, episodes.previous_action, episodes.reward_sums)
        memories = (values for name, values in episodes.memory.items() if not name.startswith(LASTING))
        for values in (*counters, *memories, *episodes.commands.values()):
            assign(values, ids, 0)
        if (level := self._wanted_level()) is not None:
            assign(episodes.level, ids, level)
        self.simulation.reset(ids)
        sim = self.state(ids, is_reset=True, draws=Draws(self.purposes["reset"]))
        self._draw_delays(sim)
        for label, event in self.reset_events.items():
            call(label, event, sim)
            sim.store_remembered()
        self.simulation.update_constants()
        for label, command in self.commands.items():
            self._draw_command(label, command, sim, ids)
        for label in self.timers.terms:
            self.timers.restart(label, sim, ids)
        sim.store_remembered()
        return sim

    def _wanted_level(self) -> float | None:
        options = dict(self.reset_options or {})
        level = options.pop("level", self.fixed_level)
        if options or not (level is None or (is_number(level) and 0 <= level <= 1)):
            raise InputError(f"a MujocoTask's only reset option is a level from 0 to 1: {self.reset_options}")
        return level

    def _draw_delays(self, sim: SimState) -> None:
        """One draw for all actuators, since their delays have one cause."""
        if (delays := self.scene.delays) is not None:
            sim.begin_term("delay", may_write=True)
            sim.write("actuator_delay", sim.uniform(*delays), self.scene.actuators)

    def _simulate(self, actions: np.ndarray, active: np.ndarray | None) -> np.ndarray:
        episodes, scene = self.episodes, self.scene
        if np.shape(actions) != episodes.action.shape:
            raise InputError(
                f"expected actions of the shape {episodes.action.shape}, got {np.shape(actions)}"
            )
        episodes.previous_action[:] = episodes.action
        episodes.action[:] = clip(actions, -1.0, 1.0)
        self.ctrl[:, scene.ctrl_columns] = self.acting.targets(episodes.action, self.state)
        diverged = self.simulation.step(self.ctrl, self.substeps, active)
        episodes.steps += 1 if active is None else active
        if self.lifetime is not None:
            self.lifetime += self.run_envs * (1 if active is None else active)
        return diverged

    def _note_divergence(self, diverged: np.ndarray) -> None:
        if not self.has_diverged and diverged.any():
            self.has_diverged = True
            log.warning(
                "the physics of %s diverged, which ends that episode. If info/diverged stays above zero, "
                "lower the timestep or the gains.",
                type(self.task).__name__,
            )

    def _score(self, sim: SimState, diverged: np.ndarray) -> tuple[np.ndarray, Info]:
        rewards, costs = self._numbers(self.rewards, sim), self._numbers(self.costs, sim)
        metrics = self._numbers(self.metrics, sim)
        if (ids := self.simulation.select(diverged)) is not None:
            self._note_divergence(diverged)
            for table in (rewards, costs, metrics):  # the jump to the default state was not earned
                self.simulation.assign(table.T, ids, 0.0)
        self.episodes.reward_sums += rewards.T
        self.reward_weights.apply(rewards, self.lifetime)
        self.cost_weights.apply(costs, self.lifetime)
        info: Info = dict(zip(self.info_keys, (*rewards, *costs, *metrics), strict=True))
        info["diverged"] = diverged
        if self.costs:
            info["cost"] = _column_sums(costs)
        reward = _column_sums(rewards)
        return reward if self.task.min_reward is None else np.maximum(reward, self.task.min_reward), info

    def _move_levels(self, sim: SimState, ended: np.ndarray) -> None:
        if (ids := self.simulation.select(ended)) is not None:
            steps = np.array([term.step for term in self.curricula.values()], float)[:, None]
            moved = self.episodes.level + _column_sums(self._numbers(self.curricula, sim) * steps)
            self.simulation.assign(self.episodes.level, ids, self.simulation.rows(moved.clip(0.0, 1.0), ids))

    def _fire(
        self, kind: type[Command | Event], draws: Draws | None = None, instead: np.ndarray | None = None
    ) -> None:
        """Calls the timed terms of one kind for the envs in which they are due, or `instead` for those of a mask."""
        for label, ids in self.timers.due_now(kind, self.lifetime, instead):
            term, sim = self.timers.terms[label], self.state(ids, draws=draws or Draws(self.purposes[label]))
            if isinstance(term, Command):
                self._draw_command(label, term, sim, ids)
            else:
                call(label, term, sim)
                self.simulation.update_constants()
            sim.store_remembered()
            self.timers.restart(label, sim, ids)

    def _draw_command(self, label: str, command: Command, sim: SimState, ids: Ids) -> None:
        name, commands = label.partition(".")[2], self.episodes.commands
        values = call_for_rows(label, command, sim, commands[name].shape[1] if name in commands else None)
        self._require_finite(values.T, [label] * values.shape[1], sim, ids)
        if name not in commands:
            commands[name] = sim.xp.zeros((self.num_envs, values.shape[1]), order="F")
        self.simulation.assign(commands[name], ids, self.steered.get(name, values))

    def _numbers(self, terms: Mapping[str, Any], sim: SimState) -> np.ndarray:
        table = call_for_numbers(terms, sim)
        self._require_finite(table, terms, sim)
        return table

    def _measure(self, group: ObservationGroup, sim: SimState, ids: Ids = None) -> np.ndarray:
        frame = group.measure(sim)
        self._require_finite(frame.T, group.labels, sim, ids)
        return frame

    def _require_finite(self, table: np.ndarray, labels: Any, sim: SimState, ids: Ids = None) -> None:
        # In the trial, sensors that have yet to be added read zero.
        if self.scene.usage.is_final and len(table):
            require_finite(table, labels, sim)

    def _observations(self) -> dict[str, np.ndarray]:
        return {name: group.vector() for name, group in self.groups.items()}

    def _check_goal(self) -> None:
        achieved, desired = (self.groups[name].sizes[0] for name in ("achieved_goal", "desired_goal"))
        if achieved != desired:
            raise InputError(f"the goal's function gives {achieved} numbers, and its command has {desired}")

    def _arrays(self) -> dict[str, np.ndarray]:
        """All state but the terms' memory, as live arrays."""
        arrays = {name: values for name, values in vars(self.episodes).items() if hasattr(values, "shape")}
        arrays |= {f"commands.{name}": values for name, values in self.episodes.commands.items()}
        arrays |= {f"time of {label}": values for label, values in self.timers.due.items()}
        arrays |= {f"observations of {name}": group.history for name, group in self.groups.items()}
        arrays |= {f"delays of {name}": g.lags for name, g in self.groups.items() if g.lags is not None}
        arrays |= {} if self.lifetime is None else {"the steps of schedules": self.lifetime}
        return arrays | self.simulation.state_dict()


def _column_sums(table: np.ndarray) -> np.ndarray:
    """`[N, B]` -> `[B]`, always in the rows' order. NumPy's sum takes another order when B is 1."""
    return sum(table, np.zeros(table.shape[1])) if isinstance(table, np.ndarray) else table.sum(0)
