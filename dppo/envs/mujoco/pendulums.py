"""InvertedPendulum and InvertedDoublePendulum."""

import numpy as np

from dppo.envs.mujoco.task import RewardStep, StockTask, clip


class InvertedPendulum(StockTask):
    def observe(self) -> np.ndarray:
        return self.physics.qpos_qvel.copy()

    def reward(self, actions: np.ndarray, velocity: np.ndarray) -> RewardStep:
        fallen = np.abs(self.qpos[:, 1]) > 0.2
        reward = 1.0 - fallen
        return reward, fallen, {"reward_survive": reward.copy()}


class InvertedDoublePendulum(StockTask):
    normal_velocity_noise = True

    def prepare(self) -> None:
        self.tip = self.physics.bind("site_xpos")[:, 0]
        self.force_on_cart = self.physics.bind("qfrc_constraint")[:, :1]

    def observe(self) -> np.ndarray:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        speeds, force = clip(self.qvel, -10.0, 10.0), clip(self.force_on_cart, -10.0, 10.0)
        return np.concatenate((cart, np.sin(angles), np.cos(angles), speeds, force), axis=1)

    def reward(self, actions: np.ndarray, velocity: np.ndarray) -> RewardStep:
        x, height = self.tip[:, 0], self.tip[:, 2]
        fallen = height <= 1
        survival = ~fallen * float(self.env._healthy_reward)
        distance = 0.01 * x**2 + (height - 2) ** 2
        spin = 1e-3 * self.qvel[:, 1] ** 2 + 5e-3 * self.qvel[:, 2] ** 2
        info = {"reward_survive": survival, "distance_penalty": -distance, "velocity_penalty": -spin}
        return survival - distance - spin, fallen, info
