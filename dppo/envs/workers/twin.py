"""A rank's env factory, as it is made again in a worker."""

from collections.abc import Callable
from typing import Any

from dppo.envs import rendering
from dppo.envs.adapters.ordinary import GymnasiumAdapter
from dppo.envs.batched import BatchedEnv
from dppo.envs.workers.process import call_in_new_process

_FINDINGS = (
    "model_record warnings wrapper_statistics has_mask_method seeds_generator draws_in_reset wrapper_normalizes "
    "wrapper_scales_rewards has_users_wrappers is_made_of_copies policy_can_normalize part_names saves_itself "
    "_why_not_batched _is_examined"
)
"""What a factory learns from its envs."""


class Twin:
    """Raises InputError if the env can't be sent to a worker."""

    def __init__(self, factory: Any) -> None:
        self.kind, self.shipment, self.findings = type(factory), factory.shipment, _findings_of(factory)
        self.first_folder = factory.first_folder

    def factory(self) -> Any:
        made = self.kind(self.shipment.config, first_folder=self.first_folder, source=self.shipment.unpack())
        vars(made).update(self.findings)
        return made

    def batch_of_one(self, evaluation: bool, render_mode: str | None) -> BatchedEnv:
        factory = self.factory()
        if render_mode:
            rendering.make_cheap(env := factory.single(render_mode))
            return GymnasiumAdapter([env], factory.mask_key)
        batch: BatchedEnv = factory.batched(1, evaluation=evaluation)
        return batch

    def call(self, function: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
        return function(factory := self.factory()), _findings_of(factory)


def in_a_worker(factory: Any, function: Callable[[Any], Any]) -> Any:
    """`function(twin)` in a new worker. What the twin finds out about the env, the factory then knows too."""
    config = factory.config
    result, findings = call_in_new_process(config.env, config.hang_timeout, Twin(factory).call, function)
    vars(factory).update(findings)
    return result


def _findings_of(factory: Any) -> dict[str, Any]:
    return {name: getattr(factory, name) for name in _FINDINGS.split()}
