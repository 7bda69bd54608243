"""An env of your own: steer a point to a goal while keeping out of a puddle.

dppo check examples/reach.py:Reach
dppo train examples/reach.py:Reach --env-kwargs speed=0.2 --steps 60k --out runs/reach
dppo train examples/reach.py:Reach --cost-limit 0.5 --steps 200k --out runs/reach-dry
python examples/reach.py
"""

from typing import Any

import gymnasium as gym
import numpy as np


class Reach(gym.Env):
    def __init__(self, speed: float = 0.15) -> None:
        self.speed = speed
        point = gym.spaces.Box(-1, 1, (2,))
        self.observation_space = gym.spaces.Dict(position=point, goal=point)
        self.action_space = point

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)  # all randomness comes from self.np_random, so runs repeat and resume
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.steps = 0
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self.position = np.clip(self.position + self.speed * action, -1, 1)
        self.steps += 1
        distance = float(np.linalg.norm(self.goal - self.position))
        arrived = distance < 0.1
        info = {"success": arrived, "cost": float(np.linalg.norm(self.position) < 0.3)}  # logged as they are
        return {"position": self.position, "goal": self.goal}, -distance, arrived, self.steps >= 50, info


if __name__ == "__main__":
    import dppo

    run = dppo.train(Reach, steps=60_000, video=False, out="runs/reach-from-python")
    policy, env, successes = dppo.load_policy(run.run), Reach(), 0
    for seed in range(100):
        obs, _ = env.reset(seed=seed)
        policy.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            obs, _, terminated, truncated, _ = env.step(policy.act(obs))
        successes += terminated
    print(f"reached {successes} of 100 goals")
