import pytest

from tests.cluster.training import TRAIN

pytestmark = pytest.mark.slow
NO_LIBRARY = {"MPI4PY_LIBMPI": "/nonexistent/libmpi.so"}
NO_OVERRIDE = ["env", "-u", "MPI4PY_LIBMPI"]


def test_a_launcher_of_another_library_is_refused_before_anything_is_written(start, run, mpich, openmpi):
    for launcher, library in ((mpich.launcher(2), openmpi.selected()), (openmpi.launcher(2), NO_OVERRIDE)):
        output = start(*launcher, *library, *TRAIN).ends_with(2)
        assert output.count("the launcher doesn't match the MPI library") == 1
        assert not run.folder.path.exists()


def test_without_a_library_one_process_trains_and_ranks_say_what_to_install(start, run, uninterrupted):
    assert "pip install mpich" in start(*TRAIN, "--ranks", 2, **NO_LIBRARY).ends_with(2)
    assert not run.folder.path.exists()
    start(*TRAIN, **NO_LIBRARY).ends_with(0)
    assert run.outcome == uninterrupted
