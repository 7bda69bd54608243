import tomllib
from importlib import resources

import pytest

from dppo import Config, InputError
from dppo.cli.options import parse_train_arguments
from dppo.config.algorithms import BUILT_IN, preset_tables
from dppo.config.files import read_config, to_toml
from dppo.config.resolve import new_config, preset_values, resumed_config
from tests.features import AXES

CLEAN = 'steps = 1000000\nlr = 0.0003\nnum_envs = 64\nhidden = [32, 16]\npopart = true\nmemory = "gru"\n'
VALUES = {"steps": 10**6, "lr": 3e-4, "num_envs": 64, "hidden": (32, 16), "popart": True, "memory": "gru"}


def read(tmp_path, content):
    path = tmp_path / "mes réglages.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        "# réglé, 設定\n" + CLEAN,
        CLEAN.replace("num_envs", "num-envs"),
        CLEAN.replace("true", "True").replace('"gru"', "GRU"),
        CLEAN.replace('"gru"', "\u201cgru\u201d").replace(" = ", "\u00a0= "),
        *(
            CLEAN.replace("1000000", n)
            for n in ("1e6", "1_000_000", "1M", '"1M"', "1000k # a note", "1,000,000")
        ),
        *(CLEAN.replace("0.0003", n) for n in ("3e-4", ".0003", '"3E-4"')),
        *(CLEAN.replace("[32, 16]", n) for n in ("32 16", "(32, 16)", "32, 16", "[32,\n16,]")),
    ],
)
def test_files_as_people_save_them_read_like_the_clean_one(tmp_path, content):
    assert read(tmp_path, content) == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr = 0,001", "réglages.toml: lr: the comma"),
        ("steps = 1,000", "steps: the comma"),
        ("steps = 100.000", "steps: the point"),
        ("lr = 1m", "thousandths or millions"),
        ("cost_limit = 2,5", "one number or two"),
        ('time_limit = "10:00"', "hours or minutes"),
        ("num_env = 3", "num_env: unknown option. Did you mean num_envs?"),
        ("num_envs = 3\nnum-envs = 4", "set twice"),
        ("lr = 1\nlr = 2", "line 2.*set twice"),
        ("[train]\nlr = 1", "top-level keys"),
        ("gamma = 1.5", "gamma: must be at most 1"),
        ("lr = nan", "finite number"),
        ("epochs = 2.5", "whole number"),
        ("epochs = true", "finite number"),
        ('memory = "lsmt"', "Did you mean lstm?"),
        ('env = "open', "not valid TOML"),
        ("just words", "line 1"),
        ("[env_kwargs]\na = 1\n[env_kwargs]", "line 3.*set twice"),
        ("hidden = [1,\nlr = 2\n", "line 2.*not valid TOML"),
        *(
            (text.encode(encoding), "réglages.toml is not UTF-8 text. Save it as UTF-8")
            for text, encoding in [
                (CLEAN, "utf-16"),
                (CLEAN, "utf-16-le"),
                ("# réglé", "cp1252"),
                ('out = "опыт"', "cp1251"),
                ('out = "実験"', "shift-jis"),
            ]
        ),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_flags_read_like_files():
    argv = ["--popart", "Hopper-v5", "--steps=1M", "--num_envs", "64", "--lr", "3e-4", "--hidden", "32", "16"]
    assert parse_train_arguments([*argv, "--memory", "gru"]) == VALUES | {"env": "Hopper-v5"}
    given = parse_train_arguments(
        ["--env-kwargs", "a=1e-3", "b=False", "c=x y", "d=[1,2]", "e=None", "--no-video"]
    )
    assert given == {
        "env_kwargs": {"a": 0.001, "b": False, "c": "x y", "d": [1, 2], "e": None},
        "video": False,
    }
    assert parse_train_arguments(
        ["--time-limit", "1h30m", "--hang-timeout", "0:01:05", "--log-std", "-1e-1"]
    ) == {
        "time_limit": 5400,
        "hang_timeout": 65,
        "log_std": -0.1,
    }


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "a.toml").write_text("gae_lambda = 0.5\nepochs = 3\n[env_kwargs]\nx = 1\ny = 1")
    argv = ["Ant-v5", "--config", "a.toml", "--epochs", "2", "--env-kwargs", "y=2"]
    config = new_config(parse_train_arguments(argv))
    assert (config.gamma, config.gae_lambda, config.epochs, config.env_kwargs) == (
        0.98,
        0.5,
        2,
        {"x": 1, "y": 2},
    )
    assert new_config(parse_train_arguments([*argv, "--no-preset"])).gamma == 0.99


def test_files_named_in_a_config_are_found_beside_it(tmp_path):
    (folder := tmp_path / "é x").mkdir()
    (folder / "mine.py").touch()
    (folder / "a.toml").write_text('env = "mine.py:Env"')
    assert read_config(folder / "a.toml") == {"env": f"{folder}/mine.py:Env"}


def test_a_saved_config_reads_back_the_same(tmp_path):
    config = Config(env="a", env_kwargs={"x": None, "y": (1, {"z": "none"})}, hidden=(), max_grad_norm=None)
    assert Config(**read(tmp_path, to_toml(config.saved_values()))) == config


def test_every_preset_is_a_valid_config():
    for file in (resources.files("dppo.config") / "presets").iterdir():
        for env, table in tomllib.loads(file.read_text()).items():
            given = {"env": env, "algo": file.name.removesuffix(".toml")}
            assert new_config(given).gamma == table.get("gamma", new_config(given).gamma)
            memory = None if BUILT_IN[given["algo"]].off_policy else "gru"
            assert new_config(given | {"cost_limit": (25,), "memory": memory}).cost_limit == (25,)


@pytest.mark.slow
def test_no_preset_of_ppo_refuses_a_feature_that_the_defaults_take():
    def is_taken(given):
        try:
            return bool(new_config(given))
        except InputError:
            return False

    features = [
        feature.options for axis in AXES.values() for feature in axis if "algo" not in feature.options
    ]
    for options in features:
        by_default = is_taken({"env": "other", **options})
        for env in (env for env in preset_tables("ppo") if env.endswith("-v5")):
            assert is_taken({"env": env, **options}) == by_default, (env, options)
            assert new_config({"env": env}).num_envs >= Config(env=env).num_envs  # so as many ranks fit


def test_a_resume_names_each_change_and_lets_free_options_through(tmp_path):
    saved = Config(env="a", lr=0.1, shards=2, preset=False).saved_values()
    with pytest.raises(InputError, match=r"  hidden: 64 64 -> 8\n  lr: 0.1 -> 0.2\n"):
        resumed_config(saved, {"lr": 0.2, "hidden": (8,), "steps": 5}, tmp_path)
    resumed = resumed_config(saved, {"steps": 5, "hang_timeout": 9}, tmp_path)
    assert (resumed.config.steps, resumed.config.lr, resumed.kept) == (5, 0.1, ["lr"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 9, "num_envs": 4}, "--num-envs 9"),
        ({"cost_limit": [1, 2]}, "--cost-limit has 2 values"),
        ({"cost_keys": ["heat"]}, "add --cost-limit"),
        ({"popart": True, "critic": False}, "PopArt"),
        ({"frame_encoder": "gru"}, "--frames"),
        ({"shared_network": True, "critic_keys": ["a"]}, "critic of its own"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Config(env="a", **options)


def test_the_general_preset_serves_only_envs_that_have_no_settings_of_their_own():
    general = [new_config({"env": env}) for env in ("my.py:Env", "Hopper-v5")]
    general.append(new_config({"env": "my.py:Env", "cost_limit": (25,)}))
    others = [{"env": "Ant-v5"}, {"env": "Ant-v5", "cost_limit": (25,)}, {"env": "a", "preset": False}]
    others += [{"env": "a", "algo": "a2c"}, {"env": "ALE/Pong-v5"}, {"env": "a", "curiosity": "rnd"}]
    assert all(config.layer_norm and config.gamma == 0.995 for config in general)
    assert not any(new_config(given).layer_norm for given in others)
    assert not new_config({"env": "a"}, {"lr": 0.1}).layer_norm
    assert new_config({"env": "a", "critic": False}).reward_scaler == "return"


def test_a_preset_can_build_on_the_general_one():
    config = new_config({"env": "a"}, {"general": True, "gamma": 0.9})
    assert (config.layer_norm, config.stagger, config.gamma) == (True, True, 0.9)
    with pytest.raises(InputError, match="general must be True or False.*'false'"):
        new_config({"env": "a"}, {"general": "false"})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"num_envs": 127}, (64, 8, 6e-4, 1_000_000)),
        ({"num_envs": 128}, (32, 8, 8.5e-4, 1_400_000)),
        ({"num_envs": 1024}, (16, 16, 1.2e-3, 2_800_000)),
        ({"num_envs": 1024, "lr": 1e-4, "steps": 5}, (16, 16, 1e-4, 5)),
        ({"num_envs": 1024, "minibatches": 2}, (64, 2, 6e-4, 1_000_000)),
        ({"num_envs": 1024, "memory": "gru"}, (64, 32, 1.2e-3, 2_900_000)),
    ],
)
def test_the_preset_follows_the_number_of_envs(given, expected):
    config = new_config({"env": "a", **given})
    assert (config.rollout_steps, config.minibatches, config.lr, config.steps) == expected


def test_a_presets_popart_gives_way_to_either_flag_that_contradicts_it():
    assert preset_values({"env": "a"})["reward_scaler"] == "popart"
    assert "reward_scaler" not in preset_values({"env": "a", "popart": False})
    assert preset_values({"env": "a"}, {"popart": True}) == {"popart": True}
    assert preset_values({"env": "a", "reward_scaler": "return"}, {"popart": True}) == {}
