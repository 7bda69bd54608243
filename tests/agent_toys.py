"""Small PettingZoo envs whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

# By agent: the steps after which it joins and leaves, and whether it leaves by termination.
SHIFTS = {"hand_0": (0, 3, True), "hand_1": (2, 5, False), "hand_2": (4, 7, True), "scout": (0, 6, False)}


class Shifts(ParallelEnv):
    """Agents come and go on a timetable. Agent k's reward in step t is `10 k + t`, and it sees k and t."""

    def __init__(self, masks=False, render_mode=None, clock=0.0, images=False):
        self.possible_agents, self.masks, self.render_mode, self.clock = (
            list(SHIFTS),
            masks,
            render_mode,
            clock,
        )
        self.images = images

    def observation_space(self, agent):
        parts = {"seen": spaces.Box(-np.inf, np.inf, (4,), np.float64), "phase": spaces.Discrete(8, start=1)}
        if self.images:
            parts["view"] = spaces.Box(0, 255, (8, 8, 1), np.uint8)
        return spaces.Dict(parts) if agent != "scout" else spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Box(2, 4, (2,)) if agent == "scout" else spaces.Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.noise = np.random.default_rng(seed), 0, 0.0
        self.agents = [agent for agent, (joins, *_) in SHIFTS.items() if not joins]
        return self._seen(self.agents), self._infos(self.agents)

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action)
            assert not (self.masks and agent != "scout" and action - 5 == self._forbidden(agent))
        self.t, self.noise = (
            self.t + 1,
            self.rng.random() + sum(np.sum(action) for action in actions.values()),
        )
        acted = self.agents
        self.agents = [agent for agent, (joins, leaves, _) in SHIFTS.items() if joins <= self.t < leaves]
        rewards = {agent: 10.0 * self.possible_agents.index(agent) + self.t for agent in acted}
        terminations = {agent: agent not in self.agents and SHIFTS[agent][2] for agent in acted}
        truncations = {agent: agent not in self.agents and not SHIFTS[agent][2] for agent in acted}
        shown = [*acted, *self.agents]
        return self._seen(shown), rewards, terminations, truncations, self._infos(shown)

    def render(self):
        return np.full((32, 32, 3), 30 * self.t, np.uint8)

    def _seen(self, agents):
        return {agent: self._view(agent, self.possible_agents.index(agent)) for agent in agents}

    def _view(self, agent, number):
        if agent == "scout":
            return np.array([number, self.t], np.float32)
        view = {"view": np.full((8, 8, 1), 10 * number + self.t, np.uint8)} if self.images else {}
        seen = np.array([number, self.t, self.noise, self.clock + self.t / 3 + number])
        return {"seen": seen, "phase": self.t + 1, **view}

    def _forbidden(self, agent):
        return (self.t + self.possible_agents.index(agent)) % 3

    def _infos(self, agents):
        return {
            agent: {"cost": 1.0, "height": self.possible_agents.index(agent)}
            | (
                {"action_mask": np.arange(3) != self._forbidden(agent)}
                if self.masks and agent != "scout"
                else {}
            )
            for agent in agents
        }


class WithState(Shifts):
    def state(self):
        return np.array([self.t, -1.0])


class AddsState(BaseParallelWrapper):
    def state(self):
        return np.array([self.env.t, -2.0])


class Reversed(Shifts):
    def __init__(self, reverse=False):
        super().__init__()
        self.possible_agents[:2] = self.possible_agents[:2][:: -1 if reverse else 1]


class Saved(WithState):
    def state_dict(self):
        return {
            "t": self.t,
            "noise": float(self.noise),
            "agents": self.agents,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state):
        self.t, self.noise, self.agents = state["t"], state["noise"], state["agents"]
        self.rng.bit_generator.state = state["rng"]


class Counting(Shifts):
    """It carries a count from one episode into the next."""

    def __init__(self):
        super().__init__()
        self.episodes = 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        self.clock = float(self.episodes)
        return super().reset(seed, options)


class Faulty(Shifts):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, actions):
        observations, rewards, terminations, truncations, infos = super().step(actions)
        if self.fault == "vanishes":
            terminations = {}
        elif self.fault == "no last observation":
            observations = {agent: observations[agent] for agent in self.agents}
        elif self.fault == "stranger":
            self.agents.append("ghost")
        elif self.fault == "nan":
            rewards["scout"] = np.nan
        elif self.fault == "late mask":
            infos["hand_0"] = {"action_mask": np.ones(3, bool)}
        elif self.fault == "paid when gone":
            rewards["hand_0"] = 1.0
        elif self.fault == "respawns":
            terminations["scout"] = self.t == 1
        elif self.fault == "old step":
            return observations, rewards, terminations, infos
        return observations, rewards, terminations, truncations, infos


class Roles(ParallelEnv):
    """Two agents see nothing, and earn only by choosing their own numbers. Choosing 2 earns more, at a cost."""

    def __init__(self, temptation=0.0):
        self.possible_agents, self.temptation = [0, 1], temptation

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = [0, 1]
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {}

    def step(self, actions):
        self.agents = []
        rewards = {
            agent: self.temptation if action == 2 else float(action == agent)
            for agent, action in actions.items()
        }
        infos = {agent: {"cost": float(action == 2)} for agent, action in actions.items()}
        return {}, rewards, dict.fromkeys(actions, True), {}, infos


class Duck:
    """It has no class of PettingZoo's. Its agents' actions have the same keys in two orders, and one joins late."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def action_space(self, agent):
        return spaces.Dict([(key, spaces.Discrete(2)) for key in ("xy" if agent == "early" else "yx")])

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["early"]
        return {"early": np.zeros(1)}, {}

    def step(self, actions):
        self.t += 1
        self.agents = [] if self.t == 14 else list(self.possible_agents[: 1 + (self.t >= 7)])
        seen = {"early": np.zeros(1), "late": np.array([1e9 + self.t / 3])}
        return seen, {}, dict.fromkeys(actions, self.t == 14), {}, {}

    def close(self):
        pass
