"""The code of the README and of every guide runs as it is written, but for fewer steps."""

import re
from importlib.util import find_spec

import pytest

from tests.docs.programs import FILE_NAME, PROGRAMS, ROOT, names_of, pages_in, run

FENCED = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", pages_in(ROOT), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_no_block_escapes_the_tests(page):
    for block in FENCED.finditer(page.read_text("utf-8")):
        language, code = block.groups()
        assert block[0].startswith("```"), "an indented block isn't run"
        assert language in ("python", "bash", "text", "{toctree}", "{eval-rst}") or FILE_NAME.match(code), code


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in names_of("guides") if name != "guides/player"])
def test_a_guide_runs(name, tmp_path):
    if re.search("grf/|shipped/football", PROGRAMS[name]) and not find_spec("gfootball"):
        pytest.skip("Google Research Football isn't installed: run `make football`.")
    run(name, PROGRAMS[name], tmp_path)


def test_the_players_guide_plays_and_saves_the_files_that_it_names(tmp_path, capsys):
    run("guides/player", PROGRAMS["guides/player"], tmp_path)
    saved = {path.name for path in (tmp_path / "spread-player").iterdir()}
    assert saved == {"weights.safetensors", "player.json", "README.md"}
    assert "over 2 episodes" in capsys.readouterr().out
