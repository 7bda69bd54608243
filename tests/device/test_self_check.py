"""What `dppo doctor` tries on a GPU, and GPUs that torch can't use."""

from unittest import mock

import pytest
import torch

import dppo
from dppo.launch.doctor import findings, inspection, self_check
from dppo.optim.learner import Learner
from tests.fake_gpu import FakeGpu, is_on_gpu
from tests.support import ROOT, plan_of, train_tiny


@pytest.mark.slow
def test_a_sound_device_learns_as_the_cpu_does_and_resumes_exactly():
    with FakeGpu():
        assert self_check.learning("cuda:0")[0] and self_check.resume("cuda:0")[0]


@pytest.mark.slow
def test_a_device_whose_steps_are_a_tenth_too_long_fails():
    step = Learner.step

    def faulty(self, losses, lr):
        return step(self, losses, lr * (1.1 if is_on_gpu(self.weights) else 1))

    with FakeGpu(), mock.patch.object(Learner, "step", faulty):
        assert not self_check.learning("cuda:0")[0]


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.xdist_group("warp")
def test_every_check_passes_with_the_cpu_as_the_device():
    found = inspection.run_self_check("cpu")
    assert [(finding.topic, finding.status) for finding in found] == [
        (topic, "ok") for topic in self_check.CHECKS
    ]


def test_a_check_that_hangs_is_reported():
    (finding,) = inspection.run_self_check("cpu", seconds=0.05)
    assert finding.status == "error" and "did not finish" in finding.text


def test_a_gpu_with_too_old_a_driver_is_left_alone_and_the_reason_given():
    too_old = mock.Mock(side_effect=RuntimeError("The NVIDIA driver on your system is too old"))
    pucks = f"{ROOT}/examples/tensor_pucks.py:Pucks"
    with mock.patch.multiple(torch.cuda, device_count=lambda: 2, init=too_old):
        assert "the CPU, because torch finds 2 GPUs" in plan_of({"env": pucks}).notes[0]
        assert train_tiny(pucks, "run").status == "finished"
        assert "driver on your system is too old" in findings.gpus([inspection._facts()]).text
        with pytest.raises(dppo.InputError, match="too old"):
            train_tiny(pucks, "other", device="cuda")
