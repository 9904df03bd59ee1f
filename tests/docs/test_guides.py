"""The guides' statements and commands run, but for those that stand for the reader's own code."""

import pytest

from tests.docs.programs import GUIDES, PROGRAMS, run


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"guides/{name}" for name in GUIDES if name != "player"])
def test_a_guide_runs(name, tmp_path):
    run(name, PROGRAMS[name], tmp_path)


def test_the_players_guide_plays_and_saves_the_files_that_it_names(tmp_path, capsys):
    run("guides/player", PROGRAMS["guides/player"], tmp_path)
    saved = {path.name for path in (tmp_path / "spread-player").iterdir()}
    assert saved == {"weights.safetensors", "player.json", "README.md"}
    assert "over 2 episodes" in capsys.readouterr().out
