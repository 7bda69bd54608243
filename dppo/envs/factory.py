"""Makes the envs that a config names."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from dppo import plugins
from dppo.config import Config
from dppo.envs.adapter import GymnasiumAdapter, StandardStep
from dppo.envs.batched import BatchedEnv
from dppo.envs.mujoco import batched_mujoco, with_velocity_cost
from dppo.envs.mujoco.quiet import import_mujoco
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

    @property
    def is_batched(self) -> bool:
        """Whether the user's code makes many envs at once, which it shows by taking `num_envs`."""
        if isinstance(self.source, EnvSpec):
            return self.source.entry_point is None
        return "num_envs" in _parameters(self.source)

    @property
    def can_render(self) -> bool:
        """False where it is plain that the env has no picture."""
        if self.is_batched or isinstance(self.source, EnvSpec):
            return not self.is_batched
        parameters = _parameters(self.source)
        return "render_mode" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def batched(self, count: int, seed: int = 0) -> BatchedEnv:
        """`seed` is for simulators that can be seeded only as they are made."""
        if self.is_batched:
            return self._explained(lambda: self._users_batch(count, seed))
        first = self._explained(self._single)
        if self.config.batched_physics and not self.config.wrappers:
            fast = batched_mujoco(first, count, self.threads, self.velocity_cost, self.config.velocity_limit)
            if fast is not None:
                first.close()
                return fast
        envs = [self._explained(lambda: self._wrapped(first))] + [self.single() for _ in range(count - 1)]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise InputError(f"{self.config.env} returns the same env each time; it must make a new one")
        return GymnasiumAdapter(envs, self.mask_key)

    def single(self, **kwargs: Any) -> Env:
        if self.is_batched:
            raise InputError(f"{self.config.env} makes only batches of envs")
        return self._explained(lambda: self._wrapped(self._single(**kwargs)))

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
                "A class or factory of batched envs must take the argument num_envs."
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

    def _users_batch(self, count: int, seed: int) -> BatchedEnv:
        if self.config.max_episode_steps:
            raise InputError("a batched env applies its own time limit: set it with --env-kwargs instead")
        if "num_envs" in self.kwargs:
            raise InputError("dppo gives each shard its own num_envs: set the total with --num-envs")
        if isinstance(self.source, EnvSpec):
            env = gymnasium.make_vec(self.source, count, "vector_entry_point", **self.kwargs)
        else:
            seeding = {"seed": seed} if "seed" in _parameters(self.source) else {}
            if seeding.keys() & self.kwargs.keys():
                raise InputError("dppo gives each shard its own seed: set the run's with --seed")
            env = self.source(**self.kwargs | seeding, num_envs=count)
        env = self._with_wrappers(env, "gymnasium.wrappers.vector")
        made = getattr(env, "num_envs", None)
        if made != count:
            raise InputError(f"{self.config.env} was asked for num_envs={count} and made a batch of {made}")
        return (
            env
            if isinstance(env, BatchedEnv)
            else VectorAdapter(env, count, self.mask_key, self.config.reset_mode == "rollout")
        )

    def _explained(self, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"can't make {self.config.env}: {plugins.explain(error)}") from error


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
    if module is None:
        versions = sorted(key for key in gymnasium.registry if key.lower().startswith(name.lower() + "-v"))
        same_task = sorted(key for key in gymnasium.registry if key.split("-v")[0] == name.split("-v")[0])
        hint = suggest(name, (versions or same_task)[-1:] or gymnasium.registry)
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
