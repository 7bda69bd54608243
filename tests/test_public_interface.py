"""Holds the promises of docs/stability.md: public_interface.toml lists what was released, and may only grow."""

import functools
import inspect
import tomllib

import pytest

import dppo
from dppo.cli import COMMANDS
from dppo.config.schema import OPTIONS
from dppo.errors import EXIT_BAD_INPUT, EXIT_RESUMABLE
from tests.parsers import flags_of
from tests.policies import answer
from tests.support import ROOT

RELEASED = tomllib.loads((ROOT / "tests" / "public_interface.toml").read_text())
STORED_RUN = ROOT / "tests" / "stored_runs" / "format-1"


def parameters_of(function):
    """As in a signature, without annotations."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1].split(", ")


def test_the_public_names_are_pinned_and_documented():
    assert set(dppo.__all__) == set(RELEASED["names"].split())
    page = (ROOT / "docs" / "stability.md").read_text()
    assert [name for name in dppo.__all__ if f"`{name}`" not in page or not hasattr(dppo, name)] == []
    assert issubclass(dppo.InputError, ValueError) and issubclass(dppo.TrainingError, RuntimeError)


@pytest.mark.parametrize(("name", "released"), RELEASED["signatures"].items())
def test_released_calls_still_fit(name, released):
    now, then = parameters_of(functools.reduce(getattr, name.split("."), dppo)), released.split(", ")
    assert [parameter for parameter in now if parameter in then] == then
    assert all("=" in added or added.startswith("*") for added in set(now) - set(then))
    by_position = then[: then.index("*")] if "*" in then else then
    assert now[: len(by_position)] == by_position


def test_a_subclass_has_no_more_to_define_than_before():
    for name, methods in RELEASED["abstract"].items():
        assert getattr(dppo, name).__abstractmethods__ == set(methods.split()), name


def test_released_attributes_remain():
    objects = {"Policy": dppo.load_policy(STORED_RUN)}
    for name, attributes in RELEASED["attributes"].items():
        assert set(attributes.split()) <= set(dir(objects.get(name) or getattr(dppo, name))), name


def test_released_options_remain_as_fields_and_flags(monkeypatch):
    released = RELEASED["options"].split()
    assert set(released) <= set(inspect.signature(dppo.Config).parameters)
    flags = {OPTIONS[name].flag for name in released if name not in ("env", "envs")}
    flags |= {f"--no-{OPTIONS[name].flag[2:]}" for name in released if OPTIONS[name].kind is bool}
    assert flags <= flags_of("train", monkeypatch) & flags_of("sweep", monkeypatch)


def test_released_choices_remain():
    for name, choices in RELEASED["choices"].items():
        assert set(choices.split()) <= set(OPTIONS[name].choices), name


def test_released_commands_keep_their_flags_and_exit_codes(monkeypatch):
    assert set(RELEASED["flags"]) == set(COMMANDS)
    for command, flags in RELEASED["flags"].items():
        assert set(flags.split()) <= flags_of(command, monkeypatch), command
    assert (EXIT_BAD_INPUT, EXIT_RESUMABLE) == (2, 75)


@pytest.mark.parametrize(("command", "fields"), RELEASED["json"].items())
def test_released_json_fields_remain(capsys, command, fields):
    assert set(fields.split()) <= answer(capsys, command, STORED_RUN).keys()
