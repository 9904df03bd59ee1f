"""The manual's code blocks as programs, and how each kind is run, for fewer steps.

A program is Markdown that holds only code blocks. `tests/released/` keeps those of each release.
"""

import ast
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

# A guide's statements and commands run unless they hold one of these texts. Most stand for the reader's own code or
# runs. SMAX is slow to compile, and a tutorial has it.
GUIDES = {
    "README": ["make demo", "make test", "my_env", "check(env)"],
    "command-line": ["demo", "my_package", "mine:", "pip install"],
    "concepts": [],
    "entities": [],
    "exchangeable": [],
    "learners": ["runs/small"],
    "library": ["MyLearner", "run.evaluate()"],
    "mixtures": ["smax/"],
    "mpe": ["my_policies"],
    "particles": [],
    "player": [],
    "teams": ["archer_spec", "predators_model", "runs/a ", "smax/"],
    "wrapping": ["make_env", "(venv"],
}
_PAGES_OF_GUIDES = {
    "README": ["README.md"],
    "command-line": ["docs/command-line.md", "docs/runs.md", "docs/export.md"],  # These go on with its run.
}


def programs_in(root):
    """Those of a checkout's manual, by names such as "tutorials/sweep". The first word is a program's kind."""
    programs = {}
    for path in sorted(root.glob("docs/tutorials/*.md")):
        programs[f"tutorials/{path.stem}"] = _blocks_of(path.read_text("utf-8"))
    for path in sorted(root.glob("docs/api/*.md")):
        programs[f"api/{path.stem}"] = _blocks_of(expanded(path.read_text("utf-8")))
    for section in (root / "docs" / "gallery.md").read_text("utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0].lower().replace(" ", "-")
        programs[f"gallery/{title}"] = _blocks_of(section)
    for name, left_out in GUIDES.items():
        paths = [root / page for page in _PAGES_OF_GUIDES.get(name, [f"docs/{name}.md"])]
        text = "".join(path.read_text("utf-8") for path in paths if path.exists())
        programs[f"guides/{name}"] = _runnable_blocks_of(text, left_out)
    return {name: program for name, program in programs.items() if program}


def _blocks_of(page):
    return "\n".join(block[0] for block in BLOCK.finditer(page))


def _runnable_blocks_of(page, left_out):
    blocks = []
    for language, code in BLOCK.findall(page):
        if language == "python":
            statements = [ast.get_source_segment(code, statement) for statement in ast.parse(code).body]
        elif language == "bash":
            statements = code.splitlines()
        else:
            continue
        kept = [statement for statement in statements if not any(text in statement for text in left_out)]
        if kept:
            blocks.append(f"```{language}\n" + "\n".join(kept) + "\n```\n")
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
    """A guide takes the three packages as imported, and most of its commands give no budget."""
    names = {"__name__": __name__, "entity_envs": entity_envs, "entity_marl": entity_marl, "policies": policies}
    budgets = {"train": "--steps 100 --worlds 4 --eval-episodes 4 --no-gif", "eval": "--episodes 2"}
    for language, code in BLOCK.findall(program):
        if language == "python":
            with chdir(folder):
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
