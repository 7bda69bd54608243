"""Ordinary envs that are easy to misread."""

import itertools
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import PendulumEnv


class Signpost(gymnasium.Env):
    """Each of eight steps pays 1 for the way that the sign shows. The way after it is forbidden."""

    observation_space, action_space = spaces.Box(0, 1, (4,), np.float32), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.next_sign(), {}

    def step(self, action):
        reward, info = float(action == self.sign), {"forbidden": not self.allowed()[action]}
        self.steps += 1
        return self.next_sign(), reward, self.steps == 8, False, info

    def next_sign(self):
        self.sign = int(self.np_random.integers(4))
        return self.seen()

    def seen(self):
        return np.eye(4, dtype=np.float32)[self.sign]

    def allowed(self):
        return np.arange(4) != (self.sign + 1) % 4


class MaskMethod(Signpost):
    def action_masks(self):
        return self.allowed()


class MaskInObservation(Signpost):
    observation_space = spaces.Dict(
        observations=Signpost.observation_space, action_mask=spaces.Box(0, 1, (4,))
    )

    def seen(self):
        return {"observations": super().seen(), "action_mask": self.allowed().astype(np.float32)}


def vector_of(num_envs, name, mode="NextStep"):
    return gymnasium.vector.SyncVectorEnv([globals()[name]] * num_envs, autoreset_mode=mode)


class Showing(Signpost):
    def __init__(self, case):
        self.observation_space, self.value = {
            "fractions": (spaces.Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8, 1), 0.5, np.float32)),
            "overflow": (spaces.Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8, 1), 300)),
            "category": (spaces.Discrete(3), 1.5),
            "complex": (spaces.Box(0, 1, (2,)), np.array([1j, 0])),
            "text": (spaces.Box(0, 1, (2,)), np.array(["a", "b"])),
            "axes": (spaces.Box(0, 255, (3, 8, 10), np.uint8), np.zeros((8, 10, 3), np.uint8)),
            "transposed": (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2))),
            "flat": (spaces.Box(0, 1, (6,)), np.zeros((3, 2))),
            "bounds": (spaces.Box(0, 1, (8, 8, 3)), np.full((8, 8, 3), 255.0)),
            "overshoot": (spaces.Box(0, 1, (8, 8, 3)), np.full((8, 8, 3), 1.5)),
            "clock": (spaces.Box(0, np.inf, (1,), np.float64), np.array([1.7e9])),
            "whole floats": (spaces.Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8), 7.0)),
        }[case]

    def seen(self):
        return self.value


class LateFractions(Signpost):
    observation_space = spaces.Box(0, 255, (8, 8), np.uint8)

    def seen(self):
        return np.full((8, 8), 0.5 if self.steps == 5 else 0.0)


class ListInfo(Signpost):
    def step(self, action):
        return *super().step(action)[:4], [1]


class Offset(Signpost):
    observation_space = spaces.Box(0, 1000, (4,), np.float32)

    def seen(self):
        return 500 + 30 * super().seen()


def normalized():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Offset()))


class OwnGenerator(Signpost):
    """Its episodes differ only in their lengths, which every copy draws alike."""

    def __init__(self):
        self.lengths = np.random.default_rng(3)

    def reset(self, *, seed=None, options=None):
        self.left, self.sign = int(self.lengths.integers(10, 90)), 0
        return self.seen(), {}

    def step(self, action):
        self.left -= 1
        return self.seen(), 1.0, not self.left, False, {}


class NeverSeeds(Signpost):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class GlobalGenerator(Signpost):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed % 2**32)  # noqa: NPY002
        return super().reset(seed=seed)

    def next_sign(self):
        self.sign = int(np.random.randint(4))  # noqa: NPY002
        return self.seen()


class SharedClock(Signpost):
    """Every episode pays 12, unless another copy moves the clock. Closing any copy stops it for all."""

    clock, is_on = 0, False

    def __init__(self):
        SharedClock.is_on = True

    def reset(self, **options):
        SharedClock.clock = 0
        return super().reset(**options)

    def step(self, action):
        assert SharedClock.is_on
        SharedClock.clock += 1
        return self.seen(), 1.0, SharedClock.clock >= 12, False, {}

    def close(self):
        SharedClock.is_on = False


class OneAtATime(SharedClock):
    def __init__(self):
        if SharedClock.is_on:
            raise RuntimeError("the port is taken")
        super().__init__()


_TURNS = itertools.count()


def unlike_hoppers(part):
    env, is_odd = gymnasium.make("Hopper-v5"), next(_TURNS) % 2
    if part == "reward":
        return gymnasium.make("Hopper-v5", healthy_reward=10.0 * is_odd)
    if part == "mass":
        env.unwrapped.model.body_mass[1] *= 1 + is_odd
    return wrappers.TimeLimit(env, 5 + is_odd) if part == "limit" else env


class _Kick(gymnasium.Wrapper):
    def __init__(self, env, is_late):
        super().__init__(env)
        self.is_late = is_late

    def step(self, action):
        data = self.unwrapped.data
        is_due = data.time > 0.14
        if is_due and not self.is_late:
            data.qvel[:] = 1e13
        obs, *rest = self.env.step(action)
        if is_due and self.is_late:  # as if in the last substep, which MuJoCo has yet to notice
            data.qvel[:] = obs[:] = np.nan
        return obs, *rest


def kicked(is_late=False):
    return _Kick(gymnasium.make("HalfCheetah-v5"), is_late)


class Game(Signpost):
    """Each step scores 10 points. An episode succeeds if its last way was right."""

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, 10.0, terminated, truncated, {"success": terminated and reward > 0, "misses": 1 - reward}


class Taciturn(Game):
    """It mentions its success, and a margin, only where there was one."""

    def step(self, action):
        *step, info = super().step(action)
        return *step, {"won": info["success"]} | ({"success": True, "margin": 3} if info["success"] else {})


def clipped_game():
    return wrappers.ClipReward(wrappers.RecordEpisodeStatistics(Game()), -1, 1)


class Treadmill(gymnasium.Env):
    """Action 0 rests for 0.5, action 1 runs for 1 at a cost of 1, and action 2 falls, which ends the episode."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = (0.5, 1.0, 0.0)[action]
        return np.zeros(1, np.float32), reward, action == 2, self.steps == 20, {"cost": float(action == 1)}


class FromFile(Signpost):
    def __init__(self, table, style="levels"):
        assert style == "levels"
        self.pay = float(Path(table["file"]).read_text())

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest


class Maze(Signpost):
    preset = "easy"


class Tuned(Signpost):
    dppo_presets = {"ppo": {"gamma": 0.5}, "a2c": {"gamma": 0.25}}  # noqa: RUF012


class _Pendulum(PendulumEnv):
    pass


gymnasium.register(
    "Clipped-v0", _Pendulum, max_episode_steps=20, additional_wrappers=(wrappers.ClipAction.wrapper_spec(),)
)
