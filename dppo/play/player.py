"""One env and its policy, which a user steers. It knows nothing of the browser."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from dppo.errors import InputError
from dppo.policy.policy import Policy
from dppo.robots.env import MujocoTaskEnv
from dppo.robots.model.objects import object_bodies
from dppo.spaces import tree
from dppo.training.evaluation.scoring import env_for

log = logging.getLogger(__name__)
_DRAWS = 256


class Player:
    def __init__(self, read_policy: Callable[[], Policy], overrides: dict[str, Any]) -> None:
        self.read_policy, self.policy = read_policy, read_policy()
        factory = env_for(self.policy, overrides, episodes=1)
        if not factory.definition:
            raise InputError(
                f"dppo play shows robot tasks, and {factory.config.env} is none. "
                "Watch it with dppo eval --video or --window."
            )
        env, many = factory.batched(1, evaluation=True), factory.batched(_DRAWS, evaluation=True)
        assert isinstance(env, MujocoTaskEnv) and isinstance(many, MujocoTaskEnv)
        many.reset(np.ones(_DRAWS, bool), np.arange(_DRAWS))
        self.env, self.episodes = env, 0
        self.ranges = {
            name: (values.min(0), values.max(0)) for name, values in many.episodes.commands.items()
        }
        """The least and the most that each command was seen to be."""
        self.rewards = dict.fromkeys(env.task.rewards, 0.0)
        """Each term with its weight, at the last step."""
        self.last_ending = ""
        self.reset()

    def reset(self) -> None:
        self.episodes += 1
        self.policy.reset(self.episodes)
        self._obs = self.env.reset(np.ones(1, bool), np.array([self.episodes]))[0]

    def step(self) -> None:
        action = self.policy.act(tree.unstack(self.env.observation_space, self._obs, 1)[0])
        step = self.env.step(action[None])
        self._obs, self.rewards = (
            step.obs,
            {name: float(step.info[f"reward/{name}"][0]) for name in self.rewards},
        )
        causes = [name for name in (*self.env.task.terminations, "diverged") if step.info[name][0]]
        # While the user steers, the time limit would only interrupt.
        if causes or (step.truncated[0] and not self.env.steered):
            self.last_ending = ", ".join(causes) or "the time limit"
            self.reset()

    def command(self, name: str) -> np.ndarray:
        return self.env.episodes.commands[name][0].copy()

    def steer(self, name: str, values: np.ndarray) -> None:
        """The command stays so, over resets too, until `release`."""
        self.env.steered[name] = self.env.episodes.commands[name][:] = np.array(values, float)[None]

    def release(self) -> None:
        self.env.steered.clear()

    @property
    def pushed_body(self) -> int | None:
        """The base, or else the first loose object."""
        scene = self.env.scene
        return scene.base_id if scene.base else next(iter(object_bodies(scene.model)), None)

    def push(self, speed: float) -> None:
        """Adds this many m/s in a random level direction. Without a free body, each joint gets that many rad/s."""
        rng, model = np.random.default_rng(), self.env.scene.model
        qvel = self.env.simulation.writable("qvel", np.arange(1), False)[0]
        if (body := self.pushed_body) is None:
            qvel += speed * rng.choice([-1, 1], model.nv)
        else:
            angle = rng.uniform(0, 2 * np.pi)
            qvel[model.body_dofadr[body] :][:2] += speed * np.cos(angle), speed * np.sin(angle)

    def newer_policy(self) -> Policy | None:
        """The run's latest, if it has trained further. A checkpoint that is just being replaced counts as none."""
        try:
            policy = self.read_policy()
        except (InputError, OSError) as error:
            log.debug("no newer policy: %s", error)
            return None
        is_alike = policy.interface.signature() == self.policy.interface.signature()
        return policy if is_alike and policy.steps != self.policy.steps else None
