import os

import pytest

from dppo.errors import InputError
from dppo.parallel import placement
from dppo.parallel.placement import RankPlacement, choose_device, core_share, simulator_threads


def placed(host="a", cores=(0,), gpus=None):
    return RankPlacement(host, frozenset(cores), gpus)


def devices(placements, gpus, wanted="auto"):
    return [choose_device(wanted, placements, rank, gpus) for rank in range(len(placements))]


def test_more_ranks_than_gpus_take_them_in_turn():
    assert devices([placed()] * 5, gpus=2) == ["cuda:0", "cuda:1", "cuda:0", "cuda:1", "cuda:0"]


def test_gpus_follow_the_rank_within_its_host():
    assert devices([placed("a"), placed("b"), placed("a"), placed("b")], 2) == ["cuda:0"] * 2 + ["cuda:1"] * 2


def test_one_visible_gpu_for_each_task_is_device_zero():
    assert devices([placed(gpus=str(gpu)) for gpu in range(3)], gpus=1) == ["cuda:0"] * 3


def test_ranks_that_see_different_gpus_count_separately():
    placements = [placed(gpus="0,1"), placed(gpus="2,3"), placed(gpus="0,1"), placed(gpus="2,3")]
    assert devices(placements, gpus=2) == ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]


def test_cpu_is_used_when_asked_for_or_when_there_is_no_gpu():
    assert devices([placed()], gpus=4, wanted="cpu") == devices([placed()], gpus=0) == ["cpu"]


def test_cuda_without_a_gpu_names_the_host_and_the_mask():
    with pytest.raises(InputError, match=r"no GPU on a \(CUDA_VISIBLE_DEVICES=''\)"):
        devices([placed(gpus="")], gpus=0, wanted="cuda")


def test_overlapping_masks_split_only_the_cores_they_share():
    placements = [placed(cores=(0, 1, 2)), placed(cores=(2, 3)), placed("b", cores=(0, 1))]
    assert [core_share(placements, rank) for rank in range(3)] == [2.5, 1.5, 2.0]


@pytest.mark.parametrize(
    ("ranks", "quota", "threads"), [(1, [], 12), (3, [], 4), (24, [], 1), (2, [400_000, 100_000], 2)]
)
def test_simulator_threads_fill_the_share_within_a_quota(monkeypatch, ranks, quota, threads):
    monkeypatch.setattr(placement, "allowed_cores", lambda: frozenset(range(12)))
    monkeypatch.setattr(placement, "_cgroup_limit", lambda name: quota)
    assert simulator_threads([placed(cores=range(12))] * ranks, 0) == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU masks on this system")
def test_the_cpu_mask_is_respected():
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(mask)})
    try:
        assert (RankPlacement.here().cores, placement.usable_cores()) == ({max(mask)}, 1)
    finally:
        os.sched_setaffinity(0, mask)
