"""Every pair of features either works from training to export, or is refused at the start with its reason.

DPPO_MATRIX_SEED draws other cells, and DPPO_MATRIX_ONNX says how many are also traced to ONNX, at seconds each.
"""

import itertools
import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit

import dppo
from dppo.algorithms import ALGORITHMS
from dppo.config.files import to_toml
from dppo.config.refusals import refusal_of
from dppo.config.schema import OPTIONS
from dppo.policy.export import ports
from dppo.policy.export.graph import PolicyStep
from dppo.runs.folder import RunFolder
from dppo.streams.curiosity.stream import MODULES
from tests.commands import run_all
from tests.features import AXES
from tests.matrix import EPISODE, ITERATIONS, REFUSED, SEED, TRAINED, facts_of, is_idle
from tests.pairwise import all_pairs, pairs_of
from tests.support import allowing_unread_options, rows
from tests.toys import Anything

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.xdist_group("combinations")]
AS_ONNX = random.Random(SEED).sample(TRAINED, min(len(TRAINED), int(os.environ.get("DPPO_MATRIX_ONNX", 0))))
ONE_FOR_EACH_REASON = list({refusal_of(cell.facts): cell for cell in REFUSED}.values())


def each(cells):
    return pytest.mark.parametrize("cell", cells, ids=lambda cell: cell.name)


class Launches:
    """Each cell trains whole on one rank, and in pieces: on two ranks, and its last iteration on one."""

    def __init__(self, folder):
        self.folder = folder
        for cell in TRAINED + REFUSED:
            options = cell.options
            if options["algo"] == "distill":
                options["teacher"] = str(folder / "teachers" / cell.name)
                if cell in TRAINED:
                    dppo.train(
                        **cell.options | {"algo": "ppo", "steps": 2 * cell.batch, "out": options["teacher"]}
                    )
            (folder / f"{cell.name}.toml").write_text(to_toml(options))
        starts = {
            f"{cell.name} start": [
                *self.train(cell, "pieces"),
                "--stop-after-steps",
                (ITERATIONS - 1) * cell.batch,
            ]
            for cell in TRAINED + ONE_FOR_EACH_REASON
        }
        self.results = run_all(starts, folder / "two-ranks", ranks=2)
        with ThreadPoolExecutor() as pool:
            for results in pool.map(
                lambda job: run_all(dict(self.share(job)), folder / f"job-{job}"), (0, 1)
            ):
                self.results |= results

    def share(self, job):
        """The commands of one of two processes. A cell's whole run is the other's."""
        for cell in (TRAINED + REFUSED)[1 - job :: 2]:
            yield f"{cell.name} whole", self.train(cell, "whole")
        for cell in TRAINED[job::2]:
            run = self.run(cell, "pieces")
            yield f"{cell.name} resume", self.train(cell, "pieces")
            yield f"{cell.name} eval", ["eval", run, "--episodes", 2, "--sampled", "--json"]
            for body in cell.bodies:
                export = ["export", run, *["--body", body] * bool(body), "--json", "--out"]
                yield f"{cell.name} export {body}", [*export, self.folder / f"{cell.name}-{body}.safetensors"]
                if cell in AS_ONNX and body == cell.bodies[0]:
                    yield f"{cell.name} onnx", [*export, f"{cell.name}.onnx"]

    def answer(self, cell, step):
        result = self.results[f"{cell.name} {step}"]
        assert result.code == 0, (result.err, cell.options)
        return json.loads(result.out)

    def train(self, cell, kind):
        return ["train", "--config", self.folder / f"{cell.name}.toml", "--out", self.run(cell, kind)]

    def run(self, cell, kind):
        return self.folder / kind / cell.name


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    with allowing_unread_options():
        return Launches(tmp_path_factory.mktemp("matrix"))


def test_the_axes_hold_every_choice_that_dppo_offers():
    def offered(option):
        found = {f.options[option] for axis in AXES.values() for f in axis if option in f.options}
        return found | {OPTIONS[option].default}

    assert offered("algo") == set(ALGORITHMS)
    assert offered("curiosity") == {None, *MODULES}
    with_choices = ["memory", "frame_encoder", "distribution", "reward_scaler", "multi_task"]
    for option in [*with_choices, "curiosity_encoder"]:
        assert offered(option) - {None} == set(OPTIONS[option].choices)


def test_every_pair_is_in_a_cell_that_trains_or_in_one_that_is_refused():
    pairs = {frozenset(pair) for pair in all_pairs(AXES.values()) if not is_idle(pair)}
    trained, refused = (set().union(*(pairs_of(c.features) for c in cells)) for cells in (TRAINED, REFUSED))
    listed = {pair for pair in pairs if refusal_of(facts_of(pair))}
    assert trained <= pairs - listed and pairs <= trained | refused
    assert {refusal_of(cell.facts) for cell in REFUSED} == {refusal_of(facts_of(pair)) for pair in listed}

    def clashes(cell):
        return pairs_of(cell.features) & listed

    assert all(any(clashes(cell) == {pair} for cell in REFUSED) for pair in listed)
    # Any other pair that is left out is refused with every algorithm and kind of action that it could have.
    for pair in pairs - listed - trained:
        actions = [f for f in AXES["Actions"] if not any(is_idle((f, own)) for own in pair)]
        actions = list(pair & set(AXES["Actions"])) or actions
        algorithms = list(pair & set(AXES["Algorithm"])) or AXES["Algorithm"]
        needs = {"curiosity": "icm"} if any("curiosity" in own.needs for own in pair) else {}
        cells = ([*pair, algo, action] for algo in algorithms for action in actions)
        assert all(refusal_of(needs | facts_of(cell)) for cell in cells)


@each(TRAINED)
def test_a_cell_trains_alike_on_one_and_two_ranks_and_across_a_resume(launches, cell):
    for step, code in {"whole": 0, "start": 75, "resume": 0}.items():
        result = launches.results[f"{cell.name} {step}"]
        said = re.sub(
            ".* The limit on cost.* is not met.*\n", "", result.err
        )  # as is true after so few steps
        assert (result.code, said) == (code, ""), f"{step}: {result.err}\n{cell.options}"
    whole, pieces = (RunFolder(launches.run(cell, kind)).info() for kind in ("whole", "pieces"))
    assert (whole.status, whole.launches, pieces.status, pieces.launches) == ("finished", 1, "finished", 2)
    assert pieces.weights_sha256 == whole.weights_sha256
    table = rows(whole.run)
    assert rows(pieces.run) == table

    # Equal weights prove nothing unless each part of each body learned, before the stop and after it.
    wanted = ["update/grad_norm_mean"]
    wanted += ["cost/multiplier"] * ("cost_limit" in cell.facts)
    wanted += ["curiosity/forward_loss_mean"] * ("curiosity" in cell.facts)
    assert len(table) == ITERATIONS
    for row, body, name in itertools.product(table[-2:], cell.bodies, wanted):
        assert row[f"body/{body}/{name}" if body else name] > 0


@each(TRAINED)
def test_a_cell_evaluates_and_its_exports_act_as_its_run_does(launches, cell):
    scores = launches.answer(cell, "eval")
    for body, arguments in zip(cell.bodies, cell.envs, strict=True):
        own = dppo.load_policy(launches.run(cell, "pieces"), body=body)
        exported = dppo.load_policy(launches.answer(cell, f"export {body}")["file"])
        env, score = TimeLimit(Anything(**arguments), EPISODE), scores["bodies"][body] if body else scores
        returns = [play(env, seed, own, exported, greedy=False) for seed in score["seeds"]]
        assert returns == pytest.approx(score["returns"])
        play(env.unwrapped, score["seeds"][0], own, exported, greedy=True)
    if cell in AS_ONNX:
        assert launches.answer(cell, "onnx")["verified_actions"] > 0


@each(REFUSED)
def test_a_refused_cell_says_why_and_writes_nothing(launches, cell):
    options = {name: value for feature in cell.features for name, value in feature.options.items()}
    reason = re.escape(
        (refusal_of(options) or refusal_of(cell.facts)).reason
    )  # the spaces are known only later
    pattern = re.sub(r"\\{(\w+)\\}", lambda blank: cell.facts.get(blank[1], ".+"), reason)
    for step in ["whole"] + ["start"] * (cell in ONE_FOR_EACH_REASON):
        code, out, err = launches.results[f"{cell.name} {step}"]
        assert (code, out) == (2, "") and re.fullmatch(f"dppo: error: {pattern}\n", err), (err, cell.options)
    assert not launches.run(cell, "whole").exists() and not launches.run(cell, "pieces").exists()


def play(env, seed, own, exported, greedy):
    """An episode's return. The export must take each of the run's actions; if greedy, so must ONNX's source."""
    (obs, info), total, over = env.reset(seed=seed), 0.0, False
    graph = Graph(exported) if greedy else None
    own.reset(seed)
    exported.reset(seed)
    while not over:
        action = own.act(obs, info, greedy=greedy)
        np.testing.assert_equal(exported.act(obs, info, greedy=greedy), action)
        if graph:
            graph.check(obs, info, action)
        obs, reward, terminated, truncated, info = env.step(action)
        total, over = total + reward, terminated or truncated
    return total


class Graph:
    """The module that an ONNX export traces, run as it is: tracing takes seconds."""

    def __init__(self, policy):
        self.policy, self.step = policy, PolicyStep(policy)
        self.state = self.step.blank_state(1)

    @torch.no_grad()
    def check(self, obs, info, action):
        given = ports.observation_arrays(self.policy.interface, obs)
        given |= {ports.ACTION_MASK: info["action_mask"] > 0} if "action_mask" in info else {}
        given = {name: values[None] for name, values in given.items()} | self.state
        values = self.step([torch.tensor(given[name]) for name in self.step.input_names])
        outputs = {name: value.numpy() for name, value in zip(self.step.output_names, values, strict=True)}
        self.state = self.state and {ports.STATE: outputs[ports.NEXT_STATE]}
        for path, wanted in ports.action_arrays(self.policy.action_space, action):
            found = outputs[ports.port_name(ports.ACTION, path)][0]
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4, strict=True)
