"""How many shards a run on a CPU gets by default. It follows from the config, so that the ranks don't matter."""

from dppo.config.algorithms import BUILT_IN
from dppo.config.schema import Config

_MOST = 256


def default_shards(config: Config) -> int:
    """As many as stay cheap. Each has a gradient of its own, and outside the kernels a pass of its own."""
    is_compiled_ppo = (
        config.algo == "ppo"
        and config.kernels
        and config.distribution == "gaussian"
        and config.activation in ("tanh", "relu", "elu")
        and config.hidden
        and not (config.memory or config.curiosity or config.encoder or config.atari)
        and not (config.feature_norm or config.state_dependent_std)
    )
    shards, least_envs, least_samples = (8, 32, 32) if is_compiled_ppo else (4, 128, 128)
    is_off_policy = config.algo in BUILT_IN and BUILT_IN[config.algo].off_policy
    minibatch = config.num_envs * config.rollout_steps // config.minibatches
    samples = config.replay_batch if is_off_policy else minibatch
    while 2 * shards <= min(config.num_envs // least_envs, samples // least_samples, _MOST):
        shards *= 2
    return min(shards, config.num_envs)
