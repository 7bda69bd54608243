"""Stable-Baselines3's PPO on Gymnasium's envs: MlpPolicy, or CnnPolicy (the Nature CNN, shared) for images.

Set-up: DummyVecEnv, which beats SubprocVecEnv on two cores; one torch thread for MlpPolicy and two for
CnnPolicy; fused Adam; no argument checks in torch.distributions; no Monitor and no logging.
"""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.preprocessing import is_image_space

from benchmarks.peers import sb3_common
from benchmarks.peers.workload import peer_parser


def main() -> None:
    parser = peer_parser(__doc__)
    sb3_common.add_setup_arguments(parser, vec_env="dummy", torch_threads=1)
    args = parser.parse_args()
    workload = args.workload
    envs = sb3_common.make_envs(workload, args.vec_env)
    sb3_common.set_up_torch(args.torch_threads)
    network = {
        "net_arch": {"pi": list(workload.hidden), "vf": list(workload.hidden)},
        "activation_fn": torch.nn.Tanh,
        "log_std_init": workload.log_std,
        "optimizer_kwargs": sb3_common.FUSED_ADAM,
    }
    policy = "MlpPolicy"
    if is_image_space(envs.observation_space):
        policy = "CnnPolicy"
        network["features_extractor_kwargs"] = {"features_dim": workload.cnn_features}
    model = PPO(policy, envs, policy_kwargs=network, **sb3_common.ppo_arguments(workload))
    sb3_common.time_learning(model, workload)


if __name__ == "__main__":
    main()
