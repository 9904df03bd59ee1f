"""The scenarios of mpe2 in entity form. mpe2 is imported when one is made."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from entity_envs.errors import EntityError, keywords_of, match_name, refuse_unknown, require
from entity_envs.mpe.game import Game, OneAgentGame
from entity_envs.mpe.observer import Observer
from entity_envs.mpe.options import checked
from entity_envs.mpe.prey import flee_in_game
from entity_envs.mpe.scenarios import SCENARIOS, Scenario, Sight
from entity_envs.registry import import_object
from entity_envs.vector.replayed import ReplayedWorlds
from entity_envs.wrappers.layout import Block, Layout
from entity_envs.wrappers.teams import OthersPolicy
from entity_envs.wrapping import wrap

VERSION = 1
SCRIPTED = ("simple_tag",)


def names() -> list[str]:
    return list(SCENARIOS)


def teams(name: str) -> dict[str, list[str]]:
    sides = SCENARIOS[name].teams
    return {team: list(roles) for team, roles in sides.items() if len(sides) > 1}


def make(name: str, /, **options: Any) -> Any:
    """Make a scenario. It takes mpe2's options, and `team` and `others` where it has two teams."""
    name = match_name("mpe scenario", name, SCENARIOS)
    scenario = SCENARIOS[name]
    env = _raw_env(name, options, ours=["team", "others"] if teams(name) else [])
    team = match_name("team", str(options.get("team") or scenario.default_team), scenario.teams)
    observer = Observer(env, scenario, team, _sight(options))
    state: dict[str, Any] = {"state_spec": observer.state_spec, "to_state": observer.state}
    if name == "simple":
        return wrap(OneAgentGame(env), observer.spec, Layout([Block("own"), Block("landmarks")]), **state)
    return wrap(
        Game(env, [observer]),
        observer.spec,
        dict,
        to_action=observer.actions.translators(observer.agents),
        team=observer.agents,
        teams={team: observer.agents} if teams(name) else None,
        others=_policy(options.get("others"), env, scenario, team),
        **state,
    )


def make_worlds(name: str, n_worlds: int, /, **options: Any) -> ReplayedWorlds:
    return ReplayedWorlds([make(name, **options) for _ in range(n_worlds)])


def make_side(name: str, n_worlds: int, team: str, /, **options: Any) -> ReplayedWorlds:
    return ReplayedWorlds([_whole_game(name, options) for _ in range(n_worlds)], [team])


def _whole_game(name: str, options: Mapping[str, Any]) -> Any:
    env = _raw_env(name, options, ours=[])
    sides = {team: Observer(env, SCENARIOS[name], team, _sight(options)) for team in teams(name)}
    to_action = [side.actions.translators(side.agents) or {} for side in sides.values()]
    return wrap(
        Game(env, list(sides.values())),
        {team: side.spec for team, side in sides.items()},
        dict,
        to_action={agent: function for each in to_action for agent, function in each.items()} or None,
        state_spec={team: side.state_spec for team, side in sides.items()},
        to_state={team: side.state for team, side in sides.items()},
        teams={team: side.agents for team, side in sides.items()},
    )


def _raw_env(name: str, options: Mapping[str, Any], ours: list[str]) -> Any:
    raw_env = require(f"mpe2.{name}_v{SCENARIOS[name].version}", "pip install mpe2").raw_env
    refuse_unknown(f"option of mpe/{name}", options, [*keywords_of(raw_env), *ours])
    return raw_env(**checked({key: value for key, value in options.items() if key not in ours}))


def _sight(options: Mapping[str, Any]) -> Sight:
    return Sight(**checked({key: options[key] for key in Sight._fields if key in options}))


def _policy(others: Any, env: Any, scenario: Scenario, team: str) -> OthersPolicy | str:
    named: dict[str, OthersPolicy | str] = {"random": "random"}
    if team == scenario.fled_from:
        named["flee"] = partial(flee_in_game, env)
    if others is None:
        return named.get("flee", "random")
    if isinstance(others, str) and ":" not in others:
        return named[match_name("policy for others", others, [*named, "module:function"])]
    policy = import_object(others) if isinstance(others, str) else others
    if not callable(policy):
        raise EntityError(f"others must name or be a function (agent, observation) -> action, not {others!r}.")
    return policy
