"""The teams of a config: who they are, who plays against them, and each one's own settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from entity_envs.errors import EntityError, match_name, refuse_unknown
from entity_envs.registry import canonical_team, find_adapter, is_factory_id, teams_of
from entity_envs.spec import checked_names
from entity_envs.vector.opponents import RANDOM
from entity_marl.settings.code import listed, named, named_player
from entity_marl.settings.config import TABLES, TrainConfig, merged
from entity_marl.settings.gate import StoredConfig, admit
from entity_marl.settings.values import with_underscores

SCRIPT, RIVALS = "script", "rivals"
NOT_A_RUN = (None, RANDOM, SCRIPT, RIVALS)
"""The values of `opponent` that name no folder. With RIVALS, all teams learn."""

_OWN_SETTINGS = (
    *("algo", "net", "label", "algo_arg", "net_arg", "policy_arg", "preset", "init_from", "imitate"),
    *("normalize_obs", "normalize_reward", "anneal", "warmup", "roles", "frames", "last_action"),
)
_GO_WITH = {"algo": ("algo_arg", "policy_arg", "preset"), "net": ("net_arg",)}


def with_teams(config: TrainConfig) -> TrainConfig:
    """With all of a built-in game's teams under its own names for them, and with an opponent if there are teams."""
    if isinstance(config, StoredConfig):  # Resolving begins here, so no stored config gets around the gate.
        config = admit(config)
    env = listed(config.env)[0]
    opponent = config.opponent
    if opponent and opponent.lower() in NOT_A_RUN:
        opponent = opponent.lower()
    if not (config.teams or config.self_play or opponent):
        return config
    if not is_factory_id(env):
        config = _without_one_sided_options(config, opponent)
    given = checked_names("The teams", [canonical_team(env, team) for team in config.teams])
    teams = list(dict.fromkeys([*given, *teams_of(env)]))
    if not teams and not is_factory_id(env):
        raise EntityError(f"{env} has only one team that can be played.")
    if not teams or (config.self_play and len(teams) < 2):
        raise EntityError("Name the game's teams, as in: --teams red blue")
    config = replace(config, teams=teams)
    if opponent == SCRIPT and usual_opponent(config) != SCRIPT:
        raise EntityError(
            f"{config.env} has no script that plays against {teams[0]}. Give --opponent a run, or random."
        )
    if opponent == RIVALS and (config.self_play or len(teams) < 2):
        raise EntityError("Rivals are teams that each train a policy of their own. Name them, without --self-play.")
    if not opponent and len(given) > 1 and not config.self_play:
        opponent = RIVALS
    return replace(config, opponent=opponent or usual_opponent(config))


def _without_one_sided_options(config: TrainConfig, opponent: str | None) -> TrainConfig:
    """A built-in game's `team` and `others` would overrule the teams and the opponent."""
    options = dict(config.env_arg)
    team = options.pop("team", None)
    others = options.pop("others", None)
    if others and opponent in (None, SCRIPT):
        raise EntityError(f"The option others={others} says who plays the other team. Give --opponent in its place.")
    if team and not config.teams:
        config = replace(config, teams=[team])
    return replace(config, env_arg=options)


def usual_opponent(config: TrainConfig) -> str:
    """The game's own script, if it has one that plays against the first team."""
    return SCRIPT if all(_has_script_against(env, config.teams[0]) for env in listed(config.env)) else RANDOM


def led_by(config: TrainConfig, team: str) -> TrainConfig:
    """With that team first, so that it is the one that learns or is scored."""
    if is_factory_id(config.env) and len(config.teams) > 1:
        team = match_name("team", team, config.teams)
    team = canonical_team(listed(config.env)[0], team)
    return replace(config, teams=list(dict.fromkeys([team, *config.teams])))


def split(config: TrainConfig) -> list[TrainConfig]:
    """A config for each team that learns. One with another learner or network doesn't take the common one's options."""
    config = with_teams(config)
    if config.opponent != RIVALS:
        if config.team_arg:
            raise EntityError("--team-arg is for teams that learn side by side, as with: --teams red blue")
        return [config]
    configs = []
    for team, own in _by_team(config).items():
        common = replace(led_by(config, team), team_arg={}).to_dict()
        for name, options in _GO_WITH.items():
            if _kind(name, merged(common, own)) != _kind(name, common):
                common |= {option: getattr(TrainConfig(), option) for option in options}
        for name, value in own.items():
            if value is None:  # It brings back the default.
                del common[name]
        configs.append(TrainConfig.parse(merged(common, own)))
    return configs


def joined(configs: Sequence[TrainConfig]) -> TrainConfig:
    """The inverse of `split`."""
    first, *others = configs
    differing = {other.teams[0]: _differences(first, other) for other in others}
    return replace(first, team_arg={team: own for team, own in differing.items() if own})


def _kind(name: str, settings: Mapping[str, Any]) -> Any:
    """What decides which options the learner or the network has."""
    if name == "net":
        return settings["net"], settings["net_arg"].get("recurrent")
    return settings[name]


def _differences(first: TrainConfig, other: TrainConfig) -> dict[str, Any]:
    keys = {key for key in _OWN_SETTINGS if getattr(first, key) != getattr(other, key)}
    for name in keys & _GO_WITH.keys():
        keys.update(_GO_WITH[name])
    tables_last = sorted(_OWN_SETTINGS, key=lambda key: key in TABLES)  # As in a TOML file.
    return {key: getattr(other, key) for key in tables_last if key in keys}


def _by_team(config: TrainConfig) -> dict[str, dict[str, Any]]:
    """`team_arg` holds a table for each team, or keys such as "prey.algo_arg.gamma"."""
    tables: dict[str, dict[str, Any]] = {team: {} for team in config.teams}
    as_keys = {team.replace("-", "_"): team for team in config.teams}
    for key, value in config.team_arg.items():
        team, *path = key.split(".", 2)
        for name in reversed(path):
            value = {name: value}
        if not isinstance(value, Mapping):
            raise EntityError(f"--team-arg takes a team and a setting, as in {config.teams[-1]}.algo=iql, not {key}.")
        team = led_by(config, as_keys.get(team, team)).teams[0]
        own = with_underscores(value)
        refuse_unknown("setting of one team:", own, _OWN_SETTINGS)
        if own.get("algo"):
            own["algo"] = named(own["algo"])
        if own.get("imitate"):
            own["imitate"] = named_player(own["imitate"])
        unset = {name: None for name in own if own[name] is None}
        tables[team] = merged(tables[team], own) | unset
    return tables


def _has_script_against(env: str, team: str) -> bool:
    if team != next(iter(teams_of(env)), None):
        return False
    adapter, name = find_adapter(env)
    return name in adapter.SCRIPTED
