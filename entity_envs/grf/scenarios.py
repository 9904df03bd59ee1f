"""The engine's scenarios, and the two that the HPN paper takes from CDS (Li et al., 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

STOCK = (
    "academy_3_vs_1_with_keeper",
    "academy_corner",
    "academy_counterattack_easy",
    "academy_counterattack_hard",
    "academy_empty_goal",
    "academy_empty_goal_close",
    "academy_pass_and_shoot_with_keeper",
    "academy_run_pass_and_shoot_with_keeper",
    "academy_run_to_score",
    "academy_run_to_score_with_keeper",
    "academy_single_goal_versus_lazy",
    "1_vs_1_easy",
    "5_vs_5",
    "11_vs_11_competition",
    "11_vs_11_easy_stochastic",
    "11_vs_11_hard_stochastic",
    "11_vs_11_kaggle",
    "11_vs_11_stochastic",
)

Player = tuple[float, float, str]
"""x and y as the player's own team sees the pitch, and the role."""


@dataclass(frozen=True)
class Attack:
    """An attack on goal. Both teams also get a keeper.

    Ours can't be controlled, so with an agent for each attacker the engine never moves control.
    """

    ball: tuple[float, float]
    attackers: Sequence[Player]
    defenders: Sequence[Player]

    def build(self, builder: Any) -> None:
        """Lay the scenario out on the engine's scenario builder."""
        from gfootball import scenarios

        def add(x: float, y: float, role: str, controllable: bool = True) -> None:
            builder.AddPlayer(x, y, getattr(scenarios, f"e_PlayerRole_{role}"), controllable=controllable)

        config = builder.config()
        config.game_duration = 400
        config.deterministic = False
        config.offsides = False
        config.end_episode_on_score = True
        config.end_episode_on_out_of_play = True
        config.end_episode_on_possession_change = True
        builder.SetBallPosition(*self.ball)
        for team, players in (
            (scenarios.Team.e_Left, self.attackers),
            (scenarios.Team.e_Right, self.defenders),
        ):
            builder.SetTeam(team)
            add(-1.0, 0.0, "GK", controllable=team != scenarios.Team.e_Left)
            for player in players:
                add(*player)


PAPER = {
    "academy_3_vs_1_with_keeper": Attack(
        ball=(0.62, 0.0),
        attackers=[(0.6, 0.0, "CM"), (0.7, 0.2, "CM"), (0.7, -0.2, "CM")],
        defenders=[(-0.75, 0.0, "CB")],
    ),
    "academy_counterattack_hard": Attack(
        ball=(0.26, -0.11),
        attackers=[(0.5, -0.3161, "CM"), (0.25, -0.1, "LM"), (0.25, 0.1, "RM"), (0.35, 0.316102, "CF")],
        defenders=[(-0.4, -0.06356, "CB"), (-0.4, 0.063559, "CB")],
    ),
}
