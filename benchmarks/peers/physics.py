"""The ceiling: `mujoco.batch` on two threads, with random actions and no observations, rewards or networks.

The cost of a step depends on contacts, so episodes end as they do early in training: when the body falls,
and at the time limit. With --lean the simulator is spared the work that dppo spares it.
"""

import gymnasium as gym
import mujoco
import numpy as np
from mujoco.batch import Batch

from benchmarks.peers.workload import Stopwatch, peer_parser
from dppo.envs.mujoco.lean import lean_model, stop_profiling


def fallen(task: gym.Env, qpos: np.ndarray) -> np.ndarray:
    if not hasattr(task, "_healthy_z_range"):
        return np.zeros(len(qpos), dtype=bool)
    if not hasattr(task, "_healthy_angle_range"):
        return (qpos[:, 2] <= task._healthy_z_range[0]) | (qpos[:, 2] >= task._healthy_z_range[1])
    (lowest, highest), (back, front) = task._healthy_z_range, task._healthy_angle_range
    height, angle = qpos[:, 1], qpos[:, 2]
    return (height <= lowest) | (height >= highest) | (angle <= back) | (angle >= front)


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--lean", action="store_true")
    args = parser.parse_args()
    workload = args.workload
    mujoco.set_mju_user_warning(lambda message: None)
    env = gym.make(workload.env)
    task = env.unwrapped
    model = lean_model(task.model, task.fullpath) if args.lean else task.model
    if args.lean:
        stop_profiling()
    batch = Batch(model, workload.num_envs, nthread=args.threads)
    qpos, ctrl = batch.bind("qpos"), batch.bind("ctrl")
    rng = np.random.default_rng(workload.seed)
    ages = np.zeros(workload.num_envs, dtype=int)

    def reset(ids: np.ndarray) -> None:
        batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        qpos[ids] += task._reset_noise_scale * rng.uniform(-1, 1, qpos[ids].shape)
        ages[ids] = 0

    reset(np.arange(workload.num_envs))
    stopwatch = Stopwatch(workload)
    while not stopwatch.done:
        noise = rng.normal(0, np.exp(workload.log_std), (workload.rollout_steps, *ctrl.shape))
        for actions in noise.clip(-1, 1) * env.action_space.high:
            ctrl[:] = actions
            batch.step(nstep=task.frame_skip)
            ages += 1
            ended = np.flatnonzero(fallen(task, qpos) | (ages >= env.spec.max_episode_steps))
            if ended.size:
                reset(ended)
        stopwatch.lap()
    stopwatch.report()


if __name__ == "__main__":
    main()
