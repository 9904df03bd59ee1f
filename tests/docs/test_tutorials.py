"""The README's example and each tutorial run as written, for fewer steps. Where those suffice, the team learns."""

import json

import pytest

from tests.docs.programs import BLOCK, PROGRAMS, ROOT, names_of, run, run_tutorial, shortened

# The run that trains in earnest, its steps, and a return between that of random actions and what it reaches.
LESSONS = {
    "tutorials/first-script": ("runs/spread", 6_000, -20),
    "tutorials/geometry": ("runs/geo", 10_000, 2.5),
    "tutorials/gymnasium": ("runs/coins", 30_000, 1.9),
    "tutorials/mixtures": ("runs/four", 6_000, -24),
    "tutorials/own-learner": ("runs/mine", 30_000, -24.8),
    "tutorials/own-network": ("runs/max", 30_000, -23),
    "tutorials/scheduling": ("runs/shop", 3_000, -1.2),
    "tutorials/small-to-large": ("runs/three", 6_000, -20),
    "tutorials/targeted-actions": ("runs/3m", 20_000, 0.7),
}


def lengthened(program, out, steps):
    return program.replace(f"--out {out}\n", f"--out {out} --steps {steps} --eval-episodes 100\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", LESSONS)
def test_a_tutorials_team_learns(name, tmp_path):
    out, steps, to_pass = LESSONS[name]
    run_tutorial(lengthened(shortened(PROGRAMS[name]), out, steps), tmp_path)
    assert json.loads((tmp_path / out / "evaluation.json").read_text())["sampled_return"] > to_pass


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in names_of("tutorials") if name not in LESSONS])
def test_a_slower_tutorial_ends_with_a_scored_run(name, tmp_path):
    run(name, PROGRAMS[name], tmp_path)
    assert list(tmp_path.glob("runs/**/evaluation.json"))


def test_the_readmes_first_example_plays_at_another_size(tmp_path, capfd):
    example = next(block for block in BLOCK.finditer((ROOT / "README.md").read_text("utf-8")) if block[1] == "python")
    run_tutorial(shortened(example[0]), tmp_path)
    assert "over 2 episodes" in capfd.readouterr().out
