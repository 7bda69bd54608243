"""The one rule by which a contender has reached a score."""

from collections import deque

EPISODES = 20
PROGRESS, REACHED = "now at steps", "reached at steps"


class Finish:
    """The mean return of the latest training episodes. Episodes that are reported together count together."""

    def __init__(self, score: float) -> None:
        self.score = score
        self.groups: deque[tuple[float, int]] = deque()

    def add(self, mean: float, count: int, steps: int) -> bool:
        """Says so on standard output, where the benchmark is listening, once the score is reached."""
        groups = self.groups
        groups.append((mean * count, count))
        while sum(count for _, count in groups) - groups[0][1] >= EPISODES:
            groups.popleft()
        total, episodes = map(sum, zip(*groups, strict=True))
        if reached := episodes >= EPISODES and total / episodes >= self.score:
            print(REACHED, steps, flush=True)
        return reached
