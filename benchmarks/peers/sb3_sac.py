"""SAC of Stable-Baselines3, set up as sb3.py sets up its PPO, or of SBX, which compiles a round of updates as one."""

import importlib

import stable_baselines3

from benchmarks.peers import sb3_common
from benchmarks.peers.workload import SacWorkload, peer_parser


def main() -> None:
    parser = peer_parser(__doc__, SacWorkload)
    sb3_common.add_setup_arguments(parser, vec_env="dummy", torch_threads=1)
    parser.add_argument("--sbx", action="store_true")
    args = parser.parse_args()
    workload, network = args.workload, {"net_arch": list(args.workload.hidden)}
    sb3_common.set_up_torch(args.torch_threads)
    if args.sbx:
        kind = importlib.import_module("sbx").SAC
    else:
        kind, network["optimizer_kwargs"] = stable_baselines3.SAC, sb3_common.FUSED_ADAM
    model = kind(
        "MlpPolicy",
        sb3_common.make_envs(workload, args.vec_env),
        policy_kwargs=network,
        learning_rate=workload.lr,
        learning_starts=workload.warmup_steps,
        batch_size=workload.replay_batch,
        gamma=workload.gamma,
        tau=workload.target_rate,
        train_freq=workload.rollout_steps,
        gradient_steps=round(workload.batch_size * workload.updates_per_step),
        seed=workload.seed,
        device="cpu",
    )
    sb3_common.time_learning(model, workload)


if __name__ == "__main__":
    main()
