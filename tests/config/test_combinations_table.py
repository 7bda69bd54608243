import pytest
from gymnasium import spaces

from docs import generate
from dppo import Config, InputError
from dppo.spaces.interface import Interface


def test_the_combinations_page_is_up_to_date():
    assert generate.COMBINATIONS.read_text() == generate.combinations_page(), "run python docs/generate.py"


@pytest.mark.parametrize(
    ("idle", "cause", "message"),
    [
        ({"curiosity_encoder": "shared", "curiosity_features": "raw"}, {"curiosity": "icm"}, "none to share"),
        ({"multi_task": "concat", "agents": ["x", "y"]}, {"agents": ["x", "x"]}, "ppo takes heads"),
    ],
)
def test_an_option_is_refused_only_where_it_has_an_effect(idle, cause, message):
    config = Config(envs=["a", "b"], **idle)
    with pytest.raises(InputError, match=message):
        config.replace(**cause)


def test_an_algorithm_of_ones_own_counts_as_a_policy_gradient():
    assert Config(env="a", algo="mine:Own", memory="gru").memory == "gru"
    with pytest.raises(InputError, match="mine:Own takes heads"):
        Config(envs=["a", "b"], algo="mine:Own", multi_task="concat")


@pytest.mark.parametrize(("bits", "count"), [(13, "8,192"), (20_000, "far more")])
def test_too_many_actions_for_a_q_network_are_counted(bits, count):
    config, seen = Config(env="a", algo="dqn"), spaces.Discrete(2)
    assert Interface.of(seen, spaces.MultiBinary(12), None, config).actions.size == 12
    with pytest.raises(InputError, match=f"up to 4,096, and MultiBinary.* has {count}"):
        Interface.of(seen, spaces.MultiBinary(bits), None, config)
