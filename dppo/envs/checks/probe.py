"""Tries one copy of an env, so that what is wrong with it shows before a run begins."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dppo.envs.adapters.multi_agent import joint_env_in
from dppo.envs.attributes import attribute_of, is_library
from dppo.envs.batched import BatchedEnv, Info, closing_env, tensor_device
from dppo.envs.checks.goal_trial import find_goal_use
from dppo.envs.encoded import EncodedEnv
from dppo.envs.factory import EnvFactory
from dppo.envs.normalizing import all_layers
from dppo.envs.workers.twin import in_a_worker
from dppo.errors import InputError, TrainingError, suggest
from dppo.plugins import explain
from dppo.spaces import tree
from dppo.spaces.doubts import doubts_about
from dppo.spaces.interface import MASK, Interface
from dppo.spaces.mirror import Mirrors
from dppo.spaces.observations import Obs


def probe(factory: EnvFactory, copy_state: Callable[[Any], Any] | None = None) -> Interface:
    """`copy_state` takes a state through a checkpoint's format and back, to try an env that saves itself."""
    config = factory.config
    if factory.workers.most:
        return _probe_in_workers(factory, copy_state)
    with closing_env(factory.batched(1)) as env:
        # Spaces first: their faults explain whatever a reset would raise.
        interface = Interface.of(env.observation_space, env.action_space, None, config, env.critic_keys)
        factory.resets_single_envs = env.reseeds
        chain = all_layers(env.first_env) if hasattr(env, "first_env") else []
        factory.has_users_wrappers = any(not is_library(type(layer)) for layer in chain[:-1])
        factory.is_made_of_copies = bool(chain) and isinstance(chain[-1], gymnasium.Env)
        raw, info = _first_reset(env, config.env)
        interface = replace(
            _with_masks(interface, info, factory),
            robot=factory.definition.robot if factory.definition else None,
            model_record=factory.model_record,
            part_names=factory.part_names,
            agent_groups=joint.groups if (joint := chain and joint_env_in(chain[0])) else None,
            wrapper_normalizes=factory.wrapper_normalizes,
            env_device=str(device) if (device := tensor_device(env)) else None,
        )
        if config.symmetry:
            interface = replace(interface, mirrors=_mirrors(env, config.env, interface))
        interface.observations.encode(raw)  # its errors must come before the doubts
        interface = replace(interface, has_wide_numbers=_has_wide_numbers(interface, raw))
        doubts = doubts_about(interface.observations, raw, config.env_corrections)
        factory.warnings += [f"{config.env}: {doubt}." for doubt in doubts]
        encoded = EncodedEnv(env, interface, config.constraint_keys, config.env)
        encoded.reset(encoded.everyone, np.zeros(1, np.int64))
        if config.her:
            actions = random_actions(interface, encoded.obs, np.random.default_rng(0))
            interface = replace(interface, goals=find_goal_use(encoded, actions))
        factory.saves_itself = hasattr(env, "state_dict") and hasattr(env, "load_state_dict")
        saves = copy_state and factory.saves_itself
        if config.constraint_keys or saves:
            encoded.step(random_actions(interface, encoded.obs, np.random.default_rng(0)))
        if copy_state and saves:
            _try_saving(env, config.env, copy_state)
    return interface


def _probe_in_workers(factory: EnvFactory, copy_state: Callable[[Any], Any] | None) -> Interface:
    """A checkpoint's format needs torch, so the state is tried from here."""
    interface: Interface = in_a_worker(factory, probe)
    if copy_state and factory.saves_itself:
        with closing_env(factory.batched(1)) as env:
            encoded = EncodedEnv(env, interface, (), factory.config.env)
            encoded.reset(encoded.everyone, np.zeros(1, np.int64))
            encoded.step(random_actions(interface, encoded.obs, np.random.default_rng(0)))
            _try_saving(env, factory.config.env, copy_state)
    return interface


def _has_wide_numbers(interface: Interface, raw: Any) -> bool:
    layout = interface.observations
    boxes = [path for path, leaf in tree.leaves(layout.space) if isinstance(leaf, spaces.Box)]
    used = (np.asarray(tree.pick(raw, path)) for path in boxes if layout.place_of(path))
    return any(values.dtype in (np.float64, np.int64) for values in used)


def _mirrors(env: BatchedEnv, name: str, interface: Interface) -> Mirrors:
    try:
        declared = attribute_of(env, "observation_mirror"), attribute_of(env, "action_mirror")
        if declared == (None, None):
            raise InputError(
                "it declares no observation_mirror and action_mirror; docs/symmetry.md shows how"
            )
        return Mirrors.of(*declared, interface.observations, interface.actions)
    except InputError as error:
        raise InputError(f"--symmetry on {name}: {error}") from None


def _try_saving(env: Any, name: str, copy_state: Callable[[Any], Any]) -> None:
    try:
        state = copy_state(env.state_dict())
    except Exception as error:
        cause = error if isinstance(error, TrainingError) else f"its state_dict raised {explain(error)}"
        raise InputError(f"no checkpoint could hold {name}: {cause}") from error
    try:
        env.load_state_dict(state)
    except Exception as error:
        raise InputError(
            f"a resume would fail: the load_state_dict of {name} raised {explain(error)}"
        ) from error


def random_actions(interface: Interface, obs: Obs, rng: np.random.Generator) -> np.ndarray:
    """`[B, size]`, uniform over what the spaces and the masks allow."""
    layout, count = interface.actions, len(next(iter(obs.values())))
    scores = rng.random((count, sum(layout.categories))) + obs.get(MASK, 0)
    choices = [part.argmax(1) for part in np.split(scores, np.cumsum(layout.categories), axis=1)[:-1]]
    return np.column_stack([rng.uniform(-1, 1, (count, layout.continuous)), *choices]).astype(np.float32)


def _first_reset(env: BatchedEnv, name: str) -> tuple[Any, Info]:
    try:
        return env.reset(np.ones(1, bool), np.zeros(1, np.int64))
    except (InputError, TrainingError):
        raise
    except Exception as error:
        note = ". It has an attribute named device, so it is given tensors." * bool(tensor_device(env))
        raise InputError(f"{name} fails in reset(seed=0): {explain(error)}{note}") from error


def _with_masks(interface: Interface, info: Info, factory: EnvFactory) -> Interface:
    key, config, choices = factory.mask_key, factory.config, sum(interface.actions.categories)
    if key in info and choices:
        return replace(interface, mask_key=key, mask_source="method" if factory.has_mask_method else "info")
    space = interface.observations.space
    parts = space.spaces if isinstance(space, spaces.Dict) and config.env_corrections else {}
    if key in parts and choices:  # RLlib's convention
        if config.action_mask != "auto" or spaces.flatdim(parts[key]) == choices:
            return replace(interface, mask_key=key, mask_source="observation")
        factory.warnings.append(
            f"{config.env}: the observation's {key} is not used as a mask, since it lacks one entry for each of "
            f"the {choices} choices."
        )
    if config.action_mask in ("auto", None):
        return interface
    if not choices:
        raise InputError(
            f"--action-mask needs discrete actions, and {config.env} has {interface.actions.space}"
        )
    hint = suggest(str(key), [*info, *parts])
    raise InputError(f"--action-mask: the info of {config.env}'s reset has no {key!r}.{hint}")
