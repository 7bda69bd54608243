"""BenchMARL's MAPPO on mpe2's discrete Spread. It prints its steps a second, after two iterations of warming up.

matched    the envs, batch, epochs, minibatches and network sizes of dppo's general preset, on one torch thread
threads    the same on two
defaults   BenchMARL's own settings
"""

import sys
import tempfile
import time
from typing import Any

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments.pettingzoo.common import PettingZooClass
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig
from mpe2 import simple_spread_v4
from torchrl.envs import PettingZooWrapper

_WARM_UP = 2


class Spread(PettingZooClass):
    """BenchMARL's own task names the MPE that PettingZoo no longer has."""

    def get_env_fun(self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any) -> Any:
        return lambda: PettingZooWrapper(
            simple_spread_v4.parallel_env(), return_state=True, categorical_actions=True, seed=seed
        )


class Clock(Callback):
    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def on_batch_collected(self, batch: Any) -> None:
        self.times.append(time.perf_counter())


def main() -> None:
    way, clock = sys.argv[1], Clock()
    config, model = ExperimentConfig.get_from_yaml(), MlpConfig.get_from_yaml()
    config.prefer_continuous_actions = config.evaluation = config.render = config.create_json = False
    config.loggers, config.max_n_frames, config.max_n_iters = [], None, _WARM_UP + 1
    if way != "defaults":
        torch.set_num_threads(2 if way == "threads" else 1)
        config.on_policy_n_envs_per_worker, config.on_policy_collected_frames_per_batch = 32, 2048
        config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = 6, 256
        config.max_n_iters, model.num_cells, model.activation_class = _WARM_UP + 3, [128, 128], torch.nn.ReLU
    with tempfile.TemporaryDirectory() as config.save_folder:
        task = Spread("SIMPLE_SPREAD", {"max_cycles": 25})
        Experiment(task, MappoConfig.get_from_yaml(), model, seed=0, config=config, callbacks=[clock]).run()
    timed = clock.times[_WARM_UP - 1 :]
    print((len(timed) - 1) * config.on_policy_collected_frames_per_batch / (timed[-1] - timed[0]))


if __name__ == "__main__":
    main()
