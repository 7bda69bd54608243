"""Every option of a run, by topic. Each field is also a flag and a top-level TOML key."""

from dataclasses import dataclass
from typing import Any, Literal

from dppo.config.options import option

Scaler = Literal["none", "reward", "return", "popart"]
Normalization = Literal["global", "shard", "minibatch", "episode", "none"]
MOST_WIDTH = 100_000


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Run."""

    algo: str = option(
        "ppo",
        "ppo, sac, td3, dqn, double-dqn, sarsa, a2c, a3c, reinforce, option-critic, focops, p3o, distill, or an "
        "import path.",
        code=True,
    )
    steps: int = option(
        1_000_000,
        "Env steps in all, rounded up to whole rollouts. Raise it to extend a run.",
        least=1,
        free=True,
    )
    seed: int = option(0, "Seed of every random stream.", least=0)
    out: str | None = option(None, "Run folder.", per_launch=True, none="runs/ENV-ALGO-seedS")
    num_envs: int = option(32, "Envs in all, over every rank; of each body, if there are several.", least=1)
    rollout_steps: int = option(64, "Steps of each env between updates.", least=1)
    shards: int | None = option(
        None,
        "Fixed groups of envs. Weights depend on this and not on the ranks.",
        least=1,
        none="on a CPU, at least 8 for plain PPO and 4 otherwise",
    )
    overlap: bool = option(
        False,
        "Collect the next rollout, with weights one update old, while the update's all-reduces are in flight.",
    )
    init_from: str | None = option(None, "Start from the weights and normalizers of this run or checkpoint.")
    teacher: str | None = option(
        None, "For --algo distill: the run, checkpoint or export whose actions are learned."
    )
    preset: bool = option(
        True, "Start from the env's tuned preset, or else from PPO's general one.", free=True
    )


@dataclass(frozen=True, kw_only=True)
class EnvOptions:
    """Environment."""

    env: str = option(
        "",
        "Gymnasium id, robot task such as Joystick, module:Id or path/to/file.py:ClassOrFactory.",
        code=True,
    )
    env_kwargs: dict[str, Any] = option({}, "Arguments of the env, as key=value.")
    wrappers: tuple[str, ...] = option(
        (), "Wrappers, innermost first: Name, module:Name or file.py:Name, with (key=value, ...).", code=True
    )
    max_episode_steps: int | None = option(None, "Time limit of an episode.", least=1, none="the env's own")
    batched_physics: bool = option(True, "Step the MuJoCo v5 tasks on batched physics.")
    physics: Literal["auto", "cpu", "warp"] = option(
        "auto",
        "What simulates a MujocoTask in training. auto takes MuJoCo Warp for 1,024 envs or more on a GPU.",
        earlier="cpu",
    )
    max_contacts: int | None = option(
        None,
        "Contacts for which MuJoCo Warp has room in each env at first.",
        least=1,
        most=100_000,
        free=True,
        none="from a trial",
    )
    max_constraints: int | None = option(
        None, "The same for rows of constraints.", least=1, most=100_000, free=True, none="from a trial"
    )
    obs_keys: tuple[str, ...] = option((), "Use only these parts of a Dict or Tuple observation (a or a/b).")
    critic_keys: tuple[str, ...] = option((), "Parts of the observation that only the critics see.")
    action_mask: str | None = option(
        "auto",
        "Key of the allowed actions in info or the observation; auto finds action_mask or action_masks().",
    )
    atari: bool = option(False, "The standard preprocessing of an Atari game, which its preset turns on.")
    env_corrections: bool = option(
        True,
        "Find masks outside info, seed np_random, and catch divergence, unlike copies and lossy casts.",
        earlier=False,
    )
    reset_mode: Literal["episode", "rollout"] = option(
        "episode", "Reset an env when its episode ends, or all envs between rollouts only."
    )
    stagger: bool = option(
        False,
        "If first episodes end at a time limit, cut the second ones short so that the envs fall out of step.",
    )
    normalize_obs: bool = option(True, "Standardize vector observations with running moments.")
    obs_clip: float = option(10.0, "Bound on standardized observations.", above=0)
    restore_limit: int = option(
        1_000_000,
        "Most actions a shard keeps to restore envs that can't save their state.",
        least=0,
        free=True,
    )


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """Networks."""

    hidden: tuple[int, ...] = option((64, 64), "Widths of the hidden layers.", least=1, most=MOST_WIDTH)
    critic_hidden: tuple[int, ...] | None = option(
        None, "Widths for the critics.", least=1, most=MOST_WIDTH, none="as hidden"
    )
    activation: Literal["tanh", "relu", "elu", "silu", "gelu"] = option(
        "tanh", "Activation of hidden layers."
    )
    layer_norm: bool = option(False, "LayerNorm in each hidden layer.")
    feature_norm: bool = option(False, "Standardize hidden features with moments frozen within an iteration.")
    shared_network: bool = option(False, "Actor and critics share everything but their heads.")
    encoder: str | None = option(None, "Your own encoder, by import path.", code=True, none="built in")
    cnn_channels: tuple[int, ...] = option(
        (32, 64, 64), "Channels of the convolutions for images.", least=1, most=MOST_WIDTH
    )
    cnn_features: int = option(256, "Features made from each image.", least=1, most=MOST_WIDTH)
    center_images: bool = option(
        False, "Subtract each pixel's running mean, so that what moves stands out from a fixed background."
    )
    memory: Literal["gru", "lstm"] | None = option(None, "Recurrent memory after the hidden layers.")
    memory_size: int = option(64, "Width of the memory and of the window encoder.", least=1, most=MOST_WIDTH)
    chunk_steps: int = option(16, "Steps through which memory is trained.", least=1)
    frames: int = option(1, "Latest observations that the networks see.", least=1, most=10_000)
    frame_encoder: Literal["stack", "gru", "lstm"] = option(
        "stack", "Stack those observations, or read them with a recurrent encoder."
    )
    distribution: Literal["gaussian", "squashed", "beta"] = option(
        "gaussian", "Policy for continuous actions."
    )
    log_std: float = option(-0.5, "Initial log sigma, with the action range as -1 to 1.", least=-20, most=5)
    state_dependent_std: bool = option(False, "The network outputs sigma.")
    kernels: bool = option(
        True,
        "On a CPU, run the networks and the losses in compiled kernels, and not in torch.",
    )


@dataclass(frozen=True, kw_only=True)
class UpdateOptions:
    """Update."""

    epochs: int = option(10, "Passes over each rollout; for DQN, gradient steps on each batch.", least=1)
    minibatches: int = option(4, "Gradient steps in each pass; for DQN, batches after each rollout.", least=1)
    optimizer: str = option("adam", "adam, rmsprop, or a torch optimizer by import path.", code=True)
    optimizer_eps: float = option(1e-5, "Epsilon of adam and rmsprop.", above=0)
    lr: float = option(1e-3, "Learning rate.", least=0)
    lr_schedule: Literal["constant", "linear", "adaptive"] = option(
        "linear", "Keep the rate, anneal it to zero, or adapt it to hold the KL near adaptive_kl."
    )
    adaptive_kl: float = option(0.01, "KL per iteration that the adaptive rate aims at.", above=0)
    target_kl: float | None = option(
        None, "Skip the remaining epochs once an epoch's KL passes this.", above=0
    )
    max_grad_norm: float | None = option(0.5, "Bound on the gradient's norm.", above=0)
    critic_lr: float | None = option(
        None,
        "Give the critics an optimizer of their own, with this rate.",
        least=0,
        none="one optimizer for all",
    )
    critic_steps: int = option(
        1,
        "The critics' steps for each of the actor's: with `critic_lr`, or as SAC's and TD3's policy delay.",
        least=1,
    )
    clip: float = option(0.2, "PPO's bound on the probability ratio.", above=0)
    value_clip: float | None = option(None, "Bound on a value's change in an iteration.", above=0)
    policy_coef: float = option(1.0, "Weight of the policy loss.", least=0)
    value_coef: float = option(0.5, "Weight of the value loss.", least=0)
    entropy_coef: float = option(0.0, "Weight of the entropy bonus.", least=0)
    sigma_penalty: float = option(0.0, "Weight of a penalty on the mean of sigma squared.", least=0)
    symmetry: bool = option(
        False, "PPO also learns from each rollout's mirror image, which the env declares."
    )


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Rewards and targets."""

    gamma: float = option(0.99, "Discount.", least=0, most=1)
    gae_lambda: float = option(0.95, "Lambda of GAE and of lambda-returns.", least=0, most=1)
    advantage: Literal["gae", "returns", "nstep"] = option(
        "gae", "GAE; or, less the value, returns to the end of the batch or over n_steps."
    )
    n_steps: int = option(5, "Rewards in an n-step return.", least=1)
    whole_episodes: bool = option(
        False, "Hold steps back until their episode ends, so that no rollout cuts a return."
    )
    critic: bool = option(True, "Learn a value function. Without one, advantages are discounted returns.")
    value_target: Literal["lambda", "discounted", "nstep"] = option(
        "lambda", "The return that critics learn."
    )
    recompute_advantages: bool = option(False, "Estimate values and advantages anew in each epoch.")
    normalize_advantages: Normalization = option("global", "Over which samples advantages are standardized.")
    reward_scale: float = option(1.0, "Factor on the task reward, before its scaler.", least=0)
    reward_clip: float | None = option(
        None, "Bound on the task reward in learning. Logged returns stay unclipped.", above=0
    )
    reward_scaler: Scaler = option(
        "return", "Divide rewards by their running size or that of returns, or PopArt."
    )
    popart: bool = option(False, "Use PopArt for every stream that has a critic.")
    popart_rate: float = option(0.05, "Share of each iteration in PopArt's moments.", above=0, most=1)


@dataclass(frozen=True, kw_only=True)
class OptionCriticOptions:
    """Option-critic."""

    options: int = option(4, "Number of options.", least=2, most=10_000)
    option_loss: Literal["ppo", "a2c"] = option("ppo", "Loss of the policies within and over options.")
    deliberation_cost: float = option(0.0, "Charge for ending an option, in the env's reward units.", least=0)
    option_coef: float = option(1.0, "Weight of the loss of the policy over options.", least=0)
    option_entropy_coef: float = option(0.05, "Weight of its entropy bonus.", least=0)
    termination_coef: float = option(0.1, "Weight of the termination loss.", least=0)


@dataclass(frozen=True, kw_only=True)
class ValueOptions:
    """Off-policy methods."""

    replay_size: int = option(
        100_000, "Transitions that the replay keeps of each body, over all shards.", least=1
    )
    replay_batch: int = option(128, "Transitions of each body in a batch from it.", least=1)
    warmup_steps: int = option(1000, "Steps of random actions before learning begins.", least=0)
    target_every: int | None = option(
        250, "Gradient steps between updates of the target network.", least=1, none="no target network"
    )
    target_rate: float = option(
        1.0, "The network's share in such an update: 1 copies, less is a Polyak average.", above=0, most=1
    )
    q_loss: Literal["huber", "squared"] = option("squared", "Loss of the temporal-difference error.")
    updates_per_step: float = option(
        0.25, "For SAC and TD3, the critics' gradient steps for each env step.", above=0, most=1000
    )
    twin_critics: bool = option(
        True, "SAC and TD3 trust the lower of two critics. One is faster and bolder, and may overestimate."
    )
    initial_temperature: float = option(
        0.01, "The first weight of SAC's entropy, against scaled rewards.", above=0
    )
    target_entropy: float = option(
        -1.0, "The entropy that SAC holds, for each number of an action.", most=0.69
    )
    action_noise: float = option(
        0.1, "Sigma of TD3's exploration, with the action range as -1 to 1.", above=0
    )
    target_noise: float = option(0.2, "Sigma of the noise on the actions in TD3's targets.", least=0)
    her: bool = option(
        False, "Hindsight experience replay: also learn from the goals that an episode did reach."
    )
    her_share: float = option(0.8, "The share of each batch that gets such a goal.", above=0, most=1)


@dataclass(frozen=True, kw_only=True)
class ExplorationOptions:
    """Exploration of DQN and SARSA (a list takes one value for all bodies, or one each)."""

    exploration: Literal["epsilon", "boltzmann"] = option(
        "epsilon", "Act at random with chance epsilon, or by the softmax of Q over a temperature."
    )
    epsilon_start: tuple[float, ...] = option((1.0,), "Epsilon's first value.", least=0, most=1)
    epsilon_end: tuple[float, ...] = option((0.05,), "Its last.", least=0, most=1)
    temperature_start: tuple[float, ...] = option(
        (1.0,), "The temperature's first value, in the env's reward units.", least=0
    )
    temperature_end: tuple[float, ...] = option((0.05,), "Its last.", least=0)
    exploration_length: tuple[int, ...] | None = option(
        None, "Steps or episodes from the first value to the last.", least=1, none="a fifth of the steps"
    )
    exploration_unit: Literal["steps", "episodes"] = option("steps", "What that length counts.")
    exploration_clock: Literal["global", "body"] = option(
        "global", "Count them over all of the agent's bodies, or for each body apart."
    )


@dataclass(frozen=True, kw_only=True)
class MultiTaskOptions:
    """Multi-task runs."""

    envs: tuple[str, ...] = option((), "Several envs in place of one; each is a body.", code=True)
    bodies: tuple[str, ...] | None = option(None, "A name for each body.", none="the envs' names")
    agents: tuple[str, ...] | None = option(
        None, "Each body's agent; bodies with the same label share a network.", none="one for all"
    )
    multi_task: Literal["heads", "concat"] = option(
        "heads", "An encoder and a head for each body on a shared trunk, or one net over all observations."
    )


@dataclass(frozen=True, kw_only=True)
class MultiAgentOptions:
    """Envs with several agents."""

    agent_groups: tuple[str, ...] = option(
        (),
        "Who shares a policy: NAME=AGENT+AGENT, with * as a wildcard, or separate. By default, equal spaces do.",
    )
    centralized_critic: bool = option(
        True,
        "Critics see state(), or else all agents' observations (MAPPO). Without it, their agent's alone (IPPO).",
    )


@dataclass(frozen=True, kw_only=True)
class ConstraintOptions:
    """Constraints (a list takes one value for all constraints, or one each)."""

    cost_limit: tuple[float, ...] = option((), "Limit on the mean cost of an episode, or of a step.", least=0)
    cost_per: tuple[Literal["episode", "step"], ...] = option(
        ("episode",), "What that limit is on. A limit on an episode's total can be met by ending it early."
    )
    cost_keys: tuple[str, ...] = option(("cost",), "Keys in info of the costs, one for each constraint.")
    velocity_limit: float | None = option(
        None, "Speed above which a step of a MuJoCo task costs 1.", none="Safety-Gymnasium's"
    )
    cost_critic: tuple[bool, ...] = option(
        (True,), "Learn a critic for the cost; if not, it is a reward penalty."
    )
    cost_gamma: tuple[float, ...] | None = option(
        None, "Discount of the cost.", least=0, most=1, none="as gamma"
    )
    cost_lambda: tuple[float, ...] | None = option(
        None, "Its GAE lambda.", least=0, most=1, none="as gae_lambda"
    )
    cost_scale: tuple[float, ...] = option(
        (1.0,), "Factor on the cost in learning; the limit stays raw.", above=0
    )
    cost_scaler: tuple[Scaler, ...] = option(("return",), "Scaler of the cost, as reward_scaler.")
    normalize_cost_advantages: tuple[bool, ...] = option(
        (True,), "Standardize them as the task's advantages are."
    )
    multiplier: tuple[Literal["adaptive", "pid", "lagrangian", "fixed"], ...] = option(
        ("adaptive",), "How the multiplier moves. To set a gain of pid is to choose it.", earlier=("pid",)
    )
    multiplier_init: tuple[float, ...] | None = option(
        None, "Its first value.", least=0, none="0.5 if adaptive, 1 if fixed, otherwise 0"
    )
    multiplier_max: tuple[float, ...] = option((100.0,), "Its upper bound.", above=0)
    pid_kp: tuple[float, ...] = option((0.25,), "Proportional gain, on the relative excess cost.", least=0)
    pid_ki: tuple[float, ...] = option((0.01,), "Integral gain, per iteration.", least=0)
    pid_kd: tuple[float, ...] = option((0.25,), "Derivative gain.", least=0)
    pid_delay: int = option(10, "Iterations over which the derivative is taken.", least=1)
    pid_smoothing: float = option(
        0.5, "Share of the past in the P and D terms' averages.", least=0, most=0.9999
    )
    cost_ema: float = option(0.5, "Share of the past in the episode-cost average.", least=0, most=0.9999)
    cost_margin: tuple[float, ...] | None = option(
        None,
        "Aim this share below the limit.",
        least=0,
        most=1,
        none="as far as the cost's spread needs",
        earlier=(0.0,),
    )
    cost_approach: tuple[float, ...] = option(
        (0.3,), "Share of the run over which the adaptive target comes down to the limit.", least=0, most=0.9
    )
    focops_temperature: float = option(1.5, "FOCOPS's lambda; a lower one makes greedier steps.", above=0)
    focops_kl: float = option(0.02, "FOCOPS's bound on the KL divergence at each observation.", above=0)


@dataclass(frozen=True, kw_only=True)
class CuriosityOptions:
    """Curiosity."""

    curiosity: str | None = option(
        None, "icm, micm, disagreement, rnd, ndigo, or your own by import path.", code=True
    )
    curiosity_weight: float = option(1.0, "Its weight in the objective.", least=0)
    curiosity_final_weight: float | None = option(
        None, "Move the weight linearly to this.", least=0, none="constant"
    )
    task_weight: float = option(1.0, "The task reward's weight; 0 trains on curiosity alone.", least=0)
    curiosity_critic: bool = option(True, "Give it a critic of its own; if not, add it to the task reward.")
    curiosity_gamma: float | None = option(None, "Discount of that critic.", least=0, most=1, none="as gamma")
    curiosity_episodic: bool = option(False, "That critic's returns stop at the end of an episode.")
    curiosity_scaler: Literal["none", "batch", "running", "return"] = option(
        "return",
        "Divide it by its spread in the batch, its running size, or the running spread of its returns.",
    )
    curiosity_features: Literal["inverse", "reconstruction", "both", "random", "raw"] | None = option(
        None, "How the features are learned; raw is the observation itself.", none="the module's own choice"
    )
    curiosity_encoder: Literal["own", "copy", "shared"] = option(
        "own", "An encoder built to the options below, one built like the policy's, or the policy's itself."
    )
    curiosity_hidden: tuple[int, ...] = option(
        (64, 64), "Hidden layers of curiosity's networks.", least=1, most=MOST_WIDTH
    )
    curiosity_channels: tuple[int, ...] = option(
        (16, 32, 32), "Channels of its own convolutions.", least=1, most=MOST_WIDTH
    )
    curiosity_size: int = option(32, "Number of features.", least=1, most=MOST_WIDTH)
    curiosity_memory: Literal["gru", "lstm"] | None = option(
        None, "Recurrent forward models; NDIGO's belief."
    )
    ensemble_size: int = option(5, "Forward models of micm and disagreement.", least=2, most=10_000)
    micm_reward: Literal["random", "mean", "variance"] = option(
        "mean", "What micm makes of its members' errors."
    )
    ndigo_horizon: int = option(
        2, "How many steps ahead NDIGO measures what an observation told.", least=1, most=10_000
    )
    curiosity_optimizer: str = option("adam", "As optimizer, for curiosity's networks.", code=True)
    curiosity_lr: float = option(1e-3, "Their learning rate, which is constant.", least=0)
    curiosity_epochs: int = option(1, "Their passes over each rollout.", least=1)
    curiosity_max_grad_norm: float | None = option(1.0, "Bound on their gradient's norm.", above=0)
    forward_coef: float = option(1.0, "Weight of the prediction loss.", least=0)
    inverse_coef: float = option(1.0, "Weight of the inverse-dynamics loss.", least=0)
    reconstruction_coef: float = option(1.0, "Weight of the reconstruction loss.", least=0)
    curiosity_cache: int = option(0, "Past transitions kept against forgetting.", least=0)
    curiosity_cache_refresh: int = option(256, "Transitions that enter the cache in each iteration.", least=1)
    curiosity_cache_batch: int = option(256, "Cached transitions in a gradient step.", least=1)
    curiosity_cache_mode: Literal["mixed", "pass"] = option(
        "mixed", "Add them to each minibatch, or learn from them in a pass of their own."
    )


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Logs, validation and checkpoints."""

    log_level: Literal["debug", "info", "warning", "error"] = option(
        "info", "What is printed.", per_launch=True
    )
    progress: Literal["auto", "live", "plain"] = option(
        "auto", "A live display or plain lines.", per_launch=True
    )
    log_every: int | None = option(None, "Steps between metric rows.", least=1, free=True, none="steps / 500")
    tensorboard: bool = option(True, "Write TensorBoard events.", free=True)
    wandb_project: str | None = option(None, "Send the rows to this Weights & Biases project.", free=True)
    callbacks: tuple[str, ...] = option(
        (), "Subclasses of dppo.Callback, by import path, with (key=value, ...).", code=True, free=True
    )
    validate_every: int | None = option(
        None,
        "Steps between validations; 0 for none at all.",
        least=0,
        free=True,
        none="steps / 10, at least 50k",
    )
    validation_episodes: int = option(5, "Episodes of a validation.", least=1, most=1_000_000, free=True)
    best_metric: str = option(
        "return",
        "What picks the best checkpoint: return, an info KEY at episodes' ends, or info/KEY over all steps; "
        "min:KEY takes the lowest.",
        free=True,
    )
    evaluation: Literal["auto", "greedy", "sampled"] = option(
        "auto",
        "How the saved policy acts. auto is greedy, but sampled under constraints, which bind the sampled policy.",
        free=True,
    )
    evaluation_step_limit: int | None = option(
        None,
        "Where evaluation gives up on an episode of an env with no time limit.",
        least=1,
        free=True,
        none="250,000, and sooner once a validation has had to",
    )
    video: bool = option(True, "Film the last validation, and others as time allows.", free=True)
    video_seconds: float = option(15.0, "Longest video.", above=0, duration=True, free=True)
    checkpoint_every: float = option(60.0, "Time between checkpoints.", least=0, duration=True, free=True)
    keep_checkpoints: int = option(2, "Checkpoints to keep.", least=2, free=True)


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """Ranks and stopping."""

    allow_code_changes: bool = option(
        False, "Resume although your own code has changed. The run's record then says so.", per_launch=True
    )
    ranks: int | None = option(
        None,
        "Start this many ranks here; auto or 0 is one a core, and at most one a shard.",
        least=0,
        most=4096,
        per_launch=True,
        none="the launcher's",
    )
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "auto takes a GPU for images, large networks and envs that run on one.", free=True
    )
    deterministic: bool = option(
        True, "On a GPU, use only kernels of torch and MuJoCo Warp that repeat bit for bit.", free=True
    )
    collectives: Literal["mpi", "nccl"] = option(
        "mpi",
        "What adds up the gradients. nccl needs a GPU for each rank; on CPUs, gloo stands in for it.",
        free=True,
    )
    torch_threads: int = option(1, "Threads for the networks. Rounding depends on it.", least=1, most=4096)
    portable: bool = option(
        False,
        "The same bits on any x86-64 processor with AVX2 also for what runs in torch, which is then slower.",
    )
    rebalance: bool = option(True, "Move shards from a rank that stays slow to faster ones.", free=True)
    env_workers: int | None = option(
        None,
        "Processes for each rank's ordinary envs: auto tries the env, and 0 keeps them in the rank.",
        least=0,
        most=4096,
        per_launch=True,
        none="auto",
    )
    sim_threads: int | None = option(
        None,
        "Threads for batched physics.",
        least=1,
        most=4096,
        per_launch=True,
        none="the rank's share of the cores",
    )
    stop_after_steps: int | None = option(
        None, "Checkpoint and stop once this launch has made this many steps.", least=1, per_launch=True
    )
    time_limit: float | None = option(
        None, "Checkpoint and stop within this time.", above=0, duration=True, per_launch=True
    )
    hang_timeout: float = option(
        300.0,
        "End the job if a rank makes no progress for this long, or replace such an env worker; 0 never.",
        least=0,
        duration=True,
        free=True,
    )
