"""The players that come with the package."""

from pathlib import Path

import pytest

import policies
from entity_envs import EntityError, make_vec
from entity_envs.particles.baselines import Assignment
from policies import Player, evaluate


def test_they_take_under_a_megabyte():
    files = list(Path(policies.__file__).parent.glob("shipped/*/*"))
    assert len(files) == 9 and sum(file.stat().st_size for file in files) < 10**6


def test_the_one_for_spread_beats_the_script_at_a_size_it_never_met():
    def score_of(player):
        return evaluate(player, make_vec("particles/simple_spread", 8, 0, {"N": 20}), 8).mean_return

    assert score_of(Player.load("shipped/spread")) > score_of(Assignment())


@pytest.mark.slow
def test_the_one_for_battles_wins_most():
    pytest.importorskip("jaxmarl")
    assert evaluate(Player.load("shipped/battles"), make_vec("smax/smacv2_5_units", 32, 0), 64).win_rate > 0.7


@pytest.mark.slow
def test_the_one_for_football_scores_often():
    pytest.importorskip("gfootball")
    worlds = make_vec("grf/academy_3_vs_1_with_keeper", 1, 0, {"frame_skip": 3})
    assert evaluate(Player.load("shipped/football"), worlds, 10).win_rate >= 0.4  # Random play scores in 1 of 40.


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(EntityError, match="spread"):
        Player.load("shipped/spred")
