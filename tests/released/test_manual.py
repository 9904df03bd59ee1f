"""A program that follows a release's manual keeps working. Never rewrite one that is stored here."""

from pathlib import Path

import pytest

from tests.docs.programs import PROGRAMS, run

HERE = Path(__file__).parent
STORED = [path.relative_to(HERE).with_suffix("").as_posix() for path in sorted(HERE.glob("*/manual/*/*.txt"))]
assert STORED


@pytest.mark.slow
@pytest.mark.parametrize("stored", STORED)
def test_a_released_program_runs(stored, tmp_path):
    name = stored.partition("/manual/")[2]
    program = (HERE / f"{stored}.txt").read_text("utf-8")
    if program == PROGRAMS.get(name):
        pytest.skip("today's manual has the same program, which tests/docs runs")
    run(name, program, tmp_path)
