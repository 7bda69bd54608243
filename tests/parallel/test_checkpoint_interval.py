from types import SimpleNamespace

import dppo
from dppo.parallel.world import World
from dppo.runs import stopping


def test_a_slow_checkpoint_is_followed_by_a_whole_interval_of_training(monkeypatch, tmp_path):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stopping, "time", clock)
    config, world = dppo.Config(env="CartPole-v1", checkpoint_every=60), World()
    judge = stopping.Stopping(config, world, world, SimpleNamespace(received=None), tmp_path / "STOP", 0)
    saved = []
    for iteration in range(1, 10):
        clock.now += 20
        if judge.decide(iteration, False).checkpoint:
            saved.append(iteration)
            clock.now += 100
        judge.acknowledge(None)
    assert saved == [3, 6, 9]
