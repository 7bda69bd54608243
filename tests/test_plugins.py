import pytest

import dppo
from dppo import plugins


@pytest.mark.parametrize("call", ["(3)", "(size=name)", "(size={[1]: 2})", "(**{'size': 2})", "(size=)"])
def test_arguments_other_than_named_literals_are_bad_input(call):
    with pytest.raises(dppo.InputError, match="write key=value"):
        plugins.Reference.parse(f"envs.py:Maze{call}")


def test_an_error_is_placed_in_a_users_file_whose_name_starts_like_the_package():
    file = f"{dppo.__path__[0]}_envs.py"
    with pytest.raises(ZeroDivisionError) as raised:
        exec(compile("\n1 / 0", file, "exec"))
    assert plugins.explain(raised.value).endswith(f"({file}, line 2)")
