"""Each tutorial runs as written, for fewer steps. Where those suffice, the team learns."""

import json

import pytest

from tests.docs.programs import PROGRAMS, names_of, run, run_tutorial, shortened

# The run that trains in earnest, its steps, and a return between that of random actions and what it reaches.
LESSONS = {
    "tutorials/first-result": ("runs/spread", 6_000, -20),
    "tutorials/gymnasium": ("runs/coins", 30_000, 1.9),
    "tutorials/own-learner": ("runs/mine", 30_000, -24.8),
    "tutorials/own-network": ("runs/max", 30_000, -23),
    "tutorials/scheduling": ("runs/shop", 3_000, -1.2),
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
