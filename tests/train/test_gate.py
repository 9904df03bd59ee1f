"""Someone else's run makes us import nothing that the caller hasn't named, and write nothing outside its folder."""

import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w

import entity_marl
from entity_envs import EntityError
from entity_marl import Run
from entity_marl.settings.code import load
from entity_marl.settings.config import merged
from entity_marl.settings.resolving import resolve
from entity_marl.store.checkpoints import read_checkpoint, write_checkpoint
from entity_marl.store.folder import RunFolder
from train.cli import main

TAG = "mpe/simple_tag"
SMALL = {"algo": "mappo", "net": "mlp", "steps": 10, "worlds": 1, "gif": False, "eval_episodes": 0}
SMALL |= {"algo_arg": {"n_steps": 5, "n_minibatches": 1}, "env_arg": {"max_cycles": 3}}
CHASE = f"train {TAG} --teams predators --algo mappo --net mlp --steps 10 --worlds 1 --eval-episodes 0 --no-gif"

IN_THE_MODEL = [
    {"algo": "trap"},
    {"algo": "trap:Learner"},
    {"net": "trap:network"},
    {"net": "mlp + trap:network"},
    {"policy_arg": {"critic_network": "trap:network"}},
    {"policy_arg": {"critic_kwargs": {"parts": [{"network": "trap:network"}]}}},
]
IN_THE_GAME = [
    {"env": "trap:make"},
    {"env": f"{TAG},trap:make"},
    {"env_arg": {"others": "trap:policy"}},
    {"env_arg": {"deep": [{"others": "trap:policy"}]}},
    {"env_arg": {"replay_dir": "/somewhere/else"}},
    {"mix": {"others": ["random", "trap:policy"]}},
    {"mix": {"others": r"'trap\x3apolicy'"}},
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    entity_marl.train(TAG, teams="prey", out=folder / "prey", **SMALL)
    entity_marl.train(TAG, teams="predators", opponent=folder / "prey", out=folder / "chasers", **SMALL)
    entity_marl.train(TAG, teams=["predators", "prey"], out=folder / "both", **SMALL)
    return folder


@pytest.fixture(autouse=True)
def beside_a_trap(runs, tmp_path, monkeypatch):
    shutil.copytree(runs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("trap.py").write_text("from tests.train.mine import dice as make\n")
    yield
    assert sys.modules.pop("trap", None) is None


def edit(folder, changes):
    file = Path(folder, "config.toml")
    settings = tomllib.loads(file.read_text())
    for key, value in changes.items():
        settings[key] = merged(settings[key], value) if isinstance(value, dict) else value
    file.write_text(tomli_w.dumps(settings))


def assert_refused(capsys, *commands):
    for command in commands:
        assert main(command.split()) == 1, command
        assert "This run's" in capsys.readouterr().err, command


@pytest.mark.parametrize("changes", IN_THE_MODEL + IN_THE_GAME, ids=str)
def test_a_runs_own_config_and_a_copy_of_it(changes, capsys):
    edit("prey", changes)
    edit("both/team-prey", changes)
    shutil.copy("prey/config.toml", "copy.toml")
    assert_refused(capsys, "eval prey", "export prey", "resume prey --steps 20")
    assert_refused(capsys, "eval both --team prey", "resume both --steps 20")
    assert_refused(capsys, "train --config prey/config.toml", "train --config copy.toml")
    with pytest.raises(EntityError, match=r"This run's|Unknown learner"):
        resolve(Run("prey").config)


@pytest.mark.parametrize("changes", IN_THE_MODEL, ids=str)
def test_an_opponent_a_rival_and_the_copy_of_an_opponent(changes, capsys):
    edit("prey", changes)
    edit("both/team-prey", changes)
    copy = read_checkpoint(path := Path("chasers/opponents/prey.pt"))
    write_checkpoint(path, copy | {"config": copy["config"] | changes})
    edit("chasers", {"label": "trap:Learner,trap:network"})
    assert_refused(capsys, f"{CHASE} --opponent prey", "eval both --opponent prey", "eval both")
    assert_refused(capsys, "eval chasers", "resume chasers --steps 20")
    assert Run("chasers").finished


def test_what_only_training_uses(capsys):
    edit("both", {"team_arg": {"prey": {"algo": "trap:Learner"}}})
    edit("prey", {"callback": ["trap:make"]})
    edit("chasers", {"device": "trap"})
    assert_refused(capsys, "train --config both/config.toml", "train --config prey/config.toml")
    assert_refused(capsys, "resume prey --steps 20", "resume chasers --steps 20")
    assert main(["eval", "prey", "--episodes", "1"]) == main(["eval", "chasers", "--episodes", "1"]) == 0


def test_what_is_not_used_need_not_be_named():
    edit("prey", {"env": "trap:make", "env_arg": {"others": "trap:policy"}})
    assert main(f"{CHASE} --opponent prey".split()) == 0
    edit("chasers", {"env": "trap:make", "algo": "trap:Learner"})
    assert main(f"{CHASE} --init-from chasers".split()) == 0


def test_a_factorys_option_that_gymnasium_would_import(capsys):
    edit("prey", {"env": "tests.train.mine:dice", "env_arg": {"game": "trap:Game-v0"}})
    assert_refused(capsys, "eval prey --env tests.train.mine:dice")


def test_the_arguments_that_a_refusal_gives_are_quoted_and_suffice(capsys):
    entity_marl.train("tests.train.mine:dice", algo="a2c", steps=10, worlds=1, eval_episodes=0, out="dice")
    edit("dice", {"env": "trap:make"})
    for command in (["eval", "dice", "--episodes", "1"], ["train", "--config", "dice/config.toml"]):
        assert main(command) == 1
        arguments = capsys.readouterr().err.partition("add: ")[2].partition("(in Python")[0]
        assert main([*command, *shlex.split(arguments)]) == 0
    del sys.modules["trap"]
    edit("dice", {"env": "a:b; echo $(c)"})
    assert main(["eval", "dice"]) == 1
    assert "--env 'a:b; echo $(c)' " in capsys.readouterr().err


def test_a_name_without_a_colon_is_never_imported():
    with pytest.raises(EntityError, match="'trap' is unknown"):
        load("trap")


def test_the_working_directory_is_searched_only_for_a_module_that_lies_there(monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder not in ("", str(Path.cwd()))])
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    Path("colorsys.py").write_text("import trap")
    Path("my-game.py").write_text("size = 3")
    assert load("colorsys:rgb_to_hsv")(0, 0, 1) == pytest.approx((2 / 3, 1, 1))
    with pytest.raises(EntityError, match="Can't import 'absent'"):
        load("absent:make")
    assert str(Path.cwd()) not in sys.path
    assert load("my-game:size") == 3
    assert sys.path[-1] == str(Path.cwd())
    del sys.modules["my-game"]


@pytest.mark.parametrize("link", ["team-prey", "team-prey/checkpoints", "team-prey/tensorboard", "run.lock"])
def test_a_link_to_another_run_is_not_written_through(link, capsys):
    shutil.move("both", "mine")
    shutil.copytree("mine", "both")
    Path("mine/run.lock").write_text("precious")
    Path("both", link).rename("elsewhere")
    Path("both", link).symlink_to(Path("mine", link).resolve())
    for command in ("resume both --steps 20", "export both --team prey"):
        assert main(command.split()) == 1
        assert "is a link" in capsys.readouterr().err


def test_a_linked_file_is_replaced_and_its_target_stays():
    (precious := Path("precious").resolve()).write_text("precious")
    folder = RunFolder(Path("prey"))
    for file in (folder.curve_file, folder.metrics_file, Path("prey/run.json.partial"), Path("prey/actor.onnx")):
        file.unlink(missing_ok=True)
        file.symlink_to(precious)
    Run("prey").resume(20).export()
    assert precious.read_text() == "precious"
