"""Whether a finished run learned anything, and if not, what to try."""

import math

from entity_envs import EntitySpec
from entity_marl.score import Score
from entity_marl.settings.config import TrainConfig
from entity_marl.store.metrics import Row

_FEW_STEPS = 20_000


def verdict(score: Score, config: TrainConfig, spec: EntitySpec, rows: list[Row]) -> str | None:
    """None if the score is clearly above random play's, or if nothing can be said."""
    if score.random_return is None or math.isnan(score.standard_error):
        return None
    noise = 2 * math.hypot(score.standard_error, score.random_standard_error or 0)
    if score.mean_return - score.random_return > noise:
        return None
    causes = "\n".join(f"- {cause}" for cause in _likely_causes(config, spec, rows))
    return f"This is not clearly better than random play. Likely causes:\n{causes}"


def _likely_causes(config: TrainConfig, spec: EntitySpec, rows: list[Row]) -> list[str]:
    steps = config.steps or 0
    longer = f"entity-marl resume RUN --steps {max(5 * steps, _FEW_STEPS)}"
    if steps < _FEW_STEPS:
        return [f"{steps:,} steps are very few. Train on: {longer}"]
    returns = {row["mean_return"] for row in rows if "mean_return" in row}
    if len(returns) == 1:
        return [
            f"Training's episodes never earned anything but {returns.pop():g}, so there was nothing to learn from. "
            "Pay for steps toward the goal, or start from an easier version with --mix and --curriculum."
        ]

    causes = [f"The run was too short for this game. Train on: {longer}"]
    if config.frames == 1 and not config.net_arg.get("recurrent"):
        causes.append("One observation doesn't show what matters, such as a speed. Try --net-arg recurrent=true")
    causes.append("The spec hides a feature, or an action doesn't do what it says. Look at: entity-marl inspect ENV")
    if config.net == "geo":
        causes.append("The geometry is wrong, or a feature that turns with the world isn't in it. Try --net hpn")
    if (spec.n_agents or 1) > 1 and not config.teams and not config.algo_arg.get("own_rewards", True):
        causes.append("The agents' goals differ. Give --teams, or --algo-arg own_rewards=true")
    if config.teams:
        causes.append(f"The opponent ({config.opponent}) is too strong to learn from. Try --opponent random")
    return causes
