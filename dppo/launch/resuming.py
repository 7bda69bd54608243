"""Brings a run's envs back from a checkpoint, and says in what the run is no longer the same."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dppo.algorithms.body import Body
from dppo.config import Config
from dppo.errors import InputError
from dppo.launch.plan import Plan
from dppo.nets.q import QModel
from dppo.runs import treefile
from dppo.runs.checkpoints import planned_steps, saved_policies
from dppo.runs.disk import read_bytes
from dppo.runs.folder import SUMMARY
from dppo.runs.provenance import OF_THE_PROCESSOR, ROUNDING_DEPENDS_ON
from dppo.runs.replay_pace import ReplayPace, events_in, states_by_group
from dppo.runs.stopping import TIME_LIMIT, TIME_WARNING, Stopping
from dppo.spaces.interface import Interface
from dppo.spaces.matching import misfit
from dppo.training.team import Team
from dppo.training.trainer import Trainer

log = logging.getLogger(__name__)


def changes_since(checkpoint: Path, plan: Plan, team: Team, launch: dict[str, Any]) -> list[str]:
    """On rank 0. Raises InputError for a change with which the run can't go on."""
    policies, bodies = saved_policies(checkpoint), team.bodies
    by_body = (_changed_spaces(body, policies[body.name]["interface"], plan.config) for body in bodies)
    changes = [change for of_body in by_body for change in of_body]
    summary = json.loads(read_bytes(checkpoint / SUMMARY))
    launches = plan.command.launches
    saver = launches[min(summary["launch"], len(launches)) - 1] if launches else {}
    changes += [
        f"{key} changed from {saver[key]} to {launch[key]}, so rounding may differ"
        for key in ROUNDING_DEPENDS_ON
        if saver.get(key, launch[key]) != launch[key]
        and (key not in OF_THE_PROCESSOR or not _is_portable(team))
    ]
    if (planned := planned_steps(checkpoint)) != bodies[0].config.steps:
        explores = isinstance(bodies[0].model, QModel)
        changes += _changed_schedules(plan.config, summary["steps"], planned * len(bodies), explores)
    return changes


def restore_envs(plan: Plan, trainer: Trainer, states: Sequence[dict[str, Any]], stopping: Stopping) -> None:
    """Collective. Raises Interrupted on every rank if a stop comes in a long replay."""
    world, bodies = trainer.world, trainer.team.bodies
    by_group, warnings = states_by_group(bodies, states), set[str]()
    pace = ReplayPace(world, stopping, sum(map(events_in, by_group.values())))
    excuse = world.broadcast(_why_not_replay(plan))
    for group, group_states in by_group.items():
        group.env.steps_made = trainer.steps // (plan.config.num_envs * len(bodies))
        if problems := group.load_state_dicts(group_states, pace.on_event, excuse):
            warnings.update(
                f"{group.config.env} can't be restored in mid-episode: {problem}. Its episodes start again, so this "
                "run will differ from one that never stopped."
                for problem in problems
            )
        elif names := group.env.unrestored:
            warnings.add(
                f"{group.config.env} keeps state between episodes that a replay doesn't restore ({', '.join(names)}). "
                "If its episodes depend on that, this run will differ from one that never stopped; give the env "
                "state_dict and load_state_dict."
            )
    pace.wait_for_the_others()
    trainer.callbacks.apply_reset_options()
    for warning in sorted(set().union(*world.allgather(warnings))):
        log.warning("%s", warning)


def _is_portable(team: Team) -> bool:
    """Nothing is known of how users' own envs round."""
    has_known_envs = all(body.groups[0].factory.is_built_in for body in team.bodies)
    return has_known_envs and all(agent.rounds_alike_anywhere() for agent in team.agents)


def _why_not_replay(plan: Plan) -> str | None:
    """A replay that took the last launch's whole time would take this one's too, and so on for ever."""
    last, limit = plan.command.launches[-1] if plan.command.launches else {}, plan.config.time_limit
    reason = last.get("stopped_in_replay")
    is_no_longer = reason == TIME_LIMIT and limit and limit <= last["time_limit"]
    if is_no_longer or (reason == TIME_WARNING and "SLURM_RESTART_COUNT" in os.environ):
        return "the last launch ran out of time while replaying them; allow more time, or give the env a state_dict"
    return None


def _changed_spaces(body: Body, saved: dict[str, Any], config: Config) -> list[str]:
    before, now = Interface.from_description(saved, body.config), body.interface
    spaces = {
        "observation space": (before.observations.space, now.observations.space),
        "action space": (before.actions.space, now.actions.space),
        "action mask": (before.mask_key, now.mask_key),
    }
    old, new = before.describe(), now.describe()
    keys = dict(zip(spaces, ("observation_space", "action_space", "mask_key"), strict=True))
    changes = [
        f"the {name} of {body.config.env} changed from {spaces[name][0]} to {spaces[name][1]}"
        for name, key in keys.items()
        if treefile.encode(old[key]) != treefile.encode(new[key])
    ]
    problem = misfit(before, now)
    if problem or before.signature() != now.signature() or before.mask_key != now.mask_key:
        raise InputError(
            f"{'; '.join(changes) or problem or 'the env changed'}, so the saved networks don't fit it. "
            "Undo the change to resume, or choose another --out."
        )
    if changes and not config.allow_code_changes:
        raise InputError(
            f"{'; '.join(changes)}, so this is another experiment. Choose another --out, or pass --allow-code-changes."
        )
    return [f"{change}, so this is not the run that began" for change in changes]


def _changed_schedules(config: Config, steps: int, planned: int, explores: bool) -> list[str]:
    """Schedules run over `steps`, so they jump when it changes."""
    before, now = min(steps / planned, 1.0), steps / config.steps
    if now >= 1:
        return []
    jumps = []
    if config.lr_schedule == "linear":
        jumps.append(
            f"the learning rate goes from {config.lr * (1 - before):.3g} to {config.lr * (1 - now):.3g}"
        )
    if config.curiosity and config.curiosity_final_weight is not None:
        jumps.append(f"curiosity's weight goes from {before:.0%} to {now:.0%} of its way")
    if explores and config.exploration_length is None:
        jumps.append("exploration keeps its first schedule")
    change = f"--steps changed from {planned:,} to {config.steps:,}, so {' and '.join(jumps)}"
    return [f"{change}. This run differs from one that had these steps from the start."] if jumps else []
