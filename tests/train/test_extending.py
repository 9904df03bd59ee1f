"""Nothing that a finished run held is deleted before its replacement is whole."""

import json
import shutil
from pathlib import Path

import pytest

import entity_marl
from entity_envs import EntityError
from entity_marl import Run
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.folder import RunFolder
from tests.train.runs import assert_same_weights
from train.cli import main

TAG = "particles/simple_tag"
SMALL = {"algo": "ippo", "net": "mlp", "worlds": 2, "steps": 40, "eval_episodes": 1, "eval_every": 20, "gif": False}
SMALL |= {"algo_arg": {"n_steps": 5, "n_epochs": 1, "n_minibatches": 1}, "env_arg": {"max_cycles": 3}}
TEAMS = {"one": [], "two": ["predators", "prey"]}
WHOLE_ONLY = ["checkpoints", "config.toml", "run.json"]
LOSSES = [("one", file) for file in [*WHOLE_ONLY, "best.pt", "metrics.csv", "evaluation.json"]]
LOSSES += [(f"two/team-{team}", file) for team in TEAMS["two"] for file in WHOLE_ONLY]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for name, teams in TEAMS.items():
        entity_marl.train(TAG, teams=teams, out=folder / name, **SMALL)
    return folder


def copy_of(finished, name, tmp_path):
    return Run(shutil.copytree(finished / name, tmp_path / name))


def contents(run):
    """Without the record, which says whether the run has finished."""
    files = [path for path in run.path.rglob("*") if path.is_file() and path.name not in ("run.json", "run.lock")]
    return {path: path.read_bytes() for path in files}


def interrupt_extension(run):
    """After the extension has written so many checkpoints that the finished one has gone from among them."""

    def interrupt(locals, globals):
        paths = Checkpoints(Path(locals["self"].logger.dir, "checkpoints")).paths()
        if len(paths) == 2 and int(paths[0].stem) > 40:
            raise KeyboardInterrupt
        return True

    run.resume(400, callback=interrupt)


@pytest.mark.parametrize("name", TEAMS)
def test_an_interrupted_extension_is_taken_back_to_the_byte(name, finished, tmp_path):
    run = copy_of(finished, name, tmp_path)
    before = contents(run)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        interrupt_extension(run)
    assert f"entity-marl resume {run.path} --steps 40" in interrupt.value.__notes__[-1]
    assert not run.finished and set(before.values()) <= set(contents(run).values())
    with pytest.raises(EntityError, match="already set to 400"):
        run.resume(50)
    assert main(["resume", str(run.path), "--steps", "40"]) == 0
    assert run.finished and contents(run) == before


def test_the_copy_goes_once_the_extension_has_finished(finished, tmp_path):
    run = copy_of(finished, "one", tmp_path).resume(60)
    assert not list(run.path.glob("before-extension*"))
    assert RunFolder.open(run.path).evaluation()["checkpoint_steps"] == 60


@pytest.mark.parametrize("damaged", [False, True], ids=["missing", "damaged"])
@pytest.mark.parametrize(("folder", "file"), LOSSES)
@pytest.mark.sampled(2)
def test_an_extension_without_one_of_the_files_loses_no_other(folder, file, damaged, finished, tmp_path):
    run = copy_of(finished, folder[:3], tmp_path)
    path = tmp_path / folder / file
    [path] = path.iterdir() if path.is_dir() else [path]
    path.write_bytes(path.read_bytes()[:100]) if damaged else path.unlink()
    before = contents(run)
    if file in WHOLE_ONLY:
        assert main(["resume", str(run.path), "--steps", "400"]) == 1
        assert contents(run) == before
        assert file == "run.json" or run.finished
    else:
        with pytest.raises(KeyboardInterrupt):
            interrupt_extension(run)
        assert contents(run.resume(40)) == before


@pytest.mark.parametrize("team", TEAMS["two"])
@pytest.mark.slow
def test_teams_go_on_from_checkpoints_that_were_written_together(team, finished, tmp_path):
    run = copy_of(finished, "two", tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupt_extension(run)
    whole = Run(shutil.copytree(run.path, tmp_path / "whole")).resume()
    lost = Run(shutil.copytree(run.path, tmp_path / "lost"))
    shutil.rmtree(lost.path / f"team-{team}" / "checkpoints")
    before = contents(lost)
    with pytest.raises(EntityError, match=f"team-{team}"):
        lost.resume()
    assert contents(lost) == before and lost.resume(40).finished
    Checkpoints(run.path / f"team-{team}" / "checkpoints").paths()[-1].unlink()
    run.resume()
    for name in TEAMS["two"]:
        assert_same_weights(run.path / f"team-{name}", whole.path / f"team-{name}")


def test_a_run_does_not_go_on_in_a_game_that_has_changed(finished, tmp_path):
    run = copy_of(finished, "one", tmp_path)
    record = json.loads((run.path / "run.json").read_text())
    record["versions"]["adapter"] -= 1
    (run.path / "run.json").write_text(json.dumps(record))
    with pytest.raises(EntityError, match="--init-from"):
        run.resume(60)
    assert run.finished
