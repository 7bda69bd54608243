"""What rank 0 says at the start and at the end of a launch."""

import logging
import os
import shlex
from collections.abc import Sequence

from dppo.algorithms import algorithm_named, misspelt_methods
from dppo.algorithms.base import Body
from dppo.config.resolve import as_flag
from dppo.config.schema import OPTIONS
from dppo.job.plan import Plan
from dppo.job.sharding import notes_on_shards
from dppo.rollout.staggering import resets_single_envs
from dppo.rollout.tensor_collector import is_beside_model
from dppo.text import counted
from dppo.tracking.diagnosis import diagnose_folder
from dppo.trainer import Trainer

log = logging.getLogger(__name__)


def announce_start(plan: Plan, trainer: Trainer, device: str) -> None:
    config, steps, ranks = plan.config, trainer.steps, trainer.world.size
    factories = {name: own.factory for name, own in trainer.reporter.validator.by_body.items()}
    log.info(
        "%s %s on %s in %s: %d envs%s in %s on %s (%s); %s",
        f"Resuming at {steps:,} steps:" if steps else "Training",
        *(config.algo, config.task_label, plan.folder.label, config.num_envs, " each" * bool(config.envs)),
        *(counted(plan.shards, "shard"), counted(ranks, "rank"), device),
        "; ".join(f"{name}{name and ': '}{factory.path}" for name, factory in factories.items()),
    )
    for name, factory in factories.items():
        for note in factory.notes:
            log.info("  %s%s", name and f"{name}: ", note)
    for note in (*trainer.team.gradient_notes, *notes_on_shards(plan, ranks, trainer.team, factories)):
        log.info("%s", note)
    if config.teacher:
        log.info("It learns the actions of %s.", config.teacher)
    if config.her:
        log.info("%.0f%% of each batch gets a goal that its episode reached.", 100 * config.her_share)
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
    if plan.preset:
        log.info("%s", plan.preset)
    for body in trainer.team.bodies:
        if masks := body.interface.mask_note:
            log.info("%s%s.", body.name and f"{body.name}: ", masks[0].upper() + masks[1:])
        for warning in factories[body.name].warnings:
            log.warning("%s", warning)
    for name, meant in misspelt_methods(algorithm_named(config.algo)):
        log.warning("dppo never calls the method %s of %s. Did you mean %s?", name, config.algo, meant)
    _warn_of_idle_options(plan, trainer.team.bodies)
    _mention_kept(plan)


def announce_nothing_to_do(plan: Plan, trainer: Trainer) -> None:
    _mention_kept(plan)
    log.info(
        "%s is finished at %s steps. A larger --steps extends it.", plan.folder.label, f"{trainer.steps:,}"
    )


def announce_end(plan: Plan, trainer: Trainer, stopped_by: str | None) -> None:
    steps, validator, run = f"{trainer.steps:,}", trainer.reporter.validator, plan.folder.label
    if stopped_by:
        log.info("Stopped by %s at %s steps. The same command resumes %s.", stopped_by, steps, run)
        return
    speed = trainer.steps / trainer.reporter.seconds["train"]
    log.info("Finished %s: %s steps at %s a second.", run, steps, f"{speed:,.0f}")
    for name, own in validator.by_body.items():
        if own.latest and not own.best:
            log.warning(
                "no validation%s met the cost limits, so there is no best checkpoint", name and f" of {name}"
            )
    if trainer.world.is_root and log.isEnabledFor(logging.INFO):
        for finding in diagnose_folder(plan.folder, plan.config.saved_values()):
            log.info("%s", finding)
        log.info("Next, you could try:\n%s", "\n".join(f"  {own}" for own in _next_commands(plan)))


def _next_commands(plan: Plan) -> list[str]:
    dppo, run = os.environ.get("DPPO_COMMAND", "dppo"), shlex.quote(plan.folder.label)
    body = "".join(f" --body {name}" for name in [*plan.config.by_body()][:1] if name)
    video = " --video policy.mp4" * any(plan.folder.videos.glob("*.mp4"))
    return [
        f"{dppo} eval {run}{body}{video}",
        f"{dppo} report {run}",
        f"{dppo} export {run}{body} --out policy.safetensors",
    ]


def _warn_of_idle_options(plan: Plan, bodies: Sequence[Body]) -> None:
    """Only of those that the user gave: a preset serves many envs."""
    given, config = plan.given or {}, plan.config
    has_own_n_steps = given.get("n_steps") not in (None, OPTIONS["n_steps"].default)
    has_n_step_returns = "nstep" in (config.advantage, config.value_target)
    if has_own_n_steps and not (has_n_step_returns or algorithm_named(config.algo).traits.off_policy):
        log.warning("--n-steps does nothing without n-step returns. A rollout's length is --rollout-steps.")
    kinds = {field.kind for body in bodies for field in body.interface.observations.fields.values()}
    if given.get("center_images") and "image" not in kinds:
        log.warning("--center-images does nothing, since no part of the observation is an image")
    groups = [(group, body.model) for body in bodies for group in body.groups]
    if given.get("stagger") and any(not resets_single_envs(g) or is_beside_model(g, m) for g, m in groups):
        log.warning("--stagger does nothing here, since dppo can't reset these envs one by one")


def _mention_kept(plan: Plan) -> None:
    if plan.kept:
        log.info(
            "Kept from the saved run: %s",
            "  ".join(as_flag(name, getattr(plan.config, name)) for name in plan.kept),
        )
