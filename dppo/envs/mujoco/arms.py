"""Reacher and Pusher."""

import numpy as np

from dppo.envs.mujoco.task import RewardStep, StockTask, norm, sum_of_squares


class Reacher(StockTask):
    def prepare(self) -> None:
        self.fingertip, self.target = self.body_positions("fingertip"), self.body_positions("target")

    def draw_start(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        qpos = self.env.init_qpos + rng.uniform(-0.1, 0.1, len(self.env.init_qpos))
        while np.linalg.norm(goal := rng.uniform(-0.2, 0.2, 2)) >= 0.2:
            pass
        qpos[-2:] = goal
        return qpos, _start_velocity(self.env.init_qvel, rng, resting=2)

    def observe(self) -> np.ndarray:
        angles, offset = self.qpos[:, :2], self.fingertip[:, :2] - self.target[:, :2]
        parts = (np.cos(angles), np.sin(angles), self.qpos[:, 2:], self.qvel[:, :2], offset)
        return np.concatenate(parts, axis=1)

    def reward(self, actions: np.ndarray, velocity: np.ndarray) -> RewardStep:
        info = {
            "reward_dist": -self.env._reward_dist_weight * norm(self.fingertip - self.target),
            "reward_ctrl": -self.env._reward_control_weight * sum_of_squares(actions),
        }
        return info["reward_dist"] + info["reward_ctrl"], self.never(), info


class Pusher(StockTask):
    def prepare(self) -> None:
        self.hand, self.cylinder, self.goal = map(self.body_positions, ("tips_arm", "object", "goal"))

    def draw_start(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        while np.linalg.norm(cylinder := (rng.uniform(-0.3, 0.0), rng.uniform(-0.2, 0.2))) <= 0.17:
            pass
        qpos = self.env.init_qpos.copy()
        qpos[-4:] = (*cylinder, 0.0, 0.0)
        return qpos, _start_velocity(self.env.init_qvel, rng, resting=4)

    def observe(self) -> np.ndarray:
        parts = (self.qpos[:, :7], self.qvel[:, :7], self.hand, self.cylinder, self.goal)
        return np.concatenate(parts, axis=1)

    def reward(self, actions: np.ndarray, velocity: np.ndarray) -> RewardStep:
        info = {
            "reward_dist": -self.env._reward_dist_weight * norm(self.cylinder - self.goal),
            "reward_ctrl": -self.env._reward_control_weight * sum_of_squares(actions),
            "reward_near": -self.env._reward_near_weight * norm(self.cylinder - self.hand),
        }
        return info["reward_dist"] + info["reward_ctrl"] + info["reward_near"], self.never(), info


def _start_velocity(default: np.ndarray, rng: np.random.Generator, resting: int) -> np.ndarray:
    """The last `resting` joints carry the objects, which start still."""
    qvel = default + rng.uniform(-0.005, 0.005, len(default))
    qvel[-resting:] = 0.0
    return qvel
