"""The scenarios of mpe2 in entity form. mpe2 is imported when one is made."""

from functools import partial
from typing import Any

from entity_envs.errors import EntityError, keywords_of, match_name, refuse_unknown, require
from entity_envs.mpe.actions import TeamActions
from entity_envs.mpe.game import Game, OneAgentGame
from entity_envs.mpe.observer import Observer
from entity_envs.mpe.options import checked
from entity_envs.mpe.prey import flee_in_game
from entity_envs.mpe.scenarios import SCENARIOS, Scenario, Sight
from entity_envs.registry import import_object
from entity_envs.vector.replayed import ReplayedWorlds
from entity_envs.wrappers import wrap
from entity_envs.wrappers.layout import Block, Layout
from entity_envs.wrappers.teams import OthersPolicy

VERSION = 1


def names() -> list[str]:
    return list(SCENARIOS)


def make(name: str, /, **options: Any) -> Any:
    """Make a scenario. It takes mpe2's options, and `team` and `others` where it has two teams."""
    name = match_name("mpe scenario", name, SCENARIOS)
    scenario = SCENARIOS[name]
    raw_env = require(f"mpe2.{name}_v{scenario.version}", "pip install mpe2").raw_env
    ours = ["team", "others"] if len(scenario.teams) > 1 else []
    refuse_unknown(f"option of mpe/{name}", options, [*keywords_of(raw_env), *ours])
    team = match_name("team", str(options.pop("team", None) or scenario.default_team), scenario.teams)
    others = options.pop("others", None)
    options = checked(options)
    env = raw_env(**options)

    sight = Sight(**{key: options[key] for key in Sight._fields if key in options})
    actions = TeamActions(scenario, team, continuous=env.continuous_actions)
    observer = Observer(env, scenario, team, sight, actions)
    state: dict[str, Any] = {"state_spec": observer.state_spec, "to_state": observer.state}
    if name == "simple":
        return wrap(OneAgentGame(env), observer.spec, Layout([Block("own"), Block("landmarks")]), **state)
    return wrap(
        Game(env, observer, actions),
        observer.spec,
        dict,
        to_action=actions.translators(observer.agents),
        team=observer.agents,
        others=_policy(others, env, scenario, team),
        **state,
    )


def make_worlds(name: str, n_worlds: int, /, **options: Any) -> ReplayedWorlds:
    return ReplayedWorlds([make(name, **options) for _ in range(n_worlds)])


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
