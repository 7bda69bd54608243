import gc
import os
import sys

import pytest
from hypothesis import settings

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# Containers often turn the cache of bytecode off, and the tests start hundreds of processes.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


# Whatever needs the second MPI library, or hosts in namespaces, is left to --all.
_FIXTURES_OF_THE_FULL_SUITE = {"openmpi", "namespaces"}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the tests that are marked `full`.")


@pytest.fixture
def browser(tmp_path):
    from tests.browser import opened

    with opened(tmp_path) as driver:
        yield driver


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _FIXTURES_OF_THE_FULL_SUITE.intersection(item.fixturenames):
            item.add_marker("full")
        if item.get_closest_marker("full"):
            item.add_marker("slow")
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector from walking the imported libraries, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def work_in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def no_helper_processes():
    from tests.support import without_sentinels  # after the variables above, which torch reads as it loads
    from tests.warm import skip_trials_for_workers

    skip_trials_for_workers()
    with without_sentinels():
        yield
