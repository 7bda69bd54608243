"""Makes the envs that a config names. It loads torch only for a batched simulator, since env workers use it too."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from dppo import objects, plugins
from dppo.config import Config
from dppo.config.env_arguments import with_paths_from
from dppo.credentials import HIDDEN
from dppo.envs import lookup, normalizing
from dppo.envs.adapters.multi_agent import joint_env_in
from dppo.envs.adapters.ordinary import GymnasiumAdapter
from dppo.envs.adapters.single import SingleEnv
from dppo.envs.adapters.vector import VectorAdapter
from dppo.envs.adapters.wrappers import ACTION_MASK, Env, MaskInInfo, SeededGenerator, has_mask_method
from dppo.envs.batched import BatchedEnv, close_env, closing_env
from dppo.envs.definition import EnvDefinition, WarpSettings
from dppo.envs.goals import with_goal_recorder
from dppo.envs.making import make_env, use_of_generator
from dppo.envs.mujoco import (
    are_alike,
    batched_mujoco,
    is_mujoco,
    own_model_record,
    part_names,
    why_not_batched,
)
from dppo.envs.mujoco.comparison import difference
from dppo.envs.mujoco.divergence import with_divergence_check
from dppo.envs.mujoco.velocity import with_velocity_cost
from dppo.envs.workers.batch import WorkerEnvs, Workers
from dppo.envs.workers.shipping import Shipment
from dppo.envs.workers.twin import Twin, in_a_worker
from dppo.errors import InputError, MakeEnvError
from dppo.parallel.watchdog import beat

_ENVS_OF_A_SOLE_SIMULATOR = 32  # the most that an evaluation plays at once
_UNLIKE_COPIES = "its copies differ from each other"
_ABOUT_VEC_ENVS = (
    "an rsl_rl VecEnv: where its step gives no extras['final_obs'], a time limit bootstraps from the observation "
    "before that step"
)


class EnvFactory:
    def __init__(
        self,
        config: Config,
        threads: int = 1,
        first_folder: str | None = None,
        device: str | None = None,
        source: lookup.Source | None = None,
        like: "EnvFactory | None" = None,
    ) -> None:
        """`first_folder` is where the run began, and so what the relative paths in its arguments start from.

        `device` is for an env that runs on one. By default it is a GPU if there is one. `source` spares the
        search for the env's code, and a factory `like` this one, with the same arguments, the building of a task.
        """
        self.config, self.threads, self._device = config, threads, device
        self.evaluates_on_warp, self.workers = False, Workers()
        self.first_folder = Path(first_folder) if first_folder and Path(first_folder) != Path.cwd() else None
        self.mask_key = ACTION_MASK if config.action_mask == "auto" else config.action_mask
        self.velocity_cost = "cost" in config.constraint_keys
        reference = plugins.Reference.parse(config.env)
        arguments = with_paths_from(self.first_folder, reference.kwargs | config.env_kwargs)
        for key in (key for key, value in arguments.items() if HIDDEN in repr(value)):
            raise InputError(
                f"the env's argument {key} held a password or a token, which dppo keeps out of files that may be "
                f"shared. Give it with --env-kwargs {key}=..."
            )
        self.kwargs = objects.resolved(arguments)
        self.source = source or lookup.find(reference, threads)
        is_definition = lookup.is_definition(self.source)
        self.definition: EnvDefinition | None = like.definition if like else None
        if is_definition and not self.definition:
            self.definition = self._explained(self._define)
        self.model_record = self.definition.model_record if self.definition else None
        """For an env with a model file of the user's, once an env has been made."""
        self.warnings = list(self.definition.warnings) if self.definition else []
        """What is probably wrong with the env, once it has been probed."""
        self.wrapper_statistics: normalizing.Statistics = []
        """What evaluation's copies normalize their observations with."""
        self.has_mask_method = self.seeds_generator = self.draws_in_reset = self.saves_itself = False
        self.wrapper_normalizes = self.wrapper_scales_rewards = self.has_users_wrappers = False
        self.is_made_of_copies = False
        """Whether its batches hold ordinary envs in this process, as a SyncVectorEnv does too."""
        self.policy_can_normalize = True
        """Whether the policy can do on its own what such a wrapper and those above it do."""
        self.part_names: dict[str, list[str]] | None = None
        self.resets_single_envs = True
        """Whether an episode can be cut in one env alone. It is known once the env has been probed."""
        self.is_one_per_process = lookup.is_one_per_process(self.source)
        self.sole_simulator = _ENVS_OF_A_SOLE_SIMULATOR, 0
        """If so, the envs and the seed with which it is made. Probes and evaluations borrow it."""
        self.evaluated_steps = 0
        """How many steps each training env had made when the policy that is being evaluated was saved."""
        self.saved_critic_keys: Sequence[str] | None = None
        """For a VecEnv, the groups that a saved policy's actor doesn't see."""
        self._why_not_batched: str | None = None
        self._takes_tensors = self._is_vec_env = self.can_stagger_itself = False
        self._is_examined = self._batch_has_picture = self._batch_is_independent = False

    @property
    def device(self) -> str:
        from dppo.envs.simulators import default_device

        return self._device or default_device()

    @property
    def is_unknown_code(self) -> bool:
        """Whether it is an ordinary env in which more than Gymnasium's or ale-py's own code runs."""
        return not self.is_batched and (bool(self.config.wrappers) or not self._is_stock)

    @property
    def is_built_in(self) -> bool:
        """Whether it is one of Gymnasium's or dppo's own tasks, with no further wrappers."""
        is_ours = type(self.definition).__module__.startswith("dppo.")
        return is_ours or (self._is_stock and not self.config.wrappers)

    @property
    def _is_stock(self) -> bool:
        entry = self.source.entry_point if isinstance(self.source, EnvSpec) else None
        return isinstance(entry, str) and entry.startswith(("gymnasium.", "ale_py."))

    @property
    def is_batched(self) -> bool:
        """Whether the user's code makes many envs at once, which it shows by taking `num_envs`."""
        if isinstance(self.source, EnvSpec):
            return self.source.entry_point is None
        return bool(self.definition) or "num_envs" in lookup.parameters(self.source)

    @property
    def path(self) -> str:
        """How the envs step, and why not in the fast way."""
        if self.workers.most:
            return f"{self.workers}, because {self.workers.reason}"
        if self.steps_singly:
            return f"envs step one at a time, because {self._why_not_batched}"
        if self.is_batched and not self.definition:
            return "the env's own batched simulator" + ", on tensors" * self._takes_tensors
        return "MuJoCo Warp" if self.config.physics == "warp" else "batched MuJoCo physics"

    @property
    def steps_singly(self) -> bool:
        self._get_to_know_the_env()
        return bool(self._why_not_batched)

    @cached_property
    def why_not_independent(self) -> str | None:
        """None if a rank's shards may share one simulator."""
        if self.definition:
            if self.config.physics == "warp":
                return "MuJoCo Warp rounds by the number of worlds"
            if self.config.num_envs < 2 * (self.config.shards or 1):
                return "a term may round otherwise in a shard of one env"
            return self.definition.why_not_independent()
        self._get_to_know_the_env()
        if self.is_batched and not self._batch_is_independent:
            cure = "; a BatchedEnv can declare them independent" * (not self._is_vec_env)
            return f"its envs may depend on each other{cure}"
        return None

    @property
    def notes(self) -> Sequence[str]:
        self._get_to_know_the_env()
        notes = {
            "its reset doesn't seed np_random, so dppo does that before each episode": self.draws_in_reset,
            "a wrapper normalizes its observations; the saved policy does that itself": self.wrapper_normalizes,
            "a wrapper scales its rewards, also those that training logs; validation and eval report them unscaled": (
                self.wrapper_scales_rewards
            ),
            _ABOUT_VEC_ENVS: self._is_vec_env,
            "a process can have only one such simulator, so validation takes its scores from training's episodes": (
                self.is_one_per_process
            ),
            f"no env workers, because {self.workers.reason}": self.workers.reason and not self.workers.most,
        }
        return self.definition.notes if self.definition else [note for note, holds in notes.items() if holds]

    @property
    def can_render(self) -> bool:
        """False where it is plain that the env has no picture."""
        if self.is_batched:
            self._get_to_know_the_env()
            return bool(self.definition) or self._batch_has_picture
        return self._takes_render_mode

    @property
    def _takes_render_mode(self) -> bool:
        if isinstance(self.source, EnvSpec):
            return True
        parameters = lookup.parameters(self.source)
        return "render_mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def for_training(self, count: int, seed: int) -> BatchedEnv:
        """Only these run on MuJoCo Warp. The few envs of a probe or a validation are quicker on the CPU."""
        if self.config.physics == "warp":
            return self._defined(count, evaluation=False, on_warp=True)
        return self.batched(count, seed)

    def batched(self, count: int, seed: int = 0, evaluation: bool = False) -> BatchedEnv:
        """`seed` is for simulators that can be seeded only as they are made."""
        if self.definition:
            return self._defined(count, evaluation, evaluation and self.evaluates_on_warp)
        if self.is_batched:
            return self._explained(lambda: self._users_batch(count, seed, evaluation))
        if self.workers.most:
            return self._in_workers(count, evaluation)
        first = self._explained(self._single)
        if not self._is_examined:
            self._explained(lambda: self._examine(first))
        with ExitStack() as made:  # if one can't be made, the others give back what they hold
            envs = [made.enter_context(closing_env(first))]
            # A user's factory may vary its copies, and only making them all can tell.
            are_clones = not self._why_not_batched and (self._is_stock or not self.config.env_corrections)
            envs += [
                made.enter_context(closing_env(self._another()))
                for _ in range(0 if are_clones else count - 1)
            ]
            if len({id(env.unwrapped) for env in envs}) < len(envs):
                raise InputError(f"{self.config.env} returns the same env each time; it must make a new one")
            if not self._why_not_batched and not are_alike(envs):
                self._why_not_batched = _UNLIKE_COPIES
            if not self._why_not_batched:
                limit = self.config.velocity_limit
                if fast := batched_mujoco(first, count, self.threads, self.velocity_cost, limit):
                    return fast
            envs = self._explained(lambda: [self._wrapped(env, evaluation) for env in envs])
            made.pop_all()
        return GymnasiumAdapter(envs, self.mask_key)

    def single(self, render_mode: str | None = None, seed: int = 0) -> Env:
        """One env with Gymnasium's interface, as evaluation plays it."""
        kwargs = {"render_mode": render_mode} if render_mode else {}
        if self.definition:
            return SingleEnv(self.batched(1, evaluation=True), render_mode)
        if self.is_batched:
            kwargs = kwargs if self._takes_render_mode else {}
            return SingleEnv(self._explained(lambda: self._users_batch(1, seed, True, **kwargs)), render_mode)
        if self.workers.most:
            env = SingleEnv(
                batch := self._in_workers(1, evaluation=True, render_mode=render_mode), render_mode
            )
            env.metadata = batch.metadata
            return env
        return self._explained(lambda: self._wrapped(self._single(**kwargs), evaluation=True))

    @cached_property
    def shipment(self) -> Shipment:
        return Shipment(self.config, self.source)

    def _in_workers(self, count: int, evaluation: bool, render_mode: str | None = None) -> WorkerEnvs:
        self._get_to_know_the_env()
        make = partial(Twin(self).batch_of_one, evaluation, render_mode)
        return WorkerEnvs(make, count, self.workers.count(count), self.config, self.mask_key)

    def _get_to_know_the_env(self) -> None:
        """Some facts show only in an env, so one is made for them unless one has been."""
        if self.workers.most and not self._is_examined:
            in_a_worker(self, EnvFactory._get_to_know_the_env)
        elif not (self.definition or self._is_examined):
            close_env(self.batched(1))

    def _defined(self, count: int, evaluation: bool, on_warp: bool) -> BatchedEnv:
        from dppo.envs.adapters.tensors import TensorAdapter

        assert self.definition
        if on_warp:
            config = self.config
            settings = WarpSettings(
                self.device, config.deterministic, config.max_contacts, config.max_constraints
            )
            env = self.definition.make_on_warp(
                count, settings, evaluation=evaluation, run_envs=config.num_envs
            )
        else:
            env = self.definition.make(
                count, threads=self.threads, evaluation=evaluation, run_envs=self.config.num_envs
            )
        env.max_episode_steps = self.config.max_episode_steps or env.max_episode_steps
        return TensorAdapter(env) if on_warp else env

    def _another(self) -> Env:
        try:
            return self._explained(self._single)
        except InputError as error:
            error.advise(
                "Its first copy could be made; if it allows one in a process, use --env-workers auto, or set "
                "--num-envs to the number of ranks."
            )
            raise

    def _define(self) -> EnvDefinition:
        if self.config.wrappers or not self.config.batched_physics:
            raise InputError(
                f"{self.config.env} is a MujocoTask, which always runs batched and takes no --wrappers. "
                "Change its terms with --env-kwargs."
            )
        beat()
        assert callable(self.source)
        return self.source(**self.kwargs)

    def _examine(self, env: Env) -> None:
        """Decides once whether batched physics can stand in for the env, and whether dppo must seed it."""
        self._is_examined, self.model_record, self.part_names = True, own_model_record(env), part_names(env)
        if is_mujoco(env) and not self.config.batched_physics:
            self._why_not_batched = "of --no-batched-physics"
        elif is_mujoco(env) and self.config.wrappers:
            self._why_not_batched = "of --wrappers"
        else:
            self._why_not_batched = why_not_batched(env)
        may_vary = self.config.env_corrections and not self._is_stock
        if not self._why_not_batched and (self.model_record or may_vary):
            with closing_env(self._single()) as spare:
                if may_vary and not are_alike([env, spare]):
                    self._why_not_batched = _UNLIKE_COPIES
                elif self.model_record:
                    self._why_not_batched = difference(spare)
        if self._why_not_batched and may_vary:
            self.seeds_generator, self.draws_in_reset = use_of_generator(env)

    def _single(self, **kwargs: Any) -> Env:
        wrap_agents = partial(
            self._with_wrappers, default_module="pettingzoo.utils.wrappers", evaluation=False
        )
        return make_env(self.source, self.kwargs | kwargs, self.config, wrap_agents)

    def _wrapped(self, env: Env, evaluation: bool) -> Env:
        if self.config.env_corrections:
            env = with_divergence_check(env)
        if self.velocity_cost:
            env = with_velocity_cost(env, self.config.velocity_limit)
        if not joint_env_in(env):
            env = self._with_wrappers(env, "gymnasium.wrappers", evaluation)
        if self.config.her and not evaluation:
            env = with_goal_recorder(env)
        if self._asks_for_masks and has_mask_method(env):
            env, self.has_mask_method = MaskInInfo(env), True
        return SeededGenerator(env) if self.seeds_generator else env

    @property
    def _asks_for_masks(self) -> bool:
        return self.config.env_corrections and self.config.action_mask == "auto"

    def _with_wrappers(self, env: Any, default_module: str, evaluation: bool) -> Any:
        for text in self.config.wrappers:
            wrapper, kwargs = plugins.load(text, default_module)
            env = wrapper(env, **with_paths_from(self.first_folder, kwargs))
        statistics = normalizing.statistics_of(env)
        self.wrapper_normalizes = bool(statistics)
        self.wrapper_scales_rewards = normalizing.scales_rewards(env)
        space = getattr(env, "single_observation_space", getattr(env, "observation_space", None))
        self.policy_can_normalize = not statistics or bool(normalizing.rescaling_of(statistics, space))
        if evaluation:
            normalizing.freeze(env, self.wrapper_statistics)
        return env

    def _users_batch(self, count: int, seed: int, evaluation: bool, **kwargs: Any) -> BatchedEnv:
        from dppo.envs.adapters.rsl_rl import VecEnvAdapter
        from dppo.envs.adapters.tensors import TensorAdapter, takes_tensors
        from dppo.envs.simulators import make_simulator

        arguments = self.kwargs | ({} if self.is_one_per_process else kwargs)
        sole = self.sole_simulator if self.is_one_per_process else None
        env = make_simulator(self.source, arguments, self.config, count, seed, self._device, evaluation, sole)
        lacks_picture = False
        if isinstance(env, VecEnvAdapter):
            self._is_vec_env, self.can_stagger_itself = True, env.staggers
            lacks_picture = not env.has_picture(self._takes_render_mode)
            if self.saved_critic_keys is not None:
                env.critic_keys = tuple(self.saved_critic_keys)
        env = self._with_wrappers(env, "gymnasium.wrappers.vector", evaluation)
        self._is_examined, made = True, getattr(env, "num_envs", None)
        if made != count:
            raise InputError(f"{self.config.env} was asked for num_envs={count} and made a batch of {made}")
        if isinstance(env, BatchedEnv):
            self._batch_has_picture = type(env).render is not BatchedEnv.render and not lacks_picture
            self._batch_is_independent = env.independent and env.reseeds
            self._takes_tensors = takes_tensors(env)
            if evaluation and self.evaluated_steps:
                env.resume_at(self.evaluated_steps)
            return TensorAdapter(env) if self._takes_tensors else env
        modes = getattr(env, "metadata", {}).get("render_modes", ()) if self._takes_render_mode else ()
        self._batch_has_picture = "rgb_array" in (getattr(env, "render_mode", None), *modes)
        resets_each_rollout = self.config.reset_mode == "rollout"
        adapter = VectorAdapter(env, count, self.mask_key, resets_each_rollout, self._asks_for_masks)
        self.has_mask_method = bool(adapter.mask_method)
        return adapter

    def _explained(self, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except InputError:
            raise
        except Exception as error:
            raise MakeEnvError(f"can't make {self.config.env}: {plugins.explain(error)}") from error
