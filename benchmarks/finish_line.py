"""Ends a run of dppo once it has reached a score by the peers' rule."""

from collections.abc import Mapping

from benchmarks.peers.finish import PROGRESS, Finish
from dppo import Callback


class FinishLine(Callback):
    def __init__(self, score: float) -> None:
        self.finish, self.reached = Finish(score), False

    def on_metrics(self, row: Mapping[str, float]) -> None:
        steps = int(row["steps"])
        print(PROGRESS, steps, flush=True)
        if "episode/count" in row:
            self.reached = self.finish.add(row["episode/return_mean"], int(row["episode/count"]), steps)

    def should_stop(self) -> bool:
        return self.reached
