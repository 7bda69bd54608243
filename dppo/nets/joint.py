"""The policies of all of an env's agents, as one model from the joint observation to the joint action.

So collecting, validation and video see one env and one policy. Its outputs, actions, noise and state are those of
the groups side by side, and each group's are those of its agents.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dppo.config import Config
from dppo.device.storage import HOST
from dppo.nets.actor_critic import ACTOR, ActorCritic
from dppo.nets.distributions import Distribution
from dppo.nets.encoders import Inputs
from dppo.spaces.agents import ACTED, ACTS, AgentGroup, groups_of
from dppo.spaces.interface import MASK, Interface
from dppo.spaces.observations import Field


class GroupView(nn.Module):
    """Joint fields `[N, frames, ...]` -> a group's `[N * agents, frames, ...]`."""

    def __init__(self, group: AgentGroup) -> None:
        super().__init__()
        self.size, self.fields = group.size, group.interface.observations.fields
        self.images: dict[str, list[str]] = {}
        """For each of the group's images, each agent's among the joint fields."""
        tables = {"outcome": group.outcome_columns, "choices": group.mask_columns}
        for name, field in self.fields.items():
            if field.kind == "image":
                self.images[name] = [place.field for place in group.places[field.parts[0].path]]
            else:
                tables[name], tables[f"{name}_shift"] = _columns_and_shifts(group, field)
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.int64), persistent=False)

    def forward(self, joint: Inputs, names: Iterable[str]) -> Inputs:
        """`names` are the fields that are wanted. The mask comes along if the group has one."""
        inputs = {name: self._field(joint, name) for name in names}
        if joint["vector"].shape[1] > 1:
            outcome = self.outcomes(joint["vector"])
            inputs = {name: _from_its_start(values, outcome[..., ACTED]) for name, values in inputs.items()}
        if MASK in joint and (choices := self.get_buffer("choices")).numel():
            inputs[MASK] = _picked(joint[MASK][:, None], choices)[:, 0]
        return inputs

    def outcomes(self, vector: Tensor) -> Tensor:
        """`[N * agents, frames, 4]`"""
        return _picked(vector, self.get_buffer("outcome"))

    def _field(self, joint: Inputs, name: str) -> Tensor:
        if name in self.images:
            return torch.stack([joint[source] for source in self.images[name]], 1).flatten(0, 1)
        if self.fields[name].kind == "vector":
            return _picked(joint["vector"], self.get_buffer(name))
        vector, shift = joint["vector"], self.get_buffer(f"{name}_shift")
        zero = torch.zeros(*vector.shape[:2], 1, dtype=torch.int64, device=vector.device)
        source = torch.cat([zero, joint["discrete"]], 2) if "discrete" in joint else zero
        picked = _picked(source, self.get_buffer(name))
        renumbered = picked.unflatten(0, (-1, self.size)) + shift[:, None]
        return renumbered.flatten(0, 1).clamp(min=0)  # a blank step holds zeros


def _columns_and_shifts(group: AgentGroup, field: Field) -> tuple[np.ndarray, np.ndarray]:
    """Each `[agents, columns]`. Categories are numbered anew, and an agent's own number is a zero plus its shift."""
    columns, shifts, layout = [], [], group.interface.observations
    for part in field.parts:
        target = layout.place_of(part.path)
        assert target
        if places := group.places.get(part.path):
            columns.append(np.array([np.r_[place.columns] for place in places]) + (field.kind == "discrete"))
            shift = -np.array([place.first_category for place in places])
        else:
            columns.append(np.zeros((group.size, 1), int))
            shift = np.arange(group.size)
        shifts.append((target.first_category + shift)[:, None].repeat(part.size, 1))
    return np.hstack(columns), np.hstack(shifts)


def _picked(values: Tensor, columns: Tensor) -> Tensor:
    """values `[N, frames, D]`, columns `[agents, d]` -> `[N * agents, frames, d]`"""
    picked = values.index_select(2, columns.flatten()).unflatten(2, columns.shape)
    return picked.transpose(1, 2).flatten(0, 1)


def _from_its_start(window: Tensor, acted: Tensor) -> Tensor:
    """The first observation of an agent that joined late fills its window, as that of an episode does."""
    frames, is_its_own = [window[:, -1]], torch.ones_like(acted[:, 0], dtype=torch.bool)
    for frame in reversed(range(window.shape[1] - 1)):
        is_its_own = is_its_own & (acted[:, frame + 1] > 0)
        frames.append(window[:, frame].where(is_its_own.view(-1, *[1] * (window.ndim - 2)), frames[-1]))
    return torch.stack(frames[::-1], 1)


class JointDistribution(Distribution):
    """The agents draw independently. A log-probability is `[N, agents]`."""

    def __init__(self, groups: Sequence[AgentGroup], models: Sequence[ActorCritic]) -> None:
        super().__init__()
        self.parts = [(model.distribution, group.size) for group, model in zip(groups, models, strict=True)]
        self.size, self.outputs, self.noise = (
            sum(self.widths(kind)) for kind in ("size", "outputs", "noise")
        )
        order = np.argsort(np.concatenate([group.action_columns.ravel() for group in groups]))
        self.register_buffer("order", torch.from_numpy(order), persistent=False)

    def widths(self, kind: str) -> list[int]:
        return [getattr(part, kind) * agents for part, agents in self.parts]

    def by_group(self, values: Tensor, kind: str) -> list[Tensor]:
        """`[N, all]` -> each group's `[N * agents, width]`"""
        pieces = values.split(self.widths(kind), 1)
        return [
            piece.reshape(-1, getattr(part, kind))
            for piece, (part, _) in zip(pieces, self.parts, strict=True)
        ]

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        drawn = [part.draw_noise(rng, (*shape, agents)) for part, agents in self.parts]
        return np.concatenate([noise.reshape(*shape, -1) for noise in drawn], -1)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        pairs = zip(
            self.parts, self.by_group(outputs, "outputs"), self.by_group(actions, "size"), strict=True
        )
        return _side_by_side([part.log_prob(*pair) for (part, _), *pair in pairs], len(actions))

    def to_unit_range(self, actions: Tensor) -> Tensor:
        pairs = zip(self.parts, self.by_group(actions, "size"), strict=True)
        rows = _side_by_side([part.to_unit_range(of_group) for (part, _), of_group in pairs], len(actions))
        return rows.index_select(1, self.get_buffer("order"))


class JointModel(ActorCritic):
    """It only acts. Each group's model is an ordinary one, which its own algorithm trains."""

    distribution: JointDistribution

    def __init__(
        self,
        interface: Interface,
        config: Config,
        critics: Mapping[str, bool],
        models: Sequence[ActorCritic] = (),
    ) -> None:
        """Without `models` it makes new ones."""
        nn.Module.__init__(self)
        self.groups = groups_of(interface, config)
        self.models = list(models) or [ActorCritic(group.interface, config, critics) for group in self.groups]
        self.views = [GroupView(group) for group in self.groups]
        self.members, self.view_list = nn.ModuleList(self.models), nn.ModuleList(self.views)
        self.distribution = JointDistribution(self.groups, self.models)
        self.actor_fields = list(interface.observations.fields)
        self.log_prob_shape = (sum(group.size for group in self.groups),)
        self.is_plain, self.critics, self.towers = not config.encoder, self.models[0].critics, {}
        memories = [model.towers[ACTOR].memory for model in self.models]
        self.state_widths = [
            memory.state_size * group.size
            for memory, group in zip(memories, self.groups, strict=True)
            if memory
        ]
        self.storage, self.device = HOST, HOST.device
        self.eval()

    def blank_states(self, count: int) -> dict[str, Tensor]:
        return (
            {ACTOR: torch.zeros(count, sum(self.state_widths), device=self.device)}
            if self.state_widths
            else {}
        )

    def standardized(self, raw: Inputs) -> Inputs:
        """Each group has normalizers of its own."""
        return raw

    def step(self, inputs: Inputs, states: dict[str, Tensor], noise: Tensor | None) -> tuple[Tensor, Tensor]:
        count, results = len(inputs["vector"]), []
        noises = [None] * len(self.models) if noise is None else self.distribution.by_group(noise, "noise")
        memories = (
            states[ACTOR].split(self.state_widths, 1) if self.state_widths else [None] * len(self.models)
        )
        for model, view, of_group, memory in zip(self.models, self.views, noises, memories, strict=True):
            remembered = {}
            if memory is not None:
                outcome = view.outcomes(inputs["vector"])[:, -1]
                goes_on = outcome[:, ACTED, None] * outcome[:, ACTS, None]
                remembered[ACTOR] = memory.reshape(len(goes_on), -1) * goes_on
            seen = model.standardized(view(inputs, model.actor_fields))
            results.append((*model.step(seen, remembered, of_group), *remembered.values()))
        actions, outputs, *after = (_side_by_side(column, count) for column in zip(*results, strict=True))
        if after:
            states[ACTOR] = after[0]
        return actions, outputs


def _side_by_side(by_group: Sequence[Tensor], count: int) -> Tensor:
    return torch.cat([values.reshape(count, -1) for values in by_group], 1)
