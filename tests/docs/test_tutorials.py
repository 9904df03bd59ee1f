"""The README's example and each tutorial run as written, for fewer steps. Where those suffice, the team learns."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest

from policies.networks.registry import NETWORKS
from train.cli import main

ROOT = Path(__file__).parents[2]
TUTORIALS = {path.stem: path for path in sorted((ROOT / "docs" / "tutorials").glob("*.md"))}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
BUDGET = re.compile(r"(learn\(|--steps |^steps = )[\d_e.]+", re.MULTILINE)

# The run that trains in earnest, its steps, and a return between that of random actions and what it reaches.
LESSONS = {
    "first-script": ("runs/spread", 20_000, -23),
    "geometry": ("runs/geo", 10_000, 2.5),
    "gymnasium": ("runs/coins", 30_000, 1.9),
    "mixtures": ("runs/four", 8_000, -24),
    "own-learner": ("runs/mine", 50_000, -24.8),
    "own-network": ("runs/max", 30_000, -23),
    "small-to-large": ("runs/three", 80_000, -23),
    "targeted-actions": ("runs/3m", 20_000, 0.7),
}


def shortened(page):
    page = re.sub(r"episodes([ =])\d+", r"episodes\g<1>2", BUDGET.sub(r"\g<1>100", page))
    return page.replace("seed = [0, 1, 2]", "seed = [0]")


def lengthened(page, run, steps):
    return page.replace(f"--out {run}\n", f"--out {run} --steps {steps} --eval-episodes 100\n")


def run_here(commands, folder):
    """In this process, since importing torch for each command would take longer than the commands do."""
    with chdir(folder), patch.object(sys, "path", [*sys.path]), patch.dict(NETWORKS):
        for line in commands.splitlines():
            assert main(shlex.split(line, comments=True)[1:]) == 0
    for name in [path.stem for path in folder.glob("*.py")]:
        sys.modules.pop(name, None)


def follow(page, folder):
    """Save the blocks that start with a file's name, run the commands, and then the Python as one script."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ""
    for language, code in BLOCK.findall(page):
        if name := FILE_NAME.match(code):
            (folder / name[1]).write_text(code)
        elif language == "python":
            script += code
        elif all(line.startswith("entity-marl ") for line in code.splitlines()):
            run_here(code, folder)
        else:
            subprocess.run(["bash", "-ec", code], cwd=folder, env=os.environ | {"PATH": path}, check=True)
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


@pytest.mark.parametrize("name", LESSONS)
def test_a_tutorials_team_learns(name, tmp_path):
    run, steps, to_pass = LESSONS[name]
    follow(lengthened(shortened(TUTORIALS[name].read_text("utf-8")), run, steps), tmp_path)
    assert json.loads((tmp_path / run / "evaluation.json").read_text())["sampled_return"] > to_pass


@pytest.mark.parametrize("name", [name for name in TUTORIALS if name not in LESSONS])
def test_a_slower_tutorial_ends_with_a_scored_run(name, tmp_path):
    follow(shortened(TUTORIALS[name].read_text("utf-8")), tmp_path)
    assert list(tmp_path.glob("runs/**/evaluation.json"))


def test_the_readmes_first_example_plays_at_another_size(tmp_path, capfd):
    example = next(block for block in BLOCK.finditer((ROOT / "README.md").read_text("utf-8")) if block[1] == "python")
    follow(shortened(example[0]), tmp_path)
    assert "over 2 episodes" in capfd.readouterr().out
