"""Each game of the gallery runs as it is written, against the real package, but for fewer steps."""

import pytest

from tests.docs.programs import PROGRAMS, names_of, run


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", names_of("gallery"))
def test_a_game_of_the_gallery_ends_with_a_scored_run(name, tmp_path):
    run(name, PROGRAMS[name], tmp_path)
    assert list(tmp_path.glob("runs/**/evaluation.json"))
    assert max(len(path.read_text().splitlines()) for path in tmp_path.glob("*.py")) <= 15
