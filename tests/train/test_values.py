"""A value arrives as it was meant, however it is spelled and whichever command carries it."""

import datetime
import math
import signal
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import entity_envs
from entity_envs import EntityError, EntitySpec
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.settings.resolving import resolve
from entity_marl.store.folder import RunFolder
from entity_marl.sweeps.file import SweepFile
from entity_marl.sweeps.plan import plan
from tests.train.faults import faulty
from tests.train.test_resume import stopped
from train.cli import main, parse

ANY, TYPED = (f"{__name__}:{name}" for name in ("takes_anything", "typed"))
RECEIVED = []


def takes_anything(**options):
    RECEIVED.append(options)
    return entity_envs.make("exchangeable/scavenger", max_steps=5)


def endless():
    env = faulty()
    env.unwrapped.step = lambda action: (np.ones(1), 0.0, False, False, {})
    return env


def typed(n: "int | None" = None, foods=5, scale: float = 1, gain=1, hard=False, mode="a", size=(1, 1), free=None):
    raise AssertionError("only its signature is read")


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(command):
    name, *arguments = command.split()
    return parse(name, arguments)


def from_file(text, *flags):
    Path("a.toml").write_text(text)
    return parse("train", ["--config", "a.toml", *flags])


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *[("1e3", 1000), ("1.5e3", 1500), ("100k", 100_000), ("2.5M", 2_500_000), ("1.5K", 1500), ("007", 7)],
        *[("1_000", 1000), ("100,000", 100_000), ("1,500", 1500), ("1,234,567", 1_234_567), ("1,050", 1050)],
    ],
)
def test_a_count_is_spelled_alike_everywhere(text, count):
    found = [
        settings(f"train --steps {text}").steps,
        settings(f"train --seed {text}").seed,
        settings(f"train --eval-episodes={text}").eval_episodes,
        settings(f"eval run --episodes {text}").episodes,
        settings(f"sweep file --cores {text}").cores,
        settings(f"check mpe/simple --env-arg max_cycles={text}").env_arg["max_cycles"],
        settings(f"eval run --env-arg max_cycles={text}").env_arg["max_cycles"],
        *settings(f"eval run --env {TYPED} --env-arg n={text} foods={text}").env_arg.values(),
        resolve(settings(f"train mpe/simple --algo-arg n_steps={text}")).algo_arg["n_steps"],
        resolve(settings(f"train mpe/simple --net-arg hidden_size={text}")).net_arg["hidden_size"],
        from_file(f'steps = "{text}"').steps,
        from_file(f'env_arg.n = "{text}"', TYPED).env_arg["n"],
    ]
    assert [(type(each), each) for each in found] == [(int, count)] * len(found)


@pytest.mark.parametrize("text", ["100.000", "true", "1,5", "0,5", "0,500", "1.000,5", "2,5M"])
@pytest.mark.parametrize(
    "flags",
    ["mpe/simple --steps ", "mpe/simple --seed ", "mpe/simple --algo-arg n_steps=", f"{TYPED} --env-arg foods="],
)
def test_what_is_no_count_is_refused(flags, text):
    with pytest.raises(EntityError, match=f"(?i)Wrong value {text} for"):
        resolve(settings(f"train {flags}{text}"))


@pytest.mark.parametrize(
    "text", ["steps = 100.000", 'steps = "1e999"', 'steps = "100.000"', "steps = true", "warmup = true"]
)
def test_it_is_refused_in_a_file_too(text):
    with pytest.raises(EntityError, match="Wrong value"):
        from_file(text)


@pytest.mark.parametrize(
    "flags",
    [
        "--warmup 0,5",
        "--worker-timeout 1,500",
        "--algo-arg gamma=0,99",
        "--env-arg radius=1,5",
        "--algo-arg gamma=true",
    ],
)
def test_a_decimal_comma_or_a_boolean_is_no_number(flags):
    with pytest.raises(EntityError, match="Wrong value"):
        resolve(settings(f"train mpe/simple_spread {flags}"))


@pytest.mark.parametrize(
    ("text", "value"),
    [("false", False), ("False", False), ("no", False), ("OFF", False), ("true", True), ("Yes", True), ("on", True)],
)
def test_a_boolean_is_spelled_alike_everywhere(text, value):
    found = [
        settings(f"train --anneal {text}").anneal,
        settings(f"train --gif {text} mpe/simple").gif,
        settings(f"sweep file --dry-run={text}").dry_run,
        settings(f"inspect mpe/simple --env-arg continuous_actions={text}").env_arg["continuous_actions"],
        settings(f"train {TYPED} --env-arg hard={text}").env_arg["hard"],
        from_file(f'gif = "{text}"').gif,
    ]
    assert all(each is value for each in found)
    config = TrainConfig.from_dict(settings(f"train mpe/simple --algo ippo --net-arg recurrent={text}").to_dict())
    assert resolve(config) == resolve(replace(config, net_arg={"recurrent": value}))


def test_a_flag_of_none_undoes_a_files_setting():
    config = from_file('preset = "paper"\nwarmup = 0.5', "--preset", "none", "--warmup", "None", "--label", "100k")
    assert (config.preset, config.warmup, config.label) == (None, None, "100k")


def test_a_flag_overrides_the_file_even_with_the_default_value():
    text = 'seed = 3\ngif = false\ncompile = true\nnet = "geo"\nteams = "red"\ncallback = "a:b"\nframes = 2'
    config = from_file(text, "--seed=0", "--gif", "--no-compile", "--net", "auto", "--teams", "--callback", "none")
    assert config.to_dict() == TrainConfig(frames=2).to_dict()


def test_a_run_may_be_named_like_a_boolean():
    Path("1").mkdir()
    command = settings("eval --json 1")
    assert (command.json, command.dir) == (True, Path("1"))


@pytest.mark.parametrize(
    ("pair", "value"),
    [
        *[("mode=no", "no"), ("mode=100k", "100k"), ("mode=1,050", "1,050"), ('mode={"a":true}', '{"a":true}')],
        *[("scale=1e2", 100.0), ("scale=100.000", 100.0), ("scale=2k", 2000.0), ("scale=inf", math.inf)],
        *[("gain=1.125", 1.125), ("gain=true", True), ("foods=auto", "auto")],
        *[("size=3,4", (3, 4)), ("size=100,200", (100, 200)), ("free=1,2,3", (1, 2, 3)), ("free=100,000", 100_000)],
        *[("free=no", "no"), ("free=3m", "3m"), ("free=1e2", 100.0), ("free=nan", "nan"), ("free=[1,none]", [1, None])],
    ],
)
def test_a_factorys_own_types_decide(pair, value):
    [found] = settings(f"train {TYPED} --env-arg {pair}").env_arg.values()
    assert repr(found) == repr(value)


def test_a_pair_that_may_be_a_decimal_gets_a_warning_of_one_line(capsys):
    assert main(["inspect", ANY, "--env-arg", "size=1,5"]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("entity-marl: warning: size=1,5 is read as the pair (1, 5)")


def test_a_warning_of_another_package_keeps_its_form(monkeypatch, capsys):
    monkeypatch.setattr("train.cli.Inspect.run", lambda _: warnings.warn("theirs", stacklevel=1))
    with pytest.warns(match="theirs"):
        assert main(["inspect", ANY]) == 0
    assert not capsys.readouterr().err


def test_check_can_be_told_that_a_game_has_no_episodes(capsys):
    command = ["check", f"{__name__}:endless", "--steps", "5"]
    assert main(command) == 1
    assert "No episode ended" in capsys.readouterr().err
    assert main([*command, "--no-episodic"]) == 0


def test_a_closed_pipe_needs_no_sigpipe(monkeypatch):
    def run(_):
        raise BrokenPipeError

    monkeypatch.delattr(signal, "SIGPIPE", raising=False)
    monkeypatch.setattr("train.cli.List.run", run)
    with Path("out").open("w") as out:
        monkeypatch.setattr("sys.stdout", out)
        assert main(["list"]) == 141


ODD = {
    "hyphens": {"a-b": {"c-d": 1}},
    "numbered": {1: 2, 3: None},
    "text": "none",
    "null": None,
    "pair": (1, (2, [3])),
    "holes": [1, None, "none", {"a": None}],
    "words": ["none", "no", "1e2"],
    "ordered": {"red": {"n": 1}, "blue": 2},
    "endless": [math.inf, (-math.inf, math.nan)],
    "unknown": [math.nan],
    "members": {1, 2},
    "raw": b"\xff",
    "empty": {},
    "nothing": (),
    "escape": {"$python": "1"},
}


@pytest.mark.slow
def test_a_factory_gets_the_very_value_from_every_command():
    def received():
        found = {repr(sorted(each.items())) for each in RECEIVED}
        RECEIVED.clear()
        return found

    received()
    expected = {repr(sorted(ODD.items()))}
    pairs = " ".join(f"{name}={value!r}".replace(" ", "") for name, value in ODD.items())
    stopped(f"{ANY} --algo a2c --env-arg {pairs}", "run")
    assert received() == expected
    for command in [
        f"resume run --env {ANY}",
        f"eval run --env {ANY} --episodes 1",
        f"train {ANY} --config run/config.toml --steps 10",
    ]:
        assert main(command.split()) == 0
        assert received() == expected
    Path("copy.toml").write_bytes(Path("run/config.toml").read_bytes())
    [planned] = plan(SweepFile(Path("copy.toml")), Path("runs"))
    assert repr(sorted(planned.config.env_arg.items())) in expected


def test_dates_are_kept_and_what_cannot_be_is_refused_before_a_folder_is_made():
    config = from_file("env_arg = { day = 2024-02-01, at = [07:30:00] }", ANY)
    with RunFolder.create(Path("run"), config, EntitySpec()) as run:
        assert run.config().env_arg == {"day": datetime.date(2024, 2, 1), "at": [datetime.time(7, 30)]}
    with (
        pytest.raises(EntityError, match=r"rule=.* can't be recorded"),
        RunFolder.create(None, replace(config, env_arg={"rule": len}), EntitySpec()),
    ):
        pass
    assert not Path("runs").exists()


def test_a_grid_takes_the_null_and_every_spelling():
    Path("sweep.toml").write_text(f"""
        env = "{TYPED}"
        env-arg = {{ free = {{ a-b = [1e2, "no"] }}, mode = "no" }}
        grid = {{ algo-arg.target-kl = ["none", 0.1], env_arg.n = ["1k", 1e2] }}
    """)
    configs = [resolve(run.config) for run in plan(SweepFile(Path("sweep.toml")), Path("runs"))]
    assert {(c.algo_arg["target_kl"], repr(c.env_arg["n"])) for c in configs} == {
        (kl, n) for kl in (None, 0.1) for n in ("1000", "100")
    }
    assert all(repr((c.env_arg["free"], c.env_arg["mode"])) == "({'a-b': [100.0, 'no']}, 'no')" for c in configs)


def test_keywords_of_our_own_parts_may_still_have_hyphens():
    config = from_file('env = "mpe/simple"\nalgo = "qmix"\npolicy-arg.mixer-kwargs.hyper-size = 4')
    assert resolve(config).policy_arg["mixer_kwargs"] == {"hyper_size": 4}


def test_a_released_run_keeps_none_as_text_in_a_list_and_its_factory_is_not_imported():
    with RunFolder.create(Path("run"), TrainConfig(env="absent:make", env_arg={"a": "no"}), EntitySpec()) as run:
        run.config_file.write_text(run.config_file.read_text().replace('a = "no"', 'a = "no"\nb = ["none"]'))
    assert run.config().env_arg == {"a": "no", "b": ["none"]}
    assert parse("train", [ANY, "--config", "run/config.toml"]).env_arg == {"a": "no", "b": ["none"]}


def test_tables_of_settings_merge_at_every_depth_but_an_options_own_dict_is_replaced():
    lower = {
        "team_arg": {"prey": {"algo_arg": {"gamma": 0.5, "target_kl": 1}}},
        "policy_arg": {"critic_kwargs": {"heads": 2}},
        "env_arg": {"N": 2, "prices": {"tea": 1}},
    }
    upper = {
        "team_arg": {"prey": {"net": "geo", "algo_arg": {"target_kl": None}}},
        "policy_arg": {"critic_kwargs": {"n_layers": 1}},
        "env_arg": {"prices": {"rice": 2}},
    }
    assert merged(lower, upper) == {
        "team_arg": {"prey": {"net": "geo", "algo_arg": {"gamma": 0.5, "target_kl": None}}},
        "policy_arg": {"critic_kwargs": {"heads": 2, "n_layers": 1}},
        "env_arg": {"N": 2, "prices": {"rice": 2}},
    }
    assert lower["policy_arg"] == {"critic_kwargs": {"heads": 2}}


@pytest.mark.parametrize(
    ("flags", "value"),
    [
        *[("", None), ("--anneal none", None), ("--no-anneal", False), ("--anneal no", False)],
        *[("--anneal", True), ("--anneal --seed 1", True), ("--anneal mpe/simple", True)],
    ],
)
def test_a_switch_that_may_be_unset_is_given_like_any_other(flags, value):
    assert parse("train", flags.split()).anneal is value
