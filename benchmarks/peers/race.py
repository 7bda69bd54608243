"""A peer's training, from the start of its process until it reaches a score. See benchmarks/time_to_score.py.

sb3    Stable-Baselines3's PPO as it comes: one env under VecNormalize and default settings. It gets one
       torch thread, fused Adam and no argument checks, each of which only makes it faster.
sbx    SBX on EnvPool, set up as in sbx_envpool.py, with the given settings and a rate that falls to zero.
"""

import functools

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.peers import sb3_common
from benchmarks.peers.finish import PROGRESS, Finish
from benchmarks.peers.workload import Workload, peer_parser


class Race(BaseCallback):
    def __init__(self, score: float, envs: VecNormalize) -> None:
        super().__init__()
        self.finish, self.envs, self.returns = Finish(score), envs, np.zeros(envs.num_envs)

    def _on_rollout_start(self) -> None:
        print(PROGRESS, self.num_timesteps, flush=True)

    def _on_step(self) -> bool:
        self.returns += self.envs.old_reward
        ended = self.locals["dones"]
        if not ended.any():
            return True
        mean, self.returns[ended] = self.returns[ended].mean(), 0
        return not self.finish.add(mean, int(ended.sum()), self.num_timesteps)


def stock_sb3(workload: Workload) -> BaseAlgorithm:
    sb3_common.set_up_torch(1)
    envs = VecNormalize(DummyVecEnv([functools.partial(gym.make, workload.env)]))
    network = {"optimizer_kwargs": sb3_common.FUSED_ADAM}
    return PPO("MlpPolicy", envs, policy_kwargs=network, seed=workload.seed, device="cpu")


def annealed_sbx(workload: Workload) -> BaseAlgorithm:
    from benchmarks.peers import sbx_envpool

    return sbx_envpool.make_model(workload, learning_rate=lambda remaining: workload.lr * remaining)


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("peer", choices=("sb3", "sbx"))
    parser.add_argument("score", type=float)
    parser.add_argument("steps", type=int)
    args = parser.parse_args()
    model = (stock_sb3 if args.peer == "sb3" else annealed_sbx)(args.workload)
    model.learn(args.steps, callback=Race(args.score, model.get_vec_normalize_env()), log_interval=None)


if __name__ == "__main__":
    main()
