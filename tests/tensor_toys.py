"""Tensor envs, and envs of rsl_rl's protocol."""

import numpy as np
import torch
from gymnasium import spaces

import dppo
from examples.tensor_pucks import Pucks


class Seeded(dppo.BatchedEnv):
    """Has no state_dict, so it is replayed. Its episodes follow from their seeds, and it reuses its buffers."""

    independent = True

    def __init__(self, num_envs, device="cpu", choices=0, fault=None):
        self.num_envs, self.device, self.choices, self.fault = num_envs, device, choices, fault
        self.observation_space = spaces.Dict(
            position=spaces.Box(-np.inf, np.inf, (2,)),
            parity=spaces.Discrete(2),
            picture=spaces.Box(0, 255, (8, 8, 1), np.uint8),
        )
        self.action_space = spaces.Discrete(choices) if choices else spaces.Box(-2, 2, (2,))
        self.position = torch.zeros(num_envs, 2, device=device)
        self.left = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self.calls = 0

    def reset(self, mask, seeds):
        start = torch.stack([seeds % 17 / 17, seeds % 5 / 5], 1)
        self.position.copy_(torch.where(mask[:, None], start, self.position))
        self.left.copy_(torch.where(mask, 2 + seeds % 9, self.left))
        return self._seen(), self._masks()

    def step(self, actions, active=None):
        self.position += 0.125 * (actions[:, None] - 1 if self.choices else actions)
        self.left -= 1
        self.calls += 1
        reward, ended, far = -self.position.abs().amax(1), self.left <= 0, self.position[:, 0] > 0.5
        info = {"cost": far.float(), "left": self.left} | self._masks()
        if self.choices:
            info["forbidden"] = actions == (self.left + 1) % self.choices
        step = dppo.Step(self._seen(), reward, ended & far, ended & ~far, info)
        if self.fault and self.calls == 5 and self.num_envs > 2:
            (reward if self.fault == "reward" else self.position[:, 1])[2:3].fill_(torch.nan)
        return step

    def _seen(self):
        picture = (20 * self.left).to(torch.uint8).view(-1, 1, 1, 1).expand(-1, 8, 8, 1)
        return {"position": self.position, "parity": self.left % 2, "picture": picture}

    def _masks(self):
        every = torch.arange(self.choices, device=self.device)
        return {"action_mask": every != self.left[:, None] % self.choices} if self.choices else {}


class ChoosingPucks(Pucks):
    action_space = spaces.Discrete(3)

    def step(self, actions, active=None):
        return super().step((actions[:, None] - 1.0).expand(-1, 2))


class NumpyWithDevice(dppo.BatchedEnv):
    """It simulates in torch and returns NumPy arrays, which its attribute `device` rules out."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs, device="cpu", converts=True):
        self.convert = torch.from_numpy if converts else torch.as_tensor
        self.num_envs, self.device, self.x = num_envs, device, torch.zeros(num_envs, 1, device=device)

    def reset(self, mask, seeds):
        self.x[self.convert(mask)] = 0
        return self.x.cpu().numpy(), {}

    def step(self, actions, active=None):
        self.x += self.convert(actions).to(self.device)
        x = self.x.cpu().numpy()
        return dppo.Step(x, x[:, 0], abs(x[:, 0]) > 2, np.zeros(self.num_envs, bool))


class VecEnv:
    """Resets inside `step` from torch's global generator. The first observed number counts the episode's steps."""

    num_actions, max_episode_length, cfg = 2, 6, {}

    def __init__(self, num_envs, device="cpu", gives_finals=False, is_old=False):
        self.num_envs, self.device, self.gives_finals, self.is_old = num_envs, device, gives_finals, is_old
        self.position = torch.rand(num_envs, 2, device=device) - 0.5
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.int64, device=device)

    def get_observations(self):
        policy = torch.cat([self.episode_length_buf[:, None], self.position], 1)
        critic = {"critic": self.position.norm(dim=1, keepdim=True)}
        return (policy, {"observations": critic}) if self.is_old else {"policy": policy} | critic

    def step(self, actions):
        self.position += 0.2 * actions.clamp(-1, 1)
        self.episode_length_buf += 1
        distance, time_outs = self.position.norm(dim=1), self.episode_length_buf >= self.max_episode_length
        extras = {"time_outs": time_outs, "log": {"/distance": distance, "Curriculum/level": 0.5}}
        extras |= {"final_obs": self.get_observations()} if self.gives_finals else {}
        dones = time_outs | (distance > 0.9)
        start = torch.rand(self.num_envs, 2, device=self.device) - 0.5
        self.position = torch.where(dones[:, None], start, self.position)
        self.episode_length_buf *= ~dones
        obs, more = self.get_observations() if self.is_old else (self.get_observations(), {})
        return obs, 1 - distance, dones.long(), extras | more


class SavedVecEnv(VecEnv):
    def state_dict(self):
        return {"position": self.position, "lengths": self.episode_length_buf}

    def load_state_dict(self, state):
        self.position, self.episode_length_buf = state["position"], state["lengths"]


class Staged(VecEnv):
    """Like mjlab's: a camera group, and a reward that follows the count of all steps."""

    def __init__(self, num_envs, device="cpu"):
        super().__init__(num_envs, device)
        self.common_step_counter = 0

    def get_observations(self):
        groups = super().get_observations()
        return {"actor": groups["policy"], "critic": groups["critic"], "camera": self.position * 2}

    def step(self, actions):
        self.common_step_counter += 1
        obs, reward, dones, extras = super().step(actions * 0)
        extras["log"]["stage"] = self.common_step_counter
        return obs, reward, dones, extras


class OnlyOne(Staged):
    """Like Isaac Lab's, which can't be made again in its process even after it was closed."""

    one_per_process, made = True, 0

    def __init__(self, num_envs, device="cpu"):
        OnlyOne.made += 1
        if OnlyOne.made > 1:
            raise RuntimeError("Simulation context already exists.")
        super().__init__(num_envs, device)

    def close(self):
        self.position = None


class Odd(SavedVecEnv):
    """Each episode has six steps and the return -6. Its extras are untidy, and it relies on autograd being off."""

    def step(self, actions):
        assert not torch.is_grad_enabled()
        obs, reward, dones, extras = super().step(actions * 0)
        extras["log"] |= {"phase": "warm", "nothing": None}
        return obs, reward * 0 - 1, dones, extras | {"final_obs": obs["policy"], "costs": None}
