from string import Formatter

import numpy as np
import pytest
from gymnasium import spaces

from docs import generate
from dppo import Config, InputError
from dppo.algorithms.dqn import DQN
from dppo.config.algorithms import Traits
from dppo.config.refusals import MULTI_AGENT, NON_VECTORS, REFUSALS, facts_of
from dppo.spaces.interface import Interface, action_facts
from tests.support import ROOT, Rig


def test_the_combinations_page_is_up_to_date():
    assert generate.COMBINATIONS.read_text() == generate.combinations_page(), "run python -m docs.generate"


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


def test_an_algorithm_of_ones_own_is_checked_by_its_class():
    algo = f"{ROOT}/examples/awr.py:Awr"
    assert Rig("CartPole-v1", algo=algo, memory="gru").config.memory == "gru"
    with pytest.raises(InputError, match="Awr takes heads"):
        Rig(["CartPole-v1", "Acrobot-v1"], algo=algo, multi_task="concat")


def test_refusals_ask_only_for_facts_that_exist():
    """A condition on an unknown fact is false, so a misspelt one would never refuse anything."""
    config = Config(envs=["a", "b"], curiosity="icm")
    actions = Interface.of(spaces.Discrete(2), spaces.Box(-np.inf, np.inf), None, config).actions
    known = {
        *facts_of(config),
        *vars(Traits()),
        *action_facts(actions),
        "is_new_run",
        NON_VECTORS,
        MULTI_AGENT,
        "len",
        "set",
    }
    for refusal in REFUSALS:
        asked = {name for condition in refusal.conditions for name in condition.__code__.co_names}
        assert asked | {name for _, name, *_ in Formatter().parse(refusal.reason) if name} <= known


@pytest.mark.parametrize(("bits", "count"), [(13, "8,192"), (20_000, "far more")])
def test_too_many_actions_for_a_q_network_are_counted(bits, count):
    config, seen = Config(env="a", algo="dqn"), spaces.Discrete(2)
    DQN.check_options(config, Interface.of(seen, spaces.MultiBinary(12), None, config))
    with pytest.raises(InputError, match=f"up to 4,096, and MultiBinary.* has {count}"):
        DQN.check_options(config, Interface.of(seen, spaces.MultiBinary(bits), None, config))
