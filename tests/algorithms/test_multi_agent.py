"""Several agents in one env: their groups, their samples against exact values, and their saved policies."""

import json

import numpy as np
import onnxruntime
import pytest
from mpe2 import simple_speaker_listener_v4

import dppo
from dppo.algorithms.body import BodySpec
from dppo.config.agent_groups import group_agents
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.parallel.hosting import Hosting
from dppo.parallel.reductions import Reducer
from dppo.parallel.world import World
from dppo.rollout.agent_rollouts import rollouts_by_group
from dppo.training.multi_agent import make_team
from dppo.training.team_costs import add_later_costs
from tests.agent_toys import SHIFTS, Shifts
from tests.envs.reading import answer, printed
from tests.policies import refusal
from tests.support import TINY, agent_toy, rows, train_tiny

LENGTH = 7
RETURNS = {
    agent: sum(10 * number + t for t in range(joins + 1, leaves + 1))
    for number, (agent, (joins, leaves, _)) in enumerate(SHIFTS.items())
}


def started(env, **options):
    config = dppo.Config(env=env, **TINY | {"shards": 1, "num_envs": 2, "normalize_obs": False} | options)
    factory = EnvFactory(config)
    team = make_team(config, [BodySpec("", config, probe(factory))], Reducer(World(), 1), "cpu")
    team.host(Hosting.even(1, 1), {"": factory})
    team.start()
    team._give_shards()
    return team


def collected(team):
    return rollouts_by_group(team.bodies[0].collect()[0], team.model)


@pytest.mark.parametrize(
    ("wanted", "groups"),
    [
        ((), {"red": ["red_0", "red_1"], "agents": ["a", "b"], "big_0": ["big_0"], "big_1": ["big_1"]}),
        (
            ("all=red_*", "separate"),
            {"all": ["red_0", "red_1"], **{a: [a] for a in ("a", "b", "big_0", "big_1")}},
        ),
        (
            ("red=b+a", "x=big_0"),
            {"red": ["a", "b"], "x": ["big_0"], "red_0": ["red_0", "red_1"], "big": ["big_1"]},
        ),
    ],
)
def test_agents_are_grouped_by_their_spaces_unless_the_user_says_otherwise(wanted, groups):
    assert group_agents({"red_0": 1, "a": 2, "red_1": 1, "b": 2, "big_0": 3, "big_1": 4}, wanted) == groups


@pytest.mark.parametrize("limit", [None, 4])
def test_each_agents_returns_are_exact_however_its_episode_ends(limit):
    """A termination ends the sum. A truncation, a time limit and the rollout's end go on with the critic's value."""
    options = {"gamma": 0.5, "gae_lambda": 1, "reward_scaler": "none", "rollout_steps": 10}
    team = started(agent_toy("WithState"), max_episode_steps=limit, **options)
    length = limit or LENGTH
    for agent, body, rollout in zip(team.agents, team.learners, collected(team), strict=True):
        names, critic = body.interface.agents, body.model.critics["reward"]
        critic.head.weight.data.zero_()
        critic.head.bias.data.fill_(64)
        (buffer,) = agent.compute_advantages(body, [rollout], 0.0)
        found = buffer.returns["reward"].view(10, 2, len(names))
        for place, name in enumerate(names):
            joins, leaves, terminates = SHIFTS[name]
            for step in range(10):
                t, is_valid = step % length, rollout.valid[step, place]
                assert is_valid == (joins <= t < leaves)
                last = min(leaves, length, t + 10 - step)
                rewards = [10 * list(SHIFTS).index(name) + later for later in range(t + 1, last + 1)]
                rewards.append(0 if terminates and last == leaves else 64)
                if is_valid:
                    assert (
                        found[step, :, place].tolist() == [sum(r / 2**k for k, r in enumerate(rewards))] * 2
                    )


@pytest.mark.parametrize(("limit", "steps"), [(None, 10), (3, 10), (None, 3)])
def test_an_agent_that_terminates_keeps_the_later_costs_that_its_teammates_expect(limit, steps):
    """In its third step hand_0 terminates, and hand_1 and the scout remain. In the seventh nobody does."""
    options = {
        "gamma": 0.5,
        "cost_limit": 1,
        "cost_scaler": "none",
        "cost_lambda": 0.5,
        "rollout_steps": steps,
    }
    team = started(agent_toy("WithState"), max_episode_steps=limit, **options)
    for body, value in zip(team.learners, (64, 32), strict=True):
        body.model.critics["cost"].head.weight.data.zero_()
        body.model.critics["cost"].head.bias.data.fill_(value)
    hands, scout = collected(team)
    add_later_costs(team.agent_groups, team.learners, [hands, scout], 0)
    (buffer,) = team.agents[0].compute_advantages(team.learners[0], [hands], 0.0)
    returns = buffer.returns["cost"].view(steps, 2, 3)
    wanted = 3 + 0.5 * (64 + 32) / 2
    if steps > LENGTH and not limit:
        assert returns[6, :, 2].tolist() == [1, 1]
        wanted = 1
        for cost, next_value in ((2, 48), (3, 160 / 3), (3, 160 / 3), (3, 48)):
            wanted = cost + 0.5 * (next_value + wanted) / 2
    assert returns[2, :, 0].tolist() == pytest.approx([wanted] * 2) and not scout.later_costs["cost"].any()


def test_a_wrappers_state_counts():
    hands, _ = collected(started(agent_toy("Shifts"), wrappers=[agent_toy("AddsState")]))
    assert hands.obs["critic_vector"][2, 1, 0].tolist() == [2, -2]


def test_agents_whose_keys_differ_in_order_share_no_policy_and_a_late_one_gets_its_offset():
    train_tiny(agent_toy("Duck"), "run")
    groups = dppo.load_policy("run").groups
    assert list(groups) == ["early", "late"]
    assert groups["late"].interface.observations.rescalings[("observation",)].shift.tolist() == [1e9 + 3]


def test_a_policy_is_refused_for_agents_in_another_order(capsys):
    train_tiny(agent_toy("Reversed"), "run")
    assert "the agents are in another order" in refusal(capsys, "eval", "run", "--env-kwargs", "reverse=true")
    with pytest.raises(dppo.InputError, match="the agents are in another order"):
        train_tiny(agent_toy("Reversed(reverse=True)"), "second", init_from="run")


def test_a_critic_sees_the_state_or_all_observations_or_only_its_agents():
    hands, _ = collected(started(agent_toy("WithState")))
    assert hands.obs["critic_vector"][2, 1, 0].tolist() == [2, -1]
    truncated = hands.truncated[hands.ended]
    assert hands.final_obs["critic_vector"][truncated, 0].tolist() == [[5, -1]] * 2
    assert hands.final_obs["vector"][truncated, 0, :2].tolist() == [[1, 5]] * 2

    hands, scout = collected(started(agent_toy("Shifts(images=True)"), cnn_channels=[2], cnn_features=2))
    seen = scout.obs["critic_vector"][3, 0, 0]
    assert (seen[:4].tolist(), seen[4:6].tolist(), seen[12:].tolist()) == (
        [0] * 4,
        [1, 3],
        [3, 3, 0, 1, 0, 1],
    )
    assert scout.obs["critic_discrete"][3, 0, 0].tolist() == [0, 8 + 3, 16]
    assert hands.obs["discrete"][4, 1:3, 0].tolist() == [[4, 8 + 1], [4, 8 + 2]]
    assert hands.obs["image/observation/view"][4, 1:3].mean((1, 2, 3, 4)).tolist() == [14, 24]
    assert scout.final_obs["critic_vector"][0, 0, -4:].tolist() == [
        0,
        0,
        1,
        1,
    ]  # it is still there when truncated

    assert collected(started(agent_toy("WithState"), centralized_critic=False))[1].obs.keys() == {"vector"}


@pytest.mark.parametrize("kernels", [True, False])
def test_the_stored_log_probabilities_are_those_of_each_agents_own_policy(kernels):
    team = started(agent_toy("Shifts(masks=True)"), memory="lstm", frames=3, rollout_steps=9, kernels=kernels)
    assert bool(team.bodies[0].acting_model.compiled) == kernels
    for _ in range(2):
        for body, rollout in zip(team.learners, collected(team), strict=True):
            now = body.rollout_buffers([rollout])[0].current_log_probs().reshape(rollout.valid.shape)
            np.testing.assert_allclose(now[rollout.valid], rollout.log_probs[rollout.valid], atol=1e-6)


def test_steps_are_the_envs_and_metrics_have_the_team_and_each_group(capsys):
    train_tiny(agent_toy("Shifts"), "run", validate_every=80, video=True, cost_limit=100)
    last, hands = rows("run")[-1], sum(RETURNS.values()) - RETURNS["scout"]
    assert last["steps"] == 160 and last["episode/length_mean"] == LENGTH
    for prefix in ("", "validation/"):
        assert (
            last[f"{prefix}final_info/return/hand_mean"],
            last[f"{prefix}final_info/return/scout_mean"],
        ) == (
            hands,
            RETURNS["scout"],
        )
    assert last["episode/return_mean"] == last["validation/return_mean"] == sum(RETURNS.values())
    assert last["episode/cost_mean"] == 17  # one for each agent in each step's infos
    assert last["cost/multiplier"] == last["body/scout/cost/multiplier"] == last["body/hand/cost/multiplier"]
    assert (
        "body/hand/policy/kl_mean" in last
        and answer(capsys, "eval", "run")["final_info"]["return/hand"] == hands
    )
    assert "return/scout" in printed(capsys, "eval", "run", "--video", "film.mp4")
    assert "can't play alone" in printed(capsys, "eval", "run", "--body", "hand", code=2)


def test_a_shared_policy_knows_which_agent_it_plays():
    train_tiny(agent_toy("Roles"), "run", steps=1600, lr=0.02)
    assert dppo.load_policy("run").act({0: [0], 1: [0]}) == {0: 0, 1: 1}


@pytest.mark.slow
def test_a_limit_binds_the_teams_cost():
    """Each agent's first choice costs 1, so within 0.5 for both the best return is 2.5."""
    options = {"num_envs": 32, "rollout_steps": 16, "steps": 60_000, "lr": 0.01, "cost_limit": 0.5}
    train_tiny(agent_toy("Roles(temptation=2)"), "run", **options)
    last = rows("run")[-10:]
    assert np.mean([row["episode/cost_mean"] for row in last]) <= 0.5
    assert np.mean([row["episode/return_mean"] for row in last]) > 2.2


@pytest.mark.slow
def test_the_saved_policies_and_their_graphs_act_as_validation_does(capsys):
    """With memory, a window, masks, a late start, and a clock whose digits float32 would lose."""
    options = {"memory": "gru", "frames": 2, "lr": 0.03, "env_kwargs": {"masks": True, "clock": 1e9}}
    train_tiny(agent_toy("Shifts"), "run", **options)
    printed(capsys, "export", "run", "--out", "team.safetensors")
    printed(capsys, "export", "run", "--out", "team.onnx")
    policy = dppo.load_policy("team.safetensors")
    joint, joint_env = (
        dppo.Policy(dppo.policy.files.read_policy_state("run")),
        EnvFactory(dppo.load_policy("run").config).single(),
    )
    assert joint.interface.observations.rescalings.keys() == {
        ("observations", f"hand_{k}", "seen") for k in range(3)
    }
    graph, states = onnxruntime.InferenceSession("team-hand.onnx"), {}
    assert json.loads(graph.get_modelmeta().custom_metadata_map["agents"]) == ["hand_0", "hand_1", "hand_2"]
    env = Shifts(**options["env_kwargs"])
    (obs, infos), seen = env.reset(seed=1), joint_env.reset(seed=1)
    with pytest.raises(dppo.InputError, match="pass info too"):
        policy.act(obs)
    policy.reset()
    while env.agents:
        actions, wanted = policy.act({agent: obs[agent] for agent in env.agents}, infos), joint.act(*seen)
        for agent in env.agents:
            np.testing.assert_allclose(actions[agent], wanted[agent], atol=1e-6)
            if agent != "scout":
                inputs = {f"obs/observation/{key}": np.array([value]) for key, value in obs[agent].items()}
                inputs |= {
                    "obs/agent": np.array([int(agent[-1])]),
                    "action_mask": infos[agent]["action_mask"][None],
                }
                blank = np.zeros((1, graph.get_inputs()[-1].shape[1]), np.float32)
                action, states[agent] = graph.run(None, inputs | {"state": states.get(agent, blank)})
                assert action[0] == actions[agent]
        (obs, *_, infos), step = (
            env.step({agent: wanted[agent] for agent in env.agents}),
            joint_env.step(wanted),
        )
        seen = step[0], step[-1]
    with pytest.raises(dppo.InputError, match="plays no agent 'hand_3'"):
        policy.act({"hand_3": None})


def test_a_new_run_takes_each_groups_weights_and_units():
    env = agent_toy("Shifts(clock=1e9)")
    train_tiny(env, "first")
    train_tiny(env, "second", init_from="first", lr=0, seed=1)
    first, second = dppo.load_policy("first"), dppo.load_policy("second")
    for ours, theirs in zip(first.model.parameters(), second.model.parameters(), strict=True):
        assert (ours == theirs).all()
    shifts = [
        [r.shift.tolist() for r in p.interface.observations.rescalings.values()] for p in (first, second)
    ]
    assert shifts[0] == shifts[1] != []


def test_public_envs_are_taken_in_each_of_their_forms(capsys):
    hashes = {
        train_tiny(env, f"run-{number}").weights_sha256
        for number, env in enumerate(
            [
                "mpe2.simple_speaker_listener_v4:parallel_env",
                "mpe2.simple_speaker_listener_v4:env",
                simple_speaker_listener_v4.parallel_env,
            ]
        )
    }
    assert len(hashes) == 1 and list(dppo.load_policy("run-0").groups) == ["speaker", "listener"]
    report = printed(capsys, "check", "mpe2.simple_tag_v4:parallel_env", "--steps", 30)
    assert "adversary: adversary_0, adversary_1, adversary_2" in report and "warning" not in report


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("pettingzoo.classic.tictactoe.tictactoe:env", {}, "turn-based AEC env"),
        ("Shifts", {"algo": "sac", "epochs": 1, "minibatches": 1, "warmup_steps": 8}, "and not by sac"),
        ("Shifts", {"algo": "mappo"}, "--algo ppo is MAPPO"),
        ("Shifts", {"curiosity": "rnd"}, "takes no --curiosity"),
        ("Shifts", {"shared_network": True}, "needs --no-centralized-critic"),
        ("Shifts", {"agent_groups": ["a=*"]}, "hand_0 and scout can't share a policy"),
        ("Shifts", {"agent_groups": ["a=hand"]}, "has no agent 'hand'"),
        ("Shifts", {"agent_groups": ["a=hand_*", "b=hand_1"]}, "puts hand_1 in both a and b"),
        ("Shifts", {"agent_groups": ["hand_0"]}, "NAME=AGENT"),
        (["CartPole-v1", agent_toy("Shifts")], {"hidden": [8, 8]}, "a run of its own"),
        ("gymnasium:CartPole-v1", {"centralized_critic": False}, "needs an env with several agents"),
        ("Faulty(fault='vanishes')", {}, "hand_0 left .* neither terminated nor truncated"),
        ("Faulty(fault='no last observation')", {}, "no observation for hand_1"),
        ("Faulty(fault='stranger')", {}, "'ghost' has joined"),
        ("Faulty(fault='nan')", {}, "reward for scout is nan"),
        ("Faulty(fault='late mask')", {}, "gave none at its reset"),
        ("Faulty(fault='paid when gone')", {}, "hand_0 gets a reward of 1 while it is absent"),
        ("Faulty(fault='respawns')", {}, "scout ended, stayed in the env's `agents` and came back"),
        ("Shifts(masks=True)", {"action_mask": "action_masc"}, "has 'action_masc'.*action_mask"),
        ("Shifts", {"cost_limit": 1, "cost_critic": False}, "cost needs a critic"),
        ("Faulty(fault='old step')", {}, "terminations, truncations"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, options, message):
    with pytest.raises((dppo.InputError, dppo.TrainingError), match=message):
        train_tiny(agent_toy(env) if isinstance(env, str) and ":" not in env else env, "run", **options)


def test_an_evaluation_with_other_agents_names_them(capsys):
    train_tiny("mpe2.simple_spread_v4:parallel_env", "run")
    message = refusal(capsys, "eval", "run", "--env-kwargs", "N=2")
    assert "the env has the agents agent_0, agent_1, but the policy agent_0, agent_1, agent_2" in message
