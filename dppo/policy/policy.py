"""A trained policy on its own: raw observations in, the env's own actions out. It starts no MPI."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Box

from dppo import plugins
from dppo.algorithms import ALGORITHMS, PPO
from dppo.config import Config
from dppo.config.schema import stored_config
from dppo.credentials import hidden
from dppo.envs.factory import EnvFactory
from dppo.envs.normalizing import Statistics, rescaling_of
from dppo.errors import InputError
from dppo.maths.seeds import generator
from dppo.nets.actor_critic import ACTOR, ActorCritic, Sequences
from dppo.nets.compiled import CompiledModel, compile_model, uses_kernels
from dppo.nets.models import MODELS
from dppo.nets.options import OPTION
from dppo.policy.files import malformed_as_damaged
from dppo.spaces import tree
from dppo.spaces.interface import MASK, Interface
from dppo.spaces.observations import CRITIC, Obs


def policy_state(
    config: Config, interface: Interface, model: ActorCritic, steps: int, folder: str, statistics: Statistics
) -> dict[str, Any]:
    """The content of a policy file. `folder` is where the run's own modules were imported from."""
    return {
        "kind": "policy",
        "config": hidden(config.saved_values()),
        "import_folder": folder,
        "interface": interface.describe(),
        "model_class": type(model).__name__,
        "critics": list(model.critics),
        "model": dict(model.state_dict()),
        "steps": steps,
    } | ({"wrapper_statistics": statistics} if statistics else {})


class Policy:
    """Plays one episode at a time: call `reset` at its start and `act` once for each step.

    `value` and `probabilities` look at the observation that `act` is about to get, and change nothing.
    """

    def __init__(self, state: dict[str, Any], encoder: str | type | None = None) -> None:
        """`encoder` is the caller's own copy of the custom encoder that the state names."""
        self.source: str = state.get("source", "the policy")
        self.body: str | None = state.get("body")
        self.trusted: bool = state.get("trusted", True)
        """Whether the code that it names may be imported."""
        with malformed_as_damaged(self.source):
            self._build(state, encoder)
        self._rng = np.random.default_rng()
        self.reset()

    def _build(self, state: dict[str, Any], encoder: str | type | None) -> None:
        self.config = stored_config(state["config"])
        self.steps = int(state["steps"])
        self.import_folder: str = state["import_folder"]
        self.is_feasible = bool(state.get("feasible"))
        """Whether enough new episodes have shown that it keeps its cost limits."""
        self.statistics: Statistics = state.get("wrapper_statistics", [])
        """Those with which a wrapper of the env normalized the observations in training."""
        self.trained_interface = Interface.from_description(state["interface"], self.config)
        self.interface = Interface.from_description(state["interface"], self.config)
        """The same, but it takes the place of that wrapper."""
        if rescaling := rescaling_of(self.statistics, self.interface.observations.space):
            dtype = np.float64 if self.statistics[0].get("dtype") == "float64" else np.float32
            raw = tree.describe(Box(-np.inf, np.inf, rescaling.shift.shape, dtype))
            description = state["interface"] | {"observation_space": raw}
            self.interface = Interface.from_description(description, self.config)
            self.interface.observations.rescalings = {(): rescaling}
        self.observation_space = self.interface.observations.space
        self.action_space = self.interface.actions.space
        if encoder:
            self.config = self.config.replace(encoder=_in_place_of(self.config.encoder, encoder))
        elif self.config.encoder and not self.trusted:
            raise InputError(
                f"{self.source} needs the custom encoder {self.config.encoder!r}, and dppo imports no code for a "
                "file on its own. Name your copy with --encoder (encoder= in Python), or pass --trust-code "
                "(trust_code=True) if you trust the file."
            )
        if self.config.encoder:
            plugins.add_import_folder(Path.cwd())
            if self.trusted:
                plugins.add_import_folder(self.import_folder)
        implied = ALGORITHMS.get(self.config.algo, PPO).model_class  # dppo 0.1.0 didn't store it
        model_class = MODELS[state.get("model_class", implied.__name__)]
        with torch.random.fork_rng(devices=[]):
            self.model = model_class(self.interface, self.config, dict.fromkeys(state["critics"], False))
        self.model.load_state_dict(state["model"])

    @property
    def compiled(self) -> CompiledModel | None:
        """The kernels that run it, if they can. They give many envs the actions that each would get alone."""
        weight = next(self.model.parameters())
        if weight.dtype is not torch.float32 or not uses_kernels(self.config, weight.device):
            return None
        if self.model.compiled is None:  # as it is in a copy
            self.model.compiled = compile_model(self.model, self.interface) or False
        return self.model.compiled or None

    def step(self, obs: Obs, states: dict[str, torch.Tensor], noise: np.ndarray | None) -> np.ndarray:
        """Encoded windows `[B, ...]` -> the rows of actions that the env decodes. It moves `states` on."""
        if compiled := self.compiled:
            arrays = {name: states[name].numpy() for name in compiled.acting_states}
            actions = compiled.step(obs, arrays, noise)["decoded"]
            states.update({name: torch.from_numpy(state) for name, state in arrays.items()})
            return actions
        chosen = self.model.act(obs, states, None if noise is None else torch.from_numpy(noise))[0]
        return self.model.distribution.to_unit_range(chosen).numpy()

    def within(self, factory: EnvFactory) -> "Policy":
        """As it plays the factory's envs. If those normalize their observations, they get its statistics."""
        factory.wrapper_statistics, factory.evaluated_steps = (
            self.statistics,
            self.steps // self.config.num_envs,
        )
        if not factory.wrapper_normalizes:
            return self
        twin = copy.copy(self)
        twin.interface = self.trained_interface
        return twin

    def reset(self, seed: int | None = None) -> None:
        """Forgets the last episode. `seed` fixes the sampling of actions from here on."""
        self._window: Obs = {}
        self._states = self.model.blank_states(1)
        if seed is not None:
            self._rng = action_generator(seed)

    def act(self, obs: Any, info: dict[str, Any] | None = None, *, greedy: bool | None = None) -> Any:
        """An action in the env's space. `info` is the env's latest, and is needed if it holds an action mask.

        `greedy` defaults to the run's `evaluation` option. Parts of `obs` that only critics see may be missing.
        """
        greedy = self.config.acts_greedily if greedy is None else greedy
        noise = None if greedy else torch.from_numpy(self.model.distribution.draw_noise(self._rng, (1,)))
        return self.act_on(obs, info, noise)

    @torch.no_grad()
    def act_on(self, obs: Any, info: dict[str, Any] | None, noise: torch.Tensor | None) -> Any:
        """The same for given noise `[1, size]`, or greedily without any."""
        self._window = self._with_mask(self._next_window(obs), obs, info)
        if self._is_complete(self._window):
            batch = Sequences(self.model.prepare(self._window), self._states)
            for name in self.model.critic_memories:
                self._states[name] = self.model.towers[name](batch)[1][0]
        actions = self.step(self._window, self._states, None if noise is None else noise.numpy())
        return tree.unstack(self.action_space, self.interface.actions.decode(actions), 1)[0]

    @torch.no_grad()
    def value(self, obs: Any, stream: str = "reward") -> float:
        """The expected discounted sum of the reward, or of another stream, in the env's units."""
        if stream not in self.model.critics:
            raise InputError(
                f"no critic of {stream!r} was trained; there are: {', '.join(self.model.critics) or 'none'}"
            )
        window, critic = self._next_window(obs), self.model.critics[stream]
        if not self._is_complete(window):
            keys = (*self.config.critic_keys, *self.interface.env_critic_keys)
            raise InputError(f"a value needs the critic's parts of each observation: {keys}")
        batch = Sequences(self.model.prepare(window), self._states)
        return float(self.model.value(batch, stream, self._states) * critic.unit)

    @torch.no_grad()
    def probabilities(self, obs: Any, info: dict[str, Any] | None = None) -> Any:
        """Of each action of a Discrete space; for several choices, a list with an array for each."""
        if not (counts := self.interface.actions.categories):
            raise InputError(f"only discrete actions have probabilities, and these are {self.action_space}")
        inputs = self.model.prepare(self._with_mask(self._next_window(obs), obs, info))
        probs, outputs = self._branches(Sequences(inputs, self._states))
        by_choice = outputs[:, -sum(counts) :].split(counts, -1)
        choices = [(probs @ logits.softmax(-1)).numpy() for logits in by_choice]
        return choices[0] if isinstance(self.action_space, spaces.Discrete) else choices

    @property
    def robot(self) -> dict[str, Any] | None:
        """For a MujocoTask: the joint order, default pose, gains, control period and observation layout."""
        return self.interface.robot

    @property
    def option(self) -> int | None:
        """Option-critic's current option; None before an episode's first action, and for other algorithms."""
        current = int(self._states[OPTION][0, 0]) if OPTION in self._states else 0
        return current - 1 if current else None

    def _branches(self, batch: Sequences) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model.policy_outputs(self.model.towers[ACTOR](batch)[0], batch.inputs)
        probs, by_branch = self.model.branches(outputs, self._states)
        return probs[0], by_branch[0]

    def _next_window(self, obs: Any) -> Obs:
        layout = self.interface.observations
        try:
            with_critic = not self._window or self._is_complete(self._window)
            frame = layout.encode_each([obs], critic_fields=with_critic)
        except InputError:
            frame = layout.encode_each([obs], critic_fields=False)
        if fault := layout.find_fault(frame):
            raise InputError(fault[1])
        if self._window:
            return self.interface.next_window(self._window, frame)
        return self.interface.first_window(frame)

    def _is_complete(self, window: Obs) -> bool:
        return all(name in window for name in self.interface.observations.fields if name.startswith(CRITIC))

    def _with_mask(self, window: Obs, obs: Any, info: dict[str, Any] | None) -> Obs:
        key, source = self.interface.mask_key, self.interface.mask_source
        if not key:
            return window
        for holder in (info or {}, obs if source == "observation" else {}):
            if key in holder:
                return window | {MASK: self.interface.actions.flat_mask(holder[key])[None]}
        advice = {
            "info": f"in info[{key!r}]: pass info too, with a mask of ones where all is allowed",
            "method": f"of action_masks(): pass info={{{key!r}: env.action_masks()}}",
            "observation": f"in observation[{key!r}], which is missing",
        }
        raise InputError(
            f"without a mask it could take forbidden actions: it was trained with those {advice[source]}"
        )

    def with_open_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        """`info`, with a mask that allows everything if it has none. That is how training reads such a step."""
        key, choices = self.interface.mask_key, sum(self.interface.actions.categories)
        return (
            {key: np.ones(choices, bool), **info}
            if key and self.interface.mask_source != "observation"
            else info
        )


def action_generator(seed: int) -> np.random.Generator:
    """Unrelated to the generator of an env that was reset with the same seed."""
    return generator(seed, "policy")


def _in_place_of(saved: str | None, encoder: str | type) -> str:
    """The caller's encoder, with the saved one's arguments unless it has its own."""
    if not saved:
        raise InputError("this policy uses dppo's own encoder, so no other can take its place")
    text = encoder if isinstance(encoder, str) else f"{encoder.__module__}:{encoder.__qualname__}"
    if "(" in text:
        return text
    arguments = ", ".join(f"{key}={value!r}" for key, value in plugins.Reference.parse(saved).kwargs.items())
    return f"{text}({arguments})" if arguments else text
