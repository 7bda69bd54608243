"""Stable-Baselines3's DQN, set up as sb3.py sets up its PPO."""

from stable_baselines3 import DQN

from benchmarks.peers import sb3_common
from benchmarks.peers.workload import DqnWorkload, peer_parser


def main() -> None:
    parser = peer_parser(__doc__, DqnWorkload)
    sb3_common.add_setup_arguments(parser, vec_env="dummy", torch_threads=1)
    args = parser.parse_args()
    workload = args.workload
    envs = sb3_common.make_envs(workload, args.vec_env)
    sb3_common.set_up_torch(args.torch_threads)
    model = DQN(
        "MlpPolicy",
        envs,
        policy_kwargs={"net_arch": list(workload.hidden), "optimizer_kwargs": sb3_common.FUSED_ADAM},
        learning_rate=workload.lr,
        buffer_size=workload.replay_size,
        learning_starts=workload.warmup_steps,
        batch_size=workload.replay_batch,
        gamma=workload.gamma,
        train_freq=workload.rollout_steps,
        gradient_steps=workload.minibatches,
        n_steps=workload.n_steps,
        target_update_interval=workload.target_every * workload.batch_size // workload.minibatches,
        exploration_initial_eps=workload.epsilon_start,
        exploration_final_eps=workload.epsilon_end,
        max_grad_norm=workload.max_grad_norm,
        seed=workload.seed,
        device="cpu",
    )
    sb3_common.time_learning(model, workload)


if __name__ == "__main__":
    main()
