"""Has validations and videos done by a worker process, once they cost enough and it has proved to give the same."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from dppo.parallel.statistics import Row
from dppo.runs import treefile
from dppo.training.evaluation.episodes import film_validation
from dppo.training.evaluation.validation import BodyValidator, Policies, Validator
from dppo.training.evaluation.validation_episodes import play_validation
from dppo.training.evaluation.worker import Outcome, Task, Worker

LEAST_SECONDS_TO_SAVE = 10.0  # a worker takes about half of that to start
log = logging.getLogger(__name__)


class Background:
    """On rank 0. Whatever goes wrong in the worker, rank 0 plays that validation and all later ones itself."""

    def __init__(
        self, validator: Validator, start_worker: Callable[[], Worker] | None, patience: float
    ) -> None:
        self.validator, self.start_worker, self.patience = validator, start_worker, patience
        self.worker: Worker | None = None
        self.trial: tuple[Future[Outcome], list[Row]] | None = None
        self.held: dict[str, Any] | None = None
        """`rows`, of which the first awaits its validation, and the `policies` for that. A checkpoint holds it."""
        self.playing: Future[Outcome] | None = None
        self.filming: tuple[Future[Outcome], int] | None = None

    @property
    def is_ready(self) -> bool:
        return self.worker is not None and self.trial is None

    def consider(self, policies: Policies, share_left: float) -> None:
        """After rank 0's own validation. `share_left` is the launch's remaining steps over those that it has made."""
        validator, played = self.validator, list(self.validator.played.values())
        would_pay = validator.seconds * share_left >= LEAST_SECONDS_TO_SAVE
        if self.start_worker and would_pay and played and not validator.awaits_the_end:
            start, self.start_worker = self.start_worker, None
            try:
                self.worker = start()
            except OSError as error:
                self._give_up(f"no other process can be started ({error})")
                return
            # An env may be known only to this process, or depend on what else happens in it.
            self.trial = self._play(policies, again=True), played

    def begin(self, row: Row, policies: Policies) -> None:
        self.held, self.playing = {"rows": [row], "policies": policies}, self._play(policies)

    def film(self, steps: int) -> None:
        assert self.worker
        if not self.filming and (validators := self.validator.to_film(is_last=False)):
            tasks = [
                _task(film_validation, validator, validator.policy_state(steps), validator.video_path(steps))
                for validator in validators
            ]
            self.filming = self.worker.submit(tasks), steps

    def poll(self) -> list[Row]:
        """Takes in what the worker has finished, and returns the rows that can now be written."""
        if self.trial and self.trial[0].done():
            (future, expected), self.trial = self.trial, None
            if (outcome := self._outcome(future, "validation")) and repr(outcome.results) != repr(expected):
                self._give_up("another process gets other scores from the same seeds")
        if self.filming and self.filming[0].done():
            (future, steps), self.filming = self.filming, None
            if outcome := self._outcome(future, "video"):
                self.validator.note_video_seconds(outcome.seconds)
                for validator, problem in zip(self.validator.filmable, outcome.results, strict=True):
                    validator.note_video(steps, problem)
        if self.held and self.playing and self.playing.done():
            future, self.playing = self.playing, None
            if outcome := self._outcome(future, "validation"):
                for record in outcome.records:
                    logging.getLogger(record.name).handle(record)
                played = dict(zip(self.validator.by_body, outcome.results, strict=True))
                return self.release(self.validator.note(played, self.held["policies"]))
        return []

    def settle(self, on_step: Callable[[], None]) -> list[Row]:
        """Waits for the worker, and returns the rows that can then be written. `on_step` may raise."""
        for future in (self.filming and self.filming[0], self.playing):
            if self.worker and future:
                self.worker.wait(future, self.patience, on_step)
        rows = self.poll()
        if self.held:
            return self.release(self.validator.validate(self.held["policies"], False, on_step))
        return rows

    def release(self, scores: Row) -> list[Row]:
        held, self.held, self.playing = self.held, None, None
        return [held["rows"][0] | scores, *held["rows"][1:]] if held else []

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = self.trial = self.playing = self.filming = None

    def _play(self, policies: Policies, again: bool = False) -> Future[Outcome]:
        assert self.worker
        tasks = [
            _task(play_validation, of_body, policies[name], of_body.latest_terms if again else of_body.terms)
            for name, of_body in self.validator.by_body.items()
        ]
        return self.worker.submit(tasks)

    def _outcome(self, future: Future[Outcome], activity: str) -> Outcome | None:
        if error := future.exception():
            self._give_up(f"a {activity} failed in another process ({str(error).rstrip('.') or 'it ended'})")
            return None
        return future.result()

    def _give_up(self, reason: str) -> None:
        log.info("The ranks will wait while rank 0 validates and films, because %s.", reason)
        self.close()


def _task(work: Callable[..., Any], validator: BodyValidator, policy: dict[str, Any], argument: Any) -> Task:
    return Task(work, treefile.encode(policy), validator.body.config, validator.factory.workers, argument)
