"""The manual's code blocks as programs, and how each kind is run, for fewer steps.

A program is Markdown that holds only code blocks. `tests/released/` keeps those of each release.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import entity_envs
import entity_marl
import policies
from policies.kernels import plain_torch
from policies.networks.registry import NETWORKS
from tests.envs.smac.stand_in import V1
from train.cli import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
BUDGET = re.compile(r"(learn\(|--steps |^steps = |\bsteps=)[\d_e.]+", re.MULTILINE)
TRAIN_WITHOUT_BUDGET = re.compile(r"(entity_marl\.train\((?!.*\bsteps=).*)\)$", re.MULTILINE)

expanded = runpy.run_path(str(ROOT / "docs" / "_extensions" / "reference.py"))["expanded"]

# Every page's code runs, except for the commands that start in one of these ways.
NOT_RUN = (
    "pip install ",  # It would change the environment. scripts/check-smac-install.sh tries SMAC's.
    "make ",  # CI runs these, and they run the tests.
    "entity-marl bench",  # It takes minutes, and has tests of its own.
    "torchrun ",  # It needs several machines.
)


def pages_in(root):
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def programs_in(root):
    """Those of a checkout's manual, by names such as "tutorials/scheduling". The first word is a program's kind."""
    programs = {}
    for path in pages_in(root):
        page = path.read_text("utf-8")
        if path.parent.name == "tutorials":
            programs[f"tutorials/{path.stem}"] = _blocks_of(page)
        elif path.parent.name == "api":
            programs[f"api/{path.stem}"] = _blocks_of(expanded(page))
        elif path.stem == "gallery":
            for section in page.split("\n## ")[1:]:
                title = section.partition("\n")[0].lower().replace(" ", "-")
                programs[f"gallery/{title}"] = _blocks_of(section)
        else:
            programs[f"guides/{path.stem}"] = _blocks_of(page)
    return {name: program for name, program in programs.items() if program}


def _blocks_of(page):
    blocks = []
    for language, code in BLOCK.findall(page):
        if language == "bash":
            code = "".join(line for line in code.splitlines(keepends=True) if not line.startswith(NOT_RUN))
        if code and language != "text":
            blocks.append(f"```{language}\n{code}```\n")
    return "\n".join(blocks)


PROGRAMS = programs_in(ROOT)


def names_of(kind):
    return [name for name in PROGRAMS if name.startswith(f"{kind}/")]


def shortened(program):
    program = re.sub(r"episodes([ =])\d+", r"episodes\g<1>2", BUDGET.sub(r"\g<1>100", program))
    return program.replace("seed = [0, 1, 2]", "seed = [0]")


def run(name, program, folder):
    """It raises if a statement does, or if a command fails."""
    runners = {"tutorials": run_tutorial, "api": run_examples, "gallery": run_gallery_game, "guides": run_guide}
    runners[name.partition("/")[0]](shortened(program), folder)


def run_tutorial(program, folder):
    """Save the blocks that start with a file's name, run the commands, and then the Python as one script."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ""
    for language, code in BLOCK.findall(program):
        if name := FILE_NAME.match(code):
            (folder / name[1]).write_text(code)
        elif language == "python":
            script += code
        elif all(line.startswith("entity-marl ") for line in code.splitlines()):
            _run_commands(code, folder, {})
        else:
            subprocess.run(["bash", "-ec", code], cwd=folder, env=os.environ | {"PATH": path}, check=True)
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


def run_examples(program, folder):
    script = "".join(code for _, code in BLOCK.findall(program))
    # Nothing is compiled, and no network stays registered.
    with chdir(folder), plain_torch(), patch.dict(NETWORKS), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(sys.modules, "smac.env", SimpleNamespace(StarCraft2Env=V1))
        exec(script, {"__name__": __name__})


def run_gallery_game(program, folder):
    for language, code in BLOCK.findall(program):
        if language == "python":
            (folder / FILE_NAME.match(code)[1]).write_text(code)
        else:
            _run_commands(code, folder, {"train": "--worlds 2 --algo-arg n_steps=8 --no-check --no-gif"})


def run_guide(program, folder):
    """Go through the blocks in order. A guide takes the three packages as imported, and may give no budget."""
    names = {"__name__": __name__, "entity_envs": entity_envs, "entity_marl": entity_marl, "policies": policies}
    budgets = {
        "train": "--steps 100 --worlds 4 --eval-episodes 4 --no-gif",
        "eval": "--episodes 2",
        "record": "--episodes 2",
    }
    for language, code in BLOCK.findall(program):
        if name := FILE_NAME.match(code):
            (folder / name[1]).write_text(code)
        elif language == "python":
            with chdir(folder), patch.object(sys, "path", [str(folder), *sys.path]):
                exec(TRAIN_WITHOUT_BUDGET.sub(r"\1, steps=100, eval_episodes=2)", code), names)
        else:
            _run_commands(code, folder, budgets)


def _run_commands(commands, folder, more_flags):
    """In this process, since importing torch for each command would take longer than the commands do.

    :param more_flags: by command
    """
    with chdir(folder), patch.object(sys, "path", [*sys.path]), patch.dict(NETWORKS):
        for line in commands.splitlines():
            _, command, *arguments = shlex.split(line, comments=True)
            assert main([command, *arguments, *more_flags.get(command, "").split()]) == 0, line
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)
