"""What is said of a run as it trains or fails."""

import shlex
from collections.abc import Sequence

from entity_marl.settings.config import TrainConfig
from entity_marl.settings.teams import RIVALS
from entity_marl.store import extension
from entity_marl.store.folder import RunFolder


def title_of(teams: Sequence[TrainConfig]) -> str:
    config = teams[0]
    sides = [f"{team.net} with {team.algo}" + (f" as {team.teams[0]}" if team.teams else "") for team in teams]
    how = (
        " by self-play" if config.self_play else f" against {config.opponent}" * (config.opponent not in (None, RIVALS))
    )
    return f"{' and '.join(sides)}{how} on {config.env}"


def offer_taking_back(run: RunFolder, error: BaseException) -> None:
    if steps := extension.finished_steps(run):
        error.add_note(f"To take the extension back: {resume_command(run)} --steps {steps}")


def resume_command(run: RunFolder) -> str:
    return f"entity-marl resume {shlex.quote(str(run.path))}"
