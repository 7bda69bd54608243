"""Long rings, on a simulated clock and network."""

from collections import deque
from types import SimpleNamespace

import pytest

from dppo.parallel import ring, watchdog
from dppo.parallel.watchdog import Watchdog
from dppo.parallel.world import World

TIMEOUT, TICK = 6.0, 0.005


class Comm:
    def __init__(self, rank, mail):
        self.rank, self.mail = rank, mail

    def Get_rank(self):
        return self.rank

    def Get_size(self):
        return len(self.mail)

    def Dup(self):
        return self

    def Isend(self, data, destination):
        self.mail[destination].append(data)
        return SimpleNamespace(Test=lambda: True)

    def Irecv(self, buffer, source):
        def test():
            if arrived := bool(self.mail[self.rank]):
                buffer[:] = self.mail[self.rank].popleft()
            return arrived

        return SimpleNamespace(Test=test)


@pytest.fixture
def simulate(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in (ring, watchdog):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(Watchdog, "_write", lambda self, data: None)

    def simulate(ranks, seconds, works):
        """Returns the ranks' watchdogs, and the pings that each sent."""
        mail, dogs, pings = [deque() for _ in range(ranks)], [], [0] * ranks
        for rank in range(ranks):
            dogs.append(dog := Watchdog(TIMEOUT))
            dog.join(World(Comm(rank, mail)))
            dog.watch_peers(["host"] * ranks)
            dog.set_timeout(TIMEOUT)
        end = clock.now + seconds
        while clock.now < end:
            for rank in reversed(range(ranks)):  # the order in which news travels slowest
                pings[rank] += clock.now >= dogs[rank].next_beat
                dogs[rank].beat(works(rank, clock.now))
            clock.now += TICK
        return dogs, pings

    return simulate


@pytest.mark.parametrize("ranks", [2, 64])
def test_ranks_that_wait_for_each_other_end_within_the_timeout(simulate, ranks):
    with pytest.raises(RuntimeError, match="their collectives differ"):
        simulate(ranks, TIMEOUT, lambda rank, now: False)


@pytest.mark.parametrize("ranks", [2, 32])
def test_ranks_may_idle_for_long_while_another_waits_only_now_and_then(simulate, ranks):
    dogs, _ = simulate(ranks, 2 * TIMEOUT, lambda rank, now: rank == 0 and now % 2 < 0.2)
    assert all(dog.ring.idle_seconds > TIMEOUT for dog in dogs[1:])


def test_working_ranks_ping_no_more_often_in_a_longer_ring(simulate):
    few, many = (simulate(ranks, 1.0, lambda rank, now: True)[1] for ranks in (2, 128))
    assert set(many) == set(few)
