"""Each game of the gallery runs as it is written, against the real package, but for fewer steps."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.docs.test_tutorials import BLOCK, FILE_NAME, ROOT, shortened
from train.cli import main

_, *SECTIONS = re.split(r"^## ", (ROOT / "docs" / "gallery.md").read_text("utf-8"), flags=re.MULTILINE)


@pytest.mark.parametrize(
    "section", [each for each in SECTIONS if "```" in each], ids=lambda section: section.partition("\n")[0]
)
def test_a_game_of_the_gallery_ends_with_a_scored_run(section, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for language, code in BLOCK.findall(shortened(section)):
        if language == "python":
            Path(FILE_NAME.match(code)[1]).write_text(code)
            assert len(code.splitlines()) <= 15 or section.startswith("Turn-based")
            continue
        for _, *arguments in map(shlex.split, code.splitlines()):
            brief = ["--worlds", "2", "--algo-arg", "n_steps=8", "--no-check", "--no-gif"] * (arguments[0] == "train")
            assert main([*arguments, *brief]) == 0
    assert list(tmp_path.glob("runs/**/evaluation.json"))
