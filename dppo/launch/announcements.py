"""What rank 0 says at the start and at the end of a launch."""

import logging
import os
import shlex

from dppo.config.resolve import as_flag, default_folder
from dppo.launch.plan import Plan
from dppo.launch.sharding import notes_on_shards
from dppo.text import counted
from dppo.training.tracking.diagnosis import diagnose_folder
from dppo.training.trainer import Trainer

log = logging.getLogger(__name__)


def announce_start(plan: Plan, trainer: Trainer, device: str) -> None:
    config, label, steps, ranks = plan.config, plan.command.folder.label, trainer.steps, trainer.world.size
    factories = {body.name: body.groups[0].factory for body in trainer.team.bodies}
    log.info(
        "%s %s on %s in %s: %d envs%s in %s on %s (%s); %s",
        f"Resuming at {steps:,} steps:" if steps else "Training",
        *(config.algo, config.task_label, label, config.num_envs, " each" * bool(config.envs)),
        *(counted(plan.shards, "shard"), counted(ranks, "rank"), device),
        "; ".join(f"{name}{name and ': '}{factory.path}" for name, factory in factories.items()),
    )
    given = plan.command.given
    if given is not None and not config.out and label != str(first := default_folder(given)):
        log.info("It has a folder of its own, since %s holds another experiment.", first)
    for body in trainer.team.bodies:
        for note in (*factories[body.name].notes, *body.interface.agent_notes, *body.interface.split_notes):
            log.info("  %s%s", body.name and f"{body.name}: ", note)
    for note in (*trainer.team.gradient_notes, *plan.notes, *notes_on_shards(ranks, trainer.team, factories)):
        log.info("%s", note)
    if config.teacher:
        log.info("It learns the actions of %s.", config.teacher)
    if config.her:
        log.info("%.0f%% of each batch gets a goal that its episode reached.", 100 * config.her_share)
    if any((use := body.interface.goals) and not use.takes_batches for body in trainer.team.bodies):
        log.warning("compute_reward can't take a batch of goals, so it is called for each, which is slow")
    if config.symmetry:
        is_tested = all(factory.definition for factory in factories.values())
        log.info(
            "It also learns from each rollout's mirror image. %s",
            "The mirror agrees with the physics." if is_tested else "dppo can't test this env's mirror.",
        )
    if config.overlap:
        log.info("Each rollout is collected while the last one is learned from.")
    if config.collectives == "nccl" and ranks > 1:
        log.info(
            "Gradients are added up by %s.", "gloo, which stands in for NCCL" if device == "cpu" else "NCCL"
        )
    if not config.deterministic and device != "cpu":
        log.warning("with --no-deterministic, neither a replay nor a resume gives the same weights")
    if config.physics == "warp" and device == "cpu":
        log.warning(
            "MuJoCo Warp runs on the CPU here, which is for tests: --physics cpu is many times faster"
        )
    if config.portable:
        log.info("torch is held to the code that every x86-64 processor with AVX2 runs alike.")
    if plan.preset_note:
        log.info("%s", plan.preset_note)
    for body in trainer.team.bodies:
        if masks := body.interface.mask_note:
            log.info("%s%s.", body.name and f"{body.name}: ", masks[0].upper() + masks[1:])
        for warning in factories[body.name].warnings:
            log.warning("%s", warning)
    _mention_kept(plan)


def announce_nothing_to_do(plan: Plan, trainer: Trainer) -> None:
    _mention_kept(plan)
    steps, run = f"{trainer.steps:,}", plan.command.folder.label
    log.info("%s is finished at %s steps. A larger --steps extends it.", run, steps)


def announce_end(plan: Plan, trainer: Trainer, stopped_by: str | None) -> None:
    steps, run = f"{trainer.steps:,}", plan.command.folder.label
    if stopped_by:
        log.info("Stopped by %s at %s steps. The same command resumes %s.", stopped_by, steps, run)
        return
    speed = trainer.steps / trainer.reporter.seconds["train"]
    log.info("Finished %s: %s steps at %s a second.", run, steps, f"{speed:,.0f}")
    can_export = True
    for name, validator in trainer.reporter.validator.by_body.items():
        if validator.latest and not validator.best:
            can_export = False
            log.warning(
                "no policy%s was shown to keep the cost limits, so there is no best checkpoint",
                name and f" of {name}",
            )
    if trainer.world.is_root and (log.isEnabledFor(logging.INFO) or plan.config.cost_limit):
        for finding in diagnose_folder(plan.command.folder, plan.config.saved_values()):
            log.log(logging.WARNING if finding.is_failure else logging.INFO, "%s", finding)
        log.info("Next, you could try:\n%s", _next_commands(plan, can_export))


def _next_commands(plan: Plan, can_export: bool) -> str:
    dppo, run = os.environ.get("DPPO_COMMAND", "dppo"), shlex.quote(plan.command.folder.label)
    body = "".join(f" --body {name}" for name in [*plan.config.by_body()][:1] if name)
    video = " --video policy.mp4" * any(plan.command.folder.videos.glob("*.mp4"))
    commands = f"eval {run}{body}{video}", f"report {run}", f"export {run}{body} --out policy.safetensors"
    return "\n".join(f"  {dppo} {command}" for command in commands[: 2 + can_export])


def _mention_kept(plan: Plan) -> None:
    if plan.kept:
        flags = (as_flag(name, getattr(plan.config, name)) for name in plan.kept)
        log.info("Kept from the saved run: %s", "  ".join(flags))
