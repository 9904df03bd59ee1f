"""What earlier releases wrote, brought up to date as it is read. No other module knows an old format.

Format 1 kept no best weights, and only the weights of a finished run. Formats 1 and 2 recorded no way of playing,
and their files of weights name no format.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entity_envs.errors import EntityError
from entity_marl.settings.config import TABLES

FORMAT = 3

_FIRST_POLICY_OPTIONS = {
    ("ippo", "mappo"): ["critic_network", "critic_kwargs", "log_std_init"],
    ("iql", "vdn", "qmix", "set-qmix", "qplex"): ["mixer_kwargs"],
    ("dcg",): ["payoff_rank", "max_sum_rounds"],
    ("casec",): ["payoff_rank", "max_sum_rounds", "edge_share"],
    ("cds",): ["mixer_kwargs", "predictor_size"],
    ("maddpg",): ["critic_network", "critic_kwargs", "noise"],
}
"""How config.toml ends in runs of format 1. It never needs another entry."""


def refuse_if_newer(path: Path, found: Any) -> None:
    if type(found) is int and found > FORMAT:
        raise EntityError(f"{path} has run format {found}, but this release reads {FORMAT}. Upgrade entity-marl.")


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """run.json. Resuming raises its "format", while "first_format" stays the one that the run began in."""
    return {"first_format": record["format"], **record}


def upgraded_settings(settings: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """Every stored config passes through here: a run's, a team's, and that in a run's copy of its opponent.

    When a default changes, the old one is filled in here, for runs whose "first_format" is from before the change.

    :param record: the run's. For the copy of an opponent, it holds only "first_format" and "spec".
    """
    if record["first_format"] >= FORMAT:
        return dict(settings)
    # Only here, because a report of new runs needs no torch.
    from policies.migrations import earlier_network_defaults, earlier_policy_defaults

    written_as = record["first_format"]
    net_arg = earlier_network_defaults(written_as, str(settings.get("net"))) | settings["net_arg"]
    switches = earlier_policy_defaults(written_as)
    policy_arg = {"scale_actions": switches["scale_actions"], "scale_rewards": switches["scale_rewards"]}
    if settings.get("algo") == "mappo":
        policy_arg["deep_set"] = False
    policy_arg |= settings["policy_arg"]
    if critic := policy_arg.get("critic_network"):  # It takes the actor's options, and else its own defaults.
        own = earlier_network_defaults(written_as, str(critic))
        lacking = {name: value for name, value in own.items() if name not in net_arg}
        policy_arg["critic_kwargs"] = lacking | (policy_arg.get("critic_kwargs") or {})
    env_arg = settings["env_arg"]
    if str(settings.get("env")).startswith("grf/"):
        env_arg = {"engine_units": True} | env_arg
    return {
        "sides": [],
        "frames_in_rows": True,
        **settings,
        "env_arg": env_arg,
        "net_arg": net_arg,
        "policy_arg": policy_arg,
    }


def has_old_adapters_options(record: Mapping[str, Any]) -> bool:
    """Whether `upgraded_settings` has given the run's game the options under which it plays as it did."""
    return record["first_format"] < FORMAT


def recorded_settings(record: Mapping[str, Any], algo: Any) -> list[str]:
    """The dotted names that config.toml must hold. Format 1 listed none, but its tables and their end are known."""
    if record.get("settings"):
        return record["settings"]
    options = next((names for algos, names in _FIRST_POLICY_OPTIONS.items() if algo in algos), ())
    return [*sorted(TABLES), *(f"policy_arg.{option}" for option in options)]


def chooses_play(first_format: int) -> bool:
    """Whether the run finds out which way plays better. An older one stays greedy, also when it is resumed."""
    return first_format >= 3


def upgraded_checkpoint(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Any file of weights. The learner's own state is upgraded by its trainee, which knows the learner."""
    upgraded = {"play": None, **checkpoint}
    upgraded["metrics"] = {"latest": {}, "best": None, "test_steps": 0} | checkpoint["metrics"]
    if training := checkpoint["training"]:
        training = {"without_replay": False, "pool": [], "other_ranks": []} | training
        if "format" not in checkpoint and len(checkpoint.get("steps_of_teams", ())) > 1:
            training["worlds"] = None  # Each team had worlds of its own, so all start new episodes.
        upgraded["training"] = training
    if "config" in checkpoint:  # The copy of an opponent.
        upgraded.setdefault("first_format", 2)
    return upgraded


def upgraded_evaluation(score: Mapping[str, Any]) -> dict[str, Any]:
    """evaluation.json, whose headline used to be of greedy play."""
    if "play" in score:
        return dict(score)
    upgraded = {
        **score,
        "play": "greedy",
        "greedy_return": score.get("mean_return"),
        "greedy_win_rate": score.get("win_rate"),
        "greedy_sum_return": score.get("sum_return"),
    }
    if isinstance(variants := score.get("variants"), dict):
        upgraded["variants"] = {name: upgraded_evaluation(each) for name, each in variants.items()}
    return upgraded
