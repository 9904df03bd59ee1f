"""The command line, as a user types it."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest
from imageio_ffmpeg import count_frames_and_secs
from PIL import Image

import policies
from entity_envs import make_vec
from entity_marl.settings import names
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.settings.resolving import resolve
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.metrics import read_metrics
from entity_marl.trained import EVALUATION_SEED
from policies.networks.catalogue import BUILT_IN
from train.cli import main, parse

TINY = ["--steps", "200", "--worlds", "2", "--workers", "0", "--eval-episodes", "4"]
TASK = "tests.policies.tasks:pick_weakest"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "é run"
    flags = ["--env-arg", "max_cycles=5", "--algo-arg", "n_steps=25", "--net-arg", "n_layers=2"]
    assert main(["train", "mpe/simple_spread", *TINY, *flags, "--out", str(path)]) == 0
    return path


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert main(["eval", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_run_folder_is_whole_and_counts_world_steps(run):
    config = tomllib.loads((run / "config.toml").read_text())
    assert (config["algo_arg"]["clip_range"], config["net_arg"]["pooling_heads"]) == (0.2, 4)
    assert {"torch", "mpe2", "adapter"} <= json.loads((run / "run.json").read_text())["versions"].keys()
    last = read_metrics(run / "metrics.csv")[-1]
    assert (last["steps"], last["episodes"]) == (200, 40)
    assert any((run / "tensorboard").iterdir())
    assert Image.open(run / "curve.png").width > 400
    assert Image.open(run / "team.gif").n_frames > 5


def test_eval_restores_the_trained_team_exactly(run, capsys):
    recorded = json.loads((run / "evaluation.json").read_text())
    score = evaluate(capsys, run, "--episodes", 4)
    assert score["mean_return"] == pytest.approx(recorded["mean_return"])
    assert "win_rate" not in score


def test_eval_plays_another_size(run, capsys):
    small, large = (evaluate(capsys, run, "--episodes", 3, "--env-arg", f"N={n}") for n in (3, 8))
    assert large["episodes"] == 3
    assert large["mean_return"] < small["mean_return"]


def test_a_runs_config_repeats_it(run, tmp_path):
    assert main(["train", "--config", str(run / "config.toml"), "--no-gif", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "evaluation.json").read_text() == (run / "evaluation.json").read_text()


def test_a_run_is_never_overwritten(run, capsys, tmp_path, monkeypatch):
    before = (run / "metrics.csv").read_bytes()
    assert main(["train", "mpe/simple_spread", "--out", str(run)]) == 1
    assert "already exists" in capsys.readouterr().err
    assert (run / "metrics.csv").read_bytes() == before
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert main(["train", TASK, *TINY, "--algo", "a2c", "--steps", "10", "--no-check"]) == 0
    assert len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize("algo", ["maskable-ppo", "dqn"])
@pytest.mark.slow
def test_a_run_on_a_factory_needs_it_named_again(algo, tmp_path, capsys):
    assert main(["train", TASK, *TINY, "--algo", algo, "--out", str(tmp_path)]) == 0
    assert main(["eval", str(tmp_path)]) == 1
    assert f"--env {TASK}" in capsys.readouterr().err
    assert evaluate(capsys, tmp_path, "--env", TASK, "--episodes", 7)["episodes"] == 7


def test_flags_override_a_file_saved_on_windows(tmp_path):
    file = tmp_path / "réglages 1.toml"
    file.write_bytes(
        b'\xef\xbb\xbfenv = "mpe/simple"\r\nsteps = 1e6\r\nseed = 3\r\n[env-arg]\r\nN = 4\r\nradius = "none"\r\n'
    )
    config = parse("train", ["--config", str(file), "--seed", "5", "--env-arg", "N=6", "a=True", "--env-arg", "b=x"])
    assert (config.env, config.steps, config.seed) == ("mpe/simple", 1_000_000, 5)
    assert config.env_arg == {"N": 6, "radius": None, "a": True, "b": "x"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "Name an environment"),
        ("train mpe/simple_sprad", "Did you mean 'mpe/simple_spread'"),
        ("train mpe/simple_spread --net hnp", "Did you mean 'hpn'"),
        ("train mpe/simple_spread --algo pp0", "Did you mean 'ppo'"),
        ("train mpe/simple_spread --steps 0", "Wrong value 0 for steps"),
        ("train mpe/simple_spread --steps many", "Wrong value 'many' for steps"),
        ("train mpe/simple_spread --env-arg N", "Expected KEY=VALUE"),
        ("train mpe/simple_spread --env-arg max_cycle=3", "Did you mean 'max_cycles'"),
        ("train mpe/simple_spread --algo-arg gama=0.9", "Did you mean 'gamma'"),
        ("train mpe/simple_spread --algo-arg gamma=2", "gamma: Input should be less than or equal to 1"),
        ("train particles/simple_spread --algo ppo --algo-arg batch_size=1", "ppo refuses"),
        ("train mpe/simple_spread --net-arg heads=two", "Wrong value 'two' for heads"),
        ("train mpe/simple_spread --algo ppo --net-arg recurrent=true", "can't train a recurrent"),
        ("train mpe/simple_spread --env-arg continuous_actions=true --algo dqn", "Discrete"),
        ("train particles/simple_spread --device gpu", "The device 'gpu'"),
        ("train mpe/simple_spread --algo maddpg --policy-arg critic=gnn", "Did you mean"),
        ("train mpe/simple_spread --algo cds --algo-arg gama=1", "Did you mean 'gamma'"),
        ("train particles/simple_spread --algo qmix --algo-arg buffer_size=1e9", "The replay buffer needs"),
        ("train mpe/simple_spread --worlds 1e9", "65536"),
        ("train mpe/simple_spread --steps 1e12", "steps: Input should be less than or equal to 100000000000"),
        ("train mpe/simple_spread --eval-episodes 5000001", "eval_episodes: Input should be less"),
        ("train mpe/simple_spread --curve-episodes 1e10", "curve_episodes: Input should be less"),
        ("train mpe/simple_spread --threads 1e6", "threads: Input should be less"),
        ("train smax/3m --self-play --pool 1e9", "pool: Input should be less"),
        ("eval . --episodes 1e10", "episodes: Input should be less"),
        ("train exchangeable/scavenger --env-arg foods=1_000_000_000", "at most 1,000"),
        ("train --config absent.toml", "absent.toml"),
        ("train --config unknown.toml", "Did you mean 'steps'"),
        ("train --config broken.toml", "line 2"),
        (f"check {TASK} --env-arg target=3", "Did you mean 'targets'"),
        ("check absent:factory", "Can't import 'absent'"),
        ("eval .", "not a run folder"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("unknown.toml").write_text("step = 5")
    Path("broken.toml").write_text("seed = 1\nenv = mpe\n")
    assert main(command.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("list", ["mpe/simple_tag", "maskable-ppo", "hpn"]),
        ("inspect mpe/simple_spread --env-arg N=6", ["[6, 2]", "dx, dy", "move: left"]),
        (f"inspect {TASK}", ["hit targets[3]"]),
        ("check mpe/simple_tag --steps 30", ["no fault"]),
    ],
)
def test_commands_that_describe(command, shown, capsys):
    assert main(command.split()) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in shown)


@pytest.mark.slow
def test_it_trains_with_workers_beside_a_users_own_train_py(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit('the script of the user was run')")
    (tmp_path / "mine.py").write_text("import entity_envs\ndef make(): return entity_envs.make('mpe/simple')")
    command = [Path(sys.executable).with_name("entity-marl"), "train", "mine:make", *TINY, "--workers", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""})
    assert result.returncode == 0, result.stderr
    assert "takes no render_mode" in result.stdout


@pytest.mark.parametrize("name", ["-é team.gif", "-é team.MP4"])
@pytest.mark.slow
def test_eval_records_a_video(name, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert evaluate(capsys, run, "--episodes", 1, f"--video={name}")["episodes"] == 1
    frames = Image.open(name).n_frames if name.endswith("gif") else count_frames_and_secs(tmp_path / name)[0]
    assert 5 < frames <= 60
    assert main(["eval", str(run), "--video", "team.avi"]) == 1
    assert ".gif or .mp4" in capsys.readouterr().err


@pytest.mark.slow
def test_the_demo_compares_three_networks_and_draws_attention(tmp_path, capsys):
    demo, plain, attentive = tmp_path / "demo", tmp_path / "plain.gif", tmp_path / "attentive.gif"
    assert main(["demo", "--steps", "100", "--out", str(demo)]) == 0
    printed = capsys.readouterr().out.splitlines()
    scores = {cells[1].strip(): cells[3] for line in printed if len(cells := line.split("|")) > 3}
    assert float(scores["scripted"]) > max(float(scores[team]) for team in ("mlp", "hpn", "geo", "standing still"))
    assert all(Path(line.split(": ")[1]).is_file() for line in printed[-2:])

    evaluate(capsys, demo / "geo", "--episodes", 1, "--video", plain)
    evaluate(capsys, demo / "geo", "--episodes", 1, "--video", attentive, "--attention")
    assert Image.open(attentive).width > Image.open(plain).width + 300
    assert main(["eval", str(demo / "mlp"), "--episodes", "1", "--video", str(plain), "--attention"]) == 1
    assert "attention" in capsys.readouterr().err


@pytest.mark.slow
def test_an_exported_run_scores_as_eval_does_at_another_size(run, tmp_path, capsys):
    assert main(["export", str(run), "--out", str(tmp_path / "é.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "é.onnx")
    exported = SimpleNamespace(predict=lambda obs, *_, deterministic: (session.run(None, obs)[0], None))
    worlds = make_vec("mpe/simple_spread", 2, EVALUATION_SEED, {"N": 5, "max_cycles": 5})
    expected = evaluate(capsys, run, "--episodes", 4, "--env-arg", "N=5")["greedy_return"]
    assert policies.evaluate(exported, worlds, 4).mean_return == pytest.approx(expected)


@pytest.mark.parametrize(("algo", "left"), [("set-qmix", "nothing"), ("qmix", "mixer.agent_weights")])
@pytest.mark.slow
def test_init_from_moves_to_another_size_and_names_what_it_could_not_carry(algo, left, tmp_path, capsys):
    flags = ["train", "particles/simple_spread", *TINY, "--no-gif", "--algo", algo]
    small, large = tmp_path / "small", tmp_path / "large"
    assert main([*flags, "--seed", "1", "--net", "hpn", "--net-arg", "heads=2", "--out", str(small)]) == 0
    assert main([*flags, "--env-arg", "N=5", "--init-from", str(small), "--out", str(large)]) == 0
    assert f"Not carried over: {left}" in capsys.readouterr().out
    # Neither run is long enough for an update.
    before, after = (Checkpoints(path / "checkpoints").latest()["policy"] for path in (small, large))
    assert all(before[name].equal(after[name]) for name in before if name.startswith("actor."))


@pytest.mark.parametrize(
    ("flags", "shares"),
    [
        ([], {1: 0.5 * 0.95, 2: 0.9, 10: 0.5}),
        (["--warmup", "0"], {1: 0.95, 2: 0.9, 10: 0.5}),
        (["--warmup", "0.25", "--anneal", "False"], {1: 0.2, 2: 0.4, 10: 1}),
    ],
)
@pytest.mark.slow
def test_a_run_from_earlier_weights_warms_its_learning_rate_up(flags, shares, run, tmp_path):
    twenty_rollouts = ["--steps", "100", "--worlds", "1", "--algo-arg", "n_steps=5", "batch_size=15", "n_epochs=1"]
    start = ["--init-from", str(run), "--algo-arg", "learning_rate=1e-3", "--eval-episodes", "0", "--no-gif"]
    assert main(["train", "particles/simple_spread", *twenty_rollouts, *start, *flags, "--out", str(tmp_path)]) == 0
    rows = read_metrics(tmp_path / "metrics.csv")
    for rollouts, share in shares.items():
        after_update = next(row for row in rows if row["steps"] > 5 * rollouts)
        assert after_update["train/learning_rate"] == pytest.approx(1e-3 * share)


def test_the_papers_preset_gives_way_to_flags():
    config = resolve(
        parse("train", ["smac/mmm2", "--algo", "qmix", "--preset", "paper", "--algo-arg", "td_lambda=0.3"])
    )
    assert (config.steps, config.algo_arg["batch_size"], config.algo_arg["td_lambda"]) == (10_050_000, 128, 0.3)
    assert config.net_arg["agent_id"] and config.net_arg["recurrent"]


def test_the_papers_preset_undoes_our_changes_to_hpn():
    ours, paper = (
        resolve(parse("train", ["smax/3m", "--algo", "qmix", *flags]))
        for flags in (["--net", "hpn"], ["--preset", "paper"])
    )
    assert (ours.net_arg["initial_gain"], paper.net_arg["initial_gain"]) == (0.1, 1)


def test_a_reader_that_stops_early_gets_no_message():
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [Path(sys.executable).with_name("entity-marl"), "inspect", "particles/simple_spread"]
    result = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, check=False)
    os.close(write_end)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_score_names_what_it_is_of_and_another_game_gets_the_runs_options(run, capsys):
    named = {"env": "mpe/simple_spread", "env_arg": {"max_cycles": 5}, "checkpoint_steps": 200, "finished": True}
    assert named.items() <= json.loads((run / "evaluation.json").read_text()).items()
    assert (named | {"standard_error": None}).items() <= evaluate(capsys, run, "--episodes", 1).items()
    assert main(["eval", str(run), "--env", "particles/simple_spread", "--episodes", "1"]) == 0
    shown = capsys.readouterr()
    assert "On particles/simple_spread max_cycles=5, the checkpoint at 200 steps:" in shown.out
    assert "+/- unknown" in shown.out
    assert main(["eval", str(Path(__file__).with_name("released") / "format-1" / "stopped"), "--episodes", "2"]) == 0
    assert "N=2 max_cycles=5, the checkpoint at 40 steps of an unfinished run" in capsys.readouterr().out


def test_init_from_names_weights_without_a_place_and_refuses_an_actor_that_gets_none(run, tmp_path, capsys):
    start = ["train", "particles/simple_spread", *TINY, "--no-gif", "--init-from", str(run), "--out"]
    assert main([*start, str(tmp_path / "thinner"), "--net-arg", "n_layers=1"]) == 0
    assert "actor.backbone.layers.1 (has no place)" in capsys.readouterr().out
    assert main([*start, str(tmp_path / "dqn"), "--algo", "dqn"]) == 1
    assert "None of the saved weights fits" in capsys.readouterr().err
    assert not (tmp_path / "dqn").exists()
    assert main([*start, str(tmp_path / "vdn"), "--algo", "vdn"]) == 0
    weights = Checkpoints(tmp_path / "vdn" / "checkpoints").latest()["policy"]
    assert all(weights[name].equal(weights[name.replace("_target", "")]) for name in weights)


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ("tasks:salary --env-arg length=none", "No episode ended"),
        ("tasks:scripted --env-arg rewards=[0,1e999]", "ours_0"),
    ],
)
def test_a_users_game_is_checked_before_a_run_begins(game, message, tmp_path, capsys):
    assert main(["train", *f"tests.policies.{game}".split(), *TINY, "--out", str(tmp_path / "run")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert "--no-check" in line
    assert not (tmp_path / "run").exists()


def test_an_endless_game_trains_if_nothing_needs_its_episodes(tmp_path):
    game = ["tests.policies.tasks:salary", "--env-arg", "length=none", "--algo", "a2c"]
    assert main(["train", *game, *TINY, "--eval-episodes", "0", "--out", str(tmp_path)]) == 0


def test_a_mistyped_name_is_refused_before_torch_is_loaded():
    assert (names.LEARNERS.split(), names.NETWORKS.split()) == (list(ALGORITHMS), ["auto", *BUILT_IN])
    lines = ["particles/simple_sprad", "mpe/simple --algo mapo", "mpe/simple --net attention+hpm"]
    script = f"import sys, train.cli as cli; print([cli.main(['train', *x.split()]) for x in {lines}], end=' ')"
    script += "; print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr.count("Did you mean")) == ("[1, 1, 1] False", 3)
