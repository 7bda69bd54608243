"""A tensor env: pucks that must be pushed to a target, all simulated by torch on one device.

dppo train examples/tensor_pucks.py:Pucks --num-envs 256 --rollout-steps 25 --steps 400k
"""

import numpy as np
import torch
from gymnasium import spaces

import dppo


class Pucks(dppo.BatchedEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, num_envs: int, seed: int, device: str, length: int = 50) -> None:
        self.num_envs, self.device, self.max_episode_steps = num_envs, device, length
        self.generator = torch.Generator(device).manual_seed(seed)
        self.state = torch.zeros(num_envs, 4, device=device)  # the offset from the target, and the velocity
        self.steps = torch.zeros(num_envs, dtype=torch.int64, device=device)

    def reset(self, mask: torch.Tensor, seeds: torch.Tensor) -> tuple[torch.Tensor, dict]:
        # `where` keeps the work on the device. Indexing by the mask would make the host wait for it.
        start = 2 * torch.rand(self.state.shape, generator=self.generator, device=self.device) - 1
        self.state = torch.where(mask[:, None], start, self.state)
        self.steps = torch.where(mask, 0, self.steps)
        return self.state, {}

    def step(self, actions: torch.Tensor, active: torch.Tensor | None = None) -> dppo.Step:
        velocity = 0.9 * self.state[:, 2:] + 0.3 * actions
        self.state = torch.cat([self.state[:, :2] + 0.1 * velocity, velocity], 1)
        self.steps += 1
        distance = self.state[:, :2].norm(dim=1)
        info = {"success": distance < 0.1, "cost": actions.square().sum(1)}
        return dppo.Step(self.state, 1 - distance, distance > 3, self.steps >= self.max_episode_steps, info)

    def state_dict(self) -> dict:
        return {"state": self.state, "steps": self.steps, "generator": self.generator.get_state()}

    def load_state_dict(self, state: dict) -> None:
        self.state, self.steps = state["state"], state["steps"]
        self.generator.set_state(state["generator"].cpu())
