"""Makes the envs that a config names."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from dppo import plugins
from dppo.config import Config
from dppo.config.env_arguments import BUILT_IN_TASKS
from dppo.envs.adapter import GymnasiumAdapter, StandardStep
from dppo.envs.batched import BatchedEnv
from dppo.envs.definition import EnvDefinition
from dppo.envs.mujoco import batched_mujoco, is_mujoco, own_model_record, why_not_batched, with_velocity_cost
from dppo.envs.mujoco.comparison import difference
from dppo.envs.mujoco.quiet import import_mujoco
from dppo.envs.single import SingleEnv
from dppo.envs.vector import VectorAdapter
from dppo.errors import InputError, suggest
from dppo.parallel.watchdog import beat

Env = gymnasium.Env[Any, Any]


class EnvFactory:
    def __init__(self, config: Config, threads: int = 1) -> None:
        self.config, self.threads = config, threads
        self.mask_key = "action_mask" if config.action_mask == "auto" else config.action_mask
        self.velocity_cost = "cost" in config.constraint_keys
        reference = plugins.Reference.parse(config.env)
        self.kwargs = reference.kwargs | config.env_kwargs
        self.source = _find(reference, threads)
        self.definition: EnvDefinition | None = (
            self._explained(self._define) if _defines(self.source) else None
        )
        self.model_record = self.definition.model_record if self.definition else None
        """For an env with a model file of the user's, once an env has been made."""
        self._why_not_batched: str | None = None
        self._is_examined = self._batch_has_picture = False

    @property
    def is_batched(self) -> bool:
        """Whether the user's code makes many envs at once, which it shows by taking `num_envs`."""
        if isinstance(self.source, EnvSpec):
            return self.source.entry_point is None
        return bool(self.definition) or "num_envs" in _parameters(self.source)

    @property
    def path(self) -> str:
        """How the envs step, and why not in the fast way. It is known once an env has been made."""
        if self._why_not_batched:
            return f"envs step one at a time, because {self._why_not_batched}"
        return (
            "the env's own batched simulator"
            if self.is_batched and not self.definition
            else "batched MuJoCo physics"
        )

    @property
    def notes(self) -> Sequence[str]:
        return self.definition.notes if self.definition else ()

    @property
    def can_render(self) -> bool:
        """False where it is plain that the env has no picture. For a batch, it is known once one has been made."""
        if self.is_batched:
            return bool(self.definition) or self._batch_has_picture
        return self._takes_render_mode

    @property
    def _takes_render_mode(self) -> bool:
        if isinstance(self.source, EnvSpec):
            return True
        parameters = _parameters(self.source)
        return "render_mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def batched(self, count: int, seed: int = 0, evaluation: bool = False) -> BatchedEnv:
        """`seed` is for simulators that can be seeded only as they are made."""
        if self.definition:
            env = self.definition.make(count, threads=self.threads, evaluation=evaluation)
            env.max_episode_steps = self.config.max_episode_steps or env.max_episode_steps
            return env
        if self.is_batched:
            return self._explained(lambda: self._users_batch(count, seed))
        first = self._explained(self._single)
        if not self._is_examined:
            self._explained(lambda: self._examine(first))
        if not self._why_not_batched:
            fast = batched_mujoco(first, count, self.threads, self.velocity_cost, self.config.velocity_limit)
            if fast is not None:
                first.close()
                return fast
        with ExitStack() as made:  # if one can't be made, the others give back what they hold
            envs = [made.enter_context(closing(self._explained(lambda: self._wrapped(first))))]
            envs += [made.enter_context(closing(self.single())) for _ in range(count - 1)]
            made.pop_all()
        if len({id(env.unwrapped) for env in envs}) < count:
            raise InputError(f"{self.config.env} returns the same env each time; it must make a new one")
        return GymnasiumAdapter(envs, self.mask_key)

    def single(self, render_mode: str | None = None, seed: int = 0) -> Env:
        """One env with Gymnasium's interface. A batched simulator gives one as evaluation plays it."""
        kwargs = {"render_mode": render_mode} if render_mode else {}
        if self.definition:
            return SingleEnv(self.batched(1, evaluation=True), render_mode)
        if self.is_batched:
            kwargs = kwargs if self._takes_render_mode else {}
            return SingleEnv(self._explained(lambda: self._users_batch(1, seed, **kwargs)), render_mode)
        return self._explained(lambda: self._wrapped(self._single(**kwargs)))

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
        """Decides once whether batched physics can stand in for the env."""
        self._is_examined, self.model_record = True, own_model_record(env)
        if is_mujoco(env) and not self.config.batched_physics:
            self._why_not_batched = "of --no-batched-physics"
        elif is_mujoco(env) and self.config.wrappers:
            self._why_not_batched = "of --wrappers"
        else:
            self._why_not_batched = why_not_batched(env)
        if self.model_record and not self._why_not_batched:
            with closing(self._single()) as spare:
                self._why_not_batched = difference(spare)

    def _single(self, **kwargs: Any) -> Env:
        beat()
        kwargs, limit = self.kwargs | kwargs, self.config.max_episode_steps
        if isinstance(self.source, EnvSpec):
            settings: dict[str, Any] = {"max_episode_steps": limit, "disable_env_checker": True} | kwargs
            return gymnasium.make(_with_standard_step(self.source), **settings)
        env = self.source(**kwargs)
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"{self.config.env} made a {type(env).__name__}, not a gymnasium.Env. "
                "A class or factory of batched envs must take the argument num_envs, and a MujocoTask is named "
                "by its class."
            )
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gymnasium.Space):
                raise InputError(f"{self.config.env} has no {name} from gymnasium.spaces")
        if not type(env.unwrapped).__module__.startswith("gymnasium.") or self.config.wrappers:
            env = StandardStep(env)
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env

    def _wrapped(self, env: Env) -> Env:
        if self.velocity_cost:
            env = with_velocity_cost(env, self.config.velocity_limit)
        return self._with_wrappers(env, "gymnasium.wrappers")

    def _with_wrappers(self, env: Any, default_module: str) -> Any:
        for text in self.config.wrappers:
            wrapper, kwargs = plugins.load(text, default_module)
            env = wrapper(env, **kwargs)
        return env

    def _users_batch(self, count: int, seed: int, **kwargs: Any) -> BatchedEnv:
        if self.config.max_episode_steps:
            raise InputError("a batched env applies its own time limit: set it with --env-kwargs instead")
        if "num_envs" in self.kwargs:
            raise InputError("dppo gives each shard its own num_envs: set the total with --num-envs")
        if isinstance(self.source, EnvSpec):
            env = gymnasium.make_vec(self.source, count, "vector_entry_point", **self.kwargs | kwargs)
        else:
            seeding = {"seed": seed} if "seed" in _parameters(self.source) else {}
            if seeding.keys() & self.kwargs.keys():
                raise InputError("dppo gives each shard its own seed: set the run's with --seed")
            env = self.source(**self.kwargs | seeding | kwargs, num_envs=count)
        env = self._with_wrappers(env, "gymnasium.wrappers.vector")
        made = getattr(env, "num_envs", None)
        if made != count:
            raise InputError(f"{self.config.env} was asked for num_envs={count} and made a batch of {made}")
        if isinstance(env, BatchedEnv):
            self._batch_has_picture = type(env).render is not BatchedEnv.render
            return env
        self._batch_has_picture = getattr(env, "render_mode", None) == "rgb_array" or (
            self._takes_render_mode and "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
        )
        return VectorAdapter(env, count, self.mask_key, self.config.reset_mode == "rollout")

    def _explained(self, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"can't make {self.config.env}: {plugins.explain(error)}") from error


def own_preset(env: str) -> Mapping[str, Any]:
    """The options with which a task asks PPO to start. It imports the env's code, but makes no env."""
    source: Any = _find(plugins.Reference.parse(env), 1)
    return source.preset if _defines(source) else {}


def _defines(source: object) -> bool:
    return isinstance(source, type) and issubclass(source, EnvDefinition)


def _find(reference: plugins.Reference, threads: int) -> EnvSpec | Callable[..., Any]:
    name = reference.name
    if not reference.source and name.endswith(".py"):
        raise InputError(f"name the class or factory too: {name}:MyEnv")
    module = reference.module() if reference.source else None
    if module and reference.source == "envpool" and name in module.list_all_envs():
        return lambda num_envs, seed, **kwargs: module.make_gymnasium(
            name, **{"num_threads": threads} | kwargs, num_envs=num_envs, seed=seed
        )
    if name in gymnasium.registry and not (module and hasattr(module, name)):
        spec = gymnasium.registry[name]
        if "mujoco" in str(spec.entry_point):
            import_mujoco()
        return spec
    if module is None and name in BUILT_IN_TASKS:
        return plugins.Reference(BUILT_IN_TASKS[name], name).load()
    if module is None:
        versions = sorted(key for key in gymnasium.registry if key.lower().startswith(name.lower() + "-v"))
        same_task = sorted(key for key in gymnasium.registry if key.split("-v")[0] == name.split("-v")[0])
        hint = suggest(name, (versions or same_task)[-1:] or [*gymnasium.registry, *BUILT_IN_TASKS])
        raise InputError(f"unknown env {name!r}.{hint} An env from another package is named as module:Id.")
    if not name.replace(".", "_").isidentifier():
        raise InputError(f"{reference.source} registers no env {name!r}.{suggest(name, gymnasium.registry)}")
    found = reference.load()
    if not callable(found):
        raise InputError(f"{reference.source}:{name} must be a class or a function that makes an env")
    return found


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _with_standard_step(spec: EnvSpec) -> EnvSpec:
    """Gymnasium's own wrappers can't pass on a six-value step, so it is converted inside them."""
    entry = spec.entry_point
    if isinstance(entry, str) and entry.startswith("gymnasium."):
        return spec
    create: Any = load_env_creator(entry) if isinstance(entry, str) else entry
    return dataclasses.replace(spec, entry_point=lambda **kwargs: StandardStep(create(**kwargs)))
