"""Gives a new run what it takes from others: its first weights (`--init-from`), and its teacher."""

from pathlib import Path
from typing import Any

from torch import nn

from dppo.algorithms.body import Body
from dppo.algorithms.distillation import Distillation
from dppo.algorithms.teacher import Teacher
from dppo.config.bodies import body_names
from dppo.credentials import hidden
from dppo.errors import InputError
from dppo.nets.actor_critic import ACTOR
from dppo.nets.continuous_q import ContinuousQModel, SacModel
from dppo.nets.q import QModel
from dppo.policy.files import State, read_policy_states, state_of_body
from dppo.policy.policy import Policy
from dppo.runs import treefile
from dppo.runs.checkpoints import STATE
from dppo.runs.folder import POLICY
from dppo.spaces.matching import misfit
from dppo.streams import Stream, streams_for
from dppo.training.team import Team


def take_from_other_runs(team: Team) -> None:
    if team.config.init_from:
        take_weights(team, team.config.init_from)
    if source := team.config.teacher:
        states = read_policy_states(source, "latest")
        for agent in team.agents:
            assert isinstance(agent, Distillation)
            for body in agent.bodies:
                state = _state_for(body, states, source)
                teacher = Policy(state)  # which also refuses code from elsewhere
                _take_units(body, teacher, "--teacher")
                model_class = type(teacher.model).__name__
                kept = state | {"model_class": model_class, "config": hidden(state["config"])}
                agent.teachers[body.name] = Teacher(kept, body)


def take_weights(team: Team, source: str) -> None:
    states = read_policy_states(source, "latest")
    streams = _saved_streams(Path(next(iter(states.values()))["source"]))
    for body in team.learners:
        state = _state_for(body, states, source)
        donor = Policy(state, body.config.encoder if state["config"]["encoder"] else None)
        _take_weights(body, donor, streams.get(donor.body or "", {}), source)
    for agent in team.agents:
        agent.adopt_weights()
    team.share_rescalings(from_learners=True)


def _state_for(body: Body, states: dict[str | None, State], source: str) -> State:
    """Bodies are matched by name, which for a run of one env is that env's."""
    if None in states and not body.name:
        return states[None]
    return state_of_body(states, body.name or body_names([body.config.env])[0], source)


def _take_weights(body: Body, donor: Policy, saved: dict[str, Any], source: str) -> None:
    """Copies the actor, the normalizers, and the critics and scalers of the streams that both runs scale alike."""
    model, theirs, is_q = body.model, donor.model, isinstance(body.model, QModel)
    if is_q != isinstance(theirs, QModel):
        raise InputError(
            f"--init-from {source}: {donor.config.algo} and {body.config.algo} learn different things, "
            "action values and a policy"
        )
    has_continuous_q = isinstance(model, ContinuousQModel) or isinstance(theirs, ContinuousQModel)
    if type(model) is not type(theirs) and has_continuous_q:
        raise InputError(
            f"--init-from {source}: {donor.config.algo} and {body.config.algo} have policies of different kinds. "
            "--algo distill can teach the one's actions to a policy for PPO."
        )
    if problem := misfit(donor.trained_interface, body.interface):
        raise InputError(
            f"--init-from {source}: {problem}. Its weights fit only the env that they were trained on."
        )
    critics_see_alike = body.interface.signature() == donor.interface.signature()
    actor_fields = body.interface.observations.actor_fields
    seen = [name for name in model.normalizers if critics_see_alike or name in actor_fields]
    normalizers = (
        nn.ModuleDict({name: network.normalizers[name] for name in seen if name in network.normalizers})
        for network in (model, theirs)
    )
    donor_streams = {s.name: s for s in streams_for(donor.config, body.streams[0].reducer)}
    actors = model.towers[ACTOR], theirs.towers[ACTOR]
    pairs = {"observation normalizer": tuple(normalizers), "actor": actors}
    if not is_q:
        pairs["policy head"] = model.policy_head, theirs.policy_head
        pairs["distribution"] = model.distribution, theirs.distribution
    # A critic's outputs mean something only beside the same scaler and its statistics, on the same kind of trunk.
    alike = [
        stream
        for stream in body.streams
        if stream.name in saved
        and _scaling(stream) == _scaling(donor_streams[stream.name])
        and body.config.shared_network == donor.config.shared_network
    ]
    for stream in alike:
        scaling = {key: saved[stream.name][key] for key in ("scaler", "popart")}
        stream.load_state_dict(stream.state_dict() | scaling)
    usable = theirs.critics.keys() if is_q else {stream.name for stream in alike if critics_see_alike}
    for name in model.critics.keys() & theirs.critics.keys() & usable:
        twins = (
            network.twins[name] if isinstance(network, ContinuousQModel) else [network.critics[name]]
            for network in (model, theirs)
        )
        for ours, other, word in zip(*twins, ("", "second "), strict=False):
            pairs[f"{word}critic of {name}"] = model.towers[ours.tower_name], theirs.towers[other.tower_name]
            pairs[f"{word}value head of {name}"] = ours, other
    for part, (target, origin) in pairs.items():
        wanted, found = ({k: tuple(v.shape) for k, v in m.state_dict().items()} for m in (target, origin))
        if wanted != found:
            key = next(key for key in wanted | found if wanted.get(key) != found.get(key))
            raise InputError(
                f"--init-from {source}: its {part} doesn't fit this run's ({key} is {found.get(key, 'absent')} there "
                f"and {wanted.get(key, 'absent')} here). Use the same spaces and network options."
            )
        target.load_state_dict(origin.state_dict())
    _take_units(body, donor, "--init-from")
    if isinstance(model, SacModel) and isinstance(theirs, SacModel):
        model.log_temperature.data.copy_(theirs.log_temperature.data)


def _take_units(body: Body, other: Policy, flag: str) -> None:
    """Another policy's networks must get observations in the units that they know."""
    if bool(other.statistics) != body.interface.wrapper_normalizes:
        how = "with" if other.statistics else "without"
        raise InputError(
            f"{flag}: that policy was trained {how} NormalizeObservation. Give this env the same wrappers."
        )
    layout = body.interface.observations
    rescalings = other.trained_interface.observations.rescalings
    layout.rescalings = {path: rescaling for path, rescaling in rescalings.items() if layout.place_of(path)}


def _saved_streams(policy_file: Path) -> dict[str, dict[str, Any]]:
    """The state of each body's streams. Only the policy of a checkpoint has them beside it."""
    state_file = policy_file.with_name(STATE)
    if policy_file.name != POLICY or not state_file.is_file():
        return {}
    agents = treefile.read(state_file)["agents"]
    return {name: dict(body["streams"]) for agent in agents for name, body in agent["bodies"].items()}


def _scaling(stream: Stream) -> tuple[object, ...]:
    return stream.settings.scaler, stream.settings.scale, stream.popart is None
